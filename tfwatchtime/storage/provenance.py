"""The schemas that record how a version was created: `assets.extra/origin.json`, and its counterpart in a Ranker."""

import enum
from typing import Annotated

from pydantic import Field, PlainSerializer

from tfwatchtime.storage.stored_model import Number, SparseStoredModel, StoredModel


class GateStatus(enum.StrEnum):
    """The gate's decision on a version."""

    FIRST_VERSION = "first version"
    PASSED = "passed"
    NOT_COMPARED = "not compared"
    FORCED = "forced"
    REJECTED = "rejected"
    BEHIND = "behind"

    @property
    def is_publishable(self) -> bool:
        """Whether a version with this status is published."""
        return self not in (GateStatus.REJECTED, GateStatus.BEHIND)


class GateReport(SparseStoredModel):
    """The gate's results as sentences.

    Attributes:
        label_statistics: for a Ranker, the baseline's statistics on the latest new rows.
    """

    status: Annotated[GateStatus, Field(alias="result"), PlainSerializer(str)]
    failure_messages: Annotated[list[str], Field(alias="failed")]
    info_messages: Annotated[list[str], Field(alias="notes")]
    label_statistics: Annotated[dict[str, Number], Field(alias="seen")] = Field(default_factory=dict)


class StoredBlend(StoredModel):
    """The definition of the output `score`. `kind` is None if a Ranker's blend was passed as a plain mapping."""

    weights: dict[str, Number]
    kind: str | None


class ExportProvenance(StoredModel):
    """The content of `origin.json`, which every export except a Ranker's has."""

    created_at: Annotated[str, Field(alias="created")]
    library_version: Annotated[str, Field(alias="library")]
    gate: GateReport
    blend: StoredBlend | None


class LogSource(SparseStoredModel):
    """One log that was added to a Ranker.

    Attributes:
        row_count: the number of rows that were added to the history.
        seen_row_count: the number of rows that were dropped because the history already had them.
    """

    files: list[str]
    side_files: list[str]
    row_count: Annotated[int, Field(alias="rows")]
    seen_row_count: Annotated[int, Field(alias="left_out")] = 0
    start_time: Annotated[str | None, Field(alias="start")]
    end_time: Annotated[str | None, Field(alias="end")]


class RankerProvenance(SparseStoredModel):
    """How a Ranker's version was created. `TrainingMetadata.provenance` holds it with the stored keys.

    Every key is optional, because a Ranker has no provenance until it is exported.

    Attributes:
        sources: the logs that were added since the parent.
        deleted_id_counts: for each `forget` since the parent, the number of "users" and "items" that it removed.
        is_simulated: whether the training rows came from the simulator.
        fingerprint: a digest of the Ranker's state, to detect a job that is run twice.
    """

    created_at: Annotated[str | None, Field(alias="created")] = None
    library_version: Annotated[str | None, Field(alias="library")] = None
    parent_directory: Annotated[str | None, Field(alias="parent")] = None
    sources: list[LogSource] = Field(default_factory=list)
    deleted_id_counts: Annotated[list[dict[str, int]], Field(alias="forgotten")] = Field(default_factory=list)
    is_simulated: Annotated[bool, Field(alias="simulated")] = False
    fingerprint: str | None = None
    gate: GateReport | None = None
