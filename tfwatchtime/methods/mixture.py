"""The mixture of one exponential and several Gaussians, which EGMN and HEGM share."""

import dataclasses
import math

import tensorflow as tf

from tfwatchtime.methods import normal, ops
from tfwatchtime.methods.distributions import Distribution
from tfwatchtime.table.bin_lookup import BinLookup

#: The minimum scale of a component, in the label's units. Without it one collapses onto a repeated value.
MIN_SCALE = 2e-3


def rescale_mixture_loss(loss: tf.Tensor) -> tf.Tensor:
    """Converts a negative log density to the logloss of an interval `MIN_SCALE` wide, per bit needed to locate it."""
    return (loss - math.log(MIN_SCALE)) / -math.log2(MIN_SCALE)


@dataclasses.dataclass
class Mixture:
    """`[N, 1 + C]` log weights, the exponential's `[N, 1]` mean, and the Gaussians' `[N, C]` parameters."""

    log_weights: tf.Tensor
    skip_mean: tf.Tensor
    means: tf.Tensor
    sigmas: tf.Tensor

    def compute_log_density(self, x: tf.Tensor) -> tf.Tensor:
        """Returns the `[N]` log densities at the `[N, 1]` values `x`."""
        skip = -x / self.skip_mean - tf.math.log(self.skip_mean)
        log_densities = tf.concat([skip, normal.compute_log_pdf(x, self.means, self.sigmas)], axis=1)
        return tf.reduce_logsumexp(self.log_weights + log_densities, axis=1)

    def compute_mean(self) -> tf.Tensor:
        """Returns the `[N]` means."""
        return ops.compute_row_dot(tf.exp(self.log_weights), tf.concat([self.skip_mean, self.means], axis=1))


class ScaledMixture(Distribution):
    """A mixture whose unit is `[N, 1]` seconds. Its mass below 0 counts as 0 s."""

    def __init__(self, rows: BinLookup, mixture: Mixture, unit: tf.Tensor) -> None:
        self.rows = rows
        self.mixture = mixture
        self.unit_seconds = unit

    def compute_mean(self) -> tf.Tensor:
        return self.mixture.compute_mean() * self.unit_seconds[:, 0]

    def compute_survival(self, t: tf.Tensor) -> tf.Tensor:
        mixture, x = self.mixture, t / self.unit_seconds
        weights = tf.exp(mixture.log_weights)
        gaussians = normal.compute_cdf((mixture.means[:, None] - x[..., None]) / mixture.sigmas[:, None])
        survival = weights[:, :1] * tf.exp(-x / mixture.skip_mean) + tf.reduce_sum(weights[:, None, 1:] * gaussians, 2)
        return tf.minimum(survival, 1.0)
