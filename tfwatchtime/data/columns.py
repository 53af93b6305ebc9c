"""The role of each column of a log, and the roles in the public data sets that are recognised by their headers."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.names import to_name_list
from tfwatchtime.data.event_time import detect_time_column
from tfwatchtime.data.io.kind_inference import ColumnKind
from tfwatchtime.data.io.patterns import DURATION_PATTERN
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataSource

UNITS = ("s", "ms", "ms,s", "s,ms", "s,percent", "ms,percent", "s,ratio", "ms,ratio")
_LIST_FIELDS = ("features", "categorical", "numeric", "multi_valued", "sequences", "targets")
#: A number, a null token or a clock time.
_DURATION_VALUE_PATTERN = rf"[-\u2212+\d.,\s%eE]+|(?i:nan?|null|n/a)|{DURATION_PATTERN}"


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    """The roles of a log's columns. Each field is the keyword of `read_log` with the same name."""

    duration: str | None = None
    watch_time: str | None = None
    unit: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | Literal[False] | None = None
    features: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    multi_valued: Sequence[str] = ()
    sequences: Sequence[str] = ()
    targets: Sequence[str] = ()
    recent: int | None = None
    recent_delay: str | None = None

    def __post_init__(self) -> None:
        for name in _LIST_FIELDS:
            object.__setattr__(self, name, tuple(to_name_list(getattr(self, name))))

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The distinct columns of the user id and the item id, as far as the log has them."""
        return tuple(name for name in dict.fromkeys((self.user, self.item)) if name)

    @property
    def declared_list_columns(self) -> tuple[str, ...]:
        """The columns whose values the user has declared to be lists."""
        return (*self.multi_valued, *self.sequences)

    @property
    def duration_unit(self) -> str:
        """The duration's unit, once `unit` is resolved: "s" or "ms"."""
        return str(self.unit).split(",")[0]

    @property
    def watch_time_unit(self) -> str:
        """The watch time's unit, once `unit` is resolved: "s", "ms", "ratio" or "percent"."""
        return str(self.unit).split(",")[-1]

    @property
    def is_watch_time_relative(self) -> bool:
        """Whether the log gives the watch time as a fraction or a percentage of the duration."""
        return self.watch_time_unit in ("ratio", "percent")

    def merge_roles(self, overrides: ColumnRoles) -> ColumnRoles:
        """Returns a copy in which each role that `overrides` sets is replaced, and its lists are appended."""
        roles = {name: value for name, value in vars(overrides).items() if value is not None}
        for name in _LIST_FIELDS:
            roles[name] = tuple(dict.fromkeys((*getattr(self, name), *roles[name])))
        return dataclasses.replace(self, **roles)

    def list_header_candidates(self) -> list[str]:
        """Returns the names that a header may contain: those set here, the defaults and the public data sets'."""
        names = []
        for roles in (self, _DEFAULT_ROLES, *_PUBLIC_DATASET_ROLES):
            names += roles._list_role_columns()
        return [*names, *self.features, *self.sequences, *self.targets]

    def resolve_kind(self, name: str) -> ColumnKind | None:
        """Returns the kind that the user declared for the column `name`, or else its kind in a public data set."""
        if kind := self._get_declared_kind(name):
            return kind
        for roles in _PUBLIC_DATASET_ROLES:
            if roles.watch_time == normalize_column_name(self.watch_time or ""):
                return roles._get_declared_kind(name)
        return None

    def resolve_label_and_features(self, source: DataSource) -> ColumnRoles:
        """Fills in all roles except the duration, the unit and the time, with names as the header spells them.

        Raises:
            InputError: if there is no watch time column, or the watch time or a target has a second role.
        """
        defaults = _detect_dataset_roles(source)
        watch_time = self._resolve_role_column(source, self.watch_time, defaults.watch_time)
        if not watch_time:
            raise InputError(
                "No watch time column was found. Name the column with ", Option("watch_time"),
                f". {source.label} has {source.format_column_names()}.",
            )  # fmt: skip
        user = self._resolve_role_column(source, self.user, "user_id")
        item = self._resolve_role_column(source, self.item, "video_id", "item_id")
        targets = tuple(dict.fromkeys(_get_header_name(source, name) for name in self.targets))
        default_features = filter(source.has_column, defaults.features)
        log_sequences = filter(source.has_column, self.sequences)
        features = [_get_header_name(source, name) for name in (*default_features, *self.features, *log_sequences)]
        _validate_labels(watch_time, targets, [self.duration, user, item, *features])
        features = [name for name in dict.fromkeys(features) if name not in (user, item)]
        return dataclasses.replace(
            self, watch_time=watch_time, user=user, item=item, targets=targets, features=features
        )

    def resolve_duration_and_unit(self, source: DataSource, side_sources: Sequence[DataSource]) -> ColumnRoles:
        """Fills in the duration and the unit, after `resolve_label_and_features`. A side table may have the duration.

        Raises:
            InputError: if the unit is invalid or cannot be inferred, or it is relative and there is no duration.
        """
        defaults = _detect_dataset_roles(source)
        duration_name = self.duration or str(defaults.duration)
        duration_source = next((each for each in (source, *side_sources) if each.has_column(duration_name)), source)
        duration = self._resolve_role_column(duration_source, self.duration, defaults.duration)
        measured_columns = [(source, str(self.watch_time))]
        if duration:
            measured_columns.insert(0, (duration_source, duration))

        unit = self.unit
        normalized_names = normalize_column_name(duration or ""), normalize_column_name(str(self.watch_time))
        if not unit and normalized_names == (defaults.duration, defaults.watch_time):
            unit = defaults.unit
        if not unit and all(table.is_pattern_dominant(name, DURATION_PATTERN) for table, name in measured_columns):
            unit = "s"
        if unit not in UNITS:
            for table, name in measured_columns:
                _validate_duration_values(table, name)
            names = " and ".join(repr(name) for _, name in measured_columns)
            choices = ", ".join(map(repr, UNITS))
            received = f"; received {unit!r}" if unit else ""
            raise InputError(f"State the unit of {names} with ", Option("unit"), f" (one of {choices}){received}.")

        features = [name for name in self.features if name != duration]
        roles = dataclasses.replace(self, duration=duration, unit=unit, features=features)
        if roles.is_watch_time_relative and not duration:
            raise InputError(
                f"The unit {unit!r} gives the watch time as a share of the duration, so the log needs a duration "
                "column. Name it with ", Option("duration"), ".",
            )  # fmt: skip
        return roles

    def resolve_time_column(self, sources: Sequence[DataSource], spelling: Spelling) -> ColumnRoles:
        """Fills in the time, after `resolve_duration_and_unit`. It is False if the log has no time column."""
        if self.time is False:
            return self
        time = self._resolve_role_column(sources[0], self.time, _detect_dataset_roles(sources[0]).time)
        if not time:
            assigned_columns = [*self._list_role_columns(), *self.targets]
            time = detect_time_column(sources, assigned_columns, self.features, spelling)
        return dataclasses.replace(self, time=time or False)

    def _get_declared_kind(self, name: str) -> ColumnKind | None:
        columns_by_kind = {
            ColumnKind.SEQUENCE: self.sequences,
            ColumnKind.CATEGORICAL: self.categorical,
            ColumnKind.NUMERIC: self.numeric,
            ColumnKind.MULTI_VALUED: self.multi_valued,
        }
        for kind, names in columns_by_kind.items():
            if normalize_column_name(name) in map(normalize_column_name, names):
                return kind
        return None

    def _resolve_role_column(
        self, source: DataSource, declared_name: str | None, *default_names: str | Literal[False] | None
    ) -> str | None:
        """Returns `declared_name`, or else the first of `default_names` that `source` has and that has no other role.

        The name is returned as the header spells it.
        """
        if declared_name:
            return _get_header_name(source, declared_name)
        assigned_names = {normalize_column_name(name) for name in (*self._list_role_columns(), *self.targets) if name}
        for name in default_names:
            if name and source.has_column(name) and name not in assigned_names:
                return _get_header_name(source, name)
        return None

    def _list_role_columns(self) -> list[str]:
        """Returns the columns that are set for the roles that take one column."""
        return [name for name in (self.duration, self.watch_time, self.user, self.item, self.time) if name]


def _validate_labels(watch_time: str, targets: Sequence[str], input_columns: Sequence[str | None]) -> None:
    """Raises if the watch time or a target is one of `input_columns`, or the watch time is also a target."""
    input_names = {normalize_column_name(name) for name in input_columns if name}
    for label in (watch_time, *targets):
        if normalize_column_name(label) in input_names:
            role = "the label" if label == watch_time else "a target"
            raise InputError(f"{label!r} is {role}, so it cannot also be a feature.")
    if watch_time in targets:
        raise InputError(f"{watch_time!r} is the label, so it cannot also be a target.")


def _validate_duration_values(source: DataSource, name: str) -> None:
    """Raises if the column `name` holds no lengths of time, in which case a unit would not help."""
    values = source.get_nonempty_preview_values(name)
    if values and not source.is_pattern_dominant(name, _DURATION_VALUE_PATTERN):
        raise InputError(
            f"{name!r} in {source.label} has cells such as {values[0][:60]!r}. A length of time must be one number, "
            "or a clock such as 00:45:00."
        )


def _get_header_name(source: DataSource, name: str) -> str:
    return source.names[source.get_column_index(name)]


def _detect_dataset_roles(source: DataSource) -> ColumnRoles:
    """Returns the roles of the public data set whose duration and watch time `source` has, or else the defaults."""
    for roles in _PUBLIC_DATASET_ROLES:
        if source.has_column(str(roles.duration)) and source.has_column(str(roles.watch_time)):
            return roles
    return _DEFAULT_ROLES


_DEFAULT_ROLES = ColumnRoles("duration", "watch_time", user="user_id", item="video_id", time="time_ms")
_KUAIRAND_ROLES = ColumnRoles(
    "duration_ms", "play_time_ms", "ms", time="time_ms", features=("tab", "hourmin"), categorical=("tab",),
    multi_valued=("tag",),
)  # fmt: skip
_KUAIREC_ROLES = ColumnRoles("video_duration", "play_duration", "ms", time="timestamp")
_PUBLIC_DATASET_ROLES = (_KUAIRAND_ROLES, _KUAIREC_ROLES)
SIMULATED_LOG_ROLES = ColumnRoles(unit="s", features=("category",), categorical=("category",))
