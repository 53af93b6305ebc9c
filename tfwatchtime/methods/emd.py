"""Earth mover's distance between the label's and the softmax's cumulative sums."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.softmax import SoftmaxMethod
from tfwatchtime.table.bin_lookup import BinLookup
from tfwatchtime.table.tolerance import subtract_tolerance


def _compute_cdf_and_survival(masses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the mass below and above each inner edge. `1 - cdf` would lose the small values that a log needs."""
    is_below = np.triu(np.ones((masses.shape[1], masses.shape[1] - 1), np.float32))
    return masses @ is_below, masses @ (1 - is_below)


def compute_emd_logloss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns the logloss of whether the watch time exceeds an edge, summed over the inner edges."""
    label_cdf, label_survival = _compute_cdf_and_survival(labels)
    cdf, survival = _compute_cdf_and_survival(tf.nn.softmax(logits))
    return -tf.reduce_sum(
        label_cdf * ops.compute_safe_log(cdf) + label_survival * ops.compute_safe_log(survival), axis=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EMD(SoftmaxMethod):
    """A softmax over the bins, with an earth mover's loss: a miss by many bins costs more than a miss by one.

    Args:
        squared: sum the squared differences of the cumulative sums (arXiv 1611.05916) instead of
            their logloss.
    """

    name = "emd"
    required_statistics = ("edges",)

    squared: bool = False

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return ops.encode_one_hot(rows, t, left_closed=bool(self.as_published))

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if self.squared:
            return tf.reduce_sum(tf.square(ops.compute_prefix_sums(tf.nn.softmax(logits) - labels)), axis=1)
        return compute_emd_logloss(labels, logits)

    def head_loss(self, rows: BinLookup, t: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if self.squared or self.as_published:
            return super().head_loss(rows, t, logits)
        # A hard label needs one side of each edge, which halves the work.
        cdf, survival = _compute_cdf_and_survival(tf.nn.softmax(logits))
        likelihoods = tf.where(subtract_tolerance(t) > rows.edges[:, 1:], survival, cdf)
        return -tf.reduce_sum(ops.compute_safe_log(likelihoods), axis=1)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        # The mean over the edges. For a random prediction, an edge's squared error is a third of its logloss.
        return loss * ((3 if self.squared else 1) / (width - 1))
