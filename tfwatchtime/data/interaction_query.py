"""A lazy selection of a log's rows, which stay on disk until they are read."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP, InputSchema

if TYPE_CHECKING:  # These modules import DuckDB, which `import tfwatchtime` must not load.
    from tfwatchtime.data.io.database import Database
    from tfwatchtime.data.layout import DatasetLayout
    from tfwatchtime.data.user_plays import UserPlays

#: SQL for `PlayBatch.position`.
POSITION_SQL = f"(source::BIGINT * {1 << 40} + place)"
#: SQL for the watch time in whole milliseconds.
WATCH_TIME_MS_SQL = "TRY_CAST(watch_time::DOUBLE * 1000 AS BIGINT)"
#: SQL for the number of days since 1970, which is 0 for a row without a date.
DAY_NUMBER_SQL = f"CASE WHEN time >= {MIN_UNIX_TIMESTAMP} THEN floor(time / {DAY}) ELSE 0 END::BIGINT"
#: SQL that is true where a row's duration is known.
HAS_DURATION_SQL = "(duration > 0 AND isfinite(duration))"
#: Rows beyond a gap of more than `_OUTLIER_GAP_DAYS` days are outliers if their fraction of all rows is less than
#: `_OUTLIER_FRACTION_PER_DAY` for each day of the gap, and less than `_MAX_OUTLIER_FRACTION`.
_OUTLIER_GAP_DAYS = 2
_OUTLIER_FRACTION_PER_DAY = 0.003
_MAX_OUTLIER_FRACTION = 0.1
#: A sample by user needs more than this many users in expectation.
_MIN_SAMPLED_USERS = 1000


@dataclasses.dataclass(frozen=True)
class InteractionQuery:
    """The rows that satisfy an SQL condition, in a table with the columns that `plays.py` describes.

    With several `peers`, each worker's table has one shard of the rows. A method or property covers the rows of all
    workers unless its name has "local", so all workers must call it together. That includes `len` and `time_range`.
    Both are cached, and so do not reflect later changes to the table.

    With `user_plays`, each row that is read gets its list of recent plays from those.
    """

    db: Database
    layout: DatasetLayout
    table: str
    condition: str = "true"
    peers: Communicator = LOCAL_COMMUNICATOR
    user_plays: UserPlays | None = None

    def __len__(self) -> int:
        return self._row_count

    @property
    def from_where_sql(self) -> str:
        """The FROM and WHERE clauses that select this worker's rows."""
        return f"FROM {self.table} WHERE {self.condition}"

    @property
    def local_query(self) -> InteractionQuery:
        """The same query over this worker's rows only."""
        return dataclasses.replace(self, peers=LOCAL_COMMUNICATOR)

    # Collective primitives. `len`, the samples and the statistics call them, so every worker must call those too.

    def gather_query(self, sql: str) -> str:
        """Runs `sql` on each worker, and returns a table name or subquery for the union of the results."""
        return self.db.gather_rows(sql, self.peers)

    def gather_columns(self, columns: str, clauses: str = "") -> str:
        """Calls `gather_query` to select `columns` from the rows. `clauses`, such as GROUP BY, apply per worker."""
        return self.gather_query(f"SELECT {columns} {self.from_where_sql} {clauses}")

    def compute_total(self, aggregate: str) -> int:
        """Returns the value of an SQL aggregate that is additive over users, such as `count(*)`."""
        (local_total,) = self.db.fetch_row(f"SELECT {aggregate} {self.from_where_sql}")
        return self.peers.sum_across_workers(local_total)

    def delete_rows(self) -> int:
        """Deletes the rows from the table, and returns their number."""
        (local_count,) = self.db.fetch_row(f"DELETE {self.from_where_sql}")
        return self.peers.sum_across_workers(local_count)

    def query_distinct_values(self, expression: str) -> np.ndarray:
        """Returns the sorted distinct values of an SQL expression."""
        (local_values,) = self.db.fetch_arrays(f"SELECT DISTINCT {expression} {self.from_where_sql}")
        return np.unique(np.concatenate(self.peers.gather_values(local_values)))

    def read_rows(self) -> PlayBatch:
        """Reads all rows into memory, in file order."""
        arrays = self.db.fetch_arrays(f"{self._build_batch_query_sql()} ORDER BY position")
        local_batch = self._build_play_batch(arrays)
        return PlayBatch.merge_batches(self.peers.gather_values(local_batch))

    def iter_durations_and_watch_times(self) -> Iterator[list[np.ndarray]]:
        """Yields batches of only the durations and the watch times."""
        local_batches = self.db.iter_array_batches(f"SELECT duration, watch_time {self.from_where_sql}")
        return self.peers.interleave_items(local_batches)

    # Filters and samples.

    def filter_rows(self, condition: str) -> InteractionQuery:
        """Returns the rows that also satisfy the SQL `condition`."""
        return dataclasses.replace(self, condition=f"{self.condition} AND ({condition})")

    def filter_by_split(self, split: str) -> InteractionQuery:
        """Returns the rows in `split`."""
        return self.filter_rows(f"part = '{split}'")

    def filter_after_time(self, time: float) -> InteractionQuery:
        """Returns the rows that are later than `time`."""
        return self.filter_rows(f"time > '{time!r}'::DOUBLE")

    def filter_by_positions(self, positions: np.ndarray) -> InteractionQuery:
        """Returns the rows whose `PlayBatch.position` is in `positions`."""
        return self.filter_rows(f"{POSITION_SQL} IN (FROM {self.db.create_value_table(positions)})")

    def filter_by_days(self, days: Sequence[int]) -> InteractionQuery:
        """Returns the rows whose `DAY_NUMBER_SQL` is in `days`."""
        return self.filter_rows(f"list_contains({list(days)}::BIGINT[], {DAY_NUMBER_SQL})")

    def filter_by_hashes(self, play_hashes: np.ndarray) -> InteractionQuery:
        """Returns the rows whose play hash is in `play_hashes`."""
        return self.filter_rows(f"play IN (FROM {self.db.create_value_table(play_hashes)})")

    def sample_rows(self, row_count: int, *, by_user: bool = False, seed: int = 0) -> InteractionQuery:
        """Returns about `row_count` random rows, or all rows if there are no more.

        With `by_user`, a user's rows are sampled together, provided that there are enough users.
        """
        stride = -(-len(self) // row_count)
        if stride <= 1:
            return self
        sampling_key = "event"
        schema = self.layout.schema
        if by_user and schema.user:
            user = schema.get_sql_column(schema.user)
            user_count = dataclasses.replace(self, condition="true").compute_total(f"approx_count_distinct({user})")
            if user_count > _MIN_SAMPLED_USERS * stride:
                sampling_key = f"CASE WHEN {build_is_missing_id_sql(user)} THEN event ELSE hash({user}) END"
        return self.filter_rows(f"hash({sampling_key}, {seed}) % {stride} = 0")

    def sample_by_recency(self, row_count: int) -> tuple[PlayBatch, np.ndarray, np.ndarray]:
        """Returns the `row_count` plays of highest priority in file order, their hashes and their priorities.

        A play's priority depends only on its hash and its time, so samples of overlapping logs select the same plays.
        A play is e times as likely to be selected as one of the day before.
        """
        uniform = f"((play & {2**32 - 1}) + 0.5) / {2**32}"
        priority = f"time / {DAY} - ln(-ln({uniform}))"
        top_k = f"ORDER BY 3 DESC LIMIT {row_count}"
        candidates = self.filter_rows("NOT is_copy").gather_columns(f"{POSITION_SQL}, play, {priority}", top_k)
        positions, hashes, priorities = self.db.fetch_arrays(f"FROM (FROM {candidates} {top_k}) ORDER BY 1")
        return self.filter_by_positions(positions).read_rows(), hashes, priorities

    def select_first_play_per_user(self) -> InteractionQuery:
        """Returns each user's earliest row, or no rows if the log has no user or no time."""
        schema = self.layout.schema
        if not (schema.user and self.layout.columns.time):
            return self.filter_rows("false")
        user = schema.get_sql_column(schema.user)
        earliest_rows = f"SELECT arg_min(rowid, (time, rowid)) {self.from_where_sql} GROUP BY {user}"
        return self.filter_rows(f"rowid IN ({earliest_rows})")

    # This worker's rows.

    def iter_local_batches(self) -> Iterator[PlayBatch]:
        """Yields this worker's rows in batches."""
        return map(self._build_play_batch, self.db.iter_array_batches(self._build_batch_query_sql()))

    def list_local_positions(self) -> np.ndarray:
        """Returns the sorted positions of this worker's rows."""
        return self.db.fetch_arrays(f"SELECT {POSITION_SQL} {self.from_where_sql} ORDER BY 1")[0]

    def list_local_source_indices(self) -> list[int]:
        """Returns the sorted indices of the sources that this worker's rows come from."""
        return [index for (index,) in self.db.execute_sql(f"SELECT DISTINCT source {self.from_where_sql} ORDER BY 1")]

    # Statistics.

    def count_rows_by_split(self) -> dict[str, int]:
        """Returns the number of rows in each split that is not empty."""
        counts = self.gather_columns("part, count(*) AS n", "GROUP BY part")
        return dict(self.db.execute_sql(f"SELECT part, sum(n) FROM {counts} GROUP BY part"))

    @functools.cached_property
    def time_range(self) -> tuple[float, float]:
        """The first and the last time, ignoring outliers such as 0."""
        daily_statistics = self.gather_columns(
            f"floor(time / {DAY}) AS day, count(*) AS n, min(time) AS low, max(time) AS high", "GROUP BY 1"
        )
        days, counts, first_times, last_times = self.db.fetch_arrays(
            f"SELECT day, sum(n)::BIGINT, min(low), max(high) FROM {daily_statistics} GROUP BY 1 ORDER BY 1"
        )
        gaps = np.diff(days)
        outlier_limit = np.minimum(gaps * _OUTLIER_FRACTION_PER_DAY, _MAX_OUTLIER_FRACTION)
        outlier_limit = np.where(gaps > _OUTLIER_GAP_DAYS, outlier_limit, 0)
        fraction_before_gap = counts.cumsum()[:-1] / counts.sum()
        first_index = np.flatnonzero(fraction_before_gap < outlier_limit).max(initial=-1) + 1
        last_index = np.flatnonzero(1 - fraction_before_gap < outlier_limit).min(initial=len(gaps))
        return float(first_times[first_index]), float(last_times[last_index])

    @property
    def has_dates(self) -> bool:
        """Whether the times are seconds since 1970. Other times, such as day numbers, only define an order."""
        return self.time_range[0] >= MIN_UNIX_TIMESTAMP

    def format_date_range(self) -> tuple[str, str] | None:
        """Returns `time_range` as UTC text, or None if the times are not dates."""
        first, last = map(format_utc_time, self.time_range)
        return (first, last) if self.has_dates else None

    def list_day_numbers(self, origin: float = 0.0) -> np.ndarray:
        """Returns the sorted numbers of the days since the time `origin` that have a row within `time_range`."""
        day_number = f"floor((time - {origin!r}) / {DAY})::BIGINT"
        return self.filter_rows(build_time_range_sql(*self.time_range)).query_distinct_values(day_number)

    @functools.cached_property
    def _row_count(self) -> int:
        return self.compute_total("count(*)")

    def _build_batch_query_sql(self) -> str:
        """Returns the query for the columns that `_build_play_batch` takes."""
        inputs = [f"f{i}" for i in range(len(self.layout.schema.inputs))]
        duration = f"CASE WHEN {HAS_DURATION_SQL} THEN duration ELSE 0 END"
        targets = [f"y{i}" for i in range(len(self.layout.columns.targets))]
        columns = [*inputs, duration, "watch_time", "time", f"{POSITION_SQL} AS position", "is_copy", *targets]
        return f"SELECT {', '.join(columns)} {self.from_where_sql}"

    def _build_play_batch(self, arrays: list[np.ndarray]) -> PlayBatch:
        schema = self.layout.schema
        input_names = [feature.name for feature in schema.inputs]
        features = dict(zip(input_names, arrays, strict=False))
        duration, watch_time, time, position, is_copy, *target_arrays = arrays[len(input_names) :]
        if self.user_plays is not None:
            features |= self.user_plays.build_recent_inputs(schema, features[str(schema.user)], time)
        targets = np.array(target_arrays, np.float32).reshape(len(target_arrays), len(time)).T
        return PlayBatch(features, duration, watch_time, time, targets, position, is_copy)


def build_time_range_sql(first: float, last: float) -> str:
    """Returns SQL that is true where the time is from `first` to `last`, inclusive.

    The bounds are string literals, because DuckDB would round numeric ones.
    """
    return f"time BETWEEN '{first!r}'::DOUBLE AND '{last!r}'::DOUBLE"


def build_is_missing_id_sql(column: str) -> str:
    """Returns SQL that is true where the id in the SQL column `column` is missing."""
    return f"{column}::VARCHAR IN ('', '{MISSING_ID}')"


def build_has_user_and_item_sql(schema: InputSchema) -> str:
    """Returns SQL that is true where a row has both a user id and an item id."""
    if not (schema.user and schema.item):
        return "false"
    is_user_missing = build_is_missing_id_sql(schema.get_sql_column(schema.user))
    is_item_missing = build_is_missing_id_sql(schema.get_sql_column(schema.item))
    return f"NOT ({is_user_missing} OR {is_item_missing})"


def format_utc_time(time: float) -> str:
    """Formats seconds since 1970 as ISO 8601 text in UTC."""
    return f"{np.datetime64(int(time), 's')}Z"
