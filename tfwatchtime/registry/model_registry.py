"""The one way to publish a version: of a Ranker, a user's model, a feed or a rollback."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from tfwatchtime._utils import version_directories
from tfwatchtime._utils.errors import CorruptVersionError
from tfwatchtime.registry.retention import KeepVersions, resolve_keep_versions, select_expired_versions
from tfwatchtime.storage.provenance import GateReport
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.storage.version_manifest import RollbackRecord, VersionManifest
from tfwatchtime.validation.result import CheckResult, ConflictError, ValidationResult


@dataclasses.dataclass(frozen=True)
class RegistrySnapshot:
    """A model directory at one moment.

    Attributes:
        latest_version: the serving version, or None if there is no version.
        manifest: the result of `ModelRegistry.read_latest_manifest`.
    """

    latest_version: VersionDirectory | None
    manifest: VersionManifest


@dataclasses.dataclass(frozen=True)
class PublishResult:
    """The outcome of a job that the gate did not block.

    Attributes:
        path: the version that is now the latest.
        is_published: whether that version is new. It is not if the job had nothing to change.
        checks: the gate's results, including the failures that `force` overrode.
        removed_versions: the published versions that retention deleted.
    """

    path: Path
    is_published: bool
    checks: tuple[CheckResult, ...] = ()
    removed_versions: tuple[Path, ...] = ()


@dataclasses.dataclass(frozen=True)
class ModelRegistry:
    """A model directory, as in TF Serving's `base_path`. Several jobs may use it concurrently."""

    directory: Path

    def list_versions(self) -> list[VersionDirectory]:
        """Returns the published versions, oldest first, including corrupt ones."""
        return [VersionDirectory(path) for path in version_directories.list_versions(self.directory)]

    def list_rejected_versions(self) -> list[VersionDirectory]:
        """Returns the versions that the gate has blocked, oldest first."""
        rejected_directory = self.directory / version_directories.REJECTED_DIRECTORY
        return [VersionDirectory(path) for path in version_directories.list_versions(rejected_directory)]

    def find_latest_version(self) -> VersionDirectory | None:
        """Returns the version that TF Serving loads, or None if there is none."""
        return next(reversed(self.list_versions()), None)

    def read_latest_manifest(self) -> VersionManifest:
        """Returns the manifest of the latest version that has a readable one, or else the default manifest."""
        for version in reversed(self.list_versions()):
            with contextlib.suppress(CorruptVersionError):
                manifest = version.read_manifest()
                if manifest is not None:
                    return manifest
        return VersionManifest()

    def read_snapshot(self) -> RegistrySnapshot:
        """Returns the current state of the directory."""
        return RegistrySnapshot(self.find_latest_version(), self.read_latest_manifest())

    @classmethod
    def open_for_writing(cls, directory: Path) -> ModelRegistry:
        """Returns the registry in `directory`. Raises `InputError` if no version can be published there."""
        version_directories.validate_model_directory(directory)
        return cls(directory)

    def publish_version[Model](
        self,
        write_model: Callable[[VersionDirectory], Model],
        checks: Callable[[Model, RegistrySnapshot], ValidationResult],
        *,
        write_report: Callable[[VersionDirectory, GateReport], None] | None = None,
        expected_snapshot: RegistrySnapshot | None = None,
        select_deletions: Callable[[Mapping[str, str]], dict[str, str]] = dict,
        rollback: RollbackRecord | None = None,
        keep_versions: KeepVersions = None,
        force: bool = False,
    ) -> PublishResult:
        """Writes a version in a staging directory, checks it, publishes it atomically, and applies retention.

        Args:
            write_model: writes the model to the empty staged version. Its result is passed to `checks`.
            checks: checks the model against a snapshot of the directory.
            write_report: writes the files that hold the gate's report to the staged version. Without it, a blocked
                version is discarded instead of being moved to `rejected/`, since it would not say why it was blocked.
            expected_snapshot: the snapshot that the model derives from. If another job publishes first, this call
                raises `ConflictError`. Without a snapshot, the model is checked again against that job's version.
            select_deletions: maps the directory's deletions to those that were applied to the new version.
            rollback: the record to store, if the version is a rollback.
            keep_versions, force: as in `Ranker.export`.

        Raises:
            InputError: if `keep_versions` is invalid.
            GateError: if a check fails, and `force` is not set.
            ConflictError: if the latest version has changes that the model lacks.
        """
        resolve_keep_versions(keep_versions, None)  # Rejects an invalid value before the model is written.
        with version_directories.create_staging_directory(self.directory) as staging_path:
            staged = VersionDirectory(staging_path)
            model = write_model(staged)
            while True:
                snapshot = expected_snapshot or self.read_snapshot()
                validation = checks(model, snapshot)
                report = validation.build_report(force=force)
                if write_report:
                    write_report(staged, report)
                elif not report.status.is_publishable:
                    raise validation.build_error(None)
                manifest = VersionManifest(
                    keep_versions=resolve_keep_versions(keep_versions, snapshot.manifest.keep_versions),
                    deletions=select_deletions(snapshot.manifest.deletions),
                    rollback=rollback,
                )
                staged.write_manifest(manifest)
                path = _try_move_staged_version(staged, report, snapshot)
                if path is not None:
                    break
                if expected_snapshot is not None:
                    raise self.build_conflict_error()
        removed_versions = self.prune_versions()
        if not report.status.is_publishable:
            raise validation.build_error(path)
        return PublishResult(
            path, is_published=True, checks=tuple(validation.checks), removed_versions=removed_versions
        )

    def keep_latest_version(
        self, latest_version: VersionDirectory, *, retention_limit: int | None, deletions: dict[str, str]
    ) -> PublishResult:
        """Completes a job that has nothing to publish: updates the latest version's manifest, and applies retention."""
        current = self.read_latest_manifest()
        if (retention_limit, deletions) != (current.keep_versions, current.deletions):
            rollback = (latest_version.read_manifest() or VersionManifest()).rollback
            manifest = VersionManifest(keep_versions=retention_limit, deletions=deletions, rollback=rollback)
            latest_version.write_manifest(manifest)
        return PublishResult(latest_version.path, is_published=False, removed_versions=self.prune_versions())

    def prune_versions(self) -> tuple[Path, ...]:
        """Deletes the versions beyond the retention limit, and returns the published ones among them.

        The same limit applies separately to the rejected versions. If a job is killed here, a rerun completes this.
        """
        limit = self.read_latest_manifest().keep_versions
        if limit is None:
            return ()
        expired_versions = select_expired_versions(self.list_versions(), limit)
        expired_rejections = select_expired_versions(self.list_rejected_versions(), limit)
        for version in (*expired_versions, *expired_rejections):
            version_directories.remove_version(version.path)
        return tuple(version.path for version in expired_versions)

    def build_conflict_error(self) -> ConflictError:
        """Returns the error for a job whose starting version is no longer the latest."""
        latest_path = version_directories.find_latest_version(self.directory)
        return ConflictError(
            f"Another job has published {latest_path} in the meantime. Run this job again, starting from that version, "
            "if it is still needed."
        )


def _try_move_staged_version(staged: VersionDirectory, report: GateReport, snapshot: RegistrySnapshot) -> Path | None:
    """Publishes or rejects a staged version, and returns its new path. Returns None if `snapshot` is out of date."""
    if not report.status.is_publishable:
        return version_directories.move_to_rejected(staged.path)
    expected_latest = snapshot.latest_version.path if snapshot.latest_version else None
    return version_directories.try_publish_version(staged.path, expected_latest)
