"""Reads the rows of several sources with their values unchanged, so that they can be written to one output file."""

import re
from collections.abc import Mapping, Sequence

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.io.source import DataSource

_INTEGER_TYPE_PATTERN = "U?(TINYINT|SMALLINT|INTEGER)|BIGINT"
_NUMERIC_TYPE_PATTERN = f"{_INTEGER_TYPE_PATTERN}|FLOAT|DOUBLE"
_MAX_EXACT_DOUBLE_INTEGER = 2**53


def build_aligned_queries(sources: Sequence[DataSource]) -> tuple[list[str], list[str]]:
    """Returns the column names, and for each source a query that selects them in one order and with common types.

    Raises:
        InputError: if the sources differ in their columns, other than partition columns.
    """
    first_source = sources[0]
    partition_names = list(dict.fromkeys(name for source in sources for name in source.partition_columns))
    data_names = [name for name in first_source.names if name not in partition_names]
    indices_by_source = []
    for source in sources:
        indices: list[int | None] = [i for i, name in enumerate(source.names) if name not in partition_names]
        source_names = [name for name in source.names if name not in partition_names]
        if sorted(map(normalize_column_name, source_names)) != sorted(map(normalize_column_name, data_names)):
            raise InputError(
                f"{source.label} and {first_source.label} have different columns, so their rows cannot be written to "
                "one output file. Predict for them separately."
            )
        # Equal headers are matched by position, which also works for empty and repeated names.
        if source_names != data_names:
            indices = [source.get_column_index(name) for name in data_names]
        indices += [source.get_column_index(name) if source.has_column(name) else None for name in partition_names]
        indices_by_source.append(indices)

    casts_by_column = [_build_common_type_casts(sources, indices) for indices in zip(*indices_by_source, strict=True)]
    queries = []
    for source_index, source in enumerate(sources):
        select_list = ", ".join(f"{casts[source_index]} AS c{i}" for i, casts in enumerate(casts_by_column))
        queries.append(f"SELECT {select_list} FROM {source.view}")
    return data_names + partition_names, queries


def _build_common_type_casts(sources: Sequence[DataSource], column_indices: Sequence[int | None]) -> list[str]:
    """Returns SQL for one column of each source, cast to a type that changes no value.

    `column_indices` has the column's index in each source, or None. A source in which the column is empty does not
    affect the type.
    """
    columns = {source: index for source, index in zip(sources, column_indices, strict=True) if index is not None}
    if len({source.types[index] for source, index in columns.items()}) > 1:
        columns = {source: index for source, index in columns.items() if _has_values(source, index)}
    common_type = _choose_common_type(columns)
    expressions = [f"c{columns[source]}" if source in columns else "NULL" for source in sources]
    return [f"{expression}::{common_type}" for expression in expressions]


def _choose_common_type(columns: Mapping[DataSource, int]) -> str:
    types = {source.types[index] for source, index in columns.items()}
    if len(types) == 1 and types != {"INTERVAL"}:  # Parquet's interval type keeps only milliseconds.
        return types.pop()
    if all(re.fullmatch(_INTEGER_TYPE_PATTERN, sql_type) for sql_type in types):
        return "BIGINT"
    is_numeric = all(re.fullmatch(_NUMERIC_TYPE_PATTERN, sql_type) for sql_type in types)
    if is_numeric and not any(_has_large_integers(source, index) for source, index in columns.items()):
        return "DOUBLE"
    return "VARCHAR"


def _has_values(source: DataSource, index: int) -> bool:
    return _has_matching_row(source, f"c{index}::VARCHAR NOT IN ('', 'nan')")


def _has_large_integers(source: DataSource, index: int) -> bool:
    """Returns whether a column has integers that a double would round."""
    return source.types[index] == "BIGINT" and _has_matching_row(source, f"abs(c{index}) > {_MAX_EXACT_DOUBLE_INTEGER}")


def _has_matching_row(source: DataSource, condition: str) -> bool:
    return bool(source.execute_sql(f"SELECT 1 FROM {source.view} WHERE {condition} LIMIT 1"))
