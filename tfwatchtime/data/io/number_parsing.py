"""Parses a staged column as numbers, and rejects values that are ambiguous or invalid."""

from tfwatchtime._utils.errors import Option
from tfwatchtime.data.io.patterns import COMMA_NUMBER_PATTERN_SQL, DURATION_PATTERN
from tfwatchtime.data.io.staging_table import StagingTable

DECIMAL_OPTION_HINT = (
    Option("decimal", ",", class_name="Spelling"),
    " or ",
    Option("decimal", ".", class_name="Spelling"),
)
_INTERVAL_UNIT_BY_ISO_DESIGNATOR = {"D": " days ", "T": "", "H": "h ", "M": "min ", "S": "s"}


def build_number_sql(staging_table: StagingTable, name: str, *, units_per_second: int = 1, suffix: str = "") -> str:
    """Returns SQL for the column `name` as doubles, with NULL for a missing value.

    A duration such as 00:45:00 becomes its seconds times `units_per_second`. A number may end in `suffix`, such as "%".

    Raises:
        InputError: if a value is not a number, or is ambiguous.
    """
    column = staging_table.get_column_sql(name)
    if staging_table.has_numeric_type(name):
        return f"{column}::DOUBLE"
    if staging_table.types[name] == "INTERVAL":
        return f"epoch({column}) * {units_per_second}"
    if staging_table.spelling.decimal == ",":
        _reject_mixed_decimal_marks(staging_table, name)
    has_value = staging_table.build_has_value_sql(name)
    number = staging_table.build_double_cast_sql(name, suffix)
    if not staging_table.has_matching_row(f"{has_value} AND {number} IS NULL"):
        return number
    seconds = _build_duration_parse_sql(staging_table.build_text_sql(name))
    number = f"coalesce({number}, {seconds} * {units_per_second})"
    _reject_unparsed_values(staging_table, name, f"{has_value} AND {number} IS NULL", suffix)
    return number


def _reject_mixed_decimal_marks(staging_table: StagingTable, name: str) -> None:
    """Raises `InputError` for a value such as 1.500 in a column that also has a value such as 1.5."""
    text = staging_table.build_text_sql(name)
    has_decimal_point = rf"regexp_full_match({text}, '-?(0\.\d+|\d+\.(\d\d?|\d{{4,}}))')"
    if staging_table.has_matching_row(has_decimal_point):
        staging_table.reject_matching_rows(
            name,
            rf"regexp_full_match({text}, '-?[1-9]\d{{0,2}}\.\d{{3}}')",
            "whose point would mark thousands, but other values use a point as the decimal mark. "
            "Use one decimal mark in the whole column.",
        )


def _build_duration_parse_sql(text: str) -> str:
    """Returns SQL for the seconds of the expression `text`, with NULL unless it matches `DURATION_PATTERN`."""
    interval = f"ltrim({text}, 'P')"
    for designator, unit in _INTERVAL_UNIT_BY_ISO_DESIGNATOR.items():
        interval = f"replace({interval}, '{designator}', '{unit}')"
    return f"CASE WHEN regexp_full_match({text}, '{DURATION_PATTERN}') THEN epoch(TRY_CAST({interval} AS INTERVAL)) END"


def _reject_unparsed_values(staging_table: StagingTable, name: str, is_unparsed: str, suffix: str) -> None:
    """Raises `InputError`, with the most specific reason, if a row meets the SQL condition `is_unparsed`."""
    text = staging_table.build_text_sql(name)
    if staging_table.spelling.decimal is None:
        has_comma = f"{is_unparsed} AND regexp_full_match(rtrim({text}, '{suffix} '), {COMMA_NUMBER_PATTERN_SQL})"
        staging_table.reject_matching_rows(
            name, has_comma, "whose decimal mark is ambiguous: pass ", *DECIMAL_OPTION_HINT
        )
    has_two_fields = rf"{is_unparsed} AND regexp_full_match({text}, '\d+:\d\d')"
    staging_table.reject_matching_rows(name, has_two_fields, "which could be minutes or hours. Write it as HH:MM:SS.")
    staging_table.reject_matching_rows(name, is_unparsed, "which is not a number.")
