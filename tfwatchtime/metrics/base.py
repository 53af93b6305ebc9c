"""The base of the streaming metrics: input handling, and float64 totals that stay accurate on long streams."""

from typing import Any

import tensorflow as tf

from tfwatchtime import packed
from tfwatchtime._keras import shapes
from tfwatchtime._keras.private.tensors import get_keras_mask
from tfwatchtime._keras.shapes import disable_autograph


def prepare_metric_inputs(y_true: Any, y_pred: Any, sample_weight: Any, role: str) -> tuple[tf.Tensor, ...]:
    """Returns `[N]` watch times, predictions and weights. All three are 0 in a masked or invalid row.

    `y_pred` is a head's output, read in one of `packed.OUTPUT_ROLES`, or one plain prediction for each row.
    """
    masks = [get_keras_mask(y_pred)]
    y_pred = tf.convert_to_tensor(y_pred)
    if packed.is_packed(y_pred):
        output = packed.PackedOutput(y_pred)
        shape, prediction = output.shape, output.get_prediction(role)
        masks.append(tf.reshape(output.get_row_scalar("kept"), shape))
    else:
        shape, prediction = tf.shape(y_pred), tf.reshape(tf.cast(y_pred, tf.float32), [-1])
        if role == "order":
            prediction = packed.to_unit_interval(prediction)
    watch_time = shapes.flatten_to_column(shapes.to_seconds_tensor(y_true, "watch time"), shape)[:, 0]
    weights = shapes.compute_row_weights(shapes.is_valid_watch_time(watch_time), shape, sample_weight, *masks)
    return *(tf.where(weights != 0, value, 0.0) for value in (watch_time, prediction)), weights


class StreamingMetric(tf.keras.metrics.Metric):
    """Takes watch time in seconds, and either a head's output or one plain prediction for each row."""

    #: Which of `packed.OUTPUT_ROLES` to read from a head's output.
    output_role: str

    def __init__(self, name: str, **options: Any) -> None:
        # float32 whatever the policy: Keras 2 would otherwise cast the inputs to it.
        super().__init__(name=name, **{**options, "dtype": "float32"})

    def _create_accumulator(self, name: str, *shape: int) -> tf.Variable:
        return self.add_weight(name=name, shape=shape, initializer="zeros", dtype="float64")

    def _accumulate_batch(self, watch_time: tf.Tensor, prediction: tf.Tensor, weights: tf.Tensor) -> None:
        """Adds the result of `prepare_metric_inputs`, with the weights as float64, to the accumulators."""
        raise NotImplementedError

    @disable_autograph
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        watch_time, prediction, weights = prepare_metric_inputs(y_true, y_pred, sample_weight, self.output_role)
        self._accumulate_batch(watch_time, prediction, tf.cast(weights, tf.float64))

    def reset_state(self) -> None:
        for variable in self.variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))
