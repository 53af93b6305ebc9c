"""Publishes a Ranker, with its provenance and the gate's report."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfwatchtime._utils import version_directories
from tfwatchtime._utils.errors import CorruptVersionError, InputError, Option
from tfwatchtime._utils.version import VERSION
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.schema import MISSING_VALUE_BY_KIND
from tfwatchtime.layers import Head
from tfwatchtime.layers.blend import RELATIVE_SECONDS
from tfwatchtime.methods import Method
from tfwatchtime.ranking.predictor import generate_synthetic_rows
from tfwatchtime.ranking.serving_ranker import ServingRanker
from tfwatchtime.ranking.state import PendingChanges, RankerState
from tfwatchtime.ranking.training_metadata import TrainingMetadata, serialize_output_options
from tfwatchtime.registry.model_registry import ModelRegistry, PublishResult, RegistrySnapshot
from tfwatchtime.registry.provenance import build_ranker_provenance
from tfwatchtime.registry.retention import KeepVersions, resolve_keep_versions
from tfwatchtime.serving.saving import write_saved_model
from tfwatchtime.storage import rankers
from tfwatchtime.storage.provenance import GateReport, GateStatus
from tfwatchtime.storage.training_metadata import parse_provenance
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.table import Table
from tfwatchtime.validation.gate import Gate
from tfwatchtime.validation.result import ValidationResult


def validate_output_options(method: Method, targets: Sequence[str], output_options: dict[str, Any]) -> None:
    """Raises `InputError` if a model of `method` and `targets` could not serve these outputs. It needs no training."""
    decode_keywords = ("quantiles", "beyond", "completion")
    decode_options = {name: value for name, value in output_options.items() if name in decode_keywords}
    head = Head(method, Table.fit([10.0] * 8, range(8), bins=4))
    packed_output = head((tf.ones([1]), tf.ones([1, 1])))
    head_outputs = head.decode(packed_output, **decode_options)
    output_names = {"seconds", *head_outputs, *(f"p_{name}" for name in targets)}
    _validate_output_names("blend", output_options.get("blend", ()), output_names | {RELATIVE_SECONDS})
    _validate_output_names("outputs", output_options.get("outputs", ()), output_names | {"score"})


def publish_ranker_state(
    state: RankerState,
    pending_changes: PendingChanges,
    model_directory: Path,
    *,
    keep_versions: KeepVersions,
    force: bool,
) -> tuple[PublishResult, TrainingMetadata]:
    """Implements `Ranker.export`. Returns the result, and the metadata that the Ranker has from then on."""
    registry = ModelRegistry.open_for_writing(model_directory)
    snapshot = registry.read_snapshot()
    latest_version = snapshot.latest_version
    if latest_version and _has_concurrent_version(pending_changes, model_directory, latest_version):
        raise registry.build_conflict_error()
    retention_limit = resolve_keep_versions(keep_versions, snapshot.manifest.keep_versions)
    provenance = build_ranker_provenance(state, pending_changes)
    candidate = _replace_metadata(state, dataclasses.replace(state.metadata, provenance=provenance.to_stored()))
    if latest_version and _is_already_published(candidate, pending_changes, latest_version):
        # A deletion that found nothing is still recorded, since a retrain in a staging directory may hold those ids.
        deletions = snapshot.manifest.deletions | state.metadata.deletions
        result = registry.keep_latest_version(latest_version, retention_limit=retention_limit, deletions=deletions)
        return result, state.metadata

    publication = _RankerPublication(candidate, pending_changes, model_directory)
    result = registry.publish_version(
        publication.write_model,
        publication.run_checks,
        write_report=publication.write_state,
        expected_snapshot=snapshot,
        select_deletions=candidate.metadata.merge_applied_deletions,
        keep_versions=keep_versions,
        force=force,
    )
    return result, publication.stored_metadata


class _RankerPublication:
    """The steps of `ModelRegistry.publish_version` for one Ranker.

    Attributes:
        stored_metadata: after `write_state`, the metadata with the gate's report and the new reference statistics.
    """

    def __init__(self, candidate: RankerState, pending_changes: PendingChanges, model_directory: Path) -> None:
        self._candidate = candidate
        self._pending_changes = pending_changes
        self._model_directory = model_directory
        self._gate = Gate(candidate, pending_changes)
        self.stored_metadata = candidate.metadata

    def write_model(self, staged: VersionDirectory) -> VersionDirectory:
        """Writes the SavedModel, and returns `staged`."""
        model = self._candidate.model
        schema = model.encoder.schema
        serving_model = ServingRanker(model, self._candidate.entity_features)
        write_saved_model(
            serving_model,
            staged.path,
            example=generate_synthetic_rows(model.encoder),
            missing={feature.name: MISSING_VALUE_BY_KIND[feature.kind] for feature in schema.request_inputs},
            shapes={feature.name: (None, *feature.shape) for feature in schema.recent_inputs},
            shared_inputs=[feature.name for feature in schema.recent_inputs],
            reference=model,
            trackables=rankers.collect_serving_trackables(model) | serving_model.get_trackables(),
            reuse_graph_from=self._find_reusable_graph(),
            **self._candidate.metadata.outputs,
        )
        return staged

    def run_checks(self, staged: VersionDirectory, snapshot: RegistrySnapshot) -> ValidationResult:
        """Checks the candidate against its parent and the serving version."""
        self._gate.check_deletions(snapshot.manifest.deletions, self._model_directory)
        self._gate.check_against_parent()
        if snapshot.latest_version:
            self._gate.check_against_serving_version(snapshot.latest_version, staged)
        has_baseline = self._pending_changes.parent or snapshot.latest_version
        return ValidationResult(self._gate.results, GateStatus.PASSED if has_baseline else GateStatus.FIRST_VERSION)

    def write_state(self, staged: VersionDirectory, report: GateReport) -> None:
        """Writes the state outside the SavedModel, whose metadata includes the gate's report."""
        metadata = self._candidate.metadata
        report = report.model_copy(update={"label_statistics": self._gate.latest_label_statistics})
        provenance = parse_provenance(metadata).model_copy(update={"gate": report})
        self.stored_metadata = dataclasses.replace(
            metadata, reference_statistics=self._gate.reference_statistics, provenance=provenance.to_stored()
        )
        rankers.write_ranker_state(staged, _replace_metadata(self._candidate, self.stored_metadata))

    def _find_reusable_graph(self) -> Path | None:
        """Returns the parent's directory if only the feature state has changed, so that its graph can be reused."""
        parent = self._pending_changes.parent
        if parent is None or self._pending_changes.is_trained:
            return None
        is_same_release = parse_provenance(parent.state.metadata).library_version == VERSION
        return parent.directory if is_same_release and _has_same_outputs(parent.state, self._candidate) else None


def _validate_output_names(keyword: str, requested_names: Sequence[str], valid_names: set[str]) -> None:
    normalized_names = {normalize_column_name(name) for name in valid_names}
    for name in requested_names:
        if normalize_column_name(name) not in normalized_names:
            choices = ", ".join(sorted(valid_names))
            raise InputError(Option(keyword), f" names {name!r}, which is not an output. Choose from {choices}.")


def _has_concurrent_version(
    pending_changes: PendingChanges, model_directory: Path, latest_version: VersionDirectory
) -> bool:
    """Returns whether another job has published in the parent's directory since a changed Ranker was loaded."""
    parent = pending_changes.parent
    if parent is None or not pending_changes.changes:
        return False
    is_same_directory = parent.directory.parent == model_directory.resolve()
    return is_same_directory and latest_version.path.name != parent.newest_version_name


def _is_already_published(
    candidate: RankerState, pending_changes: PendingChanges, latest_version: VersionDirectory
) -> bool:
    """Returns whether the job changed nothing, or an earlier run of it has published the same result."""
    parent = pending_changes.parent
    if parent is None or not pending_changes.changes:
        return False
    if parent.directory == version_directories.resolve_version_path(latest_version.path):
        return pending_changes.is_rerun and _has_same_outputs(parent.state, candidate)
    fingerprint = parse_provenance(candidate.metadata).fingerprint
    with contextlib.suppress(CorruptVersionError):
        manifest = latest_version.read_ranker_manifest()
        if manifest and manifest.metadata.provenance.fingerprint == fingerprint:
            rankers.read_ranker_state(latest_version.path)  # Raises for a corrupt version, which must be replaced.
            return True
    return False


def _has_same_outputs(first: RankerState, second: RankerState) -> bool:
    return serialize_output_options(first.metadata.outputs) == serialize_output_options(second.metadata.outputs)


def _replace_metadata(state: RankerState, metadata: TrainingMetadata) -> RankerState:
    return dataclasses.replace(state, metadata=metadata)
