"""Parses a staged column as lists or vectors."""

from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.lists import VALUE_TERMINATOR, build_split_regex


def build_list_split_sql(text: str, separators: str) -> str:
    """Returns SQL that splits the expression `text` at `separators`, and drops blank values."""
    pattern, replacement = map(quote_literal, build_split_regex(separators))
    values = f"string_split(regexp_replace({text}, {pattern}, {replacement}, 'g'), {quote_literal(VALUE_TERMINATOR)})"
    return f"list_filter({values}, lambda piece: trim(piece) != '')"


def build_list_text_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for the column `name` as text, with the commas that NumPy omits from a list of integers."""
    text = staging_table.build_text_sql(name)
    with_commas = rf"regexp_replace({text}, '(\d)\s+', '\1,', 'g')"
    return rf"CASE WHEN regexp_full_match({text}, '\[[-\d\s]+\]') THEN {with_commas} ELSE {text} END"


def build_string_list_sql(staging_table: StagingTable, name: str, separators: str) -> str:
    """Returns SQL for the column `name` as lists of strings."""
    return build_list_split_sql(build_list_text_sql(staging_table, name), separators)


def build_float_list_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for the column `name` as lists of doubles, with NULL for any other value.

    Commas are optional, because NumPy omits them.
    """
    if staging_table.types[name] == "DOUBLE[]":
        return staging_table.get_column_sql(name)
    unbracketed = f"trim({staging_table.build_text_sql(name)}, '[] ')"
    values = rf"regexp_split_to_array({unbracketed}, '[,|\s]+')"
    return f"CASE WHEN {unbracketed} != '' THEN TRY({values}::DOUBLE[]) END"


def build_vector_sql(staging_table: StagingTable, name: str, width: int) -> str:
    """Returns SQL for the column `name` as arrays of `width` floats, with NaN for a missing value.

    Raises:
        InputError: if a value is not a list of `width` numbers.
    """
    floats = build_float_list_sql(staging_table, name)
    has_values = f"{staging_table.build_has_value_sql(name)} AND {staging_table.build_text_sql(name)} != '[]'"
    staging_table.reject_matching_rows(
        name, f"{has_values} AND len({floats}) IS DISTINCT FROM {width}", f"not a vector of {width} numbers."
    )
    padded = f"list_resize(coalesce({floats}, []), {width})"
    return f"list_transform({padded}, lambda x: coalesce(TRY_CAST(x AS FLOAT), 'nan'))::FLOAT[{width}]"
