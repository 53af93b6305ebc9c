"""The layer that converts a score to expected seconds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import (
    MIN_BUCKET_CAPACITY,
    ExactLayer,
    convert_weight_to_tensor,
    has_frozen_weights,
    pad_duration_edges,
    read_weight,
    register_serializable,
)
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.padding import select_valid_rows
from tfwatchtime.layers.calibration_fit import KNOT_COUNT, CalibrationSample, fit_curve, fit_factors
from tfwatchtime.table import Table, plays
from tfwatchtime.table.bin_lookup import bucketize_duration_tensor, clean_duration


@register_serializable
class Calibration(ExactLayer):
    """Converts `(duration, score)` into expected seconds, so that predicted totals match true totals.

    The result is one non-decreasing piecewise-linear curve of the score, times a factor for the duration bucket. Each
    factor is shrunk toward the overall factor by as much as noise could explain. Outside the range of scores that
    `adapt` saw, the curve is flat. The result has the score's shape. Until `adapt` has run, it is the score itself.

    Args:
        table: the bin table whose duration buckets to use, or the buckets' lower edges.
        fitted: the values of an earlier fit, as in `get_config`.
    """

    def __init__(
        self, table: Table | Sequence[float] = (0.0,), fitted: dict[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        edges = table.duration_edges if isinstance(table, Table) else table
        capacity = max(MIN_BUCKET_CAPACITY, len(edges))
        fitted = fitted or {"knots": [0] * KNOT_COUNT, "seconds": [0] * KNOT_COUNT, "factors": [0] * (capacity + 1)}
        self.duration_edges = self.add_fixed_weight("duration_edges", pad_duration_edges(edges, capacity))
        self.knots = self.add_fixed_weight("knots", np.asarray(fitted["knots"], np.float32))
        self.seconds = self.add_fixed_weight("seconds", np.asarray(fitted["seconds"], np.float32))
        self.factors = self.add_fixed_weight("factors", np.asarray(fitted["factors"], np.float32))

    @property
    def is_fitted(self) -> bool:
        """Whether `adapt` has run, here or in the model whose weights were loaded."""
        return bool(read_weight(self.factors).any())

    def adapt(
        self,
        duration: ArrayLike,
        score: ArrayLike,
        watch_time: ArrayLike,
        *,
        proportional: bool = False,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Fits the layer on rows that the model was not trained on, ignoring invalid watch times.

        Args:
            duration, score, watch_time: each `[B]` or `[B, L]`.
            proportional: treat the score as seconds already, and fit only the factors and no curve.
            mask, sample_weight: as in `Table.fit`.

        Raises:
            InputError: if the sizes differ, a score is not finite, no row is valid, or lists may be padded and have
                no mask.
        """
        durations, scores, watch_times = (
            np.asarray(values, float).reshape(-1) for values in (duration, score, watch_time)
        )
        if not len(durations) == len(scores) == len(watch_times):
            raise InputError(
                f"Received {len(durations)} durations, {len(scores)} scores and {len(watch_times)} watch times. "
                "`duration`, `score` and `watch_time` must have the same size."
            )
        is_valid, weights = select_valid_rows(watch_time, mask, sample_weight)
        if not is_valid.any() or not np.isfinite(scores[is_valid]).all():
            raise InputError("Calibration needs finite scores, and at least one valid watch time.")
        weights = np.ones(is_valid.sum()) if weights is None else weights / min(weights.mean(), 1)
        bucket = plays.bucketize_durations(
            np.asarray(durations[is_valid], np.float32), read_weight(self.duration_edges)
        )
        fit_function = fit_factors if proportional else fit_curve
        fitted = fit_function(
            CalibrationSample(scores[is_valid], watch_times[is_valid], bucket, weights), self.factors.shape[0]
        )
        for weight, value in zip((self.knots, self.seconds, self.factors), fitted, strict=True):
            weight.assign(np.asarray(value, np.float32))

    def reset(self, table: Table) -> None:
        """Clears the fit, and switches to the duration buckets of another bin table."""
        self.duration_edges.assign(pad_duration_edges(table.duration_edges, self.duration_edges.shape[0]))
        self.factors.assign(tf.zeros(self.factors.shape))

    @disable_autograph
    def call(self, inputs: Any) -> tf.Tensor:
        duration, score = self.unpack_input_pair(inputs, "score")
        score, shape = tf.cast(score, tf.float32), tf.shape(score)
        curve = self._interpolate_curve(shapes.flatten_to_column(score, shape))
        duration = clean_duration(shapes.flatten_to_column(duration, shape))
        factors = convert_weight_to_tensor(self.factors)
        bucket = bucketize_duration_tensor(duration, convert_weight_to_tensor(self.duration_edges))
        factor = tf.gather(factors, bucket)
        return tf.where(tf.reshape(factor, shape) > 0, tf.reshape(factor * curve, shape), score)

    def get_config(self) -> dict[str, Any]:
        edges = read_weight(self.duration_edges)
        fitted = {name: read_weight(getattr(self, name)).tolist() for name in ("knots", "seconds", "factors")}
        return {**super().get_config(), "table": edges[np.isfinite(edges)].tolist(), "fitted": fitted}

    def _interpolate_curve(self, score: tf.Tensor) -> tf.Tensor:
        """Returns `[N]` seconds for `[N, 1]` scores. An export of a proportional fit needs no interpolation."""
        knots, seconds = convert_weight_to_tensor(self.knots), convert_weight_to_tensor(self.seconds)
        if has_frozen_weights() and np.array_equal(read_weight(self.knots), read_weight(self.seconds)):
            return tf.clip_by_value(score[:, 0], knots[0], knots[-1])
        segment_fractions = tf.math.divide_no_nan(score - knots[:-1], knots[1:] - knots[:-1])
        return seconds[0] + tf.linalg.matvec(tf.clip_by_value(segment_fractions, 0.0, 1.0), seconds[1:] - seconds[:-1])
