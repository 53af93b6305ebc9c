"""The description of a model's inputs, which the log reader infers and the encoder consumes."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime._utils.intervals import DAY, MINUTE
from tfwatchtime.data.lists import DEFAULT_SEPARATORS


class FeatureKind(enum.StrEnum):
    """The type of a feature's values. Model files store these strings."""

    #: A category that is a 64-bit integer.
    ID = "id"
    #: A category that is a string.
    TEXT = "text"
    #: Several categories in one string, such as "3,17" or "[3, 17]".
    LIST = "list"
    #: Item ids in one string, oldest first, in the same syntax as a list.
    SEQUENCE = "sequence"
    #: One float.
    NUMBER = "number"
    #: A fixed number of floats.
    VECTOR = "vector"


class Entity(enum.StrEnum):
    """What a column or an aggregate describes. Model files store these strings."""

    USER = "user"
    ITEM = "item"


#: The entities, in the order in which stored histories index them.
ENTITIES = (Entity.USER, Entity.ITEM)
#: The value that a request sends for a missing feature of each kind.
MISSING_VALUE_BY_KIND: dict[str, Any] = {
    FeatureKind.ID: MISSING_ID,
    FeatureKind.TEXT: "",
    FeatureKind.LIST: "",
    FeatureKind.SEQUENCE: "",
    FeatureKind.NUMBER: np.nan,
    FeatureKind.VECTOR: np.nan,
}
_DTYPE_BY_KIND = {
    FeatureKind.ID: "int64",
    FeatureKind.TEXT: "string",
    FeatureKind.LIST: "string",
    FeatureKind.SEQUENCE: "string",
    FeatureKind.NUMBER: "float32",
    FeatureKind.VECTOR: "float32",
}

MAX_FEATURES = 500
MAX_LIST_LENGTH = 1000
MAX_RECENT_PLAYS = 200
MAX_RECENT_DELAY = 30 * MINUTE
#: A play that ended more than this many seconds before a request is not recent.
MAX_RECENT_AGE = 7 * DAY
#: Times of at least this value are Unix timestamps. Smaller ones, such as day numbers, only define an order.
MIN_UNIX_TIMESTAMP = 1e8


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """The name and type of one input column.

    Attributes:
        kind: the type of its values. A string is converted to the `FeatureKind` of that value.
        slots: the maximum number of values that are read from a list, or a vector's width.
        is_time: whether a number is a date or timestamp, in seconds since 1970.
        separators: the characters between a list's values. `lists.py` defines the syntax.
    """

    name: str
    kind: FeatureKind
    slots: int = 1
    is_time: bool = False
    separators: str = DEFAULT_SEPARATORS

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", FeatureKind(self.kind))

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of one row's value in a request."""
        return (self.slots,) if self.kind == FeatureKind.VECTOR else ()

    @property
    def dtype(self) -> str:
        """The name of its dtype in a request."""
        return _DTYPE_BY_KIND[self.kind]

    @property
    def is_categorical(self) -> bool:
        """Whether a value is one or more categories."""
        return self.kind in (FeatureKind.ID, FeatureKind.TEXT, FeatureKind.LIST)

    @property
    def is_single_category(self) -> bool:
        """Whether a value is exactly one category, so that the column can be a key."""
        return self.kind in (FeatureKind.ID, FeatureKind.TEXT)


@dataclasses.dataclass(frozen=True)
class RecentPlayFeatureSpec(FeatureSpec):
    """An input with a value for each of a user's recent plays. A request may send any number of them."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (None,)


@dataclasses.dataclass(frozen=True)
class RecentPlaysSpec:
    """A request carries its user's last `plays` plays that ended at least `delay` seconds ago, with `targets`."""

    plays: int
    delay: float
    targets: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class SideTableSpec:
    """A table of `rows` rows that is joined on the log's column `key`."""

    key: str
    features: tuple[FeatureSpec, ...]
    rows: int = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class InputSchema:
    """All inputs of a model.

    Attributes:
        duration: the column of the video's length, if there is one.
        features: the features that are columns of the log, including the user and the item.
        sides: the side tables, which add further features.
        duration_side: the index of the side table that has the duration column, if the log does not.
        recent: which recent plays a request carries, if any.
    """

    duration: str | None
    duration_unit: str = "s"
    user: str | None = None
    item: str | None = None
    features: tuple[FeatureSpec, ...] = ()
    sides: tuple[SideTableSpec, ...] = ()
    duration_side: int | None = None
    recent: RecentPlaysSpec | None = None

    @property
    def inputs(self) -> tuple[FeatureSpec, ...]:
        """The inputs of a request that are columns of the log."""
        if self.duration is None or self.duration_side is not None:
            return tuple(self.features)
        return FeatureSpec(self.duration, FeatureKind.NUMBER), *self.features

    @property
    def recent_inputs(self) -> tuple[FeatureSpec, ...]:
        """The inputs of a request that hold the user's recent plays. Times are whole seconds since 1970."""
        if self.recent is None:
            return ()
        item = next(feature for feature in self.features if feature.name == self.item)
        kinds = {
            "recent_items": item.kind,
            "recent_times": FeatureKind.ID,
            "recent_durations": FeatureKind.NUMBER,
            "recent_watch_times": FeatureKind.NUMBER,
        }
        kinds |= {f"recent_{name}": FeatureKind.NUMBER for name in self.recent.targets}
        list_inputs = [RecentPlayFeatureSpec(name, kind, self.recent.plays) for name, kind in kinds.items()]
        return *list_inputs, FeatureSpec("recent_lengths", FeatureKind.ID), FeatureSpec("request_time", FeatureKind.ID)

    @property
    def request_inputs(self) -> tuple[FeatureSpec, ...]:
        """All inputs of a request."""
        return *self.inputs, *self.recent_inputs

    @property
    def sequences(self) -> list[tuple[int | None, str]]:
        """For each sequence feature, the index of its side table (None for the log itself) and its name."""
        tables = [(None, self.features), *enumerate(side.features for side in self.sides)]
        sequences = []
        for side_index, features in tables:
            sequences += [(side_index, feature.name) for feature in features if feature.kind == FeatureKind.SEQUENCE]
        return sequences

    def get_sql_column(self, name: str) -> str:
        """Returns the column of the table `plays` that holds the input `name`."""
        input_names = [feature.name for feature in self.inputs]
        return f"f{input_names.index(name)}"

    def get_config(self) -> dict[str, Any]:
        """Returns the fields as built-in types. Each feature's kind is a plain string."""
        return dataclasses.asdict(self, dict_factory=_build_plain_dict)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> InputSchema:
        """Creates a schema from the result of `get_config`."""
        sides = tuple(SideTableSpec(side["key"], _parse_features(side), side["rows"]) for side in config["sides"])
        recent = None
        if recent_config := config.get("recent"):
            recent = RecentPlaysSpec(recent_config["plays"], recent_config["delay"], tuple(recent_config["targets"]))
        return cls(**{**config, "features": _parse_features(config), "sides": sides, "recent": recent})


def get_units_per_second(unit: str) -> int:
    """Returns how many of `unit`, "s" or "ms", make one second."""
    return {"s": 1, "ms": 1000}[unit]


def format_feature_list(features: Sequence[FeatureSpec], max_count: int = 12) -> str:
    """Returns the names and kinds of the first `max_count` features, and the number of the others."""
    text = ", ".join(f"{feature.name} ({feature.kind})" for feature in features[:max_count])
    if len(features) > max_count:
        text += f" and {len(features) - max_count} more"
    return text


def _parse_features(table_config: dict[str, Any]) -> tuple[FeatureSpec, ...]:
    return tuple(FeatureSpec(**feature_config) for feature_config in table_config["features"])


def _build_plain_dict(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value.value if isinstance(value, enum.Enum) else value for name, value in fields}
