"""Lists the data files under a path."""

import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import to_local_path

#: Hidden names, as Spark and Hive define them, and files that accompany data.
_IGNORED_NAME_PATTERN = re.compile(
    r"[._].*|(readme|licen[sc]e)(\.(txt|rst))?|success|manifest|thumbs\.db|.*(\.(md|crc|md5|sha256|done)|_\$folder\$)",
    re.IGNORECASE | re.DOTALL,
)


def list_data_files(input_path: str | os.PathLike[str]) -> list[Path]:
    """Returns the file `input_path`, or the data files in that directory and its subdirectories.

    Symbolic links are followed, and no file is listed twice.
    """
    path = to_local_path(input_path)
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    files = [entry for entry in _walk_directory(path, set()) if not entry.is_dir()]
    if not files:
        raise InputError(f"{path} holds no data file.")
    return files


def is_within_input_path(file: Path, input_path: str | os.PathLike[str]) -> bool:
    """Returns whether `list_data_files(input_path)` would list `file`, or a file in it, once it is written."""
    target = file.resolve()
    input_paths = (path.resolve() for path in _walk_directory(Path(input_path), set()))
    relative_parts = [target.relative_to(path).parts for path in input_paths if target.is_relative_to(path)]
    return any(not any(map(_is_ignored_name, parts)) for parts in relative_parts)


def parse_hive_partitions(file: Path) -> dict[str, str | None]:
    """Returns the column values in a path's Hive-style `name=value` directories.

    >>> parse_hive_partitions(Path("logs/day=7/city=S%C3%A3o Paulo/part-0.parquet"))
    {'day': '7', 'city': 'São Paulo'}
    """
    pairs = (map(urllib.parse.unquote, part.split("=", 1)) for part in file.parent.parts if "=" in part[1:])
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _walk_directory(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Yields `path` and all entries below it, except ignored ones and those in `visited`, which it updates."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to a file or directory that does not exist. Fix or remove the link.")
    if path.resolve() in visited:
        return
    visited.add(path.resolve())
    yield path
    if (path / "_delta_log").is_dir() or (path / ".hoodie").is_dir():
        raise InputError(
            f"{path} is a Delta Lake or Hudi table, whose files hold deleted rows too. Export it as Parquet."
        )
    entries = sorted(path.iterdir()) if path.is_dir() else []
    real_paths = {entry.resolve() for entry in entries if not entry.is_symlink() and not _is_ignored_name(entry.name)}
    for entry in entries:
        is_partition = entry.name.startswith("_") and "=" in entry.name
        if _is_ignored_name(entry.name) and not is_partition:
            continue
        # A link such as `latest` is skipped if it points to a sibling, whose name may hold a partition column.
        if not (entry.is_symlink() and entry.resolve() in real_paths):
            yield from _walk_directory(entry, visited)


def _is_ignored_name(name: str) -> bool:
    return _IGNORED_NAME_PATTERN.fullmatch(name) is not None
