"""The block that computes the embeddings of one group."""

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import HASH_MULTIPLIER
from tfwatchtime.features._blocks.base import Block, BlockContext, format_feature_names
from tfwatchtime.features.columns import Column, FeatureGroup
from tfwatchtime.features.crosses import FeatureCrosses
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.keys import EMPTY_VALUE_KEY, Keys, gather_rows, pool_slots

#: Adam takes steps of about the same size for every weight, so this doubles the embeddings' effective learning rate.
_EMBEDDING_SCALE = 2.0


class EmbeddingBlock(Block):
    """A vector for each frequent value. An empty value uses row 0 of the embedding, and any other value gets zeros.

    An id's vector is used only once the id has had many plays. Before that, having a vector would tell a training row
    that its video was going to be popular, and no new video would ever look promising.
    """

    encoded_dtype = "int32"

    def __init__(self, context: BlockContext, group: FeatureGroup) -> None:
        super().__init__(context, group, "embeddings")
        spec = context.spec
        columns = [spec.columns[name] for name in spec.embedded]
        crosses_by_salt = {salt: [column] for salt, column in enumerate(columns, 1) if column.group == group}
        self.crosses = FeatureCrosses(crosses_by_salt)
        thresholded = [column for column in columns if column.group == group and column.name in spec.embedded_after]
        self.thresholded_crosses = FeatureCrosses(
            {spec.get_history_salt(column.name): [column] for column in thresholded}
        )

    @property
    def feature_names(self) -> list[str]:
        return self._format_embedding_names(self.crosses.names)

    @property
    def history_names(self) -> list[str]:
        return format_feature_names(self.thresholded_crosses.names, ["has_embedding"])

    @property
    def encoded_width(self) -> int:
        return len(self.crosses.slot_cross_indices)

    @property
    def floats_per_row(self) -> int:
        return 3 * self.encoded_width * self.context.embedding.output_dim

    def list_play_dependent_features(self, column: Column) -> list[str]:
        return self._format_embedding_names(self.crosses.list_names_with_column(column))

    def read_history(self, inputs: FeatureInputs) -> tf.Tensor:
        min_counts = [float(self.spec.embedded_after[name]) for name in self.thresholded_crosses.names]
        play_counts = self.context.history.lookup_play_counts(Keys(self.thresholded_crosses.compute_keys(inputs)))
        return tf.cast(play_counts >= min_counts, tf.float32)

    def compute_history_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        return self.thresholded_crosses.compute_keys(inputs)

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        """Returns embedding indices, with -1 for a value that has none."""
        if not self.encoded_width:
            return tf.zeros([inputs.row_count, 0], tf.int32)
        keys = self.crosses.compute_keys(inputs)
        rows = tf.cast(self.context.vocabulary.call(Keys(keys)), tf.int32)
        has_row = (rows > 0) | (keys == self._compute_empty_value_keys())
        if self.history_names:
            has_row &= self._has_enough_plays(history)
        return tf.where(has_row, rows, -1)

    def expand_encoded(self, encoded: tf.Tensor) -> tf.Tensor:
        has_row = encoded >= 0
        vectors = gather_rows(tf.convert_to_tensor(self.context.embedding.embeddings), tf.maximum(encoded, 0))
        vectors *= (_EMBEDDING_SCALE * tf.cast(has_row, tf.float32))[..., None]
        return pool_slots(vectors, has_row, self.crosses.slot_cross_indices)

    def _format_embedding_names(self, columns: list[str]) -> list[str]:
        return format_feature_names(columns, [f"embedding_{i}" for i in range(self.context.embedding.output_dim)])

    def _compute_empty_value_keys(self) -> np.ndarray:
        """Returns the key of an empty value in each of the `[slots]`."""
        salts = [self.spec.embedded.index(self.crosses.names[i]) + 1 for i in self.crosses.slot_cross_indices]
        return np.full(len(salts), EMPTY_VALUE_KEY, np.int64) * HASH_MULTIPLIER + salts

    def _has_enough_plays(self, history: tf.Tensor) -> tf.Tensor:
        """Returns `[B, slots]` flags, which are false where the id's play count is below its threshold."""
        is_thresholded_slot = [
            [self.crosses.names[i] == name for i in self.crosses.slot_cross_indices]
            for name in self.thresholded_crosses.names
        ]
        return (1 - history) @ np.array(is_thresholded_slot, np.float32) < 0.5
