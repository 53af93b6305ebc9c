"""The table `plays`: one typed row for each play.

Its columns are:

- `part`: the split, which is "train", "valid" or "test".
- `source`, `place`: the index of the row's file, and its row number in that file.
- `f0`, `f1`, ...: the schema's inputs. `y0`, `y1`, ...: the targets.
- `duration`, `watch_time`: in seconds. `time`: the event time, or 0 if the log has none.
- `event`: a hash that only equal rows of one event share, which keeps them together in a split or a sample.
- `play`, `is_copy`: the play's hash, and whether an earlier row is the same play. `identity.py` defines them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tfwatchtime.data import event_time
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.io.feature_parsing import build_feature_sql
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP, FeatureSpec, InputSchema, get_units_per_second
from tfwatchtime.data.side_tables import build_duration_sql

ColumnArrays = dict[str, np.ndarray]

#: SQL that is true where a watch time is unlikely to recur by chance.
HAS_RARE_WATCH_TIME_SQL = "watch_time % 1 != 0 AND watch_time IS DISTINCT FROM duration"


def create_plays_table(
    staging_table: StagingTable,
    layout: DatasetLayout,
    side_tables: Sequence[ColumnArrays | None],
    source_splits: list[str],
) -> InteractionQuery:
    """Creates the table `plays` from `staging_table`, and returns a query for all its rows.

    Args:
        staging_table: the log's columns.
        layout: their roles and types.
        side_tables: the columns of each of the schema's side tables, or None where the log has no rows for it.
        source_splits: the split of each of the staging table's sources.
    """
    schema, columns = layout.schema, layout.columns
    values = [f"{sql} AS f{i}" for i, sql in enumerate(build_input_columns_sql(staging_table, schema))]
    values += [f"{_build_target_sql(staging_table, name)} AS y{i}" for i, name in enumerate(columns.targets)]
    duration, duration_join = _build_duration_lookup_sql(staging_table, layout, side_tables)
    label, watch_time = _build_watch_time_sql(staging_table, columns)
    time = event_time.build_event_time_sql(staging_table, columns.time) if columns.time else "0"

    typed_rows = f"""SELECT {source_splits}[source + 1] AS part, source, place, {", ".join(values)}, {label} AS label,
        ({time})::DOUBLE AS time FROM {staging_table.table}"""
    duration_seconds = f"({duration}::DOUBLE / {get_units_per_second(schema.duration_unit)})::FLOAT"
    rows_with_duration = f"SELECT *, {duration_seconds} AS duration FROM ({typed_rows}) {duration_join}"
    staging_table.db.execute_sql(f"""CREATE TABLE plays AS
        SELECT part, source, place, COLUMNS('^[fy]\\d+$'), time, duration,
            TRY_CAST({watch_time} AS FLOAT) AS watch_time, 0::UBIGINT AS event, 0::BIGINT AS play, false AS is_copy
        FROM ({rows_with_duration})""")
    return InteractionQuery(staging_table.db, layout, "plays", peers=staging_table.peers)


def build_input_columns_sql(staging_table: StagingTable, schema: InputSchema) -> list[str]:
    """Returns an SQL expression for each of `schema.inputs`."""
    expressions = []
    for feature in schema.inputs:
        if feature.name == schema.duration:
            expressions.append(build_duration_sql(staging_table, feature.name, schema.duration_unit))
        else:
            expressions.append(build_feature_sql(staging_table, feature))
    return expressions


def has_fine_event_time(plays: InteractionQuery) -> bool:
    """Returns whether the time is precise enough to identify an event, so that equal rows are certainly duplicates.

    That holds if most times are timestamps with seconds, or if many are distinct numbers of another kind.
    """
    is_timestamp = f"time >= {MIN_UNIX_TIMESTAMP}"
    row_count = plays.compute_total("count(*)")
    precise_count = plays.compute_total(f"count(*) FILTER ({is_timestamp} AND time % 60 != 0)")
    other_times = plays.filter_rows(f"NOT {is_timestamp}").gather_columns("time")
    (distinct_count,) = plays.db.fetch_row(f"SELECT approx_count_distinct(time) FROM {other_times}")
    return precise_count > row_count / 2 or distinct_count > row_count / 4


def assign_event_hashes(plays: InteractionQuery, *, has_fine_time: bool) -> None:
    """Fills the column `event` of a whole table.

    Without a fine time, a user who skips a video twice leaves two equal rows. Only a watch time with a fraction of a
    second is then unlikely to recur, so equal rows with one share a hash. They are kept together, but never deleted.
    """
    schema = plays.layout.schema
    is_identified_by_values = "false"
    if has_fine_time:
        is_identified_by_values = "true"
    elif schema.user:
        is_identified_by_values = HAS_RARE_WATCH_TIME_SQL
    inputs = ", ".join(f"f{i}" for i in range(len(schema.inputs)))
    plays.db.execute_sql(f"""UPDATE {plays.table} SET event = CASE WHEN {is_identified_by_values}
        THEN hash(hash({inputs}, watch_time, time)) ELSE hash(hash(source, place)) END""")


def _build_duration_lookup_sql(
    staging_table: StagingTable, layout: DatasetLayout, side_tables: Sequence[ColumnArrays | None]
) -> tuple[str, str]:
    """Returns SQL for the duration in its own unit, and the JOIN clause that it needs if a side table has it."""
    schema = layout.schema
    if schema.duration_side is None:
        return "f0" if schema.duration else "'nan'::FLOAT", ""
    key_name = schema.sides[schema.duration_side].key
    key = next(feature for feature in schema.inputs if feature.name == key_name)
    durations = _build_duration_table(staging_table, layout, side_tables[schema.duration_side], key)
    staging_table.db.connection.register("lengths", durations)
    join = f"LEFT JOIN lengths ON key = {schema.get_sql_column(key_name)} ORDER BY source, place"
    return "coalesce(length, 'nan')", join


def _build_duration_table(
    staging_table: StagingTable, layout: DatasetLayout, side_table: ColumnArrays | None, key: FeatureSpec
) -> pa.Table:
    """Returns the duration of each of the log's keys: from `side_table`, or else from an existing model."""
    (keys,) = staging_table.db.fetch_arrays(
        f"SELECT DISTINCT {build_feature_sql(staging_table, key)} FROM {staging_table.table}"
    )
    stored_durations = np.asarray(layout.lookup_durations(keys)) if layout.lookup_durations else np.nan
    durations = pd.Series(stored_durations, keys, np.float32)
    if side_table is not None:
        new_durations = pd.Series(side_table[str(layout.schema.duration)], side_table[key.name])
        durations = new_durations.combine_first(durations)
    return pa.table({"key": durations.index.to_numpy(), "length": durations.to_numpy()})


def _build_watch_time_sql(staging_table: StagingTable, columns: ColumnRoles) -> tuple[str, str]:
    """Returns SQL for the watch time in the log's unit, and SQL that converts that column, `label`, to seconds."""
    name, unit = str(columns.watch_time), columns.watch_time_unit
    if unit == "percent":
        return build_number_sql(
            staging_table, name, suffix="%"
        ), "CASE WHEN duration > 0 THEN label * duration / 100 END"
    if unit == "ratio":
        return build_number_sql(staging_table, name), "CASE WHEN duration > 0 THEN label * duration END"
    units_per_second = get_units_per_second(unit)
    return build_number_sql(staging_table, name, units_per_second=units_per_second), f"label / {units_per_second}"


def _build_target_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for a target, with NaN where it is missing. Raises if a value is not 0 or 1."""
    value = build_number_sql(staging_table, name)
    is_invalid = f"{value} NOT IN (0, 1) AND NOT isnan({value})"
    staging_table.reject_matching_rows(name, is_invalid, "but a target must be 0 or 1.")
    return f"coalesce({value}::FLOAT, 'nan')"
