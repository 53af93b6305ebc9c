"""The columns of a log and of its side tables, each with a unique name and a feature group."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Literal

from tfwatchtime.data.schema import Entity, FeatureKind, FeatureSpec, InputSchema

#: What a feature depends on: the user alone, the item alone, or anything else, such as the pair or the context.
FeatureGroup = Literal["user", "item", "both"]
FEATURE_GROUPS: tuple[FeatureGroup, ...] = ("user", "item", "both")

#: The duration is a category too, in coarse steps from 1 (unknown) to `DURATION_STEP_COUNT`.
DURATION_STEP_EDGES = (0.0, 15.0, 60.0, 180.0)
DURATION_STEP_COUNT = len(DURATION_STEP_EDGES) + 1


@dataclasses.dataclass(frozen=True)
class Column:
    """A feature, and where it comes from.

    Attributes:
        name: the feature's own name. One of a side table starts with that table's key, as in "video_id.author".
        side: the index of its side table; None if it is in the log.
    """

    name: str
    feature: FeatureSpec
    side: int | None
    group: FeatureGroup

    @property
    def slots(self) -> int:
        """The number of keys or floats that it has in each row."""
        return self.feature.slots

    @property
    def identifier(self) -> str:
        """The name escaped to letters, digits and underscores, for use as an attribute or variable name."""
        return re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):x}_", self.name)


class ColumnSet:
    """All of a schema's columns, in the order of the log and then of each side table.

    Attributes:
        duration, duration_step: the duration as a number, and as a category.
        user, item: the ids, where the log has them.
    """

    def __init__(self, schema: InputSchema) -> None:
        self.schema = schema
        self._columns_by_name: dict[str, Column] = {}
        log_columns = [
            self._add_column(feature.name, feature, None, self._get_log_feature_group(feature))
            for feature in schema.features
        ]
        side_columns = [
            self._add_column(f"{side.key}.{feature.name}", feature, i, self.get_key_group(side.key))
            for i, side in enumerate(schema.sides)
            for feature in side.features
        ]
        self._feature_columns = log_columns + side_columns
        duration = schema.duration or "duration"
        self.duration = self._add_column(duration, FeatureSpec(duration, FeatureKind.NUMBER), None, "item")
        self.duration_step = self._add_column(f"{duration}_step", FeatureSpec(duration, FeatureKind.ID), None, "item")
        self.user = self._columns_by_name.get(schema.user or "")
        self.item = self._columns_by_name.get(schema.item or "")

    def __getitem__(self, name: str) -> Column:
        return self._columns_by_name[name]

    @property
    def categorical(self) -> list[Column]:
        """The duration's step, then the columns of categories."""
        return [self.duration_step, *(column for column in self._feature_columns if column.feature.is_categorical)]

    @property
    def sequences(self) -> list[Column]:
        """The lists of item ids."""
        return [column for column in self._feature_columns if column.feature.kind == FeatureKind.SEQUENCE]

    def get_id_column(self, entity: str) -> Column | None:
        """Returns the id column of the "user" or the "item"; None if the log has none."""
        return {Entity.USER: self.user, Entity.ITEM: self.item}[Entity(entity)]

    def select_by_kind(self, side: int | None, *kinds: FeatureKind) -> list[Column]:
        """Returns the columns of some `kinds` in the side table `side`, or in the log if it is None."""
        return [column for column in self._feature_columns if column.side == side and column.feature.kind in kinds]

    def select_categorical(self, side: int | None) -> list[Column]:
        """Returns the categorical columns in the side table `side`, or in the log if it is None."""
        return [column for column in self._feature_columns if column.side == side and column.feature.is_categorical]

    def compute_slot_offset(self, column: Column) -> int:
        """Returns the index of the first slot of a categorical `column` among the keys of its side table."""
        table_columns = self.select_categorical(column.side)
        return sum(other.slots for other in table_columns[: table_columns.index(column)])

    def get_key_group(self, name: str) -> FeatureGroup:
        """Returns the group of the id column `name`, which is also that of a side table that is joined on it."""
        if name == self.schema.user:
            return "user"
        return "item" if name == self.schema.item else "both"

    def _get_log_feature_group(self, feature: FeatureSpec) -> FeatureGroup:
        return "user" if feature.kind == FeatureKind.SEQUENCE else self.get_key_group(feature.name)

    def _add_column(self, name: str, feature: FeatureSpec, side: int | None, group: FeatureGroup) -> Column:
        while name in self._columns_by_name:
            name += "_"
        self._columns_by_name[name] = Column(name, feature, side, group)
        return self._columns_by_name[name]


def resolve_feature_group(columns: Iterable[Column]) -> FeatureGroup:
    """Returns the group of a feature that is computed from `columns`."""
    groups = {column.group for column in columns}
    return groups.pop() if len(groups) == 1 else "both"
