"""Diagnostics that drop no row: values that the schema cannot represent, unknown durations and side table coverage."""

from collections.abc import Sequence

import pyarrow as pa

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.interaction_query import HAS_DURATION_SQL, InteractionQuery
from tfwatchtime.data.io.kind_inference import compute_max_list_length
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.schema import FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.data.side_tables import SideTableData
from tfwatchtime.data.validation import build_is_non_integer_sql


def collect_value_diagnostics(
    staging_table: StagingTable, schema: InputSchema, side_tables: Sequence[SideTableData]
) -> list[Diagnostic]:
    """Returns diagnostics for the values and side table columns that `schema` cannot represent."""
    diagnostics = _check_features(staging_table, schema.features)
    for side_table in side_tables:
        diagnostics += _check_features(side_table.staging_table, side_table.spec.features)
    for side_table in side_tables:
        diagnostics += side_table.diagnostics
    return diagnostics


def collect_play_diagnostics(
    plays: InteractionQuery, side_tables: Sequence[SideTableData], *, is_update: bool
) -> list[Diagnostic]:
    """Returns diagnostics for the unknown durations, and for each side table.

    Raises:
        InputError: if a side table matches no row, unless `is_update` says that it updates an existing model's.
    """
    diagnostics = _check_durations(plays)
    for side_table in side_tables:
        if is_update:
            diagnostics.append(_describe_side_table_update(side_table))
        else:
            diagnostics.append(_check_side_table_join(plays, side_table))
    return diagnostics


def _check_durations(plays: InteractionQuery) -> list[Diagnostic]:
    """Returns a diagnostic if some rows have no valid duration."""
    column = plays.layout.schema.duration
    row_count = len(plays.filter_rows(f"NOT {HAS_DURATION_SQL}"))
    if not column:
        message = "The log has no duration column, so every duration is unknown."
        return [Diagnostic(code=DiagnosticCode.NO_DURATION_COLUMN, row_count=row_count, message=message)]
    if not row_count:
        return []
    message = f"Kept: {row_count:,} rows of unknown duration."
    return [Diagnostic(code=DiagnosticCode.UNKNOWN_DURATION, column=column, row_count=row_count, message=message)]


def _check_side_table_join(plays: InteractionQuery, side_table: SideTableData) -> Diagnostic:
    """Returns a diagnostic with the number of rows of `plays` that match a new side table.

    Raises:
        InputError: if no row matches.
    """
    key = side_table.spec.key
    _, *value_columns = side_table.columns
    match_count = 0
    if side_table.spec.rows:
        plays.db.connection.register("side_keys", pa.table({"key": side_table.columns[key]}))
        match_count = len(plays.filter_rows(f"{plays.layout.schema.get_sql_column(key)} IN (FROM side_keys)"))
    if not match_count:
        raise InputError(
            f"No {key!r} of the side table with {value_columns[0]!r} is in the log. Check that both write their ids in "
            "the same way: ids are compared as text, so 007 does not match 7."
        )
    message = f"Joined on {key}, for {match_count / len(plays):.1%} of the rows: {', '.join(value_columns)}."
    return Diagnostic(code=DiagnosticCode.SIDE_TABLE_JOINED, column=key, row_count=match_count, message=message)


def _describe_side_table_update(side_table: SideTableData) -> Diagnostic:
    """Returns a diagnostic with the number of rows that `side_table` adds to or replaces in an existing model."""
    key, row_count = side_table.spec.key, side_table.spec.rows
    _, *value_columns = side_table.columns
    message = f"Joined on {key}, {row_count:,} rows to add or replace: {', '.join(value_columns)}."
    return Diagnostic(code=DiagnosticCode.SIDE_TABLE_UPDATED, column=key, row_count=row_count, message=message)


def _check_features(staging_table: StagingTable, features: Sequence[FeatureSpec]) -> list[Diagnostic]:
    diagnostics = []
    for feature in features:
        if feature.kind == FeatureKind.LIST:
            diagnostics += _check_truncated_lists(staging_table, feature)
        elif feature.kind == FeatureKind.ID:
            diagnostics += _check_non_integer_ids(staging_table, feature.name)
    return diagnostics


def _check_truncated_lists(staging_table: StagingTable, feature: FeatureSpec) -> list[Diagnostic]:
    if compute_max_list_length(staging_table, feature.name, feature.separators) <= feature.slots:
        return []
    message = f"Only the first {feature.slots:,} values of {feature.name!r} are read."
    return [Diagnostic(code=DiagnosticCode.LIST_TRUNCATED, column=feature.name, message=message)]


def _check_non_integer_ids(staging_table: StagingTable, name: str) -> list[Diagnostic]:
    if staging_table.types[name] == "BIGINT":
        return []
    is_not_integer = build_is_non_integer_sql(staging_table, name)
    (row_count,) = staging_table.aggregate_rows("count(*)", is_not_integer)
    if not row_count:
        return []
    (example,) = staging_table.aggregate_rows(
        f"min({staging_table.build_text_sql(name)})", is_not_integer, across="min"
    )
    message = (
        f"Read as missing: {row_count:,} values of {name!r}, such as {example[:60]!r}, "
        "because the model takes integers."
    )
    return [Diagnostic(code=DiagnosticCode.NON_INTEGER_IDS, column=name, row_count=row_count, message=message)]
