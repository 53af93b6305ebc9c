"""Loads a Ranker from a model directory whose newest versions may be corrupt."""

from pathlib import Path

from tfwatchtime._utils.errors import CorruptVersionError
from tfwatchtime._utils.version_directories import list_versions
from tfwatchtime.models.ranker import Ranker


def load_newest_readable_ranker(path: Path) -> tuple[Ranker, list[CorruptVersionError]]:
    """Returns the newest version at `path` that loads, and the error of each newer one.

    Raises:
        CorruptVersionError: the oldest version's, if every version is corrupt.
    """
    older_versions = list_versions(path)[:-1]
    *preferred_paths, last_path = [path, *reversed(older_versions)]
    errors: list[CorruptVersionError] = []
    for version_path in preferred_paths:
        try:
            return Ranker.load(version_path), errors
        except CorruptVersionError as error:
            errors.append(error)
    return Ranker.load(last_path), errors
