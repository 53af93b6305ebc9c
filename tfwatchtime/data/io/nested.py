"""Unnests a log that has a row for each user or session, whose values are lists with an element for each play."""

import re
from collections.abc import Collection

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.list_parsing import build_list_split_sql
from tfwatchtime.data.io.patterns import DURATION_PATTERN
from tfwatchtime.data.io.relation import Relation, Spelling, build_numbered_rows_sql, normalize_column_name
from tfwatchtime.data.io.source import DataSource

#: The possible separators of a list that has no brackets.
_UNBRACKETED_SEPARATORS = ",;| "
_NUMBER_PATTERN = rf"-?\d+([.,]\d+)?(e-?\d+)?%?|(?i:nan)|{DURATION_PATTERN}"
#: A value as pandas or NumPy 2 prints it in a list: Timestamp('2026-03-02 05:27:46', tz='UTC'), or np.int64(3).
_TYPED_REPR_PATTERN = r"\b(?:Timestamp|np\.\w+)\(('[^']*'|[^,)]*)[^)]*\)"
#: A list of lists, of quoted values or of plain ones. A title such as "[MV] Blue Sky [HD]" is not one.
_BRACKETED_LIST_PATTERN = r"""(?s)\[(.*\[.*\]\s*|.*['"]\s*|[^\]]*)\]"""


class NestedLog:
    """One file with nested plays. Create it with `detect_from_column` or `detect_from_items`.

    Args:
        source: the file.
        reference_column: the column whose list lengths are the rows' numbers of plays.
        separator: the characters between a list's elements.
        row_level_columns: the columns whose lists describe all of a row's plays, and so are not unnested.

    Attributes:
        unnested_source: the file with a row for each play. A column with one value for all plays is repeated.
    """

    def __init__(
        self, source: DataSource, reference_column: str, separator: str, row_level_columns: Collection[str]
    ) -> None:
        self._source = source
        self._reference_column = reference_column
        self._separator = separator
        self._has_unbracketed_lists = not _is_list_column(source, source.get_column_index(reference_column))
        self._play_count_sql = f"coalesce(len({self._build_list_sql(source.get_column_index(reference_column))}), 0)"
        self._reject_corrupt_rows()
        row_level_names = set(map(normalize_column_name, row_level_columns))
        list_indices = [
            i
            for i, name in enumerate(source.names)
            if self._has_nested_lists(i) or (normalize_column_name(name) not in row_level_names and self._has_lists(i))
        ]
        self._first_mismatch_rows = self._find_length_mismatches(list_indices)
        self.unnested_source = self._unnest_columns([i for i in list_indices if i not in self._first_mismatch_rows])

    @classmethod
    def detect_from_column(
        cls,
        source: DataSource,
        reference_column: str,
        item_column: str | None,
        spelling: Spelling,
        row_level_columns: Collection[str] = (),
    ) -> NestedLog | None:
        """Returns the nested log if `reference_column`, such as the watch time, holds lists, and otherwise None."""
        if not source.has_column(reference_column):
            return None
        values = source.get_preview_values(source.get_column_index(reference_column))
        if _is_list_column(source, source.get_column_index(reference_column)):
            separator = next((candidate for candidate in ",;|" if candidate in "".join(values)), " \r\n")
            return cls(source, reference_column, separator, row_level_columns)
        if not (item_column and source.has_column(item_column)):
            return None
        # Text such as "1,500,000" is a list only if the item column's lists have the same lengths.
        items = source.get_preview_values(source.get_column_index(item_column))
        for separator in _UNBRACKETED_SEPARATORS.replace(spelling.decimal or ".", ""):
            counts = [value.count(separator) for value in values]
            has_equal_lengths = max(counts, default=0) > 1 and counts == [value.count(separator) for value in items]
            if has_equal_lengths and _is_mostly_numeric(separator.join(values).split(separator)):
                return cls(source, reference_column, separator, row_level_columns)
        return None

    @classmethod
    def detect_from_items(
        cls,
        source: DataSource,
        item_column: str,
        numeric_column: str,
        spelling: Spelling,
        row_level_columns: Collection[str] = (),
    ) -> NestedLog | None:
        """Returns the nested log if `item_column` holds lists, and otherwise None.

        Text such as "3 17 5" may be one id, so it is a list only if `numeric_column` has as many elements.
        """
        if source.has_column(item_column) and _is_list_column(source, source.get_column_index(item_column)):
            return cls.detect_from_column(source, item_column, item_column, spelling, row_level_columns)
        return cls.detect_from_column(source, numeric_column, item_column, spelling, row_level_columns)

    def validate_list_lengths(
        self, names: Collection[str], *advice: str | Option, may_be_whole: Collection[str] = ()
    ) -> None:
        """Raises `InputError`, ending in `advice`, if a list in one of `names` lacks one element for each play.

        The columns in `may_be_whole` are exempt, unless they hold lists of lists: such a list describes the whole row.
        """
        source = self._source
        for i, row_number in self._first_mismatch_rows.items():
            name = normalize_column_name(source.names[i])
            is_row_level = name in map(normalize_column_name, may_be_whole) and not self._has_nested_lists(i)
            if name in map(normalize_column_name, names) and not is_row_level:
                raise InputError(
                    f"{source.label}, row {row_number}: the lists of {source.names[i]!r} and "
                    f"{self._reference_column!r} differ in length. Each needs one value for each play.", *advice,
                )  # fmt: skip

    def _reject_corrupt_rows(self) -> None:
        source = self._source
        source.validate_rows(source.view)
        is_truncated = rf"regexp_matches(c{source.get_column_index(self._reference_column)}::VARCHAR, '\s\.\.\.\s')"
        if rows := source.execute_sql(f"SELECT place FROM {source.view} WHERE {is_truncated} LIMIT 1"):
            raise InputError(
                f"{source.label}, row {rows[0][0]}: the list of {self._reference_column!r} is cut short by '...', "
                "as NumPy prints a long array. Save it as a Python list, or save the file as Parquet."
            )

    def _find_length_mismatches(self, columns: list[int]) -> dict[int, int]:
        """Returns, by column index, the number of the first row whose list length is not its number of plays."""
        source = self._source
        first_mismatches = ", ".join(f"min(place) FILTER (NOT {self._build_length_match_sql(i)})" for i in columns)
        (row_numbers,) = source.execute_sql(f"SELECT {first_mismatches} FROM {source.view}")
        return {i: row_number for i, row_number in zip(columns, row_numbers, strict=True) if row_number}

    def _unnest_columns(self, list_indices: list[int]) -> DataSource:
        source = self._source
        columns = [f"c{i}" for i in range(len(source.names))]
        values = list(columns)
        for i in list_indices:
            values[i] = f"unnest({self._build_list_sql(i)}) AS c{i}"
        rows = build_numbered_rows_sql(f"(SELECT {', '.join(values)} FROM {source.view})")
        unnested_source = source.with_relation(
            Relation(rows, list(zip(source.names, columns, strict=True)), has_types=source.has_types)
        )
        unnested_source.label += " (with one row for each play)"
        return unnested_source

    def _has_lists(self, index: int) -> bool:
        """Returns whether a column holds lists. Text such as "New York" does only if its lengths mostly match."""
        source = self._source
        if index == source.get_column_index(self._reference_column) or _is_list_column(source, index):
            return True
        if not (self._has_unbracketed_lists and source.types[index] == "VARCHAR"):
            return False
        match_rate = f"avg({self._build_length_match_sql(index)}::INT) FILTER ({self._play_count_sql} > 1)"
        return bool(source.execute_sql(f"SELECT {match_rate} > 0.5 FROM {source.view}")[0][0])

    def _has_nested_lists(self, index: int) -> bool:
        return any(value.startswith("[[") for value in self._source.get_preview_values(index))

    def _build_length_match_sql(self, index: int) -> str:
        return f"(coalesce(len({self._build_list_sql(index)}), 0) = {self._play_count_sql})"

    def _build_list_sql(self, index: int) -> str:
        if self._source.types[index] != "VARCHAR":
            return f"c{index}"
        if _is_list_column(self._source, index):
            unwrapped = rf"regexp_replace(c{index}, {quote_literal(_TYPED_REPR_PATTERN)}, '\1', 'g')"
            return build_list_split_sql(unwrapped, f"[],{self._separator}")
        return f"string_split(nullif(trim(c{index}), ''), {quote_literal(self._separator)})"


def reject_list_column(sources: Collection[DataSource], name: str, *, are_integers: bool = False) -> None:
    """Raises `InputError` if the column `name` holds lists, each of which would be mistaken for one id.

    With `are_integers`, text such as "3 17" is a list too.
    """
    for source in (source for source in sources if source.has_column(name)):
        has_bare_lists = are_integers and source.is_pattern_dominant(name, rf"\d+([{_UNBRACKETED_SEPARATORS}]+\d+)+")
        if has_bare_lists or _is_list_column(source, source.get_column_index(name)):
            raise InputError(f"{name!r} in {source.label} holds lists. Give each of their values a row of its own.")


def _is_mostly_numeric(tokens: list[str]) -> bool:
    """Returns whether over 90% of `tokens` are numbers, which those of a date such as "31 Dec 2026" are not."""
    values = list(filter(None, map(str.strip, tokens)))
    return sum(bool(re.fullmatch(_NUMBER_PATTERN, value)) for value in values) > 0.9 * len(values)


def _is_list_column(source: DataSource, index: int) -> bool:
    """Returns whether the column at `index` has a list type, or mostly text in square brackets."""
    values = list(filter(None, source.get_preview_values(index)))
    bracketed_count = sum(bool(re.fullmatch(_BRACKETED_LIST_PATTERN, value)) for value in values)
    return source.types[index].endswith("]") or bracketed_count > len(values) / 2
