"""The settings with which a log was read. A model stores them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.schema import InputSchema
from tfwatchtime.data.user_plays import UserPlays


@dataclasses.dataclass(frozen=True)
class DatasetLayout:
    """Everything needed to read a later log in the same way as an earlier one.

    Attributes:
        lookup_durations: if a side table has the durations, returns the stored durations of an array of its keys.
        load_last_plays: with recent plays, returns each user's last plays in the model, or the plays of the log.
    """

    columns: ColumnRoles
    schema: InputSchema
    spelling: Spelling
    lookup_durations: Callable[[np.ndarray], Any] | None = None
    load_last_plays: Callable[[], UserPlays | None] = lambda: None

    def get_config(self) -> dict[str, Any]:
        """Returns the roles, the schema and the format options as JSON-serialisable values."""
        return {
            "columns": dataclasses.asdict(self.columns),
            "schema": self.schema.get_config(),
            "spelling": dataclasses.asdict(self.spelling),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], **callbacks: Any) -> DatasetLayout:
        """Creates a layout from the result of `get_config`. `callbacks` are the two fields that are functions."""
        columns, spelling = ColumnRoles(**config["columns"]), Spelling(**config["spelling"])
        return cls(columns, InputSchema.from_config(config["schema"]), spelling, **callbacks)
