"""Converts a column to one SQL type across all sources."""

import re

from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.lists import ALL_SEPARATORS

_WHITESPACE_SQL = "' ' || chr(9) || chr(160)"


def resolve_common_type(source_types: list[str]) -> str:
    """Returns the widest type of the family that all `source_types` belong to, or VARCHAR if their families differ."""
    widened_types = set(map(_to_widest_type, source_types))
    return widened_types.pop() if len(widened_types) == 1 else "VARCHAR"


def build_normalized_value_sql(column: str, source_type: str, target_type: str, spelling: Spelling) -> str:
    """Returns SQL for `column` as a value that can be inserted into a column of `target_type`.

    Text is trimmed and normalised to NFC, whatever the file format. An export does the same.
    """
    if target_type != "VARCHAR":
        return column
    is_list = source_type.endswith("]")
    value = column
    if source_type.startswith("BLOB"):
        value = f"list_transform({value}, lambda x: {_build_decode_sql('x')})" if is_list else _build_decode_sql(value)
    if is_list:
        value = _build_list_join_sql(value, is_text=source_type in ("VARCHAR[]", "BLOB[]"))
    elif source_type.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
        value = rf"replace(regexp_replace({value}::VARCHAR, '\.0+$', ''), '.', '{spelling.decimal or '.'}')"
    return f"nfc_normalize(trim({value}::VARCHAR, {_WHITESPACE_SQL}))"


def _to_widest_type(sql_type: str) -> str:
    if re.fullmatch("U?(TINYINT|SMALLINT|INTEGER)|BIGINT", sql_type):
        return "BIGINT"
    if re.fullmatch(r"(FLOAT|DOUBLE)(\[\d*\])?", sql_type):
        return "DOUBLE[]" if sql_type.endswith("]") else "DOUBLE"
    return sql_type if re.fullmatch(r"BOOLEAN|DATE|INTERVAL|TIMESTAMP[\w ]*", sql_type) else "VARCHAR"


def _build_decode_sql(blob: str) -> str:
    """Returns SQL that decodes `blob` as UTF-8, or escapes its bytes if that fails."""
    return f"coalesce(TRY(decode({blob})), {blob}::VARCHAR)"


def _build_list_join_sql(values: str, *, is_text: bool) -> str:
    """Returns SQL that joins the typed list `values` as text. If one value contains a separator, all are quoted."""
    unquoted = f"array_to_string({values}::VARCHAR[], ',')"
    if not is_text:
        return unquoted
    punctuation = quote_literal(f"[{re.escape(ALL_SEPARATORS.replace(' ', ''))}]")
    quoted = f"to_json(list_filter({values}, lambda value: value IS NOT NULL))::VARCHAR"
    return f"CASE WHEN regexp_matches(array_to_string({values}, ''), {punctuation}) THEN {quoted} ELSE {unquoted} END"
