"""Reads side tables: columns about users or items, which are stored in the model."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.io.column_validation import validate_id_precision
from tfwatchtime.data.io.feature_parsing import build_feature_sql
from tfwatchtime.data.io.kind_inference import infer_feature_spec
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.schema import (
    MAX_FEATURES,
    FeatureKind,
    FeatureSpec,
    InputSchema,
    SideTableSpec,
    get_units_per_second,
)


@dataclasses.dataclass(frozen=True)
class SideTableData:
    """A side table that has been read.

    Attributes:
        spec: its key, features and number of rows.
        columns: the key, each feature, and the duration if this table has it. There is one row for each key.
        staging_table: the table that `columns` were read from.
        diagnostics: the columns that were dropped.
    """

    spec: SideTableSpec
    columns: dict[str, np.ndarray]
    staging_table: StagingTable
    diagnostics: tuple[Diagnostic, ...] = ()


def read_side_table(
    sources: Sequence[DataSource],
    log_features: Sequence[FeatureSpec],
    columns: ColumnRoles,
    spelling: Spelling,
    duration: str | None,
    item_separators: str,
) -> SideTableData:
    """Reads a new side table. Every column is a feature, except the join key and `duration`.

    Raises:
        InputError: if the table has a label's column, no column besides its key, or more than `MAX_FEATURES`.
    """
    source = sources[0]
    key = _find_join_key(source, log_features, columns)
    duration_columns = [duration] if duration else []
    feature_names = _list_other_columns(sources, [key.name, *duration_columns])
    for label in (str(columns.watch_time), *columns.targets):
        if source.has_column(label):
            raise InputError(
                f"{source.label} has the label {label!r}, so it cannot be a side table. Remove that column from it."
            )
    if not (feature_names or duration) or len(feature_names) > MAX_FEATURES:
        raise InputError(
            f"{source.label} has {len(feature_names)} columns besides its key. A side table must have 1 to "
            f"{MAX_FEATURES}."
        )
    staging_table = StagingTable(sources, [key.name, *feature_names, *duration_columns], spelling)
    features = [
        infer_feature_spec(staging_table, name, columns.resolve_kind(name), item_separators) for name in feature_names
    ]
    return _load_side_table(staging_table, key, features, duration, columns.duration_unit)


def read_side_table_update(
    sources: Sequence[DataSource],
    schema: InputSchema,
    columns: ColumnRoles,
    spelling: Spelling,
    updated_indices: Collection[int],
) -> tuple[int, SideTableData]:
    """Reads new rows for the side table of `schema` that has the same key and the largest fraction of its columns here.

    The side tables at `updated_indices` have their new rows already, and are not considered.

    Returns:
        The index of that side table, and the rows.
    """
    source = sources[0]
    key = _find_join_key(source, schema.features, columns)
    columns_by_index = {
        index: _list_value_columns(schema, index)
        for index, side in enumerate(schema.sides)
        if side.key == key.name and index not in updated_indices
    }
    if not columns_by_index:
        raise InputError(
            f"The earlier model has no side table left that {source.label} could update: it has none on {key.name!r}, "
            "or each was already given. To add a side table, retrain from scratch."
        )
    index = max(columns_by_index, key=lambda i: _compute_column_coverage(source, columns_by_index[i]))
    expected_columns = [key.name, *columns_by_index[index]]
    staging_table = StagingTable(sources, expected_columns, spelling)
    duration = schema.duration if index == schema.duration_side else None
    side_table = _load_side_table(staging_table, key, schema.sides[index].features, duration, columns.duration_unit)
    unknown_columns = _list_other_columns(sources, expected_columns)
    if not unknown_columns:
        return index, side_table
    diagnostic = Diagnostic(
        code=DiagnosticCode.UNKNOWN_SIDE_COLUMNS,
        column=unknown_columns[0] if len(unknown_columns) == 1 else None,
        message=f"Dropped: the columns {', '.join(unknown_columns)} of {source.label}, which the earlier model lacks.",
    )
    return index, dataclasses.replace(side_table, diagnostics=(diagnostic,))


def build_duration_sql(staging_table: StagingTable, name: str, unit: str) -> str:
    """Returns SQL for the duration column `name` as a model takes it: in `unit`, and NaN where it is missing."""
    number = build_number_sql(staging_table, name, units_per_second=get_units_per_second(unit))
    return f"coalesce(TRY_CAST({number} AS FLOAT), 'nan')"


def _load_side_table(
    staging_table: StagingTable,
    key: FeatureSpec,
    features: Sequence[FeatureSpec],
    duration: str | None,
    duration_unit: str,
) -> SideTableData:
    """Reads the distinct rows that have a key, sorted by it. Raises if two of them have the same key."""
    validate_id_precision(staging_table, key.name)
    expressions = {feature.name: build_feature_sql(staging_table, feature) for feature in (key, *features)}
    if duration:
        expressions[duration] = build_duration_sql(staging_table, duration, duration_unit)
    missing_key = MISSING_ID if key.kind == FeatureKind.ID else "''"
    select_list = ", ".join(f"{expression} AS v{i}" for i, expression in enumerate(expressions.values()))
    arrays = staging_table.db.fetch_arrays(
        f"SELECT DISTINCT {select_list} FROM {staging_table.table} WHERE v0 != {missing_key} ORDER BY v0"
    )
    keys = arrays[0]
    duplicate_keys = keys[1:][keys[1:] == keys[:-1]]
    if len(duplicate_keys):
        label = staging_table.sources[0].label
        raise InputError(f"{label} has different rows for {key.name} {duplicate_keys[0]}: keep one for each key.")
    spec = SideTableSpec(key.name, tuple(features), len(keys))
    return SideTableData(spec, dict(zip(expressions, arrays, strict=True)), staging_table)


def _list_value_columns(schema: InputSchema, side_index: int) -> list[str]:
    """Returns the columns of a side table of `schema`, except its key."""
    names = [feature.name for feature in schema.sides[side_index].features]
    if side_index == schema.duration_side:
        names.append(str(schema.duration))
    return names


def _compute_column_coverage(source: DataSource, names: Sequence[str]) -> float:
    """Returns the fraction of `names` that are columns of `source`."""
    return sum(map(source.has_column, names)) / len(names)


def _list_other_columns(sources: Sequence[DataSource], excluded_names: Sequence[str]) -> list[str]:
    """Returns the named columns of all `sources` in the first one's order, except `excluded_names`.

    A partition column that is constant, such as `dt=2026-01-01`, only names the directory, and is omitted too.
    """
    first_source = sources[0]
    # In reverse order, the spelling of the earliest source is the one that remains.
    header_names = {normalize_column_name(name): name for source in reversed(sources) for name in source.names if name}
    excluded_keys = set(map(normalize_column_name, excluded_names))
    names = []
    for key, name in header_names.items():
        is_constant_partition = name in first_source.partition_columns and not _has_varying_values(sources, name)
        if key not in excluded_keys and not is_constant_partition:
            names.append(name)
    header = first_source.names
    return sorted(names, key=lambda name: header.index(name) if name in header else len(header))


def _has_varying_values(sources: Sequence[DataSource], name: str) -> bool:
    """Returns whether the first rows of `sources` differ in the column `name`."""
    first_values = {source.preview_rows[0][source.get_column_index(name)] for source in sources if source.preview_rows}
    return len(first_values) > 1


def _find_join_key(source: DataSource, log_features: Sequence[FeatureSpec], columns: ColumnRoles) -> FeatureSpec:
    """Returns the user or the item if `source` has one of them, and otherwise another categorical feature."""
    candidates = [feature for feature in log_features if feature.is_single_category]
    shared_features = [feature for feature in candidates if source.has_column(feature.name)]
    shared_ids = [feature for feature in shared_features if feature.name in columns.id_columns]
    keys = shared_ids or shared_features
    if len(keys) != 1:
        names = ", ".join(repr(feature.name) for feature in keys or candidates) or "none"
        raise InputError(f"{source.label} must have exactly one of the log's id columns ({names}) to join on.")
    return keys[0]
