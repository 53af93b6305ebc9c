"""Describes a version from its manifests, without importing TensorFlow."""

import os
from typing import Any

from tfwatchtime._utils.formulas import format_blend_formula, format_layer_classes
from tfwatchtime.registry.summary import InspectionResult
from tfwatchtime.storage.provenance import ExportProvenance, StoredBlend
from tfwatchtime.storage.ranker_manifest import RankerManifest
from tfwatchtime.storage.stored_model import JsonObject
from tfwatchtime.storage.version_directory import VersionDirectory

#: Example values that show the units of these inputs, which are seconds regardless of the log's units.
_EXAMPLE_RECENT_PLAY = {
    "request_time": 1_767_600_300,
    "recent_times": [1_767_600_200],
    "recent_durations": [30.0],
    "recent_watch_times": [12.5],
}


def inspect(model: str | os.PathLike[str]) -> dict[str, Any]:
    """Describes the latest version of an export.

    Args:
        model: a model directory, or the directory of one version.

    Returns:
        A dict that can be written as JSON. It always has `path`, `signatures`, `keep_versions` and `request`, an
        example REST body with synthetic values. If the tfwatchtime release that wrote the version recorded them, it has
        `created`, `library`, `gate`, and `score`, the formula of its blend. For a Ranker it also has `format`,
        `method`, `settings`, `columns`, `validation`, `parent` and `sources`: the `files`, `rows`, `left_out`, `start`
        and `end` of each log added since its parent. For a version that `rollback` published, the values describe
        the restored version, and `rollback` says which one that is.

    Raises:
        InputError: if `model` holds no export, or its latest version is corrupt.
    """
    version = VersionDirectory.resolve_latest(model)
    manifest = version.verify_integrity()
    description = InspectionResult(
        path=str(version.path),
        keep_versions=manifest.keep_versions,
        rollback=manifest.rollback.to_stored() if manifest.rollback else None,
    )
    signatures = version.read_signatures()
    inputs = signatures.default_signature.inputs
    example_row = {name: _generate_example_value(spec.dtype, spec.shape) for name, spec in inputs.items()}
    if ranker_manifest := version.read_ranker_manifest():
        description.update(_describe_ranker(ranker_manifest))
        example_row = _add_realistic_values(example_row, ranker_manifest.layout["schema"])
    elif provenance := version.read_provenance():
        description.update(_describe_export(provenance))
    description["signatures"] = signatures.model_dump()
    description["request"] = {"instances": [example_row]}
    return description


def _describe_ranker(manifest: RankerManifest) -> JsonObject:
    description = {
        "format": manifest.format_version,
        **manifest.metadata.provenance.to_stored(),
        "method": manifest.method,
        "columns": manifest.layout["columns"],
        "settings": manifest.settings.to_stored(),
        "validation": manifest.metadata.validation_metrics,
        "score": _format_score(manifest.blend),
    }
    if manifest.backbone_config:
        description["backbone"] = format_layer_classes(manifest.backbone_config["layers"])
        del description["settings"]["layers"]  # The backbone replaces these layers.
    return description


def _describe_export(provenance: ExportProvenance) -> JsonObject:
    description = provenance.to_stored()
    del description["blend"]
    description["score"] = _format_score(provenance.blend)
    return description


def _format_score(blend: StoredBlend | None) -> str | None:
    return format_blend_formula(blend.weights, blend.kind or "sum") if blend else None


def _add_realistic_values(example_row: JsonObject, schema: JsonObject) -> JsonObject:
    """Returns `example_row` with values that show the units of a Ranker's duration and recent plays."""
    row = dict(example_row)
    if schema["duration"] in row:
        row[schema["duration"]] = 30_000.0 if schema["duration_unit"] == "ms" else 30.0
    if schema.get("recent"):
        row |= _EXAMPLE_RECENT_PLAY
    return row


def _generate_example_value(dtype: str, shape: list[int | None]) -> object:
    """Returns one row's value for an input. The first dimension of `shape` is the batch."""
    if len(shape) > 1:
        length = shape[1] or 1
        return [_generate_example_value(dtype, shape[1:])] * length
    if dtype == "string":
        return "1"
    if dtype == "bool":
        return True
    return 1.0 if dtype.startswith("float") else 1
