"""The syntax of a list of values in one string.

The rule is one regular-expression replacement, so that SQL, Arrow, Python and the served graph all split alike. Each
column has its own separators. If the quotes are not among them, a value may be quoted, and then contain anything.
"""

import re
from collections.abc import Iterable

#: The replacement inserts this control character after each value. It does not occur in text.
VALUE_TERMINATOR = "\x1f"

#: For a column whose separators were not inferred.
DEFAULT_SEPARATORS = ",|[]'\""
#: For categories, whose names may contain spaces, apostrophes and more.
CATEGORY_SEPARATORS = ",|[]{}"
#: For integers, between which any of these can only be a separator.
ALL_SEPARATORS = ",|[]{}()'\"; \t\r\n"


def build_split_regex(separators: str) -> tuple[str, str]:
    """Returns a pattern and a replacement that turn a list into its values, delimited by `VALUE_TERMINATOR`."""
    characters = _escape_characters(separators)
    if '"' in separators:
        return rf"(\s*[{characters}])+", VALUE_TERMINATOR
    gap = rf"[\s{characters}]*"
    end = rf"(?:[\s{characters}]|$)"  # This keeps the apostrophes in '80s,'90s from being read as quotes.
    value = rf""""((?:[^"\\]|\\.)*)"|'([^']*)'{end}|([^{characters}]+)"""
    return f"{gap}(?:{value})?{gap}", rf"\1\2\3{VALUE_TERMINATOR}"


def parse_list(text: str, separators: str) -> list[str]:
    """Splits `text` into its values, without empty ones.

    >>> parse_list("3 17;5", ALL_SEPARATORS), parse_list('''["rock, pop" 'jazz']''', CATEGORY_SEPARATORS)
    (['3', '17', '5'], ['rock, pop', 'jazz'])
    """
    pattern, replacement = build_split_regex(separators)
    pieces = re.sub(pattern, replacement, text).split(VALUE_TERMINATOR)
    return [piece.strip() for piece in pieces if piece.strip()]


def format_list(values: Iterable[str]) -> str:
    """Joins `values` into text that `parse_list` splits again, quoting those that contain a separator."""
    return ",".join(_quote_value(value) if set(value) & set(ALL_SEPARATORS) else value for value in values)


def select_id_separators(id_characters: Iterable[str]) -> str:
    """Returns the separators for a list of ids: `ALL_SEPARATORS` without the `id_characters`, which occur in ids.

    >>> " " in select_id_separators(""), " " in select_id_separators(" ")
    (True, False)
    """
    excluded = set(id_characters)
    if excluded & set(DEFAULT_SEPARATORS):  # Such ids need quotes.
        excluded = excluded - set(",[]") | set("'\"")
    return "".join(character for character in ALL_SEPARATORS if character not in excluded)


def _quote_value(value: str) -> str:
    return f'"{value}"' if "'" in value else f"'{value}'"


def _escape_characters(characters: str) -> str:
    return "".join(rf"\x{ord(character):02x}" for character in characters)
