"""Duration quantile, also known as D2Q (KDD 2022)."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import BinnedDistribution
from tfwatchtime.methods.weighted_logloss import compute_weighted_logloss
from tfwatchtime.table.bin_lookup import NO_CAP, BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class DurationQuantile(Method):
    """Predicts a play's rank `u` (0 to 1) within its duration bucket, and decodes the watch time at that rank.

    The time at the mean rank is not the mean time, so `seconds` needs calibration. By default, each bin covers its real
    share of the ranks, and plays of 0 s get the middle of their tied ranks. With `as_published`, every bin covers `1/K`
    of the ranks, and the rank is linear within it.

    Args:
        objective: "logloss", "squared" (D2Q's), or "weighted" (weighted logloss, where `u` is the odds).
    """

    name = "duration-quantile"
    label_requires_bin_means = True
    required_statistics = ("edges", "means", "shares", "cap")
    published_max_ratio = 3.0
    has_distribution = False

    objective: str = "logloss"

    def __post_init__(self) -> None:
        self._validate_choice("objective", "logloss", "squared", "weighted")

    @property
    def is_mean(self) -> bool:
        return False

    def width(self, bins: int) -> int:
        return 1

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        return raw - 0.7 if self.objective == "weighted" else raw

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        if self.as_published:
            bin_index = ops.compute_bin_index(rows, t, left_closed=True)
            low, high = _compute_published_bin_bounds(rows, bin_index)
            position = tf.clip_by_value(tf.math.divide_no_nan(t - low, high - low), 0.0, 1.0)
            return (tf.cast(bin_index, tf.float32) + position) / rows.edges.shape[1]
        rank = 1 - BinnedDistribution(rows, rows.shares).compute_survival(t)
        return tf.where(t > 0, rank, rank / 2)

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if self.objective == "squared":
            return tf.square(labels - tf.sigmoid(logits))[:, 0]
        return (ops.compute_logloss if self.objective == "logloss" else compute_weighted_logloss)(labels, logits)[:, 0]

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss * 6 if self.objective == "squared" else loss  # A uniform rank has a variance of 1/12.

    def duration_percentile(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        z = logits[:, 0]
        return tf.exp(tf.minimum(z, 0.0)) if self.objective == "weighted" else tf.sigmoid(z)

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        rank = self.duration_percentile(rows, logits)[:, None]
        if not self.as_published:
            return BinnedDistribution(rows, rows.shares).compute_quantile(rank)[:, 0]
        bins = rows.edges.shape[1]
        bin_index = tf.minimum(tf.floor(rank * bins), bins - 1)
        low, high = _compute_published_bin_bounds(rows, tf.cast(bin_index, tf.int32))
        return (low + (rank * bins - bin_index) * (high - low))[:, 0]


def _compute_published_bin_bounds(rows: BinLookup, bin_index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each bin's bounds. The last bin ends at the cap or, for an unknown duration, at twice its lower edge."""
    last_edge = rows.edges[:, -1:]
    end = tf.where(rows.cap < NO_CAP, tf.maximum(rows.cap, last_edge), 2 * last_edge)
    edges = tf.concat([rows.edges, end], axis=1)
    return ops.gather_per_row(edges, bin_index), ops.gather_per_row(edges, bin_index + 1)
