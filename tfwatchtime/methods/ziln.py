"""ZILN: the zero-inflated lognormal (arXiv 1912.07753)."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import normal, ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import Distribution
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass
class ZeroInflatedLognormal(Distribution):
    """Lognormal with probability `p`, and otherwise 0. All three parameters are `[N, 1]`."""

    rows: BinLookup
    p: tf.Tensor
    mu: tf.Tensor
    sigma: tf.Tensor

    def compute_mean(self) -> tf.Tensor:
        return (self.p * ops.compute_safe_exp(self.mu + tf.square(self.sigma) / 2))[:, 0]

    def compute_survival(self, t: tf.Tensor) -> tf.Tensor:
        return self.p * tf.where(t > 0, normal.compute_cdf((self.mu - ops.compute_safe_log(t)) / self.sigma), 1.0)

    def compute_quantile(self, level: tf.Tensor) -> tf.Tensor:
        tail = (1 - level) / (self.p + ops.EPSILON)
        z = -normal.compute_quantile(tf.clip_by_value(tail, 1e-7, 1 - 1e-7))
        return tf.where(tail < 1, ops.compute_safe_exp(self.mu + self.sigma * z), 0.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ZILN(Method):
    """Logloss of "was it watched?", plus a lognormal's likelihood if so. The logits give p, mu and sigma.

    Real watch times stop near the video's end and a lognormal does not, so its mean is too high and `seconds` needs
    calibration.

    Args:
        max_sigma: the upper bound on sigma, since the mean grows exponentially with it. With `as_published`, sigma is a
            softplus with no bound.
    """

    name = "ziln"

    max_sigma: float = 3.0

    def __post_init__(self) -> None:
        self._validate_positive("max_sigma")

    @property
    def is_mean(self) -> bool:
        return False

    def width(self, bins: int) -> int:
        return 3

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        return raw + [2.0, -0.5, -0.5] + tf.math.log(rows.scale) * [0.0, 1.0, 0.0]

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return t

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        watched = tf.cast(labels > 0, tf.float32)
        log_t = tf.math.log(tf.where(labels > 0, labels, 1.0))
        log_density = normal.compute_log_pdf(log_t, logits[:, 1:2], self._compute_sigma(logits))
        if self.as_published:
            log_density -= log_t  # The density of t rather than of log t: no gradient, and it grows with the videos.
        return (ops.compute_logloss(watched, logits[:, :1]) - watched * log_density)[:, 0]

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / 3

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> ZeroInflatedLognormal:
        return ZeroInflatedLognormal(rows, tf.sigmoid(logits[:, :1]), logits[:, 1:2], self._compute_sigma(logits))

    def _compute_sigma(self, logits: tf.Tensor) -> tf.Tensor:
        if self.follows_source:
            return tf.maximum(tf.nn.softplus(logits[:, 2:]), 1e-7**0.5)
        return self.max_sigma * (0.01 + 0.99 * tf.sigmoid(logits[:, 2:]))
