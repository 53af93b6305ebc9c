"""CREAD: classification, restoration and error-adaptive edges (arXiv 2401.07521)."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import BinnedDistribution, convert_survival_to_masses
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class CREAD(Method):
    """One sigmoid for each bin edge: "is the watch time beyond it?". `Table.fit` chooses the edges.

    The loss is `sum(logloss) + restoration_weight * error(decoded, t) + order_weight * sum(rises)`, where a rise is the
    amount by which an edge's probability exceeds that of the edge before it. The paper's weights, 100 : 1 : 10, are the
    defaults.

    Args:
        restoration_weight: the weight of the error of the decoded seconds.
        order_weight: the weight of the rises.
        huber_delta: measure the error by the Huber loss with this delta in seconds, which pulls the prediction toward
            the median. By default it is the squared error in units of the bucket's mean watch time. With
            `as_published`, the default is the Huber loss with a delta of 1 s.
    """

    name = "cread"
    required_statistics = ("edges", "means", "scale")
    published_max_ratio = 3.0

    restoration_weight: float = 0.01
    order_weight: float = 0.1
    huber_delta: float | None = None

    @property
    def is_mean(self) -> bool:
        return self.huber_delta is None or self.restoration_weight == 0

    def width(self, bins: int) -> int:
        return bins

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        # The first two edges are both 0 if zero has its own bin.
        survival = tf.gather(ops.compute_suffix_sums(rows.shares), [1, *range(1, raw.shape[1])], axis=1)
        return raw + ops.compute_safe_log(survival) - ops.compute_safe_log(tf.nn.relu(1 - survival) + 1e-6)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return tf.cast(ops.compute_exceeded_edges(rows, t), tf.float32)

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        probabilities = tf.sigmoid(logits)
        rises = tf.reduce_sum(tf.nn.relu(probabilities[:, 1:] - probabilities[:, :-1]), axis=1)
        return tf.reduce_sum(ops.compute_logloss(labels, logits), axis=1) + self.order_weight * rises

    def head_loss(self, rows: BinLookup, t: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        error = tf.abs(self.decode(rows, logits)[:, None] - t)
        if self.huber_delta is None and not self.as_published:
            restoration = tf.square(error / rows.scale)
        else:
            clipped_error = tf.minimum(error, self.huber_delta or 1.0)
            restoration = clipped_error * (error - clipped_error / 2)
        return super().head_loss(rows, t, logits) + self.restoration_weight * restoration[:, 0]

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / width

    def capped(self, rows: BinLookup, seconds: tf.Tensor) -> tf.Tensor:
        # The published method caps only its label.
        return seconds if self.follows_source else super().capped(rows, seconds)

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        values = rows.edges if self.as_published else rows.means
        return values[:, 0] + ops.compute_row_dot(tf.sigmoid(logits[:, 1:]), values[:, 1:] - values[:, :-1])

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> BinnedDistribution:
        # Separate sigmoids can cross; sorting them gives the nearest curve that never rises.
        survival = tf.sort(tf.sigmoid(logits[:, 1:]), direction="DESCENDING")
        return BinnedDistribution(rows, convert_survival_to_masses(survival))
