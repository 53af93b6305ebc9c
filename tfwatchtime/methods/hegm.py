"""HEGM: the hierarchical exponential-Gaussian mixture (arXiv 2608.23356)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime.methods.base import Method
from tfwatchtime.methods.mixture import MIN_SCALE, Mixture, ScaledMixture, rescale_mixture_loss
from tfwatchtime.table import Table
from tfwatchtime.table.bin_lookup import BinLookup
from tfwatchtime.table.ranks import compute_global_quantile

_PUBLISHED_EPSILON = 1e-6


@dataclasses.dataclass(frozen=True, kw_only=True)
class HEGM(Method):
    """A sigmoid gate chooses between an exponential for skips and a Gaussian mixture. The loss is likelihood only.

    Times are in units of the bucket's last edge, its 98th percentile by default. The logits are the gate,
    `C` weights, the exponential's mean, `C` means and `C` scales. Gaussians fit a heavy tail badly, so
    `seconds` needs calibration.

    With `as_published`, the loss adds the mean's absolute error, all buckets share one unit of time, times are capped
    at that unit, and the logits are the exponential's rate, `C` means, `C` scales, the gate and `C` weights.

    Args:
        components: `C`, the number of Gaussians.
        published_unit: that shared unit, in seconds. The authors' code uses the 99th percentile of the videos'
            durations, which a bin table does not hold. The default is the 99th percentile of the bin table's watch
            times.
    """

    name = "hegm"
    label_requires_bin_means = True
    required_statistics = ("edges", "scale")

    components: int = 3
    published_unit: float | None = None

    def __post_init__(self) -> None:
        self._validate_positive("components")
        if self.published_unit is not None:
            self._validate_positive("published_unit")

    @property
    def is_mean(self) -> bool:
        return False

    def statistics(self, table: Table) -> dict[str, np.ndarray]:
        statistics = super().statistics(table)
        if self.follows_source:
            counts = statistics["shares"] if table.counts is None else table.counts
            unit = self.published_unit or compute_global_quantile(
                statistics["edges"], statistics["means"], counts, 0.99
            )
            statistics["scale"][:] = max(unit, 1e-3)
        return statistics

    def width(self, bins: int) -> int:
        return 2 + 3 * self.components

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        component_count = self.components
        means = np.arange(1, component_count + 1) / (component_count + 1)
        sigmas = np.full(component_count, 1.5 / component_count)
        skip, *gaussians = np.log(np.expm1([0.05, *means, *sigmas]))
        weights = np.zeros(component_count + 1)
        initial_logits = [20, *gaussians, *weights] if self.follows_source else [*weights, skip, *gaussians]
        return raw + np.asarray(initial_logits, np.float32)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        label = t / self._get_time_unit(rows)
        return tf.minimum(label, 1.0) if self.follows_source else label

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        mixture = self._build_mixture(logits)
        if not self.follows_source:
            return -mixture.compute_log_density(labels)
        floored = dataclasses.replace(
            mixture, log_weights=tf.math.log(tf.exp(mixture.log_weights) + _PUBLISHED_EPSILON)
        )
        return tf.abs(mixture.compute_mean() - labels[:, 0]) - floored.compute_log_density(labels)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return rescale_mixture_loss(loss)

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> ScaledMixture:
        return ScaledMixture(rows, self._build_mixture(logits), self._get_time_unit(rows))

    def _build_mixture(self, logits: tf.Tensor) -> Mixture:
        component_count = self.components
        if self.follows_source:
            rate, means, sigmas, gate, weights = tf.split(
                logits, [1, component_count, component_count, 1, component_count], axis=1
            )
            skip_mean = 1 / (2 * tf.nn.softplus(rate / 2) + _PUBLISHED_EPSILON)
            parameters = [skip_mean, tf.nn.softplus(means), tf.nn.softplus(sigmas) + _PUBLISHED_EPSILON]
        else:
            gate, weights, parameter_logits = tf.split(logits, [1, component_count, 1 + 2 * component_count], axis=1)
            parameters = tf.split(
                tf.nn.softplus(parameter_logits) + MIN_SCALE, [1, component_count, component_count], axis=1
            )
        gaussian_log_weights = tf.math.log_sigmoid(-gate) + tf.nn.log_softmax(weights)
        return Mixture(tf.concat([tf.math.log_sigmoid(gate), gaussian_log_weights], axis=1), *parameters)

    def _get_time_unit(self, rows: BinLookup) -> tf.Tensor:
        return rows.scale if self.follows_source else tf.maximum(rows.edges[:, -1:], rows.scale)
