"""The result of each format's reader, and the options for parsing text files."""

import dataclasses
import glob
import unicodedata
from collections.abc import Callable
from pathlib import Path

from tfwatchtime.data.io.database import quote_literal


@dataclasses.dataclass(frozen=True)
class Spelling:
    """Format options for text files, for what cannot be detected from the files themselves.

    Args:
        decimal: the decimal mark, "." or ",". Setting it also allows thousands separators.
        time_format: a `strptime` pattern, such as "%d/%m/%Y %H:%M".
        encoding: "utf-8", "utf-16" or "latin-1".
    """

    decimal: str | None = None
    time_format: str | None = None
    encoding: str = "utf-8"


@dataclasses.dataclass(frozen=True)
class Relation:
    """A file's rows, as SQL.

    Attributes:
        table_sql: a table or subquery that has the column `place`, the row number.
        column_expressions: each column's name and SQL expression.
        error_code_sql: an expression that is positive for a row that may have been misread.
        row_validator: takes such an error code and the number of its first row, and raises if that row was misread.
        omits_missing: whether the format omits a field that has no value.
        has_types: whether the format stores each column's type.
        preview_rows: the first rows as text, for a file that another worker reads and that so has no rows here.
    """

    table_sql: str
    column_expressions: list[tuple[str, str]]
    error_code_sql: str = "0"
    row_validator: Callable[[int, int], None] | None = None
    omits_missing: bool = False
    has_types: bool = True
    preview_rows: list[tuple[str | None, ...]] | None = None


def build_numbered_rows_sql(table: str) -> str:
    """Returns a subquery with the rows of `table`, and their numbers from 1 in the column `place`."""
    return f"(SELECT row_number() OVER () AS place, * FROM {table})"


def normalize_column_name(name: str) -> str:
    """Returns the key by which column names are compared: NFC, case-folded and stripped."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def quote_path(path: Path) -> str:
    """Returns `path` as an SQL literal for DuckDB's readers, with its wildcards escaped."""
    return quote_literal(glob.escape(str(path.resolve())))
