"""The base class of the methods with one softmax over the bins."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import BinnedDistribution
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftmaxMethod(Method):
    """Decodes with each bin's mean or, as published, with its lower edge."""

    published_max_ratio = 3.0

    def width(self, bins: int) -> int:
        return bins

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        return raw if self.as_published else raw + rows.log_shares

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> BinnedDistribution:
        # Written out, as the softmax kernel takes twice as long on a request of a few hundred rows.
        logits += rows.mask
        odds = tf.exp(logits - tf.reduce_max(logits, axis=1, keepdims=True))
        return BinnedDistribution(rows, odds * (1 / tf.reduce_sum(odds, axis=1, keepdims=True)))

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        if self.as_published:
            return ops.compute_row_dot(tf.nn.softmax(logits), rows.edges)
        return super().decode(rows, logits)
