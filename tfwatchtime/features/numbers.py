"""Numbers and vectors, scaled to a range that suits a network."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras.layer import convert_weight_to_tensor, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.features.state import StateLayer
from tfwatchtime.table.tolerance import EDGE_TOLERANCE

KNOT_COUNT = 17
MAX_COMPONENTS = 32


@register_serializable
class Numbers(StateLayer):
    """Turns `[B, n]` numbers into `[B, 2n]`: each one's rank from -1 to 1, then a flag for each that is missing.

    The rank is interpolated linearly between 17 quantiles, so outliers and skew do no harm.

    >>> numbers = Numbers()
    >>> numbers.adapt(np.arange(101.0)[:, None])
    >>> numbers(tf.constant([[75.0], [1e9]])).numpy().round(3).tolist()
    [[0.5, 0.0], [1.0, 0.0]]
    """

    def adapt(self, numbers: ArrayLike) -> None:
        """Finds the quantiles of `[N, n]` numbers. NaN and infinite values count as missing."""
        finite = [column[np.isfinite(column)] for column in np.asarray(numbers, np.float32).T]
        knots = [np.quantile(column if len(column) else [0], np.linspace(0, 1, KNOT_COUNT)) for column in finite]
        self.store_arrays(knots=np.array(knots, np.float32).reshape(-1, KNOT_COUNT))

    @disable_autograph
    def call(self, numbers: Any) -> tf.Tensor:
        self.require_adapted()
        numbers = tf.cast(numbers, tf.float32)
        knots = tf.reshape(convert_weight_to_tensor(self.knots), [numbers.shape[1], KNOT_COUNT])
        is_present = tf.math.is_finite(numbers)
        offsets = tf.where(is_present, numbers, 0.0)[..., None] - knots[:, :-1]
        # A number within rounding of a knot is on it, unless the whole column spans little more than that.
        tolerance = tf.minimum(EDGE_TOLERANCE * tf.abs(knots[:, :-1]), (knots[:, -1:] - knots[:, :1]) / 10_000)
        offsets *= tf.cast(tf.abs(offsets) > tolerance, tf.float32)
        widths = knots[:, 1:] - knots[:, :-1]
        # Between two equal knots the rank is a step, and half of it on the knot itself.
        fractions = offsets * (1 / tf.where(widths > 0, widths, 1e-30)) + tf.where(widths > 0, 0.0, 0.5)
        ranks = 2 * tf.reduce_mean(tf.clip_by_value(fractions, 0.0, 1.0), axis=2) - 1
        # A column that was constant in training has the rank 0, whatever its later values.
        ranks *= tf.cast(is_present & (knots[:, -1] > knots[:, 0]), tf.float32)
        return tf.concat([ranks, tf.cast(~is_present, tf.float32)], axis=1)


@register_serializable
class Vectors(StateLayer):
    """Turns `[B, width]` vectors, such as content embeddings, into their leading principal components.

    The result's mean square is 1 over the vectors given to `adapt`. A vector with a missing number becomes zeros.
    """

    def adapt(self, vectors: ArrayLike, *, components: int = MAX_COMPONENTS) -> None:
        """Finds the mean of `[N, width]` vectors, and at most `components` directions."""
        finite_vectors = np.asarray(vectors, np.float32)
        finite_vectors = finite_vectors[np.isfinite(finite_vectors).all(axis=1)]
        mean = finite_vectors.sum(axis=0, dtype=np.float64) / max(len(finite_vectors), 1)
        variances, directions = np.linalg.eigh(
            (finite_vectors - mean).T @ (finite_vectors - mean) / max(len(finite_vectors), 1)
        )
        scale = np.sqrt(variances[-components:].mean()) or 1
        self.store_arrays(mean=np.float32(mean), projection=np.float32(directions[:, -components:] / scale))

    @disable_autograph
    def call(self, vectors: Any) -> tf.Tensor:
        self.require_adapted()
        projected = (tf.cast(vectors, tf.float32) - self.mean) @ self.projection
        return tf.clip_by_value(tf.where(tf.math.is_finite(projected), projected, 0.0), -20.0, 20.0)
