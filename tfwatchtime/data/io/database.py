"""A temporary DuckDB database, which keeps logs larger than memory on disk."""

import contextlib
import os
import weakref
from collections.abc import Iterator
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from tfwatchtime._utils.communicator import Communicator
from tfwatchtime._utils.temporary_directory import TemporaryDirectory

BATCH_ROWS = 1 << 16
#: Joins and sorts spill to disk above this limit. It grows with DuckDB's thread count, which ignores CPU affinity.
_QUERY_MEMORY_LIMIT = f"{min(max(600, 150 * (os.cpu_count() or 1)), 4000)}MB"
#: The lower limit between the batches of a scan, which would otherwise fill the cache with pages that are read once.
_SCAN_MEMORY_LIMIT = "250MB"
_NO_AUTOINSTALL_CONFIG = {"autoinstall_known_extensions": "false"}
_ANALYZE_ALL_ROWS_SQL = f"SET GLOBAL pandas_analyze_sample = {2**62}"


class Database:
    """A database in the system's temporary directory, which is deleted with this object."""

    def __init__(self) -> None:
        directory = TemporaryDirectory()
        config = {"memory_limit": _QUERY_MEMORY_LIMIT, **_NO_AUTOINSTALL_CONFIG}
        self.connection = duckdb.connect(str(directory.path / "scratch.duckdb"), config=dict(config))
        weakref.finalize(self, _close_database, self.connection, directory)
        self.execute_sql(_ANALYZE_ALL_ROWS_SQL)
        self.execute_sql("SET GLOBAL TimeZone = 'UTC'")  # A plain SET would not reach the cursors.
        # This optimizer turns a long IN (...) into a join, after which a scan's rows come in any order.
        self.execute_sql("SET GLOBAL disabled_optimizers = 'in_clause'")
        # In a notebook without ipywidgets the bar is off, and any attempt to set it fails.
        if self.fetch_row("SELECT current_setting('enable_progress_bar')")[0]:
            self.execute_sql("SET enable_progress_bar = false")
        self._table_name_count = 0
        self._frames: dict[str, Any] = {}

    def generate_table_name(self) -> str:
        """Returns an unused name for a table or view."""
        self._table_name_count += 1
        return f"t{self._table_name_count}"

    def execute_sql(self, sql: str) -> list[Any]:
        """Runs a statement, and returns its rows."""
        return self.connection.execute(sql).fetchall()

    def fetch_row(self, sql: str) -> Any:
        """Returns a query's first row, or None if it has no rows."""
        return next(iter(self.execute_sql(sql)), None)

    def iter_arrow_batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Yields a query's rows in batches. Several queries can be read concurrently."""
        with self.connection.cursor() as cursor:
            for name, frame in self._frames.items():
                cursor.register(name, frame)
            yield from cursor.sql(sql).to_arrow_reader(BATCH_ROWS)

    def iter_array_batches(self, sql: str) -> Iterator[list[np.ndarray]]:
        """Yields a query's columns as arrays, in batches of rows. The columns must not contain NULL."""
        for batch in self.iter_arrow_batches(sql):
            self.release_memory()
            yield list(map(_to_numpy, batch.columns))

    def release_memory(self) -> None:
        """Drops cached pages, unless they are in use."""
        with contextlib.suppress(duckdb.OutOfMemoryException):
            self.execute_sql(f"SET memory_limit = '{_SCAN_MEMORY_LIMIT}'")
        self.execute_sql(f"SET memory_limit = '{_QUERY_MEMORY_LIMIT}'")
        pa.default_memory_pool().release_unused()

    def fetch_arrays(self, sql: str) -> list[np.ndarray]:
        """Returns a query's columns as arrays. The columns must not contain NULL."""
        return [_to_numpy(column.combine_chunks()) for column in self.connection.sql(sql).to_arrow_table().columns]

    def gather_rows(self, sql: str, communicator: Communicator, condition: str = "true") -> str:
        """Returns a table or subquery with the rows of the query `sql` from every worker's database.

        With several workers, it stores only the rows that meet the SQL expression `condition`.
        """
        if communicator.worker_count == 1:
            return f"({sql})"
        name = self.generate_table_name()
        self.execute_sql(f"CREATE TABLE {name} AS FROM ({sql}) LIMIT 0")
        for batch in communicator.interleave_items(self.iter_arrow_batches(sql)):
            self.connection.from_arrow(batch).filter(condition).insert_into(name)
        return name

    def create_value_table(self, values: np.ndarray) -> str:
        """Stores an array as a table of one column, and returns the table's name."""
        name = self.generate_table_name()
        self.connection.from_arrow(pa.table({"value": values})).create(name)
        return name

    def register_frame(self, frame: Any) -> str:
        """Registers a DataFrame as a view, without copying it, and returns the view's name."""
        name = self.generate_table_name()
        self._frames[name] = frame
        self.connection.register(name, frame)
        return name


def is_readable_frame(frame: Any) -> bool:
    """Returns whether DuckDB can read `frame`. One unsupported column, such as one from `pd.cut`, prevents it."""
    try:
        # It uses a separate database, because some of these errors leave a database unusable.
        with duckdb.connect(config=dict(_NO_AUTOINSTALL_CONFIG)) as connection:
            connection.execute(_ANALYZE_ALL_ROWS_SQL)
            connection.register("frame", frame)
            connection.execute("SELECT COLUMNS(*)::VARCHAR FROM frame LIMIT 1").fetchall()
    except duckdb.Error, UnicodeError, RuntimeError:
        return False
    return True


def _to_numpy(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy(zero_copy_only=False)


def _close_database(connection: duckdb.DuckDBPyConnection, directory: TemporaryDirectory) -> None:
    connection.close()
    directory.remove()


def quote_literal(text: str) -> str:
    """Returns `text` as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    """Returns `name` as a quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
