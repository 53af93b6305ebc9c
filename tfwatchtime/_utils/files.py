"""Path validation and atomic file writes."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.temporary_directory import TemporaryDirectory


def to_local_path(path: str | os.PathLike[str]) -> Path:
    """Returns `path` as a `Path`. Raises for a URL, which would otherwise become a local directory such as `gs:`."""
    if url := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]+(.*)", os.fspath(path)):
        raise InputError(f"{url[1]}://{url[2]} is a URL. Give a local or mounted path, and copy the files yourself.")
    return Path(path)


def find_existing_directory(directory: Path) -> Path:
    """Returns `directory` if it exists, or else its nearest existing ancestor."""
    return next(parent for parent in (directory, *to_local_path(directory).resolve().parents) if parent.exists())


def validate_writable_directory(directory: Path) -> None:
    """Raises if no file can be created in `directory`, which need not exist yet. Call it before long work."""
    try:
        tempfile.TemporaryFile(dir=find_existing_directory(directory)).close()
    except OSError as error:
        raise InputError(f"Cannot write in {directory}: {error.strerror}.") from error


@contextlib.contextmanager
def replace_file_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a staging path with the suffix of `path`, which replaces `path` if the block ends without an error."""
    path = to_local_path(path).resolve()
    staging_directory = TemporaryDirectory(path.parent, path.suffix)
    try:
        staging_path = staging_directory.path / f"staged{path.suffix}"
        yield staging_path
        staging_path.replace(path)
    finally:
        staging_directory.remove()
