"""The decisions that an encoder makes about a log. With the layers' state, they are all that a saved encoder holds."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

from tfwatchtime.data.schema import FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.features.columns import ColumnSet
from tfwatchtime.table import Table


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """An immutable value that refers to columns by their names in `columns`. Create one with `from_config`.

    Attributes:
        layout_json: the config of how the log was read.
        table_json: the config of the training rows' bin table.
        half_life: the age in seconds at which a play counts half; None if plays do not decay.
        grid: the origin and the length of the windows in which the history's time is measured; None if that time is
            estimated from the number of plays.
        embedded: the columns that have an embedding.
        vocabulary: the number of their values that have their own embedding.
        embedded_after: for some of those columns, the play count that a value needs before its embedding is used.
        histories: the columns, and pairs of columns, that have a history.
        prior_plays: the shrinkage of their means, as in `History`.
        known_step: the offset that is added to the rate of an item that has any history.
        contexts: the columns, such as the surface, whose effect is removed from a play before it enters a history.
        matched: the item columns in which a candidate is compared with a sequence.
        with_empty_cells: the columns in which an empty value is a category of its own.
        knows_owners: whether each sum of the history records its user and its item, which deletion requires.
        order: the feature names in output order; None for block order.
    """

    layout_json: str
    table_json: str
    half_life: float | None
    grid: tuple[float, float] | None
    embedded: tuple[str, ...]
    vocabulary: int
    embedded_after: Mapping[str, float]
    histories: tuple[tuple[str, ...], ...]
    prior_plays: float
    known_step: float
    contexts: tuple[str, ...]
    matched: tuple[str, ...]
    with_empty_cells: tuple[str, ...]
    knows_owners: bool = True
    order: tuple[str, ...] | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Returns the spec for a result of `get_config`. It shares no mutable value with `config`."""
        fields = {name: _freeze_value(value) for name, value in config.items() if name not in _JSON_FIELDS}
        fields |= {field: json.dumps(config[name]) for name, field in _JSON_FIELDS.items()}
        return cls(**fields)

    def get_config(self) -> dict[str, Any]:
        """Returns values that can be written as JSON, under their stored names."""
        config = {name: json.loads(getattr(self, field)) for name, field in _JSON_FIELDS.items()}
        for field in dataclasses.fields(self):
            if field.name not in _JSON_FIELDS.values():
                config[field.name] = getattr(self, field.name)
        return config | {"embedded_after": dict(self.embedded_after)}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def layout(self) -> dict[str, Any]:
        """A new copy of the config of how the log was read."""
        return json.loads(self.layout_json)

    @functools.cached_property
    def schema(self) -> InputSchema:
        """The inputs and the side tables."""
        return InputSchema.from_config(self.layout["schema"])

    @functools.cached_property
    def columns(self) -> ColumnSet:
        """The schema's columns, by name."""
        return ColumnSet(self.schema)

    @functools.cached_property
    def table(self) -> Table:
        """The training rows' bin table."""
        return Table(**json.loads(self.table_json))

    @functools.cached_property
    def targets(self) -> tuple[str, ...]:
        """The names of the log's targets."""
        return tuple(self.layout["columns"]["targets"])

    @property
    def item_vector_sides(self) -> list[int]:
        """The indices of the item side tables that have a vector."""
        item_sides = [index for index, side in enumerate(self.schema.sides) if side.key == self.schema.item]
        return [side for side in item_sides if self.columns.select_by_kind(side, FeatureKind.VECTOR)]

    def with_default_layout(self, layout: Mapping[str, Any]) -> Self:
        """Returns this spec if its layout records the watch time's unit, and otherwise a copy that has `layout`."""
        if self.layout["columns"]["unit"]:
            return self
        return dataclasses.replace(self, layout_json=json.dumps({**self.layout, **layout}))

    def select_group_inputs(self, group: str) -> list[FeatureSpec]:
        """Returns the request columns that the features of the "user" or the "item" group read."""
        schema = self.schema
        if group == "user":
            names = [schema.user, *(name for side, name in schema.sequences if side is None)]
        else:
            names = [schema.item, schema.duration]
            if schema.duration_side is not None:
                names.append(schema.sides[schema.duration_side].key)
        return [feature for feature in schema.request_inputs if feature.name in names]

    def has_history(self, column: str) -> bool:
        """Returns whether `column` has a history of its own, and not only in pairs."""
        return (column,) in self.histories

    def get_history_salt(self, *names: str) -> int:
        """Returns the number, from 1, that separates the keys of one of `histories` from those of the others."""
        return self.histories.index(names) + 1


#: The nested configs are held as JSON text, which is immutable. This maps their stored names to their fields.
_JSON_FIELDS = {"layout": "layout_json", "table_config": "table_json"}


def _freeze_value(value: Any) -> Any:
    """Returns `value` with tuples for its lists, and read-only mappings for its dicts."""
    if isinstance(value, list | tuple):
        return tuple(map(_freeze_value, value))
    if isinstance(value, Mapping):
        return MappingProxyType(dict(value))
    return value
