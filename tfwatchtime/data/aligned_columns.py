"""Reads further columns for selected rows of a log, from its files or from other files with the same rows."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.interaction_query import POSITION_SQL
from tfwatchtime.data.io.feature_parsing import build_feature_sql
from tfwatchtime.data.io.kind_inference import infer_feature_spec
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.io.time_parsing import build_time_sql, build_unix_seconds_sql
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import FeatureKind, FeatureSpec


class AlignedColumnReader:
    """Reads values for the rows of `log` at `positions`, in file order. The columns need not be features."""

    def __init__(self, log: Log, positions: np.ndarray) -> None:
        self._log = log
        self._positions_table = log.db.create_value_table(positions)

    def read_numbers(self, name: str) -> np.ndarray:
        """Reads the column `name` as floats, with NaN where a value is missing."""
        staging_table = self._load_column(name)
        return self._fetch_floats(staging_table, build_number_sql(staging_table, name))

    def read_times(self, name: str) -> np.ndarray:
        """Reads the column `name` as times. Numbers keep their unit, and dates become seconds since 1970."""
        staging_table = self._load_column(name)
        return self._fetch_floats(staging_table, build_time_sql(staging_table, name))

    def read_strings(self, name: str) -> np.ndarray:
        """Reads the column `name` as strings, with "" where a value is missing."""
        return self._fetch_strings(self._load_column(name), name)

    def read_grouping_column(self, name: str) -> np.ndarray:
        """Reads the column `name` as datetimes, floats or strings. A model input keeps its kind."""
        staging_table = self._load_column(name)
        feature = self._find_input(name) or infer_feature_spec(staging_table, name)
        if feature.is_time:
            return to_datetimes(self._fetch_floats(staging_table, build_unix_seconds_sql(staging_table, name)))
        if feature.kind == FeatureKind.NUMBER and staging_table.types[name] != "BOOLEAN":
            return self._fetch_floats(staging_table, build_number_sql(staging_table, name))
        return self._fetch_strings(staging_table, name)

    def read_raw_column(self, name: str) -> pa.Array:
        """Reads the column `name` in its files' type. CSV has no types, so there numeric text becomes numbers."""
        sources = self._log.sources
        if all(source.has_types for source in sources):
            queries = [
                f"SELECT {index} AS source, place, c{source.get_column_index(name)} AS cell FROM {source.view}"
                for index, source in enumerate(sources)
            ]
            query = self._build_select_sql(f"({' UNION ALL '.join(queries)})", "cell")
        else:
            staging_table = self._load_column(name)
            query = self._build_select_sql(staging_table.table, _build_inferred_cast_sql(staging_table, name))
        return self._log.db.connection.sql(query).to_arrow_table()[0].combine_chunks()

    def read_external_numbers(
        self, sources: Sequence[DataSource], names: Sequence[str], label: str
    ) -> dict[str, np.ndarray]:
        """Reads the columns `names` of other `sources`, which must have the log's rows in the same order.

        Raises:
            InputError: if the numbers of rows differ. The message calls the sources `label`.
        """
        staging_table = StagingTable(sources, names, self._log.layout.spelling)
        db = staging_table.db
        (row_count,) = db.fetch_row(f"SELECT count(*) FROM {staging_table.table}")
        (log_row_count,) = db.fetch_row(f"SELECT count(*) FROM {self._unfiltered_table}")
        if row_count != log_row_count:
            raise InputError(
                f"{label} has {row_count:,} rows and the log {log_row_count:,}. They must hold the same rows, in the "
                "same order."
            )
        features = [FeatureSpec(name, FeatureKind.NUMBER) for name in names]
        values = ", ".join(build_feature_sql(staging_table, feature) for feature in features)
        row_ids = f"SELECT rowid FROM {self._unfiltered_table} WHERE {POSITION_SQL} IN (FROM {self._positions_table})"
        arrays = db.fetch_arrays(
            f"SELECT {values} FROM {staging_table.table} WHERE rowid IN ({row_ids}) ORDER BY rowid"
        )
        return dict(zip(names, arrays, strict=True))

    @functools.cached_property
    def _unfiltered_table(self) -> str:
        """A table with every row of the log's files, including those that the reader dropped."""
        return self._load_column(str(self._log.columns.watch_time)).table

    def _find_input(self, name: str) -> FeatureSpec | None:
        for feature in self._log.schema.inputs:
            if normalize_column_name(feature.name) == normalize_column_name(name):
                return feature
        return None

    def _load_column(self, name: str) -> StagingTable:
        return StagingTable(self._log.sources, [name], self._log.layout.spelling)

    def _fetch_floats(self, staging_table: StagingTable, expression: str) -> np.ndarray:
        return self._fetch_values(staging_table, f"coalesce(({expression})::DOUBLE, 'nan')")

    def _fetch_strings(self, staging_table: StagingTable, name: str) -> np.ndarray:
        return self._fetch_values(staging_table, build_feature_sql(staging_table, FeatureSpec(name, FeatureKind.TEXT)))

    def _fetch_values(self, staging_table: StagingTable, expression: str) -> np.ndarray:
        return staging_table.db.fetch_arrays(self._build_select_sql(staging_table.table, expression))[0]

    def _build_select_sql(self, table: str, expression: str) -> str:
        is_selected = f"{POSITION_SQL} IN (FROM {self._positions_table})"
        return f"SELECT {expression} FROM {table} WHERE {is_selected} ORDER BY source, place"


def to_datetimes(seconds: np.ndarray) -> np.ndarray:
    """Converts seconds since 1970 to `datetime64`, and NaN to NaT."""
    return np.floor(seconds).astype("datetime64[s]")


def _build_inferred_cast_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL for a text column as integers or floats if all its values are, and otherwise as text.

    Digits that start with 0, or are too many for an integer, are an id and stay text.
    """
    if staging_table.is_integer_column(name):
        return staging_table.build_integer_cast_sql(name)
    text, number = staging_table.build_text_sql(name), staging_table.build_double_cast_sql(name)
    is_id = rf"regexp_full_match({text}, '0\d+|\d{{16,}}')"
    is_text = f"{staging_table.build_has_value_sql(name)} AND ({number} IS NULL OR {is_id})"
    return text if staging_table.has_matching_row(is_text) else number
