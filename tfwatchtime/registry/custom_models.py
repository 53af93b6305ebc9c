"""Publishes any model or function of the features: a user's model, a feed or a Matcher."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfwatchtime._keras.labelled_batches import iterate_labelled_batches
from tfwatchtime._utils.errors import CorruptVersionError
from tfwatchtime._utils.files import to_local_path
from tfwatchtime._utils.timestamps import get_utc_timestamp, truncate_to_seconds
from tfwatchtime._utils.version import VERSION
from tfwatchtime.layers.blend import Blend, as_blend
from tfwatchtime.registry.model_registry import ModelRegistry, RegistrySnapshot
from tfwatchtime.registry.retention import KeepVersions
from tfwatchtime.serving import Exported
from tfwatchtime.serving.saving import write_saved_model
from tfwatchtime.storage.provenance import ExportProvenance, GateReport, GateStatus, StoredBlend
from tfwatchtime.storage.signatures import SignatureManifest
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.validation.checks.signature import check_signature_compatibility
from tfwatchtime.validation.result import (
    CheckName,
    CheckResult,
    CheckStatus,
    ValidationResult,
    build_comparability_failure,
)

#: Compares a candidate with the serving version.
_AccuracyCheck = Callable[[Exported, VersionDirectory], list[CheckResult]]


def export(
    model: Callable[..., Any],
    path: str | os.PathLike[str],
    *,
    example: Mapping[str, Any],
    missing: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    quantiles: Sequence[float] = (),
    beyond: Sequence[float] = (),
    completion: bool = False,
    blend: Mapping[str, float] | Blend | None = None,
    outputs: Sequence[str] | None = None,
    validation_data: Any = None,
    label: str = "watch_time",
    user: str | None = None,
    keep_versions: KeepVersions = None,
    force: bool = False,
    write_extras: Callable[[Path], None] | None = None,
) -> Path:
    """Exports a model for TF Serving as the next numbered version under `path`. The write is atomic.

    The version appears only after it has been loaded with TensorFlow's v1 loader and has given the same predictions as
    the model. This is checked on the example's first 500 rows, and on durations that lie on bucket edges. No row of the
    example is saved in the export.

    If `path` already holds a version, the new one must pass the gate: it must take the same inputs, and keep every
    output. With `validation_data`, it must also be no less accurate, by the same metrics as a Ranker. A model that
    fails is saved in `<path>/rejected`.

    Args:
        model: a Functional, subclassed or TFRS model, or a function of the features. Each head's output is decoded into
            seconds and the other named outputs.
        path: the local model directory, as in TF Serving's `base_path`.
        example: a batch of dense, ragged or sparse features by name. It sets the inputs' types and shapes. A feature
            that no output depends on is dropped.
        missing: by feature name, the value to use when a `tf.Example` lacks that feature. The default is 0 or "".
        shapes: by input name, the shape of an input that varies in more than the batch size, such as
            `(None, None, 128)`.
        quantiles, beyond, completion, blend: extra outputs, as in `decoded`.
        outputs: the names of the only outputs to serve. The others are then not computed.
        validation_data: rows that neither the new nor the serving version was trained on, as `(features, labels)` or a
            dataset of such batches. The labels are watch times in seconds, or a dict of watch times and targets, with
            each target named like the model's output for it. A label that is negative or has weight 0 is ignored, and
            all others count equally. The first 200,000 rows are read.
        label: the watch time's key in such a dict.
        user: the feature that holds the user's id. The comparison then accounts for the correlation between one user's
            plays.
        keep_versions, force: as in `Ranker.export`.
        write_extras: called with the version's `assets.extra` directory, to add files of your own.

    Returns:
        The new version's directory.

    Raises:
        InputError: if the example does not fit the model, a head has trained since it was calibrated, or `path` is a
            URL, contains a square bracket, or is on a file system that cannot rename a directory atomically.
        ExportError: if the export would fail in TF Serving, or predict differently from the model.
        GateError: if the gate rejects the model.
    """
    registry = ModelRegistry.open_for_writing(to_local_path(path))
    if validation_data is not None:
        # The first version is not compared with anything, but malformed validation data must already raise.
        next(iterate_labelled_batches(validation_data, label), None)
    blend_layer = as_blend(blend)

    def write_model(staged: VersionDirectory) -> Exported:
        exported = write_saved_model(
            model,
            staged.path,
            example=example,
            missing=missing,
            shapes=shapes,
            quantiles=quantiles,
            beyond=beyond,
            completion=completion,
            blend=blend_layer,
            outputs=outputs,
        )
        if write_extras:
            write_extras(staged.extras_directory)
        return exported

    def check_accuracy(candidate: Exported, serving: VersionDirectory) -> list[CheckResult]:
        # Deferred, because it imports pandas and SciPy.
        from tfwatchtime.validation.checks.export_comparison import check_export_accuracy

        batches = iterate_labelled_batches(validation_data, label)
        return check_export_accuracy(candidate, serving, batches, user_feature=user, candidate_blend=blend_layer)

    result = registry.publish_version(
        write_model,
        functools.partial(_validate_export, None if validation_data is None else check_accuracy),
        write_report=functools.partial(_write_provenance, blend_layer),
        keep_versions=keep_versions,
        force=force,
    )
    return result.path


def _validate_export(
    check_accuracy: _AccuracyCheck | None, candidate: Exported, snapshot: RegistrySnapshot
) -> ValidationResult:
    """Checks the candidate's signature against the serving version and then, if that passes, its accuracy."""
    serving = snapshot.latest_version
    if serving is None:
        return ValidationResult([], GateStatus.FIRST_VERSION)
    try:
        results = check_signature_compatibility(
            serving.read_signatures().default_signature,
            SignatureManifest.model_validate(candidate.describe()).default_signature,
        )
        if check_accuracy and not results:
            results = check_accuracy(candidate, serving)
    except CorruptVersionError as error:
        results = [build_comparability_failure(serving.path, str(error))]
    if check_accuracy:
        return ValidationResult(results, GateStatus.PASSED)
    skipped_check = CheckResult(
        check=CheckName.ACCURACY,
        status=CheckStatus.SKIPPED,
        message="Accuracy was not compared, because no validation data was given. Only the inputs and outputs were "
        "checked.",
    )
    return ValidationResult([*results, skipped_check], GateStatus.NOT_COMPARED)


def _write_provenance(blend: Blend | None, staged: VersionDirectory, report: GateReport) -> None:
    provenance = ExportProvenance(
        created_at=truncate_to_seconds(get_utc_timestamp()),
        library_version=VERSION,
        gate=report,
        blend=StoredBlend(weights=dict(blend.terms), kind=blend.kind) if blend else None,
    )
    staged.write_provenance(provenance)
