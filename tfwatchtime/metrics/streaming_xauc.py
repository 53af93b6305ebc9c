"""XAUC over all pairs of a stream, in fixed memory."""

from typing import Any

import tensorflow as tf

from tfwatchtime.metrics.base import StreamingMetric

_TIE_BIN_COUNT = 1 << 15


@tf.keras.utils.register_keras_serializable("tfwatchtime")
class XAUC(StreamingMetric):
    """The fraction of pairs with different watch times that are ordered correctly; tied predictions count half.

    It uses a head's `percentile`, or else the method's decoded seconds. Rows are counted in a fixed grid of watch
    time by score, so the value does not depend on batching. A pair in the same row or column of the grid counts half.
    Pairs with equal watch times are found with a much finer histogram, and are excluded. A pair's weight is the product
    of its rows' weights.

    Args:
        resolution: cells along each side of the grid.

    >>> round(9 * float(XAUC()([1.0, 5.0, 5.0, 30.0, 60.0], [2.0, 9.0, 1.0, 20.0, 20.0])), 4)  # of 9 pairs
    7.5
    """

    output_role = "order"
    _direction = "up"

    def __init__(self, name: str = "xauc", resolution: int = 256, **options: Any) -> None:
        super().__init__(name, **options)
        self.resolution = resolution
        self.grid = self._create_accumulator("grid", resolution, resolution)
        self.ties = self._create_accumulator("ties", _TIE_BIN_COUNT)

    def _accumulate_batch(self, watch_time: tf.Tensor, prediction: tf.Tensor, weights: tf.Tensor) -> None:
        size = self.resolution
        # Logarithmic from a quarter of a second to four hours; zero alone has the first cell.
        scaled_time = tf.where(watch_time > 0, tf.math.log1p(4 * watch_time) / 11 + 1 / size, 0.0)
        tie_bin = _quantize_unit_interval(scaled_time, _TIE_BIN_COUNT)
        cell = tie_bin * size // _TIE_BIN_COUNT * size + _quantize_unit_interval(prediction, size)
        self.grid.assign_add(tf.reshape(tf.math.unsorted_segment_sum(weights, cell, size * size), [size, size]))
        # A NaN prediction makes the result NaN, as it does for any other metric.
        weights_or_nan = tf.where(tf.math.is_nan(prediction), tf.cast(prediction, tf.float64), weights)
        self.ties.assign_add(tf.math.unsorted_segment_sum(weights_or_nan, tie_bin, _TIE_BIN_COUNT))

    def result(self) -> tf.Tensor:
        grid, ties = tf.cast(self.grid, tf.float32), tf.convert_to_tensor(self.ties)
        cells = tf.range(self.resolution, dtype=tf.float32)
        order = tf.sign(cells[:, None] - cells)
        # Over all ordered pairs of rows: the sign of their watch times' order, times that of their scores'.
        agreement = tf.reduce_sum((order @ grid) * (grid @ order))
        pairs = tf.square(tf.reduce_sum(ties)) - tf.reduce_sum(tf.square(ties))
        return 0.5 + 0.5 * tf.math.divide_no_nan(agreement, tf.cast(pairs, tf.float32))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "resolution": self.resolution}


def _quantize_unit_interval(values: tf.Tensor, bin_count: int) -> tf.Tensor:
    """Returns the index of each of `values` among `bin_count` equal bins of [0, 1]."""
    return tf.clip_by_value(tf.cast(tf.clip_by_value(values, 0.0, 1.0) * bin_count, tf.int32), 0, bin_count - 1)
