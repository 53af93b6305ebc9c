"""Identifies a play when it is delivered again, and finds the plays that a model has seen.

A play is identified by a 64-bit hash of its user, its item and its second. The hash is from MD5, which unlike DuckDB's
`hash` is the same in every release. A row that lacks one of the ids uses its watch time instead. For such rows, and
where the time is a date or a minute, plays that agree in all three are distinguished by their ordinal in file order.

Nothing identifies a play in a log that has no time, or that has only a coarse time and lacks an id column. There the
hash includes the watch time, which is distinctive if it has milliseconds. If it is coarser, or an id column is missing,
a row is hashed together with the rows before it in its file.
"""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tfwatchtime.data.interaction_query import (
    DAY_NUMBER_SQL,
    POSITION_SQL,
    WATCH_TIME_MS_SQL,
    InteractionQuery,
    build_has_user_and_item_sql,
    build_time_range_sql,
)
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP

_HASH_WINDOW_ROWS = 8
#: The watch time identifies a log's plays only if it is distinctive in more than this fraction of the rows.
_MIN_DISTINCTIVE_FRACTION = 0.25
_IS_DISTINCTIVE_SQL = f"({WATCH_TIME_MS_SQL} % 10 != 0 AND watch_time IS DISTINCT FROM duration)"


class DeduplicationKey(enum.StrEnum):
    """What identifies a log's plays, in addition to the user and the item."""

    TIME = enum.auto()
    WATCH_TIME = "watch time"
    #: The watch time, and the preceding rows of the file.
    RUN = enum.auto()


class SeenRowFinder(Protocol):
    """A record of seen rows that is not a set of play hashes, as older models have."""

    def iter_seen_row_conditions(self, plays: InteractionQuery) -> Iterator[str]:
        """Yields SQL conditions for the rows of `plays` that count as seen."""


@dataclasses.dataclass(frozen=True)
class SeenPlays:
    """The plays that a model has seen.

    Attributes:
        hashes: `[N]` play hashes.
        time_ranges: `[n, 2]` first and last times, between which every play counts as seen.
        checksums: records of further seen rows.
    """

    hashes: np.ndarray
    time_ranges: np.ndarray
    checksums: Sequence[SeenRowFinder] = ()


def assign_play_hashes(plays: InteractionQuery, *, has_fine_time: bool) -> DeduplicationKey:
    """Fills the columns `play` and `is_copy` of a whole table, and returns what the hashes are based on."""
    schema = plays.layout.schema
    id_columns = [schema.get_sql_column(name) for name in (schema.user, schema.item) if name]
    key = _choose_deduplication_key(plays, has_both_ids=len(id_columns) == 2, has_fine_time=has_fine_time)
    has_ids = build_has_user_and_item_sql(schema)
    second = f"CASE WHEN time >= {MIN_UNIX_TIMESTAMP} THEN floor(time) ELSE time END"
    watch_time = WATCH_TIME_MS_SQL
    if key is DeduplicationKey.TIME:
        watch_time = f"CASE WHEN NOT ({has_ids}) THEN {WATCH_TIME_MS_SQL} END"
    text = f"concat_ws('|', {', '.join([*id_columns, second, watch_time])})"
    if key is DeduplicationKey.RUN:
        window = f"PARTITION BY source ORDER BY place ROWS {_HASH_WINDOW_ROWS - 1} PRECEDING"
        _update_rows(plays, f"play = {_build_hash_sql('run')}", run=f"string_agg({text}, '/') OVER ({window})")
    else:
        plays.db.execute_sql(f"UPDATE {plays.table} SET play = {_build_hash_sql(text)}")
    _mark_duplicates(plays, is_identified=has_ids if has_fine_time else "false")
    return key


def group_hashes_by_day(plays: InteractionQuery) -> tuple[np.ndarray, np.ndarray]:
    """Returns the play hashes sorted by day, and `[days, 2]` with each day's number and its number of plays."""
    distinct_plays = plays.filter_rows("NOT is_copy").gather_columns(f"{DAY_NUMBER_SQL} AS day, play")
    (hashes,) = plays.db.fetch_arrays(f"SELECT play FROM {distinct_plays} ORDER BY day, play")
    days_and_counts = plays.db.fetch_arrays(f"SELECT day, count(*) FROM {distinct_plays} GROUP BY 1 ORDER BY 1")
    return hashes, np.column_stack(days_and_counts)


def build_is_seen_sql(plays: InteractionQuery, key: DeduplicationKey, seen_plays: SeenPlays) -> str:
    """Returns SQL that is true for the rows of a whole table that are in `seen_plays`."""
    conditions = [build_time_range_sql(first, last) for first, last in seen_plays.time_ranges.tolist()]
    for finder in seen_plays.checksums:
        conditions += finder.iter_seen_row_conditions(plays)
    has_seen_hash = f"play IN (FROM {plays.db.create_value_table(seen_plays.hashes)})"
    if key is DeduplicationKey.TIME:
        conditions.append(has_seen_hash)
    elif key is DeduplicationKey.WATCH_TIME:
        # A user may skip or finish a video twice, so such a row counts as seen only next to a seen, distinctive row.
        evidence = f"CASE WHEN {_IS_DISTINCTIVE_SQL} THEN {has_seen_hash} END"
        before = f"last_value({evidence} IGNORE NULLS) OVER (PARTITION BY source ORDER BY place)"
        after = f"last_value({evidence} IGNORE NULLS) OVER (PARTITION BY source ORDER BY place DESC)"
        has_seen_neighbour = f"coalesce(greatest({before}, {after}), true)"
        conditions.append(_build_window_filter_sql(plays, f"{has_seen_hash} AND {has_seen_neighbour}"))
    else:
        window = f"PARTITION BY source ORDER BY place ROWS BETWEEN CURRENT ROW AND {_HASH_WINDOW_ROWS - 1} FOLLOWING"
        conditions.append(_build_window_filter_sql(plays, f"bool_or({has_seen_hash}) OVER ({window})"))
    return " OR ".join(f"({condition})" for condition in conditions)


def _choose_deduplication_key(plays: InteractionQuery, *, has_both_ids: bool, has_fine_time: bool) -> DeduplicationKey:
    if plays.layout.columns.time and (has_both_ids or has_fine_time):
        return DeduplicationKey.TIME
    (distinctive_fraction,) = plays.db.fetch_row(f"SELECT avg({_IS_DISTINCTIVE_SQL}::INT) {plays.from_where_sql}")
    if has_both_ids and distinctive_fraction > _MIN_DISTINCTIVE_FRACTION:
        return DeduplicationKey.WATCH_TIME
    return DeduplicationKey.RUN


def _mark_duplicates(plays: InteractionQuery, is_identified: str) -> None:
    """Updates each row that has an earlier row's hash.

    Where the SQL condition `is_identified` holds, the row is marked as a duplicate. Elsewhere it gets a distinct hash.
    """
    collisions = plays.filter_rows(f"play IN (SELECT play {plays.from_where_sql} GROUP BY play HAVING count(*) > 1)")
    ordinal = "row_number() OVER (PARTITION BY play ORDER BY source, place) - 1"
    distinct_hash = _build_hash_sql("concat_ws('|', play, ordinal)")
    play = f"CASE WHEN ordinal = 0 OR ({is_identified}) THEN play ELSE {distinct_hash} END"
    _update_rows(collisions, f"is_copy = ordinal > 0 AND ({is_identified}), play = {play}", ordinal=ordinal)


def _build_hash_sql(text: str) -> str:
    """Returns SQL for a signed 64-bit hash of the SQL expression `text`."""
    return f"(md5_number_lower({text})::HUGEINT - {2**63})::BIGINT"


def _build_window_filter_sql(plays: InteractionQuery, condition: str) -> str:
    """Returns SQL for a WHERE clause that is equivalent to `condition`, which has window functions."""
    return f"rowid IN (SELECT rowid {plays.from_where_sql} QUALIFY {condition})"


def _update_rows(plays: InteractionQuery, assignments: str, **window_expressions: str) -> None:
    """Runs SQL `assignments` on the rows. They may use the names of `window_expressions` over those rows."""
    select_list = ", ".join(f"{expression} AS {name}" for name, expression in window_expressions.items())
    values = f"SELECT {POSITION_SQL} AS position, {select_list} {plays.from_where_sql}"
    plays.db.execute_sql(f"UPDATE {plays.table} SET {assignments} FROM ({values}) WHERE {POSITION_SQL} = position")
