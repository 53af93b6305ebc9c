"""Divides rows into the time windows that a replay processes one at a time."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfwatchtime._utils.intervals import HOUR
from tfwatchtime.data.interaction_query import POSITION_SQL, InteractionQuery

#: The rows of a model's first window have no history, so a first log is divided into at least about this many.
MIN_WINDOW_COUNT = 6
#: The number of windows for training rows that have no dates.
_UNDATED_WINDOW_COUNT = 16


@dataclasses.dataclass(frozen=True)
class TimeWindows:
    """Consecutive windows of `length` seconds, one of which starts at the time `origin`."""

    origin: float
    length: float

    @classmethod
    def from_training_rows(cls, training: InteractionQuery, refresh: float, *, is_first_log: bool) -> TimeWindows:
        """Returns windows of `refresh` seconds, or shorter ones if a first log would have too few.

        They start at the hour of the first play, because a log that starts at midnight may be in any time zone.
        """
        start, end = training.time_range
        length = refresh
        while is_first_log and length > 1 and 0 < end - start < (MIN_WINDOW_COUNT - 0.5) * length:
            length /= 2
        return cls(start - start % min(length, HOUR), length)

    def compute_window_start(self, time: float) -> float:
        """Returns the start of the window that contains `time`."""
        return time - (time - self.origin) % self.length


def compute_time_resolution(plays: InteractionQuery) -> float:
    """Returns the shortest gap between two whole seconds that have plays, or infinity if all plays have one time.

    If the times are dates alone, that is a day.
    """
    return float(np.diff(plays.query_distinct_values("floor(time)")).min(initial=np.inf))


def iter_time_windows(plays: InteractionQuery, refresh: float, *, is_first_log: bool) -> Iterator[InteractionQuery]:
    """Yields the training and validation rows of `plays` window by window. One window may have rows of both splits.

    The rows are sorted once, so that the cost of reading a window is proportional to its size.
    """
    db = plays.db
    table = db.generate_table_name()
    window_index = _build_window_index_sql(plays, refresh, is_first_log)
    db.execute_sql(
        f"CREATE TABLE {table} AS SELECT *, ({window_index})::BIGINT AS window_index {plays.from_where_sql} "
        "ORDER BY window_index, source, place"
    )
    try:
        sorted_plays = dataclasses.replace(plays, table=table, condition="true")
        for index in sorted_plays.query_distinct_values("window_index"):
            yield sorted_plays.filter_rows(f"window_index = {index}")
    finally:
        db.execute_sql(f"DROP TABLE {table}")


def _build_window_index_sql(plays: InteractionQuery, refresh: float, is_first_log: bool) -> str:
    """Returns SQL for a number that identifies each row's window, and increases from one window to the next."""
    training = plays.filter_by_split("train")
    valid = plays.filter_by_split("valid")
    if not len(training):
        return _build_date_window_sql(plays, valid, refresh, is_first_log) if valid.has_dates else "0"
    start, end = training.time_range
    if start < end and not training.has_dates:
        training_index = _build_rank_window_sql(training)
    elif start == end and is_first_log:
        training_index = f"hash(hash(min({POSITION_SQL}) OVER (PARTITION BY part, event))) % {_UNDATED_WINDOW_COUNT}"
    elif not training.has_dates:
        training_index = "0"
    else:
        return _build_date_window_sql(plays, training, refresh, is_first_log)
    return f"CASE WHEN part = 'train' THEN {training_index} ELSE {_UNDATED_WINDOW_COUNT + 1} END"


def _build_rank_window_sql(training: InteractionQuery) -> str:
    """Returns SQL for the index of windows with equally many rows. Rows with equal times share one, across shards."""
    window_index = f"floor({_UNDATED_WINDOW_COUNT} * percent_rank() OVER (ORDER BY time))"
    ranked_times = f"SELECT time, {window_index} AS window_index FROM {training.gather_columns('time')}"
    starts = training.db.execute_sql(f"SELECT min(time) FROM ({ranked_times}) GROUP BY window_index")
    return " + ".join(f"(time >= '{start!r}'::DOUBLE)::INT" for (start,) in starts) + " - 1"


def _build_date_window_sql(
    plays: InteractionQuery, first_split: InteractionQuery, refresh: float, is_first_log: bool
) -> str:
    """Returns SQL for the window index of rows with dates.

    The windows of `first_split` apply until the validation rows begin. Later ones last `refresh`, as in serving.
    """
    windows = TimeWindows.from_training_rows(first_split, refresh, is_first_log=is_first_log)
    start, end = first_split.time_range
    valid = plays.filter_by_split("valid")
    valid_start, valid_end = valid.time_range if len(valid) else (end, end)
    boundary = windows.compute_window_start(max(end, valid_start))
    time = f"least(greatest(time, {start!r}), {max(end, valid_end)!r})::DOUBLE"
    index_before = f"floor(({time} - {boundary!r}) / {windows.length!r})"
    index_after = f"floor(({time} - {boundary!r}) / {refresh!r})"
    return f"CASE WHEN {time} < {boundary!r} THEN {index_before} ELSE {index_after} END"
