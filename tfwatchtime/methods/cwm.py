"""CWM: the counterfactual watch model (KDD 2024)."""

import dataclasses
import math

import tensorflow as tf

from tfwatchtime.methods import normal, ops
from tfwatchtime.methods.base import Method
from tfwatchtime.table.bin_lookup import NO_CAP, BinLookup
from tfwatchtime.table.tolerance import add_tolerance

_PUBLISHED_INTEREST_BOUND = math.log(1e6 - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CWM(Method):
    """Regresses the interest `g(t) = logit(exp(-cost / (t + 1)))`; a completed play only bounds it from below.

    The label is `[min(t, duration), completed]`. The decode inverts `g` and is capped at the duration, so it is
    not a mean and `seconds` needs calibration. A play of unknown duration is never completed.

    With `as_published`, `exp(...)` is clipped to within 1e-6 of 0 and 1, a completed play's loss is a log-sigmoid
    instead of the normal's log tail, and the batch's loss is the mean over completed plays plus that over the others.

    Args:
        cost: the user's cost of watching, in seconds.
        sigma: the standard deviation of the noise in the interest.
    """

    name = "cwm"
    required_statistics = ("duration", "scale", "means", "shares")
    has_distribution = False

    cost: float = 40.0
    sigma: float = 2.0

    def __post_init__(self) -> None:
        self._validate_positive("cost", "sigma")

    @property
    def is_mean(self) -> bool:
        return False

    @property
    def averages_groups(self) -> bool:
        return self.follows_source

    def width(self, bins: int) -> int:
        return 1

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        # Interest spans tens of units, from -cost at 0 s.
        return self._compute_reference_interest(rows) + raw * self.cost / 8

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        completion_time = _compute_completion_time(rows)
        return tf.concat(
            [tf.minimum(t, completion_time), tf.cast(add_tolerance(t) >= completion_time, tf.float32)], axis=1
        )

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        interest = self._compute_interest(labels[:, 0])
        log_tail = _compute_normal_log_cdf
        if self.as_published:
            interest = tf.clip_by_value(interest, -_PUBLISHED_INTEREST_BOUND, _PUBLISHED_INTEREST_BOUND)
            log_tail = tf.math.log_sigmoid
        z = (logits[:, 0] - interest) / self.sigma
        return tf.where(labels[:, 1] > 0, -log_tail(z), tf.square(z) / 2)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        def compute_mean_square(bucket: BinLookup) -> tf.Tensor:
            deviations = (self._compute_interest(bucket.means) - self._compute_reference_interest(bucket)) / self.sigma
            return 1 + ops.compute_row_dot(bucket.shares, tf.square(deviations))

        return loss if rows is None else loss / rows.apply_per_bucket(compute_mean_square)

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        seconds = self.cost / (tf.nn.softplus(-logits) + 1e-7) - 1
        return tf.minimum(tf.nn.relu(seconds), _compute_completion_time(rows))[:, 0]

    def _compute_reference_interest(self, rows: BinLookup) -> tf.Tensor:
        return self._compute_interest(rows.scale / 2)

    def _compute_interest(self, t: tf.Tensor) -> tf.Tensor:
        return -ops.invert_softplus(self.cost / (t + 1))


def _compute_completion_time(rows: BinLookup) -> tf.Tensor:
    return tf.where(rows.duration > 0, rows.duration, NO_CAP)


def _compute_normal_log_cdf(z: tf.Tensor) -> tf.Tensor:
    """Returns the standard normal log CDF. Below -10, where the CDF would underflow, uses its asymptotic series."""
    central_z, tail_z = tf.maximum(z, -10.0), tf.minimum(z, -10.0)
    series = normal.compute_log_pdf(tail_z, 0.0, 1.0) - tf.math.log(-tail_z) + tf.math.log1p(-1 / tf.square(tail_z))
    return tf.where(z > -10, tf.math.log(tf.math.erfc(-central_z / math.sqrt(2)) / 2), series)
