"""The blocks of a user's recent plays."""

import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime.features._blocks.base import Block, BlockContext, format_feature_names
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.recent_plays import compute_weighted_statistics, list_summary_names, summarize_recent_plays

#: Durations whose logarithms differ by this have a similarity of 1/e.
_LOG_DURATION_BANDWIDTH = 0.5
_MATCH_STATISTIC_NAMES = ("plays", "rank", "skipped", "completed")


class RecentBlock(Block):
    """The base class of the recent plays' blocks. A list changes with each request, so its group is "both"."""

    def __init__(self, context: BlockContext, kind: str) -> None:
        super().__init__(context, "both", kind)
        assert context.spec.schema.recent is not None
        self.max_play_count = context.spec.schema.recent.plays


class RecentSummaryBlock(RecentBlock):
    """The values of the user's last plays, and their means over time windows."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "recent_summaries")

    @property
    def feature_names(self) -> list[str]:
        return list_summary_names(self.max_play_count, self.spec.targets)

    @property
    def floats_per_row(self) -> int:
        return self.max_play_count * (self.spec.table.bins + 30)

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        list_indices = tf.range(inputs.row_count) // _count_rows_per_list(inputs)
        return tf.gather(summarize_recent_plays(inputs.recent_plays), list_indices)


class RecentMatchBlock(RecentBlock):
    """Statistics of the recent plays that match the candidate in id, author or tag, duration or vector."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "recent_matches")

    @property
    def feature_names(self) -> list[str]:
        kinds = [f"same_{column}" for column in (self.spec.schema.item, *self.spec.matched)]
        kinds.append("like_length")
        if self.spec.item_vector_sides:
            kinds.append("near_vector")
        return format_feature_names([f"recent.{kind}" for kind in kinds], _MATCH_STATISTIC_NAMES)

    @property
    def floats_per_row(self) -> int:
        return self.max_play_count * (len(self.feature_names) + 64 * len(self.spec.item_vector_sides))

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        recent_plays = inputs.recent_plays
        candidate_keys = inputs.get_id_keys(self.spec.columns[str(self.spec.schema.item)])
        item_keys = tf.concat([candidate_keys, tf.reshape(recent_plays.items, [-1])], axis=0)
        row_numbers = inputs.lookup_item_row_numbers(item_keys)
        similarities = [
            self._match_categorical_values(inputs, item_keys, row_numbers),
            self._compute_duration_similarity(inputs),
        ]
        if self.spec.item_vector_sides:
            similarities.append(self._compute_vector_similarity(inputs, row_numbers))
        weights = tf.concat(similarities, axis=2)
        list_count = tf.shape(recent_plays.items)[0]
        shape = [list_count, _count_rows_per_list(inputs) * weights.shape[2], self.max_play_count]
        values = recent_plays.values[..., : len(_MATCH_STATISTIC_NAMES)] * recent_plays.freshness[..., None]
        statistics = compute_weighted_statistics(tf.reshape(weights, shape), values)
        return tf.reshape(statistics, [-1, len(self.feature_names)])

    def _match_categorical_values(
        self, inputs: FeatureInputs, item_keys: tf.Tensor, row_numbers: dict[int, tf.Tensor]
    ) -> tf.Tensor:
        """Returns `[U, rows, columns, N]` equality flags. Only the first value of a multi-valued column is compared."""
        keys = [item_keys[:, None]]
        keys += [inputs.gather_item_category_keys(name, row_numbers, 1) for name in self.spec.matched]
        candidate_keys, play_keys = self._split_candidates_and_plays(inputs, tf.concat(keys, axis=1))
        # Two missing values must not match.
        play_keys = tf.where(play_keys == MISSING_KEY, tf.constant(-1, tf.int64), play_keys)
        return tf.cast(candidate_keys[..., None] == tf.transpose(play_keys, [0, 2, 1])[:, None], tf.float32)

    def _compute_duration_similarity(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns the `[U, rows, 1, N]` Gaussian kernel of the log durations."""
        shape = [tf.shape(inputs.recent_plays.items)[0], _count_rows_per_list(inputs), 1, 1]
        candidate_values = tf.reshape(tf.math.log1p(inputs.duration) / _LOG_DURATION_BANDWIDTH, shape)
        play_values = tf.math.log1p(inputs.recent_plays.durations) / _LOG_DURATION_BANDWIDTH
        play_values = tf.reshape(play_values, [-1, 1, 1, self.max_play_count])
        return tf.exp(-tf.math.squared_difference(candidate_values, play_values))

    def _compute_vector_similarity(self, inputs: FeatureInputs, row_numbers: dict[int, tf.Tensor]) -> tf.Tensor:
        """Returns the `[U, rows, 1, N]` squares of the positive cosine similarities."""
        unit_vectors = tf.nn.l2_normalize(inputs.gather_item_vectors(row_numbers), axis=1)
        candidate_vectors, play_vectors = self._split_candidates_and_plays(inputs, unit_vectors)
        return tf.square(tf.nn.relu(tf.matmul(candidate_vectors, play_vectors, transpose_b=True)))[:, :, None]

    def _split_candidates_and_plays(self, inputs: FeatureInputs, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Splits `values` into the candidates' `[U, rows, n]`, which come first, and the plays' `[U, N, n]`."""
        list_count, width = tf.shape(inputs.recent_plays.items)[0], values.shape[1]
        candidate_values = tf.reshape(values[: inputs.row_count], [list_count, _count_rows_per_list(inputs), width])
        return candidate_values, tf.reshape(values[inputs.row_count :], [list_count, self.max_play_count, width])


def _count_rows_per_list(inputs: FeatureInputs) -> tf.Tensor:
    """Returns the number of consecutive rows that share each list."""
    return inputs.row_count // tf.maximum(tf.shape(inputs.recent_plays.items)[0], 1)
