"""CQE: conditional quantile estimation (arXiv 2407.12223)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import BinnedDistribution, Distribution
from tfwatchtime.table.bin_lookup import BinLookup, count_true_flags


class QuantileDistribution(Distribution):
    """Linear between `Q` times at the levels `i / (Q + 1)`, and flat outside them."""

    def __init__(self, rows: BinLookup, times: tf.Tensor) -> None:
        self.rows = rows
        self.times = times
        self.quantile_count = times.shape[1]

    def compute_mean(self) -> tf.Tensor:
        ends = (self.times[:, 0] + self.times[:, -1]) / 2
        return (tf.reduce_sum(self.times, axis=1) + ends) / (self.quantile_count + 1)

    def compute_survival(self, t: tf.Tensor) -> tf.Tensor:
        quantiles_below = count_true_flags(self.times[:, None] <= t[..., None])
        low, high = self._gather_times(quantiles_below - 1), self._gather_times(quantiles_below)
        # Bounded, since XLA can leave a rounding error as the difference of two equal times.
        fraction = tf.clip_by_value(tf.math.divide_no_nan(t - low, high - low), 0.0, 1.0)
        level = tf.where(quantiles_below > 0, tf.cast(quantiles_below, tf.float32) + fraction, 0.0) / (
            self.quantile_count + 1
        )
        return tf.where(quantiles_below < self.quantile_count, 1 - level, 0.0)

    def compute_quantile(self, level: tf.Tensor) -> tf.Tensor:
        position = level * (self.quantile_count + 1) - 1
        index = tf.cast(tf.floor(position), tf.int32)
        low, high = self._gather_times(index), self._gather_times(index + 1)
        return low + (position - tf.floor(position)) * (high - low)

    def _gather_times(self, index: tf.Tensor) -> tf.Tensor:
        return ops.gather_per_row(self.times, tf.clip_by_value(index, 0, self.quantile_count - 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQE(Method):
    """Predicts many quantiles at once, as a cumulative sum of non-negative steps, and trains with the pinball loss.

    Times are in units of the bucket's mean watch time. The mean of the quantiles misses the tail beyond the last one,
    so `seconds` needs calibration. The steps are softplus; with `as_published` they are ReLU, and in seconds.

    Args:
        quantiles: how many quantiles to predict, at the levels `i / (quantiles + 1)`.
    """

    name = "cqe"
    label_requires_bin_means = True
    required_statistics = ("scale",)

    quantiles: int = 100

    def __post_init__(self) -> None:
        self._validate_positive("quantiles")

    @property
    def is_mean(self) -> bool:
        return False

    def width(self, bins: int) -> int:
        return self.quantiles

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        def compute_initial_logits(bucket: BinLookup) -> tf.Tensor:
            levels = tf.ones_like(bucket.scale) * self._quantile_levels
            times = BinnedDistribution(bucket, bucket.shares).compute_quantile(levels)
            steps = (times - tf.pad(times[:, :-1], [[0, 0], [1, 0]])) / self._get_time_unit(bucket)
            return steps if self.follows_source else ops.invert_softplus(tf.clip_by_value(steps, 1e-3, 30.0))

        return raw + rows.apply_per_bucket(compute_initial_logits)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return t / self._get_time_unit(rows)

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        error = labels - ops.compute_prefix_sums(self._compute_increments(logits))
        return tf.reduce_sum(tf.maximum(self._quantile_levels * error, (self._quantile_levels - 1) * error), axis=1)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / width

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> QuantileDistribution:
        times = self._get_time_unit(rows) * tf.cumsum(self._compute_increments(logits), axis=1)
        return QuantileDistribution(rows, times)

    def _compute_increments(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(logits) if self.follows_source else tf.nn.softplus(logits)

    def _get_time_unit(self, rows: BinLookup) -> tf.Tensor | float:
        return 1.0 if self.follows_source else rows.scale

    @property
    def _quantile_levels(self) -> tf.Tensor:
        return tf.constant(np.arange(1, self.quantiles + 1) / (self.quantiles + 1), tf.float32)
