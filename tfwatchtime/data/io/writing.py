"""Writes a table as CSV or Parquet, atomically."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import replace_file_atomically, to_local_path, validate_writable_directory
from tfwatchtime.data.io.database import Database, quote_identifier, quote_literal
from tfwatchtime.data.io.directories import is_within_input_path
from tfwatchtime.data.io.source import DataInput, list_input_paths

_COPY_OPTIONS_BY_SUFFIX = {
    ".csv": "FORMAT csv, HEADER",
    ".csv.gz": "FORMAT csv, HEADER, COMPRESSION gzip",
    ".parquet": "FORMAT parquet",
}
# A leading sign or @ alone is common in ids and numbers, and cannot call anything.
_SPREADSHEET_FORMULA_PATTERN = r"(?s)^\s*(=|[@+-].*[(|!])"


class OutputSelection(NamedTuple):
    """Some of a table's rows, in the order in which they are to be written.

    Attributes:
        row_indices: their indices in the table.
        replacement_values: by column name, the values that replace the column in these rows.
        copied_columns: by column name, the column and row indices to copy its values from. An index of -1 gives NULL.
    """

    row_indices: np.ndarray
    replacement_values: Mapping[str, np.ndarray]
    copied_columns: Mapping[str, tuple[str, np.ndarray]]


def validate_output_path(path: str | os.PathLike[str], *inputs: DataInput) -> str:
    """Returns DuckDB's `COPY` options for the format of `path`.

    Raises:
        InputError: if `path` has an unknown suffix, cannot be written, or is among `inputs`.
    """
    path = to_local_path(path)
    suffix = next((suffix for suffix in _COPY_OPTIONS_BY_SUFFIX if path.name.lower().endswith(suffix)), None)
    if suffix is None or path.is_dir():
        raise InputError(f"The output must be a file ending in {', '.join(_COPY_OPTIONS_BY_SUFFIX)}; received {path}.")
    reject_input_overlap(path, *inputs)
    validate_writable_directory(path.parent)
    return _COPY_OPTIONS_BY_SUFFIX[suffix]


def reject_input_overlap(path: Path, *inputs: DataInput | None) -> None:
    """Raises `InputError` if writing `path` would overwrite one of `inputs`, or add a file to one."""
    for input_path in list_input_paths(inputs):
        if is_within_input_path(path, input_path):
            problem = "is also an input" if path.is_file() else f"would be read with {input_path} in the next run"
            raise InputError(f"{path} {problem}: choose another output.")


def write_table(
    tables: pd.DataFrame | Iterator[pa.Table],
    path: str | os.PathLike[str],
    select_rows: Callable[[], OutputSelection] | None = None,
) -> int:
    """Writes the rows of `tables` in order, and returns the number written.

    `select_rows` is called after the last table has been read, and returns the rows to write. In CSV, text that a
    spreadsheet would run as a formula gets a leading apostrophe.
    """
    options = validate_output_path(path)
    database = Database()
    arrow_tables = iter([pa.Table.from_pandas(tables)]) if isinstance(tables, pd.DataFrame) else tables
    first_table = next(arrow_tables)
    errors: list[Exception] = []

    def iterate_batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in itertools.chain([first_table], arrow_tables):
                yield from table.to_batches()
        except Exception as error:  # DuckDB would wrap it in another exception type.
            errors.append(error)

    rows = pa.RecordBatchReader.from_batches(first_table.schema, iterate_batches())
    database.connection.register("result", rows)
    source = "result"
    if select_rows:
        database.execute_sql("CREATE TABLE all_rows AS FROM result")
        if errors:
            raise errors[0]
        source = _create_selection_table(database, select_rows())
    columns = []
    for name, sql_type, *_ in database.execute_sql(f"DESCRIBE {source}"):
        expression = quote_identifier(name)
        if "csv" in options:
            expression = _build_formula_escape_sql(expression) if sql_type == "VARCHAR" else expression
            name = database.fetch_row(f"SELECT {_build_formula_escape_sql(quote_literal(name))}")[0]
        columns.append(f"{expression} AS {quote_identifier(name)}")
    with replace_file_atomically(Path(path)) as staging_file:
        (row_count,) = database.fetch_row(
            f"COPY (SELECT {', '.join(columns)} FROM {source}) TO {quote_literal(str(staging_file))} ({options})"
        )
        if errors:
            raise errors[0]
    return row_count


def _create_selection_table(database: Database, selection: OutputSelection) -> str:
    """Creates a table with the `selection` from `all_rows`, and returns its name."""
    selection_columns = {"output_index": np.arange(len(selection.row_indices)), "row_index": selection.row_indices}
    replacements = []
    joins = ""
    for i, (name, values) in enumerate(selection.replacement_values.items()):
        selection_columns[f"value{i}"] = values
        replacements.append(f"selection.value{i} AS {quote_identifier(name)}")
    for i, (name, (column, rows)) in enumerate(selection.copied_columns.items()):
        selection_columns[f"copied{i}"] = rows
        replacements.append(f"other{i}.{quote_identifier(column)} AS {quote_identifier(name)}")
        joins += f" LEFT JOIN all_rows other{i} ON other{i}.rowid = selection.copied{i}"
    database.connection.register("selection", pa.table(selection_columns))
    database.execute_sql(f"""CREATE TABLE selected_rows AS SELECT original.* REPLACE ({", ".join(replacements)})
        FROM selection JOIN all_rows original ON original.rowid = selection.row_index {joins}
        ORDER BY selection.output_index""")
    return "selected_rows"


def _build_formula_escape_sql(text: str) -> str:
    """Returns SQL that prefixes the expression `text` with an apostrophe if a spreadsheet would run it."""
    return f"CASE WHEN regexp_matches({text}, '{_SPREADSHEET_FORMULA_PATTERN}') THEN '''' || {text} ELSE {text} END"
