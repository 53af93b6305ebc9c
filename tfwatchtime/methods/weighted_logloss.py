"""Weighted logloss (RecSys 2016)."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.table.bin_lookup import BinLookup


def compute_weighted_logloss(weight: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns `-weight log p - log(1 - p)`, which is smallest where the odds equal the mean weight."""
    return weight * tf.nn.softplus(-logits) + tf.nn.softplus(logits)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightedLogloss(Method):
    """Each play is a positive of weight `t` and a negative of weight 1, so the odds `exp z` are seconds.

    Args:
        normalize: divide each loss by `1 + t`. The decoded seconds are then far below the mean.
    """

    name = "weighted-logloss"
    required_statistics = ("scale",)
    has_distribution = False

    normalize: bool = False

    @property
    def is_mean(self) -> bool:
        return not self.normalize

    def width(self, bins: int) -> int:
        return 1

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        return raw + tf.math.log(rows.scale)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return t

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        loss = compute_weighted_logloss(labels, logits)
        return (loss / (1 + labels) if self.normalize else loss)[:, 0]

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        if rows is None or self.normalize:
            return loss
        # Relative to the loss of a play of the bucket's mean watch time (at least 1 s), with odds that match it.
        reference_seconds = tf.maximum(rows.scale, 1.0)
        return loss / (2 * compute_weighted_logloss(reference_seconds, tf.math.log(reference_seconds))[:, 0])

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        return ops.compute_safe_exp(logits[:, 0])
