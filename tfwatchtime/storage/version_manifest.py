"""The schema of `assets.extra/release.json`, which holds the state of the model directory as of one version."""

from typing import Annotated

from pydantic import Field

from tfwatchtime.storage.stored_model import StoredModel


class RollbackRecord(StoredModel):
    """Marks a version as a copy of `restored_version` that `rollback` published to replace `replaced_version`."""

    restored_version: Annotated[int, Field(alias="restores")]
    replaced_version: Annotated[int, Field(alias="replaces")]
    created_at: Annotated[str, Field(alias="created")]


class VersionManifest(StoredModel):
    """A new version inherits `keep_versions` and `deletions` from the latest version, whichever model that holds.

    Attributes:
        keep_versions: the number of versions that the model directory retains; None for all.
        deletions: each `forget` that was applied to the version, as in `TrainingMetadata`.
        rollback: set if `rollback` published the version.
        file_sizes: the size in bytes of each file that TF Serving loads, to detect a truncated copy.
    """

    keep_versions: int | None = None
    deletions: dict[str, str] = Field(default_factory=dict)
    rollback: RollbackRecord | None = None
    file_sizes: Annotated[dict[str, int], Field(alias="sizes")] = Field(default_factory=dict)
