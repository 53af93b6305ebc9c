"""EGMN: the exponential-Gaussian mixture network (RecSys 2025)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.mixture import MIN_SCALE, Mixture, ScaledMixture, rescale_mixture_loss
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class EGMN(Method):
    """A mixture of an exponential for quick skips, and Gaussians whose means lie above the exponential's.

    Times are in units of the bucket's mean watch time. The logits are `1 + C` weights, the exponential's mean, `C`
    means and `C` scales. The absolute-error term pulls the prediction toward the median, so `seconds` needs
    calibration.

    Args:
        components: `C`, the number of Gaussians.
        entropy_weight: the weight of `sum(w log w)`, which keeps all components in use.
        error_weight: the weight of the mean's absolute error.
    """

    name = "egmn"
    label_requires_bin_means = True
    required_statistics = ("scale",)

    components: int = 10
    entropy_weight: float = 0.1
    error_weight: float = 1.0

    def __post_init__(self) -> None:
        self._validate_positive("components")
        if self.follows_source:
            raise InputError(
                "EGMN has no as_published form: its authors' code was not available to check one against. "
                "Omit `as_published`."
            )

    @property
    def is_mean(self) -> bool:
        return False

    def width(self, bins: int) -> int:
        return 2 + 3 * self.components

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        means = np.geomspace(0.1, 4, self.components)
        scale_logits = np.log(np.expm1([0.2, *means, *(means / 2)]))
        return raw + np.asarray([np.log(self.components), *np.zeros(self.components), *scale_logits], np.float32)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return t / rows.scale

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        mixture = self._build_mixture(logits)
        negative_entropy = ops.compute_row_dot(tf.exp(mixture.log_weights), mixture.log_weights)
        error = tf.abs(mixture.compute_mean() - labels[:, 0])
        return -mixture.compute_log_density(labels) + self.entropy_weight * negative_entropy + self.error_weight * error

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return rescale_mixture_loss(loss)

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> ScaledMixture:
        return ScaledMixture(rows, self._build_mixture(logits), rows.scale)

    def _build_mixture(self, logits: tf.Tensor) -> Mixture:
        component_count = self.components
        skip_mean, shifts, sigmas = tf.split(
            tf.nn.softplus(logits[:, component_count + 1 :]) + MIN_SCALE, [1, component_count, component_count], axis=1
        )
        return Mixture(tf.nn.log_softmax(logits[:, : component_count + 1]), skip_mean, skip_mean + shifts, sigmas)
