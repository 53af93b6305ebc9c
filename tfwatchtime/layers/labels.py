"""The layer that converts seconds to labels."""

from typing import Any

import tensorflow as tf

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.layers.table_layer import TableLayer


@register_serializable
class Labels(TableLayer):
    """Converts `(duration, watch_time)` into a method's labels, in a model or in `Dataset.map`.

    Both inputs are seconds, `[B]`, `[B, 1]` or `[B, L]`. The labels are `[B, width]` or `[B, L, width]`, and
    NaN where the watch time is negative, infinite or missing.

    Args:
        method: a method or its name.
        table: a `Table`. Without one, call `adapt` first.

    >>> from tfwatchtime import Table
    >>> table = Table([0], [[0, 0, 5, 20]], [[0, 2, 10, 40]], [[1, 1, 1, 1]])
    >>> Labels("cread", table)((tf.constant([30.0]), tf.constant([7.0]))).numpy()
    array([[1., 1., 1., 0.]], dtype=float32)
    """

    @disable_autograph
    def call(self, inputs: Any) -> tf.Tensor:
        duration, watch_time = self.unpack_input_pair(inputs, "watch_time")
        shape = tf.shape(watch_time)
        if len(watch_time.shape) > 1 and watch_time.shape[-1] == 1:
            shape = shape[:-1]
        rows = self.rows(shapes.flatten_to_column(duration, shape))
        seconds = shapes.flatten_to_column(shapes.to_seconds_tensor(watch_time, "watch time"), shape)
        is_valid = shapes.is_valid_watch_time(seconds)
        labels = self.method.label(rows, tf.minimum(tf.where(is_valid, seconds, 0.0), rows.cap))
        labels += tf.where(is_valid, 0.0, float("nan"))
        return tf.reshape(labels, tf.concat([shape, labels.shape[-1:]], axis=0))

    def _should_require_bin_means(self) -> bool:
        return super()._should_require_bin_means() and self.method.label_requires_bin_means
