"""The retention policy: which versions a model directory keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from tfwatchtime._utils.errors import InputError, Option

if TYPE_CHECKING:  # `KeepVersions` must be importable without pydantic.
    from tfwatchtime.storage.version_directory import VersionDirectory

#: The keyword `keep_versions`. None keeps the model directory's current setting.
KeepVersions = int | Literal["all"] | None


def resolve_keep_versions(keep_versions: KeepVersions, current_limit: int | None) -> int | None:
    """Returns the retention limit to store with a new version; None to keep all versions.

    Raises:
        InputError: if `keep_versions` is not None, "all" or a positive integer.
    """
    if keep_versions is None:
        return current_limit
    if keep_versions == "all":
        return None
    if type(keep_versions) is not int or keep_versions < 1:
        raise InputError(Option("keep_versions"), f" must be an integer from 1, or 'all'; received {keep_versions!r}.")
    return keep_versions


def select_expired_versions(versions: Sequence[VersionDirectory], limit: int) -> Sequence[VersionDirectory]:
    """Returns the `versions`, which are oldest first, that precede the latest `limit` intact ones."""
    intact_versions = [version for version in versions if version.is_intact()]
    if len(intact_versions) < limit:
        return []
    oldest_retained = intact_versions[-limit]
    return versions[: versions.index(oldest_retained)]
