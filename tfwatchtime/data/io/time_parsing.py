"""Parses a staged column as times, and rejects values whose format is unknown."""

from tfwatchtime._utils.errors import Option
from tfwatchtime.data.io.dates import build_date_parse_sql
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP

_DATE_FORMAT_BY_DIGIT_COUNT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_TIME_FORMAT_OPTION = Option("time_format", class_name="Spelling")


def build_time_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for the column `name` as doubles that increase with time, with NULL for a missing value.

    A date becomes Unix seconds, and a number keeps its unit.

    Raises:
        InputError: if a value is neither a number nor a date in a known format.
    """
    if staging_table.has_date_type(name):
        return f"epoch({staging_table.get_column_sql(name)})"
    if staging_table.has_numeric_type(name):
        return build_number_sql(staging_table, name)
    return _build_text_time_sql(staging_table, name)


def build_unix_seconds_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL as `build_time_sql` does, but also converts numbers to Unix seconds.

    It converts Unix times in ms, us or ns, and dates written as digits, such as 20261231.
    """
    time = build_time_sql(staging_table, name)
    if staging_table.has_date_type(name):
        return time
    local_medians = staging_table.db.execute_sql(
        f"SELECT source, approx_quantile({time}, 0.5) FROM {staging_table.table} WHERE isfinite({time}) GROUP BY 1"
    )
    cases = []
    for source_index, median in staging_table.peers.sum_across_workers(local_medians):
        digits = str(int(median))
        date_format = _DATE_FORMAT_BY_DIGIT_COUNT.get(len(digits))
        if date_format and digits.startswith(("19", "20")):
            parsed = f"epoch(try_strptime(TRY_CAST({time} AS BIGINT)::VARCHAR, '{date_format}'))"
            if not staging_table.has_matching_row(f"source = {source_index} AND {time} > 0 AND {parsed} IS NULL"):
                cases.append(f"WHEN source = {source_index} THEN coalesce({parsed}, {time})")
    for units_per_second in (1e9, 1e6, 1e3):
        cases.append(f"WHEN {time} >= {MIN_UNIX_TIMESTAMP * units_per_second} THEN {time} / {units_per_second}")
    return f"CASE {' '.join(cases)} ELSE {time} END"


def _build_text_time_sql(staging_table: StagingTable, name: str) -> str:
    """Returns the SQL of `build_time_sql` for a text column."""
    time_format = staging_table.spelling.time_format
    has_value = staging_table.build_has_value_sql(name)
    number = staging_table.build_double_cast_sql(name)
    if not time_format and not staging_table.has_matching_row(f"{has_value} AND {number} IS NULL"):
        _reject_year_last_dates(staging_table, name)
        return number
    time = build_date_parse_sql(staging_table.build_text_sql(name), staging_table.spelling)
    if time_format:
        reason = (f"which does not fit the format {time_format!r} given in ", _TIME_FORMAT_OPTION, ".")
    else:
        time = f"coalesce({time}, {number})"
        reason = ("a time whose format must be given with ", _TIME_FORMAT_OPTION, ", such as '%d/%m/%Y %H:%M'.")
    staging_table.reject_matching_rows(name, f"{has_value} AND {time} IS NULL", *reason)
    return time


def _reject_year_last_dates(staging_table: StagingTable, name: str) -> None:
    """Raises `InputError` if all values are dates such as 31122026, which as numbers do not increase with time."""
    text = staging_table.build_text_sql(name)
    is_year_last = rf"regexp_full_match({text}, '[0-3]\d[0-3]\d20\d\d')"
    if not staging_table.has_matching_row(f"{staging_table.build_has_value_sql(name)} AND NOT {is_year_last}"):
        reason = ("a date whose format must be given with ", _TIME_FORMAT_OPTION, ", such as '%d%m%Y'.")
        staging_table.reject_matching_rows(name, f"({text})[5:6] > '12'", *reason)
