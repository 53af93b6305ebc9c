"""A Ranker's state, and the changes to it since it was loaded or exported."""

import dataclasses
from pathlib import Path

from tfwatchtime.data.log import Log
from tfwatchtime.ranking.entity_features import EntityFeatures
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.training_metadata import TrainingMetadata


@dataclasses.dataclass(frozen=True)
class RankerState:
    """Everything that a version of a Ranker stores."""

    model: RankerModel
    settings: Settings
    metadata: TrainingMetadata = dataclasses.field(default_factory=TrainingMetadata)
    entity_features: EntityFeatures = dataclasses.field(default_factory=EntityFeatures)
    prediction_sample: PredictionSample = dataclasses.field(default_factory=PredictionSample)


@dataclasses.dataclass(frozen=True)
class ParentVersion:
    """The version that a Ranker was loaded from or last exported as.

    Attributes:
        directory: its absolute path.
        state: its contents. The gate compares with this, because the directory may have been deleted by then.
        newest_version_name: the newest version in the same model directory at that time. It shows whether another job
            has published since.
    """

    directory: Path
    state: RankerState
    newest_version_name: str


@dataclasses.dataclass(frozen=True)
class RankerChange:
    """One call of `fit`, `update` or `forget`, with the logs that the gate validates.

    Attributes:
        input_log: the log that was passed.
        new_rows_log: the rows of that log that were new to the model.
        has_side_tables: whether the log's side tables were merged into the model's.
        is_trained: whether the network was trained.
        deleted_id_counts: the numbers of "users" and "items" that were deleted, without counts of 0.
    """

    input_log: Log | None = None
    new_rows_log: Log | None = None
    has_side_tables: bool = False
    is_trained: bool = False
    deleted_id_counts: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def has_plays(self) -> bool:
        """Whether any plays were added to the history."""
        return bool(self.new_rows_log and self.new_rows_log.parts_in_history)

    @property
    def is_empty(self) -> bool:
        """Whether the model is unchanged."""
        return not (self.has_plays or self.has_side_tables or self.deleted_id_counts)


@dataclasses.dataclass(frozen=True)
class PendingChanges:
    """The changes to a Ranker since its parent version."""

    parent: ParentVersion | None = None
    changes: tuple[RankerChange, ...] = ()

    def with_change(self, change: RankerChange) -> PendingChanges:
        """Returns a copy with `change` appended."""
        return PendingChanges(self.parent, (*self.changes, change))

    def copy_shared_parent_model(self, model: RankerModel) -> PendingChanges:
        """Returns a copy whose parent does not share `model`, which is about to be modified in place."""
        if self.parent is None or self.parent.state.model is not model:
            return self
        parent_state = dataclasses.replace(self.parent.state, model=model.copy())
        return PendingChanges(dataclasses.replace(self.parent, state=parent_state), self.changes)

    @property
    def new_rows_logs(self) -> list[Log]:
        """The logs that had new rows."""
        return [change.new_rows_log for change in self.changes if change.new_rows_log and change.has_plays]

    @property
    def logs_with_side_tables(self) -> list[Log]:
        """The input logs whose side tables were merged into the model's."""
        return [change.input_log for change in self.changes if change.input_log and change.has_side_tables]

    @property
    def is_trained(self) -> bool:
        """Whether the network has changed."""
        return any(change.is_trained for change in self.changes)

    @property
    def is_rerun(self) -> bool:
        """Whether there were calls, and none of them changed the model."""
        return bool(self.changes) and all(change.is_empty for change in self.changes)
