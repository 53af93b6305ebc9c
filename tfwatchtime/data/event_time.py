"""The time at which each play happened: detects its column, and converts its values to seconds."""

import re
from collections.abc import Collection, Sequence

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.dates import AMBIGUOUS_DATE_PATTERN, YEAR_PATTERN, build_date_parse_sql
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.io.time_parsing import build_unix_seconds_sql

#: Patterns of column names, in lower case and without separators.
_EVENT_NAME_PATTERN = (
    "event|play|played|watched|view|viewed|listen|listened|log|request|impression|click|start|started|end|ended"
)
_TIMESTAMP_WORD_PATTERN = "time(stamp)?|datetime|ts|epoch|unixtime(stamp)?"
_TIME_COLUMN_PATTERN = (
    f"(({_EVENT_NAME_PATTERN})(timestamp|datetime|ts|at)|(event|request|start|end|log)time|{_TIMESTAMP_WORD_PATTERN})"
    "(utc)?(s|ms|us|ns|millis|usec)?"
)
_DATE_COLUMN_PATTERN = rf"({_EVENT_NAME_PATTERN}|p)?(date|day|dt|ds)"
_ENTITY_DATE_COLUMN_PATTERN = (
    "^(?!event|play(?!er)).*(upload|publish|posted|release|premier|regist|signup|birth|dob$|expir|joindate|datejoined"
    "|(user|account|video|item|author|channel)(creat|add|date))"
)
#: Such a column is used as the play's time only if the user names it.
_AMBIGUOUS_COLUMN_PATTERN = "updat|modif|last|first|prev|join|regist|account|^air"
#: Patterns of values: a Unix timestamp, and a date in any format.
_UNIX_TIMESTAMP_PATTERN = r"[12]\d{9}(\d{3}){0,3}(\.\d+)?"
_DATE_VALUE_PATTERN = rf"\d{{8,}}(\.\d+)?|\d+[-/.]\w+[-/.]\d.*|.*[A-Za-z]{{3}}.*{YEAR_PATTERN}.*"
#: The end of an unmodified column name that suggests a timestamp.
_TIMESTAMP_SUFFIX_PATTERN = r"(?i)(time(stamp)?|[\W_](ts|at))([\W_]?[mun]?s)?$"


def detect_time_column(
    sources: Sequence[DataSource], assigned_columns: Collection[str], features: Collection[str], spelling: Spelling
) -> str | None:
    """Returns the column of the play's time, found first by name, then by type, and failing that a column of days.

    `assigned_columns` have another role, and are ignored. One of `features` can only be detected by its name.

    Raises:
        InputError: if several columns are equally likely, or the only one has an ambiguous name.
    """
    source = sources[0]
    candidates = _list_candidate_columns(source, assigned_columns)
    typed_dates = [name for name in candidates if name not in features and _is_date_column(source, name, spelling)]
    named_times = [name for name in candidates if re.fullmatch(_TIME_COLUMN_PATTERN, _simplify_name(name))]
    named_days = [name for name in candidates if re.fullmatch(_DATE_COLUMN_PATTERN, _simplify_name(name))]
    named_days = [name for name in named_days if name not in features]
    # Beside a real date, a time of day or a position in the video does not count. Alone, a number defines an order.
    named = [*named_times, *named_days]
    usable = [name for name in (*named, *typed_dates) if source.is_pattern_dominant(name, _DATE_VALUE_PATTERN)]
    if not usable:
        usable = [name for name in named if source.is_pattern_dominant(name, r"[-\d.]+")]
    matches_by_priority = (
        [name for name in named_times if _simplify_name(name) == "timems"],
        [name for name in named_times if name in usable],
        [name for name in typed_dates if name not in named_days and not _is_ambiguous_name(name)],
        [name for name in named_days if name in usable and all(each.has_column(name) for each in sources)],
        typed_dates,
    )
    for matches in matches_by_priority:
        if len(matches) == 1 and not _is_ambiguous_name(matches[0]):
            return matches[0]
        if matches:
            raise InputError(
                f"The time of the play could be {' or '.join(map(repr, matches))}. Name it with ", Option("time"),
                ", or say that there is none with ", Option("time", False), ".",
            )  # fmt: skip
    return None


def list_time_columns(source: DataSource, name: str) -> list[str]:
    """Returns `[name]`, or the columns of the year, the month and the day if `name` is only the day of the month."""
    is_day_of_month = (
        normalize_column_name(name) == "day"
        and source.has_column("year")
        and source.has_column("month")
        and source.is_pattern_dominant(name, r"\d\d?")
    )
    return ["year", "month", name] if is_day_of_month else [name]


def build_event_time_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for the times in the column `name`. Dates become seconds since 1970."""
    time_columns = list_time_columns(staging_table.sources[0], name)
    if len(time_columns) == 1:
        return build_unix_seconds_sql(staging_table, name)
    date_fields = [build_number_sql(staging_table, column) for column in time_columns]
    arguments = ", ".join(f"({field})::BIGINT" for field in date_fields)
    return f"epoch(TRY(make_date({arguments})))"


def _list_candidate_columns(source: DataSource, assigned_columns: Collection[str]) -> list[str]:
    """Returns the uniquely named columns without a role, except dates of a user or a video, such as a birthday."""
    names = [name for name in source.names if name and name not in assigned_columns and source.names.count(name) == 1]
    return [name for name in names if not re.search(_ENTITY_DATE_COLUMN_PATTERN, _simplify_name(name))]


def _simplify_name(name: str) -> str:
    """Returns `name` in lower case and without separators."""
    return re.sub(r"[\W_]", "", name.lower())


def _is_ambiguous_name(name: str) -> bool:
    return re.search(_AMBIGUOUS_COLUMN_PATTERN, _simplify_name(name)) is not None


def _is_date_column(source: DataSource, name: str, spelling: Spelling) -> bool:
    """Returns whether the column has a date type, or most of its preview values are timestamps or dates."""
    if re.search(_TIMESTAMP_SUFFIX_PATTERN, name) and source.is_pattern_dominant(name, _UNIX_TIMESTAMP_PATTERN):
        return True
    sql_type = source.types[source.get_column_index(name)]
    if sql_type != "VARCHAR" or not source.is_pattern_dominant(name, r".*\d\d.*"):
        return sql_type.startswith(("DATE", "TIMESTAMP"))
    if source.is_pattern_dominant(name, AMBIGUOUS_DATE_PATTERN):
        return True
    values = ", ".join(map(quote_literal, source.get_nonempty_preview_values(name)))
    date = build_date_parse_sql("cell", spelling)
    return source.db.fetch_row(f"SELECT count({date}) > count(*) / 2 FROM unnest([{values}]) t(cell)")[0]
