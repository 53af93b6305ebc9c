"""File-system operations on a model directory of numbered versions. A version is added and removed atomically."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from tfwatchtime._utils.errors import CorruptVersionError, InputError
from tfwatchtime._utils.files import find_existing_directory, to_local_path
from tfwatchtime._utils.temporary_directory import TemporaryDirectory

#: The paths within a version that both `serving` and `storage` use.
GRAPH_FILE = "saved_model.pb"
CHECKPOINT_PREFIX = Path("variables", "variables")
EXTRAS_DIRECTORY = "assets.extra"
SIGNATURES_FILE = "signatures.json"
#: The subdirectory for the versions that the gate has rejected.
REJECTED_DIRECTORY = "rejected"
#: Precedes a rejected version's number, because SageMaker serves a directory with a numeric name at any depth.
_REJECTED_PREFIX = "candidate-"


def resolve_latest_version(path: str | os.PathLike[str]) -> Path:
    """Returns the latest version in a model directory, or `path` itself if it is a version.

    Raises:
        InputError: if there is no version, or its graph file is missing.
    """
    directory = to_local_path(path)
    _reject_brackets(directory)
    version = directory if is_version_directory(directory) else find_latest_version(directory)
    if version is None:
        raise InputError(f"There is no exported model in {directory}.")
    with wrap_read_errors(version):
        (version / GRAPH_FILE).stat()
    return version


def is_version_directory(directory: Path) -> bool:
    """Returns whether `directory` is a single version, as opposed to a model directory."""
    return (directory / GRAPH_FILE).exists() or (directory / f"{CHECKPOINT_PREFIX}.index").exists()


def list_versions(model_directory: Path) -> list[Path]:
    """Returns the versions in a model directory, oldest first, including corrupt ones."""
    return [entry for entry in _list_numbered_entries(model_directory) if any(entry.glob("*"))]


def find_latest_version(model_directory: Path) -> Path | None:
    """Returns the version that TF Serving loads from a model directory, or None if there is none."""
    return next(reversed(list_versions(model_directory)), None)


def resolve_model_directory(path: Path) -> Path:
    """Returns the model directory that contains a published or rejected version, or else `path` itself."""
    directory = path
    if is_version_directory(path):
        is_numbered = _parse_version_number(path) is not None
        directory = path.parent if is_numbered else path.resolve().parent
    return directory.parent if directory.name == REJECTED_DIRECTORY else directory


def resolve_version_path(version: Path) -> Path:
    """Returns the canonical path of a version, which may be passed as "." or as a symbolic link such as "current"."""
    if _parse_version_number(version) is None:
        return version.resolve()
    return version.parent.resolve() / version.name


@contextlib.contextmanager
def wrap_read_errors(version: Path) -> Iterator[None]:
    """Converts errors to a `CorruptVersionError` that names `version`. Each file format raises different types."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise CorruptVersionError(
            f"{version} is corrupt, or cannot be read ({type(error).__name__}: {cause}). "
            "Use rollback to replace it with an intact version."
        ) from error


def validate_model_directory(model_directory: Path) -> None:
    """Raises `InputError` if no version can be published in `model_directory`. Call it before any long work."""
    _reject_brackets(model_directory)
    if is_version_directory(model_directory):
        raise InputError(
            f"{model_directory} is one version of a model. Export to the directory that holds the versions."
        )
    try:
        probe = TemporaryDirectory(find_existing_directory(model_directory))
    except OSError as error:
        raise InputError(f"Cannot write in {model_directory}: {error.strerror}.") from error
    try:
        (probe.path / "before").mkdir()
        (probe.path / "before" / "file").touch()
        (probe.path / "before").rename(probe.path / "after")
    except OSError as error:
        raise InputError(
            f"{model_directory} is on a mount that cannot rename a directory ({error.strerror}), so TF Serving could "
            "load a partially written version. Export to a local directory and copy the new version, with its "
            "saved_model.pb last."
        ) from error
    finally:
        probe.remove()


@contextlib.contextmanager
def create_staging_directory(model_directory: Path) -> Iterator[Path]:
    """Yields a new directory in `model_directory` that TF Serving ignores, and removes it unless it was moved."""
    temporary_directory = TemporaryDirectory(model_directory)
    try:
        staging_directory = temporary_directory.path / "version"
        staging_directory.mkdir()
        yield staging_directory
    finally:
        temporary_directory.remove()


def try_publish_version(staging_directory: Path, expected_latest: Path | None) -> Path | None:
    """Renames a staging directory to the next version, and returns that version.

    Returns None if `expected_latest` is no longer the latest version. Of concurrent calls, at most one succeeds.
    """
    model_directory = staging_directory.parent.parent
    _flush_files(staging_directory)
    # The number is chosen before the comparison, so that a version which appears after it makes the rename fail.
    version = model_directory / str(_compute_next_version_number(model_directory))
    if find_latest_version(model_directory) != expected_latest:
        return None
    return version if _try_rename_directory(staging_directory, version) else None


def move_to_rejected(staging_directory: Path) -> Path:
    """Renames a staging directory to the next rejected version, and returns that version."""
    rejected_directory = staging_directory.parent.parent / REJECTED_DIRECTORY
    rejected_directory.mkdir(exist_ok=True)
    _flush_files(staging_directory)
    while True:
        version = rejected_directory / f"{_REJECTED_PREFIX}{_compute_next_version_number(rejected_directory)}"
        if _try_rename_directory(staging_directory, version):
            return version


def remove_version(version: Path) -> None:
    """Deletes a published or rejected version, unless a concurrent job has already deleted it."""
    with create_staging_directory(version.parent) as staging_directory, contextlib.suppress(FileNotFoundError):
        version.rename(staging_directory / "removed")


def _reject_brackets(path: Path) -> None:
    if "[" in str(path):
        raise InputError(f"{path} has a bracket, which TensorFlow and TF Serving read as a wildcard. Use another path.")


def _parse_version_number(entry: Path) -> int | None:
    digits = entry.name.removeprefix(_REJECTED_PREFIX) if entry.parent.name == REJECTED_DIRECTORY else entry.name
    return int(digits) if digits.isdecimal() else None


def _list_numbered_entries(directory: Path) -> list[Path]:
    if not directory.is_dir():
        return []
    entries = [entry for entry in directory.iterdir() if _parse_version_number(entry) is not None]
    return sorted(entries, key=lambda entry: (_parse_version_number(entry), entry))


def _compute_next_version_number(directory: Path) -> int:
    numbers = [_parse_version_number(entry) or 0 for entry in _list_numbered_entries(directory)]
    return max(numbers, default=0) + 1


def _flush_files(directory: Path) -> None:
    for file in directory.rglob("*"):
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())


def _try_rename_directory(source: Path, destination: Path) -> bool:
    """Renames `source`, and returns True. Returns False if `destination` exists and is not empty."""
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
