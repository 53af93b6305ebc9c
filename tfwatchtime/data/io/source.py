"""One file or DataFrame, opened as a view with numbered columns."""

import dataclasses
import functools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.ids import INTEGER_ID_PATTERN
from tfwatchtime.data.io import directories, typed_formats
from tfwatchtime.data.io.csv import read_csv
from tfwatchtime.data.io.database import Database, quote_literal
from tfwatchtime.data.io.formats import FileFormat, detect_file_format
from tfwatchtime.data.io.relation import Relation, Spelling, normalize_column_name

#: A file, a directory of files, a DataFrame or a dict of arrays; or a list of those.
type DataInput = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Sequence[Any]

_PREVIEW_ROWS = 50


class DataSource:
    """A view of one file or DataFrame.

    Its columns are `place` (the row number), `error_code` (see `Relation`), and `c0`, `c1`, ... for `names`. It copies
    no value of a CSV, Parquet or JSON file, so an unused column is never written to disk.

    Attributes:
        label: the source's name in messages.
        names, types: each column's name and SQL type.
        partition_columns: the names of the columns that come from directories such as `day=7`.
        has_types: whether the file itself stores `types`. All columns of a CSV file are text.
    """

    def __init__(self, database: Database, data: Any, relation: Relation) -> None:
        self.db = database
        self.view = database.generate_table_name()
        self.label = _format_source_label(data)
        self.has_types = relation.has_types
        self._data = data
        self._relation = relation

        stored_names = {normalize_column_name(name) for name, _ in relation.column_expressions}
        partitions = directories.parse_hive_partitions(data) if isinstance(data, Path) else {}
        self.partition_columns = [name for name in partitions if normalize_column_name(name) not in stored_names]
        columns = list(relation.column_expressions)
        columns += [(name, _build_partition_value_sql(partitions[name])) for name in self.partition_columns]
        expressions = ", ".join(f"{expression} AS c{i}" for i, (_, expression) in enumerate(columns))
        database.execute_sql(
            f"CREATE VIEW {self.view} AS "
            f"SELECT place, {relation.error_code_sql} AS error_code, {expressions} FROM {relation.table_sql}"
        )

        self.names = [name.strip() for name, _ in columns]
        self.types = [sql_type for _, sql_type, *_ in database.execute_sql(f"DESCRIBE {self.view}")[2:]]
        self._column_indices: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            self._column_indices.setdefault(normalize_column_name(name), []).append(i)

    def add_omitted_columns(self, names: Collection[str]) -> DataSource:
        """Returns the result of `add_null_columns` if the format omits empty columns, and otherwise this source."""
        return self.add_null_columns(names) if self._relation.omits_missing else self

    def add_null_columns(self, names: Collection[str]) -> DataSource:
        """Returns a source with a column of NULLs for each of `names` that this one lacks."""
        null_columns = [(name, "NULL::VARCHAR") for name in names if not self.has_column(name)]
        if not null_columns:
            return self
        return self.with_relation(
            dataclasses.replace(self._relation, column_expressions=[*self._relation.column_expressions, *null_columns])
        )

    def with_relation(self, relation: Relation) -> DataSource:
        """Returns a source for the same file that has the rows and columns of `relation`."""
        return DataSource(self.db, self._data, relation)

    def build_header_relation(self) -> Relation:
        """Returns this source's columns and preview without its rows, for the workers that do not read it."""
        return Relation(
            "(SELECT 0 AS place LIMIT 0)",
            [(name, f"NULL::{sql_type}") for name, sql_type in zip(self.names, self.types, strict=True)],
            omits_missing=self._relation.omits_missing,
            has_types=self.has_types,
            preview_rows=self.preview_rows,
        )

    def has_column(self, name: str) -> bool:
        """Returns whether there is a column `name`, ignoring case."""
        return normalize_column_name(name) in self._column_indices

    def get_column_index(self, name: str) -> int:
        """Returns the index of the column `name`. Raises `InputError` unless exactly one column has that name."""
        indices = self._column_indices.get(normalize_column_name(name))
        if not indices:
            raise InputError(f"{self.label} has no column {name!r}. Its columns are {self.format_column_names()}.")
        if len(indices) > 1:
            raise InputError(
                f"{self.label} has {len(indices)} columns named {name!r}. Rename or remove all except one."
            )
        return indices[0]

    def format_column_names(self) -> str:
        """Returns the first 30 column names, for a message."""
        return ", ".join(repr(name[:60]) for name in self.names[:30])

    @functools.cached_property
    def preview_rows(self) -> list[tuple[str | None, ...]]:
        """The first rows, as text."""
        if self._relation.preview_rows is not None:
            return [row + (None,) * (len(self.names) - len(row)) for row in self._relation.preview_rows]
        columns = ", ".join(f"c{i}::VARCHAR" for i in range(len(self.names)))
        return self.execute_sql(f"SELECT {columns} FROM {self.view} LIMIT {_PREVIEW_ROWS}")

    def get_preview_values(self, index: int) -> list[str]:
        """Returns the stripped values in `preview_rows` of the column at `index`, with "" for NULL."""
        return [(row[index] or "").strip() for row in self.preview_rows]

    def get_nonempty_preview_values(self, name: str) -> list[str]:
        """Returns the non-empty preview values of the column `name`."""
        return list(filter(None, self.get_preview_values(self.get_column_index(name))))

    def is_pattern_dominant(self, name: str, pattern: str) -> bool:
        """Returns whether most non-empty preview values of the column `name` match `pattern`."""
        values = self.get_nonempty_preview_values(name)
        return sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values) / 2

    def execute_sql(self, sql: str) -> list[Any]:
        """Runs a statement that reads the view, and returns its rows. Raises `InputError` if the file is unreadable."""
        try:
            return self.db.execute_sql(sql)
        except duckdb.Error as error:
            raise _build_read_error(self.label, error) from error

    def validate_rows(self, table: str) -> None:
        """Raises `InputError` if the reader misread a row of `table`, which is the view or a copy of its rows."""
        if self._relation.row_validator is None:
            return
        first_rows = f"SELECT error_code, min(place) FROM {table} WHERE error_code > 0 GROUP BY 1 ORDER BY 1"
        for error_code, row_number in self.execute_sql(first_rows):
            self._relation.row_validator(error_code, row_number)


def open_data_sources(
    database: Database,
    data: DataInput | None,
    expected_names: Collection[str],
    spelling: Spelling,
    communicator: Communicator = LOCAL_COMMUNICATOR,
) -> list[DataSource]:
    """Returns a source for each non-empty file or frame in `data`. A directory is expanded to its files.

    With several workers, only one opens each file. On the others, its source has the columns and no rows.
    """
    inputs = list(_iter_files_and_frames(data))
    names = set(map(normalize_column_name, expected_names))
    source_by_index = {}
    for index in _select_local_input_indices(inputs, communicator):
        if source := _open_source(database, inputs[index], names, spelling):
            source_by_index[index] = source
    if communicator.worker_count > 1:
        local_headers = [(index, source.build_header_relation()) for index, source in source_by_index.items()]
        for index, header in communicator.sum_across_workers(local_headers):
            if index not in source_by_index:
                source_by_index[index] = DataSource(database, inputs[index], header)
    sources = [source_by_index[index] for index in sorted(source_by_index)]
    if inputs and not sources:
        raise InputError(f"{_format_source_label(inputs[0])} is empty.")
    return _align_sources(sources, names) if len(sources) > 1 else sources


def _align_sources(sources: list[DataSource], expected_names: set[str]) -> list[DataSource]:
    """Drops the sources that have only a header, and adds to the others the columns that their formats omit.

    A source with none of `expected_names` is not a part of the same table. It is left unchanged, to be rejected later.
    """

    def has_expected_column(source: DataSource) -> bool:
        return any(map(source.has_column, expected_names))

    sources = [source for source in sources if source.preview_rows or not has_expected_column(source)] or sources[:1]
    all_names = dict.fromkeys(name for source in sources for name in source.names)
    return [source.add_omitted_columns(all_names) if has_expected_column(source) else source for source in sources]


def list_input_paths(data: DataInput | None) -> list[str | os.PathLike[str]]:
    """Returns the file and directory paths in `data`, without expanding directories."""
    if isinstance(data, str | os.PathLike):
        return [data]
    return [path for part in data for path in list_input_paths(part)] if isinstance(data, Sequence) else []


def _iter_files_and_frames(data: DataInput | None) -> Iterator[Any]:
    match data:
        case None:
            return
        case str() | os.PathLike():
            yield from directories.list_data_files(data)
        case Sequence():
            for part in data:
                yield from _iter_files_and_frames(part)
        case _:
            yield data


def _select_local_input_indices(inputs: list[Any], communicator: Communicator) -> list[int]:
    """Returns the indices of the `inputs` that this worker reads.

    In order of decreasing size, each input is assigned to the worker that has the fewest bytes so far.
    """
    sizes = [item.stat().st_size if isinstance(item, Path) else 1 for item in inputs]
    communicator.require_same_value(sizes, "log files")
    worker_sizes = [0] * communicator.worker_count
    local_indices = []
    for i in sorted(range(len(inputs)), key=sizes.__getitem__, reverse=True):
        worker = worker_sizes.index(min(worker_sizes))
        worker_sizes[worker] += sizes[i]
        if worker == communicator.worker_index:
            local_indices.append(i)
    return sorted(local_indices)


def _open_source(database: Database, data: Any, expected_names: set[str], spelling: Spelling) -> DataSource | None:
    """Returns the source for one file or frame, or None if the file is empty."""
    try:
        if isinstance(data, Path):
            relation = _read_file(database, data, expected_names, spelling)
        else:
            relation = typed_formats.read_frame(database, data)
        return DataSource(database, data, relation) if relation else None
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise _build_read_error(_format_source_label(data), error) from error


def _read_file(database: Database, path: Path, expected_names: set[str], spelling: Spelling) -> Relation | None:
    file_format, compression = detect_file_format(path)
    match file_format:
        case FileFormat.EMPTY:
            return None
        case FileFormat.PARQUET:
            return typed_formats.read_parquet(database, path)
        case FileFormat.JSON:
            return typed_formats.read_json(database, path, compression)
        case FileFormat.TFRECORD:
            return typed_formats.read_tfrecord(database, path, compression)
        case FileFormat.CSV:
            return read_csv(database, path, compression, spelling.encoding, expected_names)


def _format_source_label(data: Any) -> str:
    return str(data) if isinstance(data, Path) else "the data"


def _build_partition_value_sql(value: str | None) -> str:
    if value is None:
        return "NULL::VARCHAR"
    return f"{quote_literal(value)}::BIGINT" if re.fullmatch(INTEGER_ID_PATTERN, value) else quote_literal(value)


def _build_read_error(label: str, error: Exception) -> InputError:
    cause = str(error).splitlines()[0]
    if "CSV" in str(error) and any(word in str(error).lower() for word in ("unicode", "utf-8", "latin-1")):
        option = Option("encoding", class_name="Spelling")
        advice = "Save it as UTF-8 CSV, or name its encoding with "
        return InputError(f"Cannot read {label}: it is not text, or is in another encoding. {advice}", option, ".")
    return InputError(f"Cannot read {label}: {cause}")
