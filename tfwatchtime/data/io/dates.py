"""The accepted date formats, which are the same in every column."""

import functools

import duckdb

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.relation import Spelling

#: %Y alone would take the day of 05/01/26 for a year, and the version number 10.2.1005 for a date.
YEAR_PATTERN = r"(19|20)\d\d"
#: A date whose day and month cannot be told apart without a format.
AMBIGUOUS_DATE_PATTERN = rf"(\d\d?/\d\d?/\d\d(\d\d)?|\d\d?-\d\d?-{YEAR_PATTERN})(,? .*)?"
_ISO_DATE_PATTERN = rf"^(\d{{4}}-\d\d-\d\d|{YEAR_PATTERN}[-/])"
_DATE_FORMATS = ("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%Y/%m/%d", "%a, %d %b %Y")
_TIME_OF_DAY_FORMATS = ("", " %H:%M", ", %H:%M", " %H:%M:%S", ", %H:%M:%S", " %H:%M:%S.%f", " %H:%M:%S GMT")
_DATETIME_FORMATS = [
    *(date_format + time_format for date_format in _DATE_FORMATS for time_format in _TIME_OF_DAY_FORMATS),
    "%Y-%m-%d %H:%M:%S %z",
]


def build_date_parse_sql(text: str, spelling: Spelling) -> str:
    """Returns SQL for the Unix seconds of the expression `text`, with NULL where it is not a date."""
    iso = f"CASE WHEN regexp_matches({text}, '{_ISO_DATE_PATTERN}') THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
    parsed = f"try_strptime({text}, [{', '.join(map(quote_literal, _DATETIME_FORMATS))}])"
    non_iso = f"CASE WHEN regexp_matches({text}, '{YEAR_PATTERN}') THEN {parsed} END"
    candidates = [iso, non_iso]
    if spelling.time_format:
        candidates.insert(0, f"try_strptime({text}, {_validate_and_quote_format(spelling.time_format)})")
    return f"coalesce({', '.join(f'epoch({candidate})' for candidate in candidates)})"


@functools.cache
def _validate_and_quote_format(time_format: str) -> str:
    try:
        with duckdb.connect() as connection:
            connection.execute(f"SELECT try_strptime('', {quote_literal(time_format)})")
    except duckdb.InvalidInputException as error:
        cause = str(error).splitlines()[0]
        raise InputError("Cannot use ", Option("time_format", class_name="Spelling"), f": {cause}") from error
    return quote_literal(time_format)
