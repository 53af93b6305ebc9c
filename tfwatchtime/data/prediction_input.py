"""Reads the rows to predict for: as a model's inputs, and with their original values."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data import validation
from tfwatchtime.data.batch import Features
from tfwatchtime.data.io.column_validation import validate_id_precision
from tfwatchtime.data.io.database import Database
from tfwatchtime.data.io.feature_parsing import build_feature_sql
from tfwatchtime.data.io.kind_inference import infer_feature_spec
from tfwatchtime.data.io.nested import NestedLog, reject_list_column
from tfwatchtime.data.io.patterns import is_plain_text
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataInput, DataSource, open_data_sources
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.plays import build_input_columns_sql
from tfwatchtime.data.raw_rows import build_aligned_queries
from tfwatchtime.data.recent_requests import create_recent_inputs_builder, extract_recent_inputs
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP, FeatureKind, FeatureSpec, InputSchema, get_units_per_second
from tfwatchtime.table.units import is_unit_mismatch


class PredictionInput:
    """All rows of some files or frames, in order. No row is dropped.

    `layout` is a Ranker's, and is needed for recent plays. With it and `unnest`, a row that has a list of items becomes
    a row for each of them.
    """

    def __init__(
        self,
        data: DataInput,
        schema: InputSchema,
        spelling: Spelling | None,
        layout: DatasetLayout | None = None,
        *,
        unnest: bool = False,
    ) -> None:
        self._db = Database()
        self._schema = schema
        self._input_names = [feature.name for feature in schema.inputs]
        spelling = spelling or Spelling()
        self._sources = open_data_sources(self._db, data, self._input_names, spelling)
        if not self._sources:
            raise InputError("No rows were given.")
        self._nested_logs: list[NestedLog] = []
        if unnest and layout and schema.item and not extract_recent_inputs(data, schema):
            self._sources = [self._unnest_source(source, layout, spelling) for source in self._sources]
        for feature in schema.inputs:
            if feature.name == schema.item:
                reject_list_column(self._sources, feature.name, are_integers=feature.kind == FeatureKind.ID)
        self.staging_table = StagingTable(self._sources, self._input_names, spelling)
        if not self.staging_table.has_matching_row("true"):
            raise InputError(f"{self._sources[0].label} has no rows.")
        for feature in schema.inputs:
            if feature.is_categorical or feature.kind == FeatureKind.SEQUENCE:
                validate_id_precision(self.staging_table, feature.name)
        self._input_expressions = build_input_columns_sql(self.staging_table, schema)
        self._build_recent_inputs = (
            create_recent_inputs_builder(data, self.staging_table, layout) if layout and schema.recent else None
        )

    def __len__(self) -> int:
        return self.staging_table.aggregate_rows("count(*)")[0]

    def validate_inputs(self, duration_edges: np.ndarray) -> None:
        """Raises if durations are far from a bin table's `duration_edges`, or integer ids are mostly not integers."""
        validation.validate_integer_ids(self.staging_table, self._schema)
        positive_edges = duration_edges[duration_edges > 0]
        if self._schema.duration in self._input_names and len(positive_edges):
            duration_sql = self._input_expressions[0]
            validation.validate_duration_unit(self.staging_table, duration_sql, self._schema, positive_edges)

    def iter_feature_batches(self) -> Iterator[Features]:
        """Yields batches of the model's inputs."""
        query = f"SELECT {', '.join(self._input_expressions)} FROM {self.staging_table.table}"
        start = 0
        for arrays in self._db.iter_array_batches(query):
            features = dict(zip(self._input_names, arrays, strict=True))
            stop = start + len(arrays[0])
            if self._build_recent_inputs:
                features |= self._build_recent_inputs(features, slice(start, stop))
            yield features
            start = stop

    def has_column(self, name: str) -> bool:
        """Returns whether the rows have the column `name`."""
        return self._sources[0].has_column(name)

    def is_model_input(self, name: str) -> bool:
        """Returns whether the column `name` is one of the model's inputs."""
        return normalize_column_name(name) in map(normalize_column_name, self._input_names)

    def infer_categorical_feature(self, name: str) -> FeatureSpec:
        """Returns a spec that reads any column `name` as a list of categories if it is one, and otherwise as text."""
        for nested_log in self._nested_logs:
            nested_log.validate_list_lengths([name])
        feature = infer_feature_spec(self._load_column(name), name)
        return feature if feature.kind == FeatureKind.LIST else FeatureSpec(name, FeatureKind.TEXT)

    def iter_column_batches(self, feature: FeatureSpec) -> Iterator[np.ndarray]:
        """Yields batches of the column that `feature` describes, which need not be a model input."""
        staging_table = self.staging_table if self.is_model_input(feature.name) else self._load_column(feature.name)
        expression = build_feature_sql(staging_table, feature)
        batches = self._db.iter_array_batches(f"SELECT {expression} FROM {staging_table.table}")
        return (values for (values,) in batches)

    def iter_rows_with_features(self) -> Iterator[tuple[pa.Table, Features]]:
        """Yields the original values of each batch's rows, and the batch as `iter_feature_batches` yields it."""
        names, queries = build_aligned_queries(self._sources)
        raw_batches = (batch for query in queries for batch in self._db.iter_arrow_batches(query))
        # The raw batches end at the boundaries of files and row groups, so they are regrouped.
        buffer = pa.table(next(raw_batches))
        for features in self.iter_feature_batches():
            row_count = len(features[self._input_names[0]])
            while len(buffer) < row_count:
                buffer = pa.concat_tables([buffer, pa.table(next(raw_batches))])
            yield buffer[:row_count].rename_columns(names), features
            buffer = buffer[row_count:]

    def _load_column(self, name: str) -> StagingTable:
        return StagingTable(self._sources, [name], self.staging_table.spelling)

    def _unnest_source(self, source: DataSource, layout: DatasetLayout, spelling: Spelling) -> DataSource:
        """Returns `source` with a row for each item, if its rows have lists of items."""
        kinds = {feature.name: feature.kind for feature in layout.schema.inputs}
        row_level_lists = list(layout.columns.declared_list_columns)
        row_level_lists += [name for name, kind in kinds.items() if kind in (FeatureKind.SEQUENCE, FeatureKind.VECTOR)]
        numeric_column = "rank" if source.has_column("rank") else layout.columns.watch_time or "watch_time"
        item = str(layout.schema.item)
        nested_log = NestedLog.detect_from_items(source, item, numeric_column, spelling, row_level_lists)
        if not nested_log:
            return source
        list_features = [name for name, kind in kinds.items() if kind == FeatureKind.LIST]
        nested_log.validate_list_lengths(kinds, may_be_whole=list_features)
        self._nested_logs.append(nested_log)
        return nested_log.unnested_source


def extract_typed_features(data: DataInput, schema: InputSchema, duration_edges: np.ndarray) -> Features | None:
    """Returns the model's inputs directly from a frame or dict, or None if some column needs parsing or validation.

    This is the fast path: a `PredictionInput` costs far more than a small request.
    """
    if not isinstance(data, pd.DataFrame | Mapping) or not all(feature.name in data for feature in schema.inputs):
        return None
    features = extract_recent_inputs(data, schema)
    if schema.recent and not features:
        return None
    for feature in schema.inputs:
        values = _convert_typed_column(data[feature.name], feature)
        if values is None:
            return None
        features[feature.name] = values
    row_counts = {len(values) for values in features.values()}
    if _has_implausible_durations(features, schema, duration_edges) or len(row_counts) > 1:
        return None
    return features


def append_predictions(requests: PredictionInput, predict: Callable[[Features], Features]) -> Iterator[pa.Table]:
    """Yields batches of the original rows, followed by the outputs of `predict`.

    A column that has an output's name is renamed to `log_<name>`.
    """
    for rows, features in requests.iter_rows_with_features():
        outputs = predict(features)
        columns = [*rows.columns, *map(_to_arrow_column, outputs.values())]
        yield pa.table(columns, _deduplicate_column_names(rows.schema.names, list(outputs)))


def _convert_typed_column(column: npt.ArrayLike, feature: FeatureSpec) -> np.ndarray | None:
    """Returns `column` as an array of `feature`'s type and shape, or None if that would take parsing."""
    is_text = feature.dtype == "string"
    if isinstance(column, pd.Series):
        column = column.to_numpy()
    try:
        values = np.asarray(column, object if is_text else None)
    except ValueError:  # The rows are lists of unequal lengths.
        return None
    if not (values.size and values.ndim and values.shape[1:] == feature.shape):
        return None
    if is_text:
        are_strings = pd.api.types.infer_dtype(values, skipna=False) == "string"
        return values if are_strings and all(map(is_plain_text, set(values.flat))) else None
    if values.dtype.kind not in ("i" if feature.kind == FeatureKind.ID else "iuf"):
        return None
    if feature.is_time and ((values < MIN_UNIX_TIMESTAMP) | (values >= 1000 * MIN_UNIX_TIMESTAMP)).any():
        return None  # These times are not in seconds.
    return values.astype(feature.dtype, copy=False)


def _has_implausible_durations(features: Features, schema: InputSchema, duration_edges: np.ndarray) -> bool:
    """Returns whether the shortest or the longest duration seems to be in another unit than `duration_edges`."""
    positive_edges = duration_edges[duration_edges > 0]
    durations = features.get(schema.duration or "", np.zeros(0))
    seconds = durations[durations > 0] / get_units_per_second(schema.duration_unit)
    if not (len(positive_edges) and len(seconds)):
        return False
    return is_unit_mismatch(seconds.min(), positive_edges) or is_unit_mismatch(seconds.max(), positive_edges)


def _to_arrow_column(values: np.ndarray) -> pa.Array:
    """Converts `[B]` or `[B, 1]` values to a column of scalars, and wider ones to a column of lists."""
    return pa.array(values.reshape(-1) if values.size == len(values) else values.tolist())


def _deduplicate_column_names(input_names: list[str], output_names: list[str]) -> list[str]:
    """Returns both lists joined, with `log_` prefixed to each input name until it is unique and not empty."""
    used_names = set(map(normalize_column_name, output_names))
    unique_names = []
    for name in input_names:
        while not name or normalize_column_name(name) in used_names:
            name = f"log_{name}"
        used_names.add(normalize_column_name(name))
        unique_names.append(name)
    return unique_names + output_names
