"""Streaming metrics that are a quotient of two sums."""

from typing import Any

import tensorflow as tf

from tfwatchtime.metrics.base import StreamingMetric

register = tf.keras.utils.register_keras_serializable("tfwatchtime")


class _Quotient(StreamingMetric):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.sums = self._create_accumulator("sums", 2)

    def _compute_quotient_terms(
        self, watch_time: tf.Tensor, prediction: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | float]:
        """Returns each row's term of the numerator and of the denominator."""
        raise NotImplementedError

    def _accumulate_batch(self, watch_time: tf.Tensor, prediction: tf.Tensor, weights: tf.Tensor) -> None:
        terms = self._compute_quotient_terms(tf.cast(watch_time, tf.float64), tf.cast(prediction, tf.float64))
        self.sums.assign_add(tf.stack([tf.reduce_sum(weights * term) for term in terms]))

    def result(self) -> tf.Tensor:
        return tf.cast(tf.math.divide_no_nan(*tf.unstack(tf.convert_to_tensor(self.sums))), tf.float32)


@register
class MAE(_Quotient):
    """Mean absolute error in seconds. It uses a head's `median_seconds`, or else the method's decoded seconds.

    >>> float(MAE()([10.0, 20.0], [12.0, 16.0]))
    3.0
    """

    output_role = "median"
    _direction = "down"

    def __init__(self, name: str = "mae", **options: Any) -> None:
        super().__init__(name, **options)

    def _compute_quotient_terms(self, watch_time: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, float]:
        return tf.abs(watch_time - prediction), 1.0


@register
class RMSE(_Quotient):
    """Root mean squared error in seconds. It uses a head's `seconds` or, before calibration, its decoded seconds."""

    output_role = "mean"
    _direction = "down"

    def __init__(self, name: str = "rmse", **options: Any) -> None:
        super().__init__(name, **options)

    def _compute_quotient_terms(self, watch_time: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, float]:
        return tf.square(watch_time - prediction), 1.0

    def result(self) -> tf.Tensor:
        return tf.sqrt(super().result())


@register
class TotalRatio(_Quotient):
    """The predicted total divided by the true total. It uses the same output as `RMSE`. The best value is 1."""

    output_role = "mean"

    def __init__(self, name: str = "ratio", **options: Any) -> None:
        super().__init__(name, **options)

    def _compute_quotient_terms(self, watch_time: tf.Tensor, prediction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return prediction, watch_time
