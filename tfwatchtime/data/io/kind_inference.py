"""Infers a column's kind of feature: from the user's declaration, else from its type, else from its values."""

import enum
import re

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.names import is_id_column_name
from tfwatchtime.data.io.column_validation import validate_id_precision
from tfwatchtime.data.io.dates import AMBIGUOUS_DATE_PATTERN, build_date_parse_sql
from tfwatchtime.data.io.list_parsing import build_float_list_sql, build_string_list_sql
from tfwatchtime.data.io.number_parsing import DECIMAL_OPTION_HINT
from tfwatchtime.data.io.patterns import COMMA_NUMBER_PATTERN_SQL, DURATION_PATTERN
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.lists import ALL_SEPARATORS, CATEGORY_SEPARATORS
from tfwatchtime.data.schema import MAX_LIST_LENGTH, FeatureKind, FeatureSpec

#: Text with a semicolon between two values. The semicolon of an HTML entity, as in R&amp;B, is part of a value.
_SEMICOLON_LIST_PATTERN_SQL = r"'(?s)[^&]*;.*\S.*'"
#: Text that may be a date. A short number is none, even if it fits the log's time format.
_DATE_CANDIDATE_PATTERN_SQL = r"'\d{8,}|.*\d[^\d.].*\d.*|\d+\.\d+\.\d.*'"
#: The patterns whose match counts decide the kind of a text column.
_TEXT_PATTERNS_SQL = {
    "zero_padded": r"'0\d.*'",
    "comma_numbers": COMMA_NUMBER_PATTERN_SQL,
    "possible_lists": r"'(?s)\[.*\]|[^\[\]()]*'",
    "with_separator": r"'(?s).*(,\S|[|\[]).*'",
    "integer_lists": r"'[\[{(]?[\d\s,;]*[\]})]?'",
    "with_several_integers": r"'.*\d[\s,;]+\d.*'",
    "with_semicolon": _SEMICOLON_LIST_PATTERN_SQL,
    "with_pipe": r"'(?s).*\S\|\S.*'",
    "with_comma_and_space": r"'(?s).*, .*'",
    "vectors": r"'\[[-+\d\s,e.]*\.[-+\d\s,e.]*\]|\[\]|(-?\d\.[-\de]+, ?){2,}-?\d\.[-\de]+'",
    "durations": f"'{DURATION_PATTERN}'",
    "date_candidates": _DATE_CANDIDATE_PATTERN_SQL,
}


class ColumnKind(enum.StrEnum):
    """How to interpret a column. A user can declare the first four; the others are only inferred."""

    CATEGORICAL = "categorical"
    NUMERIC = "numeric"
    MULTI_VALUED = "multi-valued"
    SEQUENCE = "sequence"
    TIME = "time"
    VECTOR = "vector"


def infer_feature_spec(
    staging_table: StagingTable, name: str, declared_kind: str | None = None, item_separators: str = ALL_SEPARATORS
) -> FeatureSpec:
    """Returns the feature that the column `name` holds.

    Args:
        staging_table: a table that has the column.
        name: the column's name.
        declared_kind: a value of `ColumnKind`, or None to infer it.
        item_separators: the characters that a sequence may have between the log's item ids.

    Raises:
        InputError: if the column is nested, its kind is ambiguous, or its ids have been rounded.
    """
    _reject_unsupported_values(staging_table, name)
    kind = ColumnKind(declared_kind) if declared_kind else _infer_column_kind(staging_table, name)
    if declared_kind == ColumnKind.NUMERIC and _has_dates(staging_table, name):
        kind = ColumnKind.TIME
    has_list_type = any(sql_type.endswith("]") for sql_type in staging_table.list_source_types(name))
    if kind == ColumnKind.VECTOR or (kind == ColumnKind.NUMERIC and has_list_type):
        modal_length = f"mode(len({build_float_list_sql(staging_table, name)}))"
        (width,) = staging_table.aggregate_rows(modal_length, staging_table.build_has_value_sql(name), across="mode")
        return FeatureSpec(name, FeatureKind.VECTOR, width or 1)
    if kind in (ColumnKind.NUMERIC, ColumnKind.TIME):
        return FeatureSpec(name, FeatureKind.NUMBER, is_time=kind == ColumnKind.TIME)
    validate_id_precision(staging_table, name)
    if kind == ColumnKind.CATEGORICAL and not has_list_type:
        return FeatureSpec(name, FeatureKind.ID if staging_table.is_integer_column(name) else FeatureKind.TEXT)
    if kind == ColumnKind.SEQUENCE:
        feature_kind = FeatureKind.SEQUENCE
        separators = item_separators
    else:
        feature_kind = FeatureKind.LIST
        separators = _infer_list_separators(staging_table, name, has_list_type=has_list_type)
    max_length = compute_max_list_length(staging_table, name, separators)
    return FeatureSpec(name, feature_kind, min(max(max_length, 1), MAX_LIST_LENGTH), separators=separators)


def compute_max_list_length(staging_table: StagingTable, name: str, separators: str) -> int:
    """Returns the length of the longest list in the column `name`, or 0 if it has none."""
    lists = build_string_list_sql(staging_table, name, separators)
    (max_length,) = staging_table.aggregate_distinct_values(name, f"max(len({lists}))", across="max")
    return max_length or 0


def _reject_unsupported_values(staging_table: StagingTable, name: str) -> None:
    """Raises `InputError` for a column of structs, of maps, or of printed lists of NumPy scalars."""
    source = staging_table.sources[0]
    if any(sql_type.startswith(("STRUCT", "MAP")) for sql_type in staging_table.list_source_types(name)):
        raise InputError(f"{name!r} in {source.label} is nested. Save its fields as columns of their own.")
    if any(re.match(r"\[np\.(int|uint|float)\d+\(", value) for value in source.get_nonempty_preview_values(name)):
        raise InputError(
            f"{name!r} in {source.label} holds lists of NumPy numbers, such as [np.int64(3)]. Make them with "
            "tolist(), or save the file as Parquet."
        )


def _infer_list_separators(staging_table: StagingTable, name: str, *, has_list_type: bool) -> str:
    """Returns the separators of a list of categories. They exclude semicolons if the categories contain any."""
    patterns = {
        "integer_lists": r"""'[-\d\s,;|\[\]{}()]*'""",
        "with_comma": "'(?s).*[,|].*'",
        "with_semicolon": _SEMICOLON_LIST_PATTERN_SQL,
        "tuples": r"'(?s)\(.*\)'",
    }
    total, counts = _count_matches(staging_table, name, patterns)
    if total and counts["integer_lists"] == total:
        return ALL_SEPARATORS
    separators = CATEGORY_SEPARATORS
    is_semicolon_separated = not has_list_type and counts["with_semicolon"] > counts["with_comma"]
    if not staging_table.find_characters(name, ";") or is_semicolon_separated:
        separators += ";"
    if not has_list_type and counts["tuples"] > total / 2:
        separators += "()"
    return separators


def _count_matches(
    staging_table: StagingTable, name: str, patterns: dict[str, str], **conditions: str
) -> tuple[int, dict[str, int]]:
    """Returns the number of non-missing values, and how many of them match each pattern or meet each condition."""
    text = staging_table.build_text_sql(name)
    matches = {key: f"regexp_full_match({text}, {pattern})" for key, pattern in patterns.items()}
    counts = staging_table.count_matching_values(name, {"total": "true", **matches, **conditions})
    total = counts.pop("total")
    return total, counts


def _has_dates(staging_table: StagingTable, name: str) -> bool:
    """Returns whether over 90% of the values are dates. Parsing then rejects any other value, or an unknown format."""
    if staging_table.types[name] != "VARCHAR":
        return staging_table.has_date_type(name)
    text = staging_table.build_text_sql(name)
    seconds = build_date_parse_sql(text, staging_table.spelling)
    is_date = f"regexp_full_match({text}, {_DATE_CANDIDATE_PATTERN_SQL}) AND {seconds} IS NOT NULL"
    total, counts = _count_matches(staging_table, name, {"ambiguous": f"'{AMBIGUOUS_DATE_PATTERN}'"}, dates=is_date)
    return max(counts.values()) > 0.9 * total


def _infer_column_kind(staging_table: StagingTable, name: str) -> ColumnKind:
    if list_types := [sql_type for sql_type in staging_table.list_source_types(name) if sql_type.endswith("]")]:
        has_floats = any(sql_type.startswith(("FLOAT", "DOUBLE", "DECIMAL")) for sql_type in list_types)
        return ColumnKind.VECTOR if has_floats and _is_vector_column(staging_table, name) else ColumnKind.MULTI_VALUED
    if is_id_column_name(name):
        return ColumnKind.CATEGORICAL
    if staging_table.has_date_type(name):
        return ColumnKind.TIME
    if staging_table.has_numeric_type(name) or staging_table.types[name] == "INTERVAL":
        return ColumnKind.NUMERIC
    return _infer_text_column_kind(staging_table, name)


def _is_vector_column(staging_table: StagingTable, name: str) -> bool:
    """Returns whether lists of floats have fractions or equal lengths. Others are ids that pandas cast to floats."""
    floats = build_float_list_sql(staging_table, name)
    has_fraction_sql = f"bool_or(list_bool_or(list_transform({floats}, lambda x: x != round(x))))"
    # The minimum is negated, so that `max` combines all three aggregates across workers.
    has_fraction, max_length, negated_min_length = staging_table.aggregate_rows(
        f"{has_fraction_sql}, max(len({floats})), -min(len({floats}))",
        staging_table.build_has_value_sql(name),
        across="max",
    )
    return bool(has_fraction or (max_length is not None and max_length == -negated_min_length))


def _infer_text_column_kind(staging_table: StagingTable, name: str) -> ColumnKind:
    """Returns the kind that a text column's values suggest. Raises `InputError` if they suggest two kinds."""
    number = staging_table.build_double_cast_sql(name)
    total, counts = _count_matches(staging_table, name, _TEXT_PATTERNS_SQL, numbers=f"{number} IS NOT NULL")
    if not total:
        return ColumnKind.CATEGORICAL
    if counts["date_candidates"] > 0.9 * total and _has_dates(staging_table, name):
        return ColumnKind.TIME
    if counts["durations"] == total:
        return ColumnKind.NUMERIC
    if counts["vectors"] == total and _is_vector_column(staging_table, name):
        return ColumnKind.VECTOR
    is_not_number = f"{staging_table.build_has_value_sql(name)} AND {number} IS NULL"
    may_be_numeric = counts["zero_padded"] == 0
    if may_be_numeric and counts["numbers"] == total:
        return ColumnKind.NUMERIC
    if may_be_numeric and counts["comma_numbers"] == total:
        options = (*DECIMAL_OPTION_HINT, " or ", Option("multi_valued"))
        staging_table.reject_matching_rows(
            name, is_not_number, "which could be a number or a list: pass ", *options, "."
        )
    if _is_multi_valued(total, counts):
        return ColumnKind.MULTI_VALUED
    if may_be_numeric and counts["numbers"] > 0.9 * total:
        reason = "but most of the column is numbers. Fix the cell, or name the column in "
        staging_table.reject_matching_rows(name, is_not_number, reason, Option("categorical"), ".")
    return ColumnKind.CATEGORICAL


def _is_multi_valued(total: int, counts: dict[str, int]) -> bool:
    """Returns whether the match counts of `_TEXT_PATTERNS_SQL` among `total` values indicate lists."""
    if counts["with_pipe"] > total / 10:
        return True
    if counts["integer_lists"] == total and counts["with_several_integers"] > total / 100:
        return True
    # A few names contain a comma and a space, or a semicolon. A few lists are a remark such as "(none)".
    weak_separator_count = max(counts["with_comma_and_space"], counts["with_semicolon"])
    has_separators = counts["with_separator"] > 0 or weak_separator_count > total / 10
    return has_separators and counts["possible_lists"] >= 0.9 * total
