"""Loads named columns of several sources into one table, and queries it across workers."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.io.database import quote_literal
from tfwatchtime.data.io.normalization import build_normalized_value_sql, resolve_common_type
from tfwatchtime.data.io.patterns import INTEGER_PATTERN_SQL, NULL_TOKENS_SQL
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataSource


class _CaseInsensitiveDict(dict[str, str]):
    """A dict by column name. A file may spell a stored model's column in another letter case."""

    def __missing__(self, name: str) -> str:
        by_normalized_name = {normalize_column_name(key): value for key, value in self.items()}
        return by_normalized_name[normalize_column_name(name)]


class StagingTable:
    """A table with `source` (an index into `sources`), `place` (the row number), and a column for each of `names`.

    A column keeps its type if all sources agree on it, and is text otherwise. With several workers, each one's table
    has the rows of the files that it reads, and the queries are collective operations.

    The `build_*_sql` methods return unchecked SQL expressions over the table. `number_parsing`, `time_parsing` and
    `feature_parsing` build on them, and raise for a value that would be misread.
    """

    def __init__(
        self,
        sources: Sequence[DataSource],
        names: Sequence[str],
        spelling: Spelling,
        communicator: Communicator = LOCAL_COMMUNICATOR,
    ) -> None:
        self.sources = sources
        self.spelling = spelling
        self.peers = communicator
        self.db = sources[0].db
        self.table = self.db.generate_table_name()
        self._columns = _CaseInsensitiveDict({name: f"c{i}" for i, name in enumerate(dict.fromkeys(names))})
        self.types = _CaseInsensitiveDict(
            {name: resolve_common_type(self.list_source_types(name)) for name in self._columns}
        )
        definitions = ", ".join(f"{column} {self.types[name]}" for name, column in self._columns.items())
        self.db.execute_sql(
            f"CREATE TABLE {self.table} (source INTEGER, place BIGINT, error_code TINYINT, {definitions})"
        )
        for source_index, source in enumerate(sources):
            self._insert_rows(source_index, source)
        for source_index, source in enumerate(sources):
            source.validate_rows(f"(FROM {self.table} WHERE source = {source_index})")

    def _insert_rows(self, source_index: int, source: DataSource) -> None:
        values = []
        for name in self._columns:
            index = source.get_column_index(name)
            values.append(build_normalized_value_sql(f"c{index}", source.types[index], self.types[name], self.spelling))
        source.execute_sql(
            f"INSERT INTO {self.table} SELECT {source_index}, place, error_code, {', '.join(values)} FROM {source.view}"
        )

    def list_source_types(self, name: str) -> list[str]:
        """Returns the SQL type of the column `name` in each source."""
        return [source.types[source.get_column_index(name)] for source in self.sources]

    def has_numeric_type(self, name: str) -> bool:
        """Returns whether the column's type is numeric or boolean."""
        return self.types[name] in ("BIGINT", "DOUBLE", "BOOLEAN")

    def has_date_type(self, name: str) -> bool:
        """Returns whether the column's type is a date or a timestamp."""
        return self.types[name].startswith(("DATE", "TIMESTAMP"))

    def format_row_location(self, source_index: int, row_number: int) -> str:
        """Returns a row's file and number, for a message."""
        return f"{self.sources[source_index].label}, row {row_number}"

    def get_column_sql(self, name: str) -> str:
        """Returns the SQL identifier of the column `name`."""
        return self._columns[name]

    def build_text_sql(self, name: str) -> str:
        """Returns SQL for the column as text. A list's values are joined by commas."""
        column = self._columns[name]
        if self.types[name] == "DOUBLE":
            return rf"CASE WHEN NOT isnan({column}) THEN regexp_replace({column}::VARCHAR, '\.0$', '') END"
        if self.types[name] == "DOUBLE[]":
            return rf"regexp_replace(array_to_string({column}, ','), '\.0(,|$)', '\1', 'g')"
        return f"{column}::VARCHAR"

    def build_has_value_sql(self, name: str) -> str:
        """Returns an SQL condition that is true where the column is neither null, a null token nor an empty list."""
        if self.types[name] == "BIGINT":
            return f"{self._columns[name]} IS NOT NULL"
        if self.types[name] == "DOUBLE[]":
            return f"len({self._columns[name]}) > 0"
        return f"lower({self.build_text_sql(name)}) NOT IN {NULL_TOKENS_SQL}"

    def build_integer_cast_sql(self, name: str) -> str:
        """Returns SQL for the column as 64-bit integers, with NULL for any other value."""
        if self.types[name] == "BIGINT":
            return self._columns[name]
        text = _build_boolean_to_digit_sql(self.build_text_sql(name))
        integer = f"TRY_CAST(split_part({text}, '.', 1) AS BIGINT)"
        return f"CASE WHEN regexp_full_match({text}, {INTEGER_PATTERN_SQL}) THEN {integer} END"

    def build_double_cast_sql(self, name: str, suffix: str = "") -> str:
        """Returns SQL for the column as doubles, with NULL for any other value. A number may end in `suffix`."""
        text = f"replace({_build_boolean_to_digit_sql(self.build_text_sql(name))}, chr(8722), '-')"
        if suffix:
            text = f"rtrim({text}, '{suffix} ' || chr(160))"
        if decimal_mark := self.spelling.decimal:
            thousands_mark = "." if decimal_mark == "," else ","
            separator = rf"[{thousands_mark} \x{{a0}}\x{{202f}}]"
            is_grouped = rf"regexp_full_match({text}, '-?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal_mark}]\d+)?')"
            text = f"CASE WHEN {is_grouped} THEN regexp_replace({text}, '{separator}', '', 'g') ELSE {text} END"
            text = f"replace({text}, '{decimal_mark}', '.')"
        has_value = self.build_has_value_sql(name)
        return f"CASE WHEN {has_value} AND NOT contains({text}, '_') THEN TRY_CAST({text} AS DOUBLE) END"

    def aggregate_rows(self, expressions: str, condition: str = "true", *, across: str = "sum") -> Any:
        """Returns one row of aggregates over the rows that meet `condition`.

        `across` is the SQL aggregate function that combines the workers' results.
        """
        return self._reduce_across_workers(f"SELECT {expressions} FROM {self.table} WHERE {condition}", across)

    def aggregate_distinct_values(self, name: str, expressions: str, *, across: str = "sum") -> Any:
        """Returns aggregates as `aggregate_rows` does, but over the distinct non-missing values of one column.

        This is faster for regular expressions, as most columns repeat a few values. `expressions` may read each
        value's `occurrence_count`.
        """
        distinct = f"SELECT {self._columns[name]}, count(*) AS occurrence_count FROM {self.table} GROUP BY 1"
        return self._reduce_across_workers(
            f"SELECT {expressions} FROM ({distinct}) WHERE {self.build_has_value_sql(name)}", across
        )

    def count_matching_values(self, name: str, conditions: Mapping[str, str]) -> dict[str, int]:
        """Returns, for each of `conditions` on the column `name`, the number of non-missing values that meet it."""
        sums = [f"coalesce(sum(occurrence_count) FILTER ({condition}), 0)::BIGINT" for condition in conditions.values()]
        return dict(zip(conditions, self.aggregate_distinct_values(name, ", ".join(sums)), strict=True))

    def has_matching_row(self, condition: str) -> bool:
        """Returns whether any worker has a row that meets `condition`."""
        row = self.db.fetch_row(f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1")
        return any(self.peers.gather_values(row is not None))

    def find_characters(self, name: str, characters: str) -> str:
        """Returns those of `characters` that occur in the column."""
        if self.has_numeric_type(name):
            return ""
        text = self.build_text_sql(name)
        conditions = {character: f"contains({text}, {quote_literal(character)})" for character in characters}
        counts = self.count_matching_values(name, conditions)
        return "".join(character for character, count in counts.items() if count)

    def is_integer_column(self, name: str) -> bool:
        """Returns whether the column has values, and all are 64-bit integers without leading zeros."""
        has_value = self.build_has_value_sql(name)
        is_other_value = f"{has_value} AND {self.build_integer_cast_sql(name)} IS NULL"
        return self.has_matching_row(has_value) and not self.has_matching_row(is_other_value)

    def reject_matching_rows(self, name: str, condition: str, *reason: str | Option) -> None:
        """Raises `InputError` for the first row that meets `condition`, with its location, its value and `reason`."""
        row = self.db.fetch_row(
            f"SELECT source, place, {self.build_text_sql(name)} FROM {self.table} WHERE {condition} LIMIT 1"
        )
        if row:
            source_index, row_number, value = row
            raise InputError(
                f"{self.format_row_location(source_index, row_number)}: {name!r} is {value[:60]!r}, ", *reason
            )

    def _reduce_across_workers(self, local_query: str, reduction: str) -> Any:
        return self.db.fetch_row(f"SELECT {reduction}(COLUMNS(*)) FROM {self.db.gather_rows(local_query, self.peers)}")


def _build_boolean_to_digit_sql(text: str) -> str:
    """Returns SQL that maps 'true' and 'false' in the expression `text` to '1' and '0', ignoring case."""
    return f"CASE lower({text}) WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE {text} END"
