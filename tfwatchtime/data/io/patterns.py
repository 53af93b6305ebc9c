"""Regular expressions and null tokens that the readers recognise in text columns."""

from tfwatchtime._utils.ids import WHOLE_NUMBER_PATTERN
from tfwatchtime.data.io.database import quote_literal

#: A duration in the format HH:MM:SS, in that of pandas, or in that of ISO 8601.
DURATION_PATTERN = r"(\d+ days? )?-?\d+:[0-5]\d:[0-5]\d(\.\d+)?|P\d+D|P(\d+D)?T(\d+H)?(\d+M)?([\d.]+S)?"
#: A number that may have a decimal comma or thousands separators.
COMMA_NUMBER_PATTERN_SQL = (
    r"'-?(\d+(,\d+)?|\d{1,3}(,\d{3})+(\.\d+)?|\d+\.\d+|\d{1,3}([. \x{a0}\x{202f}]\d{3})+(,\d+)?)'"
)
INTEGER_PATTERN_SQL = quote_literal(WHOLE_NUMBER_PATTERN)

_NULL_DATES_SQL = "'0000-00-00', '0000-00-00 00:00:00'"
#: The lowercase tokens that represent a missing value.
NULL_TOKENS_SQL = f"('', 'na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '<na>', '\\n', '-', {_NULL_DATES_SQL})"
#: The case-sensitive subset for text features, in which "none" and "-" may be real values.
_TEXT_NULL_TOKENS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
TEXT_NULL_TOKENS_SQL = f"({', '.join(map(quote_literal, _TEXT_NULL_TOKENS))})"


def is_plain_text(text: str) -> bool:
    """Returns whether a model can read `text` as it is, because the reader would neither change nor reject it."""
    return text.strip() not in _TEXT_NULL_TOKENS and not text.startswith("[") and "E+" not in text and "e+" not in text
