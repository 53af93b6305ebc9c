"""TPM: tree-based progressive regression (KDD 2023)."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.methods.distributions import BinnedDistribution
from tfwatchtime.table.bin_lookup import MASKED_LOGIT, BinLookup


@functools.cache
def _build_tree_masks(bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[nodes, bins]` flags of the bins left and right of each inner node, in breadth-first order."""
    left, right = np.zeros((2, bins - 1, bins), np.float32)
    spans = [(0, bins)]
    for node, (low, high) in enumerate(spans):
        middle = (low + high) // 2
        left[node, low:middle] = right[node, middle:high] = 1
        spans += [span for span in ((low, middle), (middle, high)) if span[1] - span[0] > 1]
    return left, right


def _compute_leaf_log_probabilities(logits: tf.Tensor) -> tf.Tensor:
    left, right = _build_tree_masks(logits.shape[1] + 1)
    return tf.math.log_sigmoid(-logits) @ left + tf.math.log_sigmoid(logits) @ right


@dataclasses.dataclass(frozen=True, kw_only=True)
class TPM(Method):
    """A balanced binary tree over the bins, with a sigmoid for "go right" at each inner node.

    The loss is the logloss along the path to the true bin, plus the two terms below, both in units of the bucket's mean
    watch time. A leaf's value is its bin's mean. With `as_published`, the logloss is divided by the number of inner
    nodes, the two terms are in seconds, and a leaf's value is its bin's midpoint.

    Args:
        error_weight: the weight of the mean's squared error.
        spread_weight: the weight of the predicted standard deviation. It narrows the distribution and lowers
            its mean, so the default is 0. With `as_published` the default is the paper's 1, although the authors' code
            in effect uses 0.
    """

    name = "tpm"
    required_statistics = ("edges", "means", "scale")

    error_weight: float = 0.2
    spread_weight: float | None = None

    @property
    def is_mean(self) -> bool:
        return not self.spread_weight

    def width(self, bins: int) -> int:
        return bins - 1

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        left, right = _build_tree_masks(rows.shares.shape[1])
        return raw + ops.compute_safe_log(rows.shares @ right.T) - ops.compute_safe_log(rows.shares @ left.T)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return ops.encode_one_hot(rows, t, left_closed=bool(self.as_published))

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        divisor = logits.shape[1] if self.as_published else 1
        return -ops.compute_row_dot(labels, _compute_leaf_log_probabilities(logits)) / divisor

    def head_loss(self, rows: BinLookup, t: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        unit = 1.0 if self.as_published else rows.scale
        probabilities = tf.exp(_compute_leaf_log_probabilities(logits))
        values = self._compute_leaf_values(rows) / unit
        mean = ops.compute_row_dot(probabilities, values)[:, None]
        spread = tf.sqrt(ops.compute_row_dot(probabilities, tf.square(values - mean)) + 1e-8)
        spread_weight = float(self.follows_source) if self.spread_weight is None else self.spread_weight
        error = tf.square(mean - t / unit)[:, 0]
        return super().head_loss(rows, t, logits) + spread_weight * spread + self.error_weight * error

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / np.log2(width + 1)

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> BinnedDistribution:
        log_probabilities = tf.maximum(_compute_leaf_log_probabilities(logits), MASKED_LOGIT / 2)
        return BinnedDistribution(rows, tf.nn.softmax(log_probabilities + rows.mask))

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        if self.as_published:
            return ops.compute_row_dot(tf.exp(_compute_leaf_log_probabilities(logits)), self._compute_leaf_values(rows))
        return super().decode(rows, logits)

    def _compute_leaf_values(self, rows: BinLookup) -> tf.Tensor:
        if not self.as_published:
            return rows.means
        return (rows.edges + tf.concat([rows.edges[:, 1:], rows.edges[:, -1:]], axis=1)) / 2
