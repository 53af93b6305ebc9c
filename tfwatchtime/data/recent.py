"""The option `recent`: parses it, validates a log for it, and reads the plays that its lists are built from."""

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.intervals import DAY, HOUR, MINUTE, parse_interval_seconds
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.interaction_query import HAS_DURATION_SQL, InteractionQuery, build_is_missing_id_sql
from tfwatchtime.data.schema import MAX_RECENT_DELAY, MAX_RECENT_PLAYS, MIN_UNIX_TIMESTAMP, RecentPlaysSpec
from tfwatchtime.data.user_plays import UserPlays, compute_id_keys

DEFAULT_RECENT_DELAY = "1m"
#: The times of fewer rows than this may all be round numbers by coincidence.
_MIN_CHECKED_ROWS = 20
_RESOLUTION_SAMPLE_ROWS = 20_000
#: The steps in seconds to which logs round their times, the coarsest first.
_TIME_RESOLUTIONS = {
    "a day": DAY,
    "an hour": HOUR,
    "a quarter of an hour": 15 * MINUTE,
    "5 minutes": 5 * MINUTE,
    "a minute": MINUTE,
}
#: SQL that is true for a row with a time and a watch time.
IS_LABELLED_SQL = "abs(time) < 1e11 AND watch_time >= 0 AND isfinite(watch_time)"


def parse_recent_options(columns: ColumnRoles) -> RecentPlaysSpec | None:
    """Returns the validated `recent` and `recent_delay` of `columns`, or None if `recent` is not set."""
    if not columns.recent:
        if columns.recent_delay:
            raise InputError(Option("recent_delay"), " needs ", Option("recent"), ".")
        return None
    if columns.recent not in range(1, MAX_RECENT_PLAYS + 1):
        raise InputError(
            Option("recent"), f" must be a number of plays up to {MAX_RECENT_PLAYS}; received {columns.recent!r}."
        )
    for role in ("user", "item", "time"):
        if not getattr(columns, role):
            raise InputError(
                "Recent plays need each play's user, item and time. Name a column with ", Option(role), "."
            )
    delay = parse_interval_seconds(columns.recent_delay or DEFAULT_RECENT_DELAY, "recent_delay", min_seconds=1)
    if delay > MAX_RECENT_DELAY:
        raise InputError(Option("recent_delay"), f" must be at most 30m; received {columns.recent_delay!r}.")
    return RecentPlaysSpec(int(columns.recent), delay, tuple(columns.targets))


def validate_time_resolution(plays: InteractionQuery, recent: RecentPlaysSpec) -> None:
    """Raises if the times are not dates, or are coarser than the delay: a row could then see an unfinished play."""
    name = plays.layout.columns.time
    if not plays.has_dates:
        raise InputError(
            f"Recent plays need the date and time of each play, but {name!r} only gives their order. Name a column of "
            "timestamps with ", Option("time"), ".",
        )  # fmt: skip
    sample = plays.sample_rows(_RESOLUTION_SAMPLE_ROWS).gather_columns("floor(time)::BIGINT")
    (seconds,) = plays.db.fetch_arrays(f"FROM {sample}")
    if len(seconds) < _MIN_CHECKED_ROWS or _is_nearly_constant(seconds):
        return
    for step_name, step in _TIME_RESOLUTIONS.items():
        if step > recent.delay and _is_nearly_constant(seconds % step):
            raise InputError(
                f"Recent plays need times that are exact to {recent.delay:.0f} s, to tell which plays had ended before "
                f"a row. {name!r} goes in steps of {step_name}. Name a finer column with ",
                Option("time"),
                ".",
            )


def _is_nearly_constant(values: np.ndarray) -> bool:
    """Returns whether over 90% of `values` are equal."""
    _, counts = np.unique(values, return_counts=True)
    return int(counts.max()) > 0.9 * len(values)


def read_local_plays_frame(plays: InteractionQuery) -> pd.DataFrame:
    """Reads the local plays that have a user, a date and a watch time, into a frame for `UserPlays.from_frames`."""
    schema = plays.layout.schema
    assert schema.recent is not None
    user, item = schema.get_sql_column(str(schema.user)), schema.get_sql_column(str(schema.item))
    columns = {
        "user": user,
        "end": "time + watch_time",
        "recent_items": item,
        "recent_times": "floor(time)::BIGINT",
        "recent_durations": f"CASE WHEN {HAS_DURATION_SQL} THEN duration ELSE 0 END",
        "recent_watch_times": "watch_time",
    }
    columns |= {f"recent_{name}": f"y{i}" for i, name in enumerate(schema.recent.targets)}
    usable = plays.filter_rows(
        f"NOT {build_is_missing_id_sql(user)} AND {IS_LABELLED_SQL} AND time >= {MIN_UNIX_TIMESTAMP}"
    )
    arrays = plays.db.fetch_arrays(
        f"SELECT {', '.join(columns.values())} {usable.from_where_sql} ORDER BY source, place"
    )
    frame = pd.DataFrame(dict(zip(columns, arrays, strict=True)))
    return frame.assign(user=compute_id_keys(arrays[0]), is_earlier=False)


def build_user_plays(plays: InteractionQuery) -> UserPlays:
    """Returns the local plays, together with the last plays of the model whose layout they were read with."""
    user_plays = UserPlays.from_frames([read_local_plays_frame(plays)])
    return user_plays.with_earlier_plays(plays.layout.load_last_plays())
