"""A batch's raw columns with the side tables joined. Each derived tensor is computed lazily, and only once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras import shapes
from tfwatchtime._keras.hashing import MISSING_KEY, hash_key_pairs, hash_values
from tfwatchtime.data.schema import FeatureKind, get_units_per_second
from tfwatchtime.features.columns import DURATION_STEP_EDGES, Column
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.keys import EMPTY_VALUE_KEY, Keys, compute_keys, parse_key_lists
from tfwatchtime.features.recent_plays import RecentPlays, RecentPlayTensors
from tfwatchtime.features.sequences import SequenceBatch, parse_sequence_keys
from tfwatchtime.features.side_table import SideTable
from tfwatchtime.table.bin_lookup import clean_duration, count_true_flags
from tfwatchtime.table.tolerance import subtract_tolerance


def format_join_override_name(side: int) -> str:
    """Returns the name of an optional column of ids that replace the join key of the side table `side`.

    Shuffling that column measures the importance of the side table alone.
    """
    return f"joined_on_{side}"


def compute_column_keys(column: Column, table: Mapping[str, Any]) -> tf.Tensor:
    """Returns the `[B, slots]` keys of a categorical `column` of `table`."""
    values = table[column.feature.name]
    if column.feature.kind == FeatureKind.LIST:
        return parse_key_lists(tf.reshape(values, [-1]), column.feature.separators).to_tensor(
            shape=[None, column.slots]
        )
    return tf.reshape(compute_keys(values), [-1, 1])


def extract_column_floats(column: Column, table: Mapping[str, Any]) -> tf.Tensor:
    """Returns the `[B, slots]` floats of a numeric or vector `column` of `table`."""
    return tf.reshape(tf.cast(table[column.feature.name], tf.float32), [-1, column.slots])


def compute_duration_steps(seconds: tf.Tensor) -> tf.Tensor:
    """Returns the coarse step, from 1, of each of `[B]` durations. The steps serve as keys."""
    return tf.cast(count_true_flags(subtract_tolerance(seconds)[:, None] > DURATION_STEP_EDGES), tf.int64) + 1


class FeatureInputs:
    """A batch, in the form that the blocks read.

    Attributes:
        columns: the log's columns, by name.
        side_tables: the side tables, in the schema's order.
    """

    def __init__(
        self,
        spec: EncoderSpec,
        side_tables: Sequence[SideTable],
        columns: Mapping[str, Any],
        recent_plays_layer: RecentPlays | None = None,
    ) -> None:
        self._recent_plays_layer = recent_plays_layer
        self.columns = columns
        self.side_tables = side_tables
        self._spec = spec
        self._log_keys: dict[Column, tf.Tensor] = {}
        self._side_row_numbers: dict[int, tf.Tensor] = {}
        self._side_keys: dict[int, tf.Tensor] = {}

    @functools.cached_property
    def row_count(self) -> tf.Tensor:
        """The number of rows, from any of the inputs that the batch has."""
        names = [feature.name for feature in self._spec.schema.inputs]
        values = self.columns[next(name for name in names if name in self.columns)]
        return tf.shape(values.values if isinstance(values, Keys) else values)[0]

    @functools.cached_property
    def duration(self) -> tf.Tensor:
        """`[B]` seconds; 0 where the duration is unknown."""
        schema = self._spec.schema
        if schema.duration_side is not None:
            duration = self.gather_side_column(schema.duration_side, "duration")
        elif schema.duration:
            duration = tf.reshape(shapes.to_seconds_tensor(self.columns[schema.duration], "duration"), [-1])
        else:
            duration = tf.zeros([self.row_count])
        return clean_duration(duration / get_units_per_second(schema.duration_unit))

    def get_id_keys(self, column: Column) -> tf.Tensor:
        """Returns the `[B]` keys of a single-valued column of the log."""
        return tf.reshape(self._compute_log_keys(column), [-1])

    def gather_keys(self, columns: Sequence[Column]) -> tf.Tensor:
        """Returns the concatenated `[B, slots]` keys of some categorical columns."""
        tensors: list[tf.Tensor] = []
        source_offsets: dict[Column | int, int] = {}
        slots: list[int] = []
        for column in columns:
            source = column if column.side is None else column.side
            if source not in source_offsets:
                source_offsets[source] = sum(tensor.shape[1] for tensor in tensors)
                tensors.append(
                    self._compute_log_keys(column) if column.side is None else self._compute_side_keys(column.side)
                )
            offset = source_offsets[source] + (
                0 if column.side is None else self._spec.columns.compute_slot_offset(column)
            )
            slots += range(offset, offset + column.slots)
        keys = tf.concat(tensors, axis=1)
        return keys if slots == list(range(keys.shape[1])) else tf.gather(keys, slots, axis=1)

    def lookup_side_row_numbers(self, side: int) -> tf.Tensor:
        """Returns the `[B]` numbers of the joined rows of the side table `side`; 0 where there is none."""
        if side not in self._side_row_numbers:
            key = self._spec.columns[self._spec.schema.sides[side].key]
            override_name = format_join_override_name(side)
            ids = self.columns[override_name] if override_name in self.columns else Keys(self.get_id_keys(key))
            self._side_row_numbers[side] = self.side_tables[side].lookup_row_numbers(ids)
        return self._side_row_numbers[side]

    def gather_side_column(self, side: int, name: str) -> Any:
        """Returns each row's value in the stored column `name` of the side table `side`."""
        return self.side_tables[side].gather_column(name, self.lookup_side_row_numbers(side))

    @functools.cached_property
    def sequence_batch(self) -> SequenceBatch:
        """The rows' sequences."""
        columns = self._spec.columns.sequences
        sources = [self._get_sequence_source(column) for column in columns]
        row_hashes = tf.ones([self.row_count], tf.int64)
        for source in sources:
            source_keys = hash_values(source) if source.dtype == tf.string else source
            row_hashes = hash_key_pairs(row_hashes, source_keys * 2 + 1)
        distinct_hashes, user_indices = tf.unique(row_hashes)
        first_rows = tf.math.unsorted_segment_min(tf.range(self.row_count), user_indices, tf.size(distinct_hashes))
        return SequenceBatch([self.gather_sequence_keys(column, first_rows) for column in columns], user_indices)

    @functools.cached_property
    def recent_plays(self) -> RecentPlayTensors:
        """The rows' recent plays. With fewer lists than rows, equally many consecutive rows share each list."""
        assert self._recent_plays_layer is not None
        return self._recent_plays_layer.select_recent_plays(self.columns)

    def gather_sequence_keys(self, column: Column, rows: Any) -> tf.RaggedTensor:
        """Returns the keys of the sequence `column` in some `rows` of the batch."""
        source = tf.gather(self._get_sequence_source(column), rows)
        if column.side is None:
            return parse_sequence_keys(source, column.feature.separators)
        return self.side_tables[column.side].gather_column(column.identifier, source)

    def lookup_item_row_numbers(self, item_keys: tf.Tensor) -> dict[int, tf.Tensor]:
        """Returns the row numbers of any items in each side table that has a matched column or an item vector."""
        matched_sides = [self._spec.columns[name].side or 0 for name in self._spec.matched]
        sides = sorted({*self._spec.item_vector_sides, *matched_sides})
        return {side: self.side_tables[side].lookup_row_numbers(Keys(item_keys)) for side in sides}

    def gather_item_category_keys(self, name: str, row_numbers: Mapping[int, tf.Tensor], max_slots: int) -> tf.Tensor:
        """Returns the first `max_slots` keys of a matched column, for a result of `lookup_item_row_numbers`."""
        column = self._spec.columns[name]
        side = column.side or 0
        offset = self._spec.columns.compute_slot_offset(column)
        keys = self.side_tables[side].gather_column("keys", row_numbers[side])
        return keys[:, offset : offset + min(column.slots, max_slots)]

    def gather_item_vectors(self, row_numbers: Mapping[int, tf.Tensor]) -> tf.Tensor:
        """Returns the concatenated item vectors, for a result of `lookup_item_row_numbers`."""
        sides = self._spec.item_vector_sides
        return tf.concat([self.side_tables[side].gather_column("vectors", row_numbers[side]) for side in sides], axis=1)

    def _get_sequence_source(self, column: Column) -> tf.Tensor:
        """Returns the `[B]` strings of a sequence in the log, or the row numbers of one in a side table."""
        return (
            tf.reshape(self.columns[column.feature.name], [-1])
            if column.side is None
            else self.lookup_side_row_numbers(column.side)
        )

    def _compute_log_keys(self, column: Column) -> tf.Tensor:
        if column not in self._log_keys:
            is_step = column == self._spec.columns.duration_step
            keys = (
                compute_duration_steps(self.duration)[:, None] if is_step else compute_column_keys(column, self.columns)
            )
            self._log_keys[column] = self._fill_empty_value_keys(keys, [column], 1)
        return self._log_keys[column]

    def _compute_side_keys(self, side: int) -> tf.Tensor:
        if side not in self._side_keys:
            columns = self._spec.columns.select_categorical(side)
            has_row = tf.cast(self.lookup_side_row_numbers(side) > 0, tf.int64)[:, None]
            self._side_keys[side] = self._fill_empty_value_keys(self.gather_side_column(side, "keys"), columns, has_row)
        return self._side_keys[side]

    def _fill_empty_value_keys(self, keys: tf.Tensor, columns: Sequence[Column], has_row: Any) -> tf.Tensor:
        """Puts `EMPTY_VALUE_KEY` in the first slot of an empty value, but not in padding or where `has_row` is 0."""
        can_be_empty = [
            slot == 0 and column.name in self._spec.with_empty_cells
            for column in columns
            for slot in range(column.slots)
        ]
        if not any(can_be_empty):
            return keys
        replacement_keys = np.array(can_be_empty, np.int64) * EMPTY_VALUE_KEY
        return keys + tf.cast(keys == MISSING_KEY, tf.int64) * replacement_keys * has_row
