"""Handles logs that have several rows for each play, as after a join with a table of tags.

A model would weight each play by its number of rows. A few duplicates are ordinary redeliveries and do no such harm, so
they are kept, and the log's rows stay aligned with the file's.
"""

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.interaction_query import HAS_DURATION_SQL, InteractionQuery, build_has_user_and_item_sql
from tfwatchtime.data.plays import HAS_RARE_WATCH_TIME_SQL

#: Duplicates are tolerated up to this fraction of the rows, or up to this number if it is larger.
_TOLERATED_DUPLICATE_FRACTION = 0.1
_TOLERATED_DUPLICATE_COUNT = 20
#: A user who watches part of a video twice stops at the same point less often than this.
_MAX_EQUAL_WATCH_TIME_FRACTION = 0.8


def reject_exploded_rows(plays: InteractionQuery, *, has_fine_time: bool) -> None:
    """Raises if many plays have several rows that differ in a feature or target, since no one row is then the play."""
    schema = plays.layout.schema
    id_names = [name for name in (schema.user, schema.item) if name]
    other_names = [feature.name for feature in schema.features if feature.name not in id_names]
    sql_columns = {name: schema.get_sql_column(name) for name in other_names} | _map_target_columns(plays)
    if not sql_columns or not (has_fine_time or len(id_names) == 2):
        return
    identified = plays.filter_rows(f"({_build_is_identified_sql(plays, has_fine_time)} OR {HAS_RARE_WATCH_TIME_SQL})")
    key_columns = [*map(schema.get_sql_column, id_names), "time", "duration", "watch_time"]
    play_key = f"hash({', '.join(key_columns)})"
    play_count = identified.compute_total(f"count(DISTINCT {play_key})")
    row_count = plays.compute_total("count(*)")
    tolerance = _compute_duplicate_tolerance(row_count)
    if len(identified) - play_count <= tolerance:
        return
    for name, sql_column in sql_columns.items():
        duplicate_count = identified.compute_total(f"count(DISTINCT ({play_key}, {sql_column}))") - play_count
        if duplicate_count > tolerance:
            raise InputError(
                f"{duplicate_count:,} of {row_count:,} rows repeat another row's play, with a different {name!r}. "
                "Give each play one row, with all its values in one cell, such as 3,17."
            )


def reject_consecutive_duplicates(plays: InteractionQuery) -> None:
    """Raises if too many rows equal the preceding row for that to be a coincidence.

    This is for logs without a fine time. Their equal rows may be separate plays, so none can be dropped.
    """
    schema = plays.layout.schema
    if not (schema.user and schema.item):
        return
    user, item = schema.get_sql_column(schema.user), schema.get_sql_column(schema.item)
    # Complete plays and skips do recur. Where the duration is unknown, the longest play may be a complete one.
    duration = f"CASE WHEN {HAS_DURATION_SQL} THEN duration ELSE max(watch_time) OVER (PARTITION BY {item}) END"
    is_partial_play = f"watch_time > 0 AND watch_time < {duration} - 1"
    play_key = f"hash({user}, {item}, time)"
    has_previous_key = f"{play_key} = lag({play_key}) OVER file_order"
    pairs = plays.filter_rows(build_has_user_and_item_sql(schema)).gather_columns(
        "watch_time = lag(watch_time) OVER file_order AS is_equal",
        f"WINDOW file_order AS (ORDER BY source, place) QUALIFY {is_partial_play} AND {has_previous_key}",
    )
    pair_count, equal_count = plays.db.fetch_row(f"SELECT count(*), count(*) FILTER (is_equal) FROM {pairs}")
    row_count = plays.compute_total("count(*)")
    if equal_count > max(_compute_duplicate_tolerance(row_count), _MAX_EQUAL_WATCH_TIME_FRACTION * pair_count):
        raise InputError(
            f"At least {equal_count:,} of {row_count:,} rows repeat the play in the row before them, as after a join "
            "with a table of tags. Give each play one row, with all its tags in one cell, such as 3,17. If they are "
            "separate plays, pass ", Option("skip_checks", True), ".",
        )  # fmt: skip


def drop_duplicate_rows(plays: InteractionQuery, *, has_fine_time: bool) -> list[Diagnostic]:
    """Deletes the rows that equal an earlier row, if they exceed the tolerance and are certainly the same play."""
    row_key = ", ".join(["part", "event", *_map_target_columns(plays).values()])
    duplicate_count_sql = f"count(*) - count(DISTINCT hash({row_key}))"
    duplicate_count = plays.compute_total(duplicate_count_sql)
    tolerance = _compute_duplicate_tolerance(plays.compute_total("count(*)"))
    identified = plays.filter_rows(_build_is_identified_sql(plays, has_fine_time))
    diagnostics = []
    if duplicate_count > tolerance and identified.compute_total(duplicate_count_sql) > tolerance:
        is_duplicate = f"row_number() OVER (PARTITION BY {row_key} ORDER BY source, place) > 1"
        duplicates = plays.filter_rows(f"rowid IN (SELECT rowid {identified.from_where_sql} QUALIFY {is_duplicate})")
        dropped_count = duplicates.delete_rows()
        message = f"Dropped: {dropped_count:,} rows that repeat an earlier row's play."
        diagnostics.append(Diagnostic(code=DiagnosticCode.DUPLICATES_DROPPED, row_count=dropped_count, message=message))
        duplicate_count -= dropped_count
    if duplicate_count:
        message = f"Kept: {duplicate_count:,} rows that repeat an earlier row."
        diagnostics.append(Diagnostic(code=DiagnosticCode.DUPLICATES_KEPT, row_count=duplicate_count, message=message))
    return diagnostics


def _build_is_identified_sql(plays: InteractionQuery, has_fine_time: bool) -> str:
    """Returns SQL that is true where a row's user, item and time identify one play."""
    return build_has_user_and_item_sql(plays.layout.schema) if has_fine_time else "false"


def _map_target_columns(plays: InteractionQuery) -> dict[str, str]:
    """Returns the SQL column of each target, by the target's name."""
    return {name: f"y{i}" for i, name in enumerate(plays.layout.columns.targets)}


def _compute_duplicate_tolerance(row_count: int) -> float:
    return max(_TOLERATED_DUPLICATE_FRACTION * row_count, _TOLERATED_DUPLICATE_COUNT)
