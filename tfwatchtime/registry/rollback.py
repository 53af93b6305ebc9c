"""Publishes a copy of an earlier version as the latest, since TF Serving loads the highest version number."""

import contextlib
import os
import shutil
from pathlib import Path

from tfwatchtime._utils.errors import CorruptVersionError, InputError
from tfwatchtime._utils.files import to_local_path
from tfwatchtime._utils.timestamps import get_utc_timestamp, truncate_to_seconds
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.registry.model_registry import ModelRegistry, PublishResult
from tfwatchtime.registry.retention import KeepVersions, resolve_keep_versions
from tfwatchtime.serving import Exported
from tfwatchtime.storage import rankers
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.storage.version_manifest import RollbackRecord
from tfwatchtime.validation.checks.lineage import check_deletions_applied
from tfwatchtime.validation.result import ValidationResult

_MAX_LISTED_VERSIONS = 10


def rollback(
    model: str | os.PathLike[str],
    version: int | None = None,
    *,
    keep_versions: KeepVersions = None,
    force: bool = False,
) -> Path:
    """Publishes a copy of an earlier version as the latest. Repeating the call changes nothing.

    The copy has that version's history, so add the later days again with `update`.

    Args:
        model: the model directory.
        version: the number of the version to restore. By default, the most recent version before the latest that is
            intact and has not been rolled back. If the latest version is itself a rollback, the default does nothing.
        keep_versions: as in `Ranker.export`.
        force: restore the version even if it holds ids that `forget` has since removed.

    Returns:
        The directory of the version that is now the latest.

    Raises:
        InputError: if there is no such version, or it is corrupt.
        GateError: if it would restore ids that `forget` has removed.
        ConflictError: if another job has published a version in the meantime.
    """
    return publish_rollback(model, version, keep_versions=keep_versions, force=force).path


def publish_rollback(
    model: str | os.PathLike[str],
    version: int | None = None,
    *,
    keep_versions: KeepVersions = None,
    force: bool = False,
) -> PublishResult:
    """Implements `rollback`, and returns the complete result."""
    registry = ModelRegistry.open_for_writing(to_local_path(model))
    snapshot = registry.read_snapshot()
    latest_version = snapshot.latest_version
    if latest_version is None:
        raise InputError(
            f"There is no exported model in {registry.directory}. Pass the directory that holds the numbered versions."
        )
    retention_limit = resolve_keep_versions(keep_versions, snapshot.manifest.keep_versions)
    if _is_rollback_complete(latest_version, version):
        deletions = snapshot.manifest.deletions
        return registry.keep_latest_version(latest_version, retention_limit=retention_limit, deletions=deletions)
    target = _find_previous_valid_version(registry) if version is None else _find_version_by_number(registry, version)
    metadata = _load_and_verify_version(target)

    def copy_target(staged: VersionDirectory) -> None:
        shutil.copytree(target.path, staged.path, dirs_exist_ok=True, copy_function=shutil.copyfile)

    validation = ValidationResult(check_deletions_applied(metadata, snapshot.manifest.deletions, registry.directory))
    if validation.blocking_checks and not force:  # Before the copy, which may be large.
        raise validation.build_error(None)
    record = RollbackRecord(
        restored_version=target.number,
        replaced_version=latest_version.number,
        created_at=truncate_to_seconds(get_utc_timestamp()),
    )
    return registry.publish_version(
        copy_target,
        lambda _model, _snapshot: validation,
        expected_snapshot=snapshot,
        select_deletions=metadata.merge_applied_deletions,
        rollback=record,
        keep_versions=keep_versions,
        force=force,
    )


def _is_rollback_complete(latest_version: VersionDirectory, requested_number: int | None) -> bool:
    """Returns whether the latest version is intact, and is the requested version or a copy of it."""
    try:
        record = _read_rollback_record(latest_version)
        is_requested_copy = record is not None and requested_number in (None, record.restored_version)
        if not is_requested_copy and requested_number != latest_version.number:
            return False
        _load_and_verify_version(latest_version)
    except CorruptVersionError:
        return False
    return True


def _find_previous_valid_version(registry: ModelRegistry) -> VersionDirectory:
    """Returns the most recent version before the latest that is intact, and that no rollback has replaced."""
    versions = registry.list_versions()
    replaced_numbers = set()
    for version in reversed(versions):
        with contextlib.suppress(CorruptVersionError):
            record = _read_rollback_record(version)
            if record:
                replaced_numbers.add(record.replaced_version)
            if version != versions[-1] and version.number not in replaced_numbers:
                _load_and_verify_version(version)
                return version
    raise InputError(
        f"{registry.directory} has no earlier version to restore. It must be intact and not already rolled back."
    )


def _find_version_by_number(registry: ModelRegistry, number: int) -> VersionDirectory:
    versions = {version.number: version for version in registry.list_versions()}
    if number not in versions:
        latest_numbers = ", ".join(map(str, list(versions)[-_MAX_LISTED_VERSIONS:]))
        raise InputError(f"{registry.directory} has no version {number}. Its latest versions are {latest_numbers}.")
    return versions[number]


def _read_rollback_record(version: VersionDirectory) -> RollbackRecord | None:
    manifest = version.read_manifest()
    return manifest.rollback if manifest else None


def _load_and_verify_version(version: VersionDirectory) -> TrainingMetadata:
    """Loads a version as TF Serving and the next update will. Returns its metadata, which is empty for a non-Ranker."""
    version.verify_integrity()
    Exported(version.path)
    if version.read_ranker_manifest() is None:
        return TrainingMetadata()
    return rankers.read_ranker_state(version.path).metadata
