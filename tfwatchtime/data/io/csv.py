"""Reads CSV files, with every column as text."""

import re
from collections.abc import Iterable
from pathlib import Path

import duckdb

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.database import Database, quote_literal
from tfwatchtime.data.io.relation import Relation, build_numbered_rows_sql, normalize_column_name, quote_path

_HEADER_SEARCH_LINES = 50
_QUOTE_OPTIONS = """quote = '"', escape = '"'"""
_LINE_READER_OPTIONS = "delim = chr(2), quote = '', escape = '', strict_mode = false, columns = {line: 'VARCHAR'}"
# No value equals `nullstr`, so NULL means that a row ended early. Padding needs the serial reader.
_RAW_READER_OPTIONS = """skip = 0, nullstr = chr(1), null_padding = true, parallel = false, auto_detect = false,
    header = false, comment = '', hive_partitioning = false"""
#: Extra columns detect a row with too many fields, which DuckDB would truncate silently.
_EXTRA_COLUMN_COUNT = 4
_FIELD_COUNT_ERROR = 1
_MULTILINE_VALUE_ERROR = 2


def read_csv(
    database: Database, path: Path, compression: str | None, encoding: str, expected_names: set[str]
) -> Relation | None:
    """Returns the rows of a CSV file, or None if it is blank.

    The header is the first line with the most `expected_names`, so title lines may precede it.
    """
    file_arguments = (
        f"{quote_path(path)}, {_RAW_READER_OPTIONS}, compression = '{compression or 'none'}', "
        f"encoding = {quote_literal(encoding)}"
    )
    delimiter, max_field_count = _detect_delimiter(database, file_arguments, expected_names)
    columns = [f"c{i}" for i in range(max_field_count + _EXTRA_COLUMN_COUNT)]
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    arguments = f"{file_arguments}, {_QUOTE_OPTIONS}, delim = {quote_literal(delimiter)}, columns = {{{types}}}"
    table = f"read_csv({arguments}, strict_mode = false)"
    first_rows = database.execute_sql(f"FROM {table} LIMIT {_HEADER_SEARCH_LINES}")
    lines = [[value or "" for value in row] for row in first_rows]
    if not any(map(_has_text, lines)):
        return None
    header = max(lines, key=lambda line: (_count_expected_names(expected_names, line), _has_text(line)))
    header_line_number = lines.index(header) + 1
    field_count = max(i + 1 for i, name in enumerate(header) if name.strip())

    def validate_row(error_code: int, row_number: int) -> None:
        if error_code == _FIELD_COUNT_ERROR:
            raise InputError(
                f"{path}, row {row_number}: the row does not have the header's {field_count} fields. "
                f"A value that holds {delimiter!r} or a line break needs double quotes around it."
            )
        # An unmatched quote merges the rows up to the next one, so a multi-line value requires balanced quotes.
        if not _has_balanced_quotes(database, arguments, columns):
            raise InputError(
                f"{path}, row {row_number}: a quoted value runs over several lines, and the file's quotes do not "
                'pair up. Inside a quoted value, write " as "".'
            )

    has_multiline_header = any("\n" in value for line in lines[:header_line_number] for value in line)
    if has_multiline_header and not _has_balanced_quotes(database, arguments, columns):
        raise InputError(f"{path} has a double quote in or above its header that is never closed.")
    row_text = f"concat({', '.join(columns)})"
    extra_text = f"concat({', '.join(columns[field_count:])})"
    return Relation(
        table_sql=f"(SELECT * REPLACE (place - {header_line_number} AS place) FROM {build_numbered_rows_sql(table)} "
        f"WHERE place > {header_line_number} AND trim({row_text}) != '')",
        column_expressions=list(zip(header[:field_count], columns, strict=False)),
        error_code_sql=f"CASE WHEN c{field_count - 1} IS NULL OR trim({extra_text}) != '' THEN {_FIELD_COUNT_ERROR} "
        f"WHEN chr(10) IN {row_text} THEN {_MULTILINE_VALUE_ERROR} ELSE 0 END",
        row_validator=validate_row,
        has_types=False,
    )


def _has_text(values: Iterable[str]) -> bool:
    return any(value.strip() for value in values)


def _has_balanced_quotes(database: Database, arguments: str, columns: list[str]) -> bool:
    """Returns whether DuckDB's strict and lenient readers find the same number of multi-line rows.

    The strict reader fails on an unmatched quote, but silently drops a value that is still open at the end of the file.
    """
    count_multiline_rows = f"SELECT count(*) FILTER (chr(10) IN concat({', '.join(columns)}))"
    try:
        strict_count = database.fetch_row(f"{count_multiline_rows} FROM read_csv({arguments}, strict_mode = true)")
        lenient_count = database.fetch_row(f"{count_multiline_rows} FROM read_csv({arguments}, strict_mode = false)")
    except duckdb.InvalidInputException:
        return False
    return strict_count == lenient_count


def _detect_delimiter(database: Database, file_arguments: str, expected_names: set[str]) -> tuple[str, int]:
    """Returns the delimiter that splits a line into the most `expected_names`, and its largest field count.

    DuckDB's sniffer inspects the values, and mistakes title lines with a few semicolons for a table.
    """
    rows = database.execute_sql(f"FROM read_csv({file_arguments}, {_LINE_READER_OPTIONS}) LIMIT {_HEADER_SEARCH_LINES}")
    lines = [_strip_quoting(line or "") for (line,) in rows] or [""]
    splits = [(delimiter, line.split(delimiter)) for line in lines for delimiter in ",;\t|"]
    best_delimiter, _ = max(splits, key=lambda split: (_count_expected_names(expected_names, split[1]), len(split[1])))
    return best_delimiter, max(len(fields) for delimiter, fields in splits if delimiter == best_delimiter)


def _strip_quoting(line: str) -> str:
    """Returns `line` without quotes, and with spaces for the possible delimiters between them."""
    masked = re.sub(r'"[^"]*"', lambda quoted: re.sub(r"[,;\t|]", " ", quoted[0]), line)
    return masked.replace('"', "")


def _count_expected_names(expected_names: set[str], fields: Iterable[str]) -> int:
    return len(expected_names & set(map(normalize_column_name, fields)))
