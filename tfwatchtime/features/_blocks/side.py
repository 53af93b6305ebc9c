"""The block of one side table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime.data.batch import Features
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features._blocks.base import Block, BlockContext
from tfwatchtime.features._blocks.floats import Floats
from tfwatchtime.features.feature_inputs import FeatureInputs, compute_column_keys
from tfwatchtime.features.sequences import parse_sequence_keys_in_chunks
from tfwatchtime.features.shards import concatenate_batches, iterate_chunks
from tfwatchtime.features.side_table import SideTable

#: The many numbers of a side table together identify a user, so they are scaled down to slow overfitting.
_NUMBERS_SCALE = 0.3
_ROWS_PER_CHUNK = 8192


class SideBlock(Block):
    """Its features are the table's numbers and vectors. Other blocks read its categories and lists.

    The floats depend on the table's row alone, so they are stored encoded.
    """

    def __init__(self, context: BlockContext, side: int) -> None:
        columns = context.spec.columns
        key = context.spec.schema.sides[side].key
        super().__init__(context, columns.get_key_group(key), f"side_table_{side}")
        self.side = side
        self.key = key
        self.table = SideTable(name="table")
        self.floats = Floats(columns.select_by_kind(side, FeatureKind.NUMBER, FeatureKind.VECTOR))

    @property
    def feature_names(self) -> list[str]:
        return self.floats.number_names + self.floats.vector_names

    def upsert_rows(self, rows: Features) -> None:
        """Writes `rows`, which replace stored rows of the same ids. The first call also fits the floats' scaling."""
        if self.table.is_adapted:
            self.table.update(rows[self.key], self.encode_rows(rows))
            return
        self.floats.adapt(rows)
        self.table.adapt(rows[self.key], self.encode_rows(rows), missing=self.build_default_row())

    def encode_rows(self, rows: Features) -> dict[str, Any]:
        """Returns the columns that `table` stores for `rows`."""
        columns, schema = self.spec.columns, self.spec.schema
        keys = [compute_column_keys(column, rows) for column in columns.select_categorical(self.side)]
        encoded = {"keys": tf.concat([tf.zeros([len(rows[self.key]), 0], tf.int64), *keys], axis=1)}
        encoded |= self.encode_floats(rows)
        for column in columns.select_by_kind(self.side, FeatureKind.SEQUENCE):
            encoded[column.identifier] = parse_sequence_keys_in_chunks(
                rows[column.feature.name], column.feature.separators
            )
        if self.side == schema.duration_side:
            encoded["duration"] = rows[str(schema.duration)]
        return encoded

    def encode_floats(self, rows: Features) -> dict[str, Any]:
        """Returns the columns "numbers" and "vectors" of `encode_rows`."""
        return concatenate_batches([self._encode_float_chunk(chunk) for chunk in iterate_chunks(rows, _ROWS_PER_CHUNK)])

    def build_default_row(self) -> dict[str, Any]:
        """Returns the stored values for an id that has no row."""
        floats = self.spec.columns.select_by_kind(self.side, FeatureKind.NUMBER, FeatureKind.VECTOR)
        rows = {column.feature.name: np.full((1, column.slots), np.nan) for column in floats}
        return {**self._encode_float_chunk({self.key: np.zeros(1), **rows}), "duration": np.nan}

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        return tf.concat([inputs.gather_side_column(self.side, name) for name in ("numbers", "vectors")], axis=1)

    def _encode_float_chunk(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        row_count = len(rows[self.key])
        ranks = self.floats.compute_ranks(rows, row_count) * _NUMBERS_SCALE
        return {"numbers": ranks.numpy(), "vectors": self.floats.compute_components(rows, row_count).numpy()}
