"""Reads named columns of files that fit in memory as arrays, with the log reader's checks and messages."""

import enum
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.column_validation import validate_not_null, validate_utf8
from tfwatchtime.data.io.database import Database
from tfwatchtime.data.io.feature_parsing import build_feature_sql
from tfwatchtime.data.io.kind_inference import ColumnKind, infer_feature_spec
from tfwatchtime.data.io.nested import reject_list_column
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput, DataSource, open_data_sources
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.io.time_parsing import build_time_sql
from tfwatchtime.data.schema import FeatureKind, FeatureSpec


class ArrayKind(enum.StrEnum):
    """How to parse a column. Only `TEXT` (as "") and `FEATURE` (as NaN) allow a missing value."""

    ID = "id"
    NUMBER = "number"
    TIME = "time"
    ORDER = "order"  # A time, or an exact integer.
    TEXT = "text"
    FEATURE = "feature"  # A float32 number.


def open_sources(data: DataInput, expected_names: Sequence[str], spelling: Spelling | None) -> list[DataSource]:
    """Returns a source for each file or frame in `data`, for a caller that must inspect the headers first."""
    return open_data_sources(Database(), data, expected_names, spelling or Spelling())


def read_columns(
    data: DataInput, columns: Sequence[tuple[str, str]], spelling: Spelling | None = None
) -> list[np.ndarray]:
    """Opens `data`, and returns the arrays of `read_source_columns`."""
    return read_source_columns(open_sources(data, [name for name, _ in columns], spelling), columns, spelling)


def read_source_columns(
    sources: Sequence[DataSource], columns: Sequence[tuple[str, str]], spelling: Spelling | None
) -> list[np.ndarray]:
    """Returns an array for each of `columns`, which are pairs of a name and a value of `ArrayKind`.

    Raises:
        InputError: if there are no rows, or a value is invalid for its column's kind.
    """
    staging_table = StagingTable(sources, [name for name, _ in columns], spelling or Spelling())
    (row_count,) = staging_table.db.fetch_row(f"SELECT count(*) FROM {staging_table.table}")
    if row_count == 0:
        raise InputError(f"{sources[0].label} has no rows.")
    expressions = [_build_column_sql(staging_table, name, ArrayKind(kind)) for name, kind in columns]
    return staging_table.db.fetch_arrays(f"SELECT {', '.join(expressions)} FROM {staging_table.table}")


def _build_column_sql(staging_table: StagingTable, name: str, kind: ArrayKind) -> str:
    """Validates the column `name`, and returns SQL that parses it as `kind`."""
    if kind == ArrayKind.TEXT:
        return build_feature_sql(staging_table, FeatureSpec(name, FeatureKind.TEXT))
    if kind == ArrayKind.FEATURE:
        return build_feature_sql(staging_table, FeatureSpec(name, FeatureKind.NUMBER))
    validate_not_null(staging_table, name)
    if kind == ArrayKind.NUMBER:
        return build_number_sql(staging_table, name)
    if kind == ArrayKind.ID:
        reject_list_column(staging_table.sources, name)
        validate_utf8(staging_table.sources, name)
    if kind == ArrayKind.ID or (kind == ArrayKind.ORDER and staging_table.is_integer_column(name)):
        return build_feature_sql(staging_table, infer_feature_spec(staging_table, name, ColumnKind.CATEGORICAL))
    return build_time_sql(staging_table, name)


def read_frame(sources: Sequence[DataSource]) -> pd.DataFrame:
    """Returns the unparsed values of `sources`, which must have the same columns."""
    names = sources[0].names
    columns = ", ".join(f"c{i}" for i in range(len(names)))
    query = " UNION ALL ".join(f"SELECT {columns} FROM {source.view}" for source in sources)
    return sources[0].db.connection.sql(query).df().set_axis(names, axis=1)


def read_float_matrix(sources: Sequence[DataSource], names: Sequence[str], spelling: Spelling | None) -> np.ndarray:
    """Returns a `[rows, len(names)]` float32 matrix, with NaN for a missing value."""
    has_decimal_option = bool(spelling and spelling.decimal)
    matrices = []
    for source in sources:
        columns = [f"c{source.get_column_index(name)}" for name in names]
        table = source.db.connection.sql(f"SELECT {', '.join(['place', *columns])} FROM {source.view}").to_arrow_table()
        transposed = np.empty((len(names), len(table)), np.float32)
        for index, (name, column) in enumerate(zip(names, table.columns[1:], strict=True)):
            values = None if has_decimal_option else _try_cast_to_floats(column)
            if values is None:  # Checked parsing costs a query for each column, so it is only the fallback.
                (values,) = read_source_columns([source], [(name, ArrayKind.FEATURE)], spelling)
            transposed[index] = values
        matrices.append(transposed.T)
    return np.concatenate(matrices)


def _try_cast_to_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        return None
