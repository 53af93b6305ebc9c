"""Rejects columns whose values are missing, or cannot be matched as ids."""

from collections.abc import Sequence

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable


def validate_not_null(staging_table: StagingTable, name: str) -> None:
    """Raises `InputError` if a row has no value in the column `name`."""
    is_missing = f"({staging_table.build_has_value_sql(name)}) IS NOT TRUE"
    if row := staging_table.db.fetch_row(f"SELECT source, place FROM {staging_table.table} WHERE {is_missing} LIMIT 1"):
        raise InputError(f"{staging_table.format_row_location(*row)}: {name!r} has no value.")


def validate_id_precision(staging_table: StagingTable, name: str) -> None:
    """Raises `InputError` if a spreadsheet or a float type may have rounded an id in the column `name`."""
    column = staging_table.get_column_sql(name)
    has_float32_source = any(sql_type.startswith("FLOAT") for sql_type in staging_table.list_source_types(name))
    exact_integer_limit = 2**24 if has_float32_source else 2**53
    match staging_table.types[name]:
        case "BIGINT":
            return
        case "DOUBLE":
            is_rounded = f"abs({column}) BETWEEN {exact_integer_limit} AND 'inf'"
        case "DOUBLE[]":
            is_rounded = f"list_max({column}) BETWEEN {exact_integer_limit} AND 'inf'"
        case _:
            is_rounded = rf"regexp_full_match({staging_table.build_text_sql(name)}, '\d([.,]\d+)?[eE]\+\d+')"
    staging_table.reject_matching_rows(
        name, is_rounded, "an id that has lost digits. Save the column as text or as integers."
    )


def validate_utf8(sources: Sequence[DataSource], name: str) -> None:
    """Raises `InputError` if the column `name` has bytes that are not UTF-8, which no request's text would match."""
    for source in sources:
        index = source.get_column_index(name)
        if not source.types[index].startswith("BLOB"):
            continue
        column = f"c{index}"
        is_list = source.types[index].endswith("]")
        text = f"list_transform({column}, lambda x: decode(x))" if is_list else f"decode({column})"
        is_invalid = f"{column} IS NOT NULL AND TRY({text}) IS NULL"
        if rows := source.execute_sql(f"SELECT place FROM {source.view} WHERE {is_invalid} LIMIT 1"):
            raise InputError(
                f"{source.label}, row {rows[0][0]}: {name!r} holds bytes that are not UTF-8 text. "
                "Save such ids as text, for example in hexadecimal, and send them in requests in that same form."
            )
