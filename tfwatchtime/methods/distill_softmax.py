"""Distill softmax: cross-entropy against a label that is spread over neighbouring bins."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime.methods import normal, ops
from tfwatchtime.methods.softmax import SoftmaxMethod
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillSoftmax(SoftmaxMethod):
    """A softmax over the bins, trained on soft labels.

    A kernel spreads each label over the neighbouring bins. By default the kernel is integrated over each bin, and its
    heavier side is trimmed until the soft label decodes to the mean of the play's own bin. So totals stay right, and
    labels in the 0 s bin and the end bins stay one-hot. With `as_published`, the label is the kernel's density at each
    edge.

    Args:
        kernel: "laplace" or "gaussian".
        spread: the kernel's scale, in bins. With `as_published` it is in seconds.
    """

    name = "distill-softmax"
    label_requires_bin_means = True
    required_statistics = ("edges", "means")

    kernel: str = "laplace"
    spread: float = 1.0

    def __post_init__(self) -> None:
        self._validate_choice("kernel", "laplace", "gaussian")
        self._validate_positive("spread")

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return self._compute_sampled_label(rows, t) if self.as_published else self._compute_integrated_label(rows, t)

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return -ops.compute_row_dot(labels, tf.nn.log_softmax(logits))

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / np.log2(width)

    def _compute_sampled_label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        z = (t - rows.edges) / self.spread
        density = tf.exp(-tf.abs(z)) / 2 if self.kernel == "laplace" else tf.exp(normal.compute_log_pdf(z, 0.0, 1.0))
        label = density / self.spread + 1e-7
        return label / tf.reduce_sum(label, axis=1, keepdims=True)

    def _compute_integrated_label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        bin_index, bins = ops.compute_bin_index(rows, t), rows.edges.shape[1]
        distance = tf.constant(abs(np.arange(bins)[:, None] - np.arange(bins)).clip(0.5), tf.float32)
        masses = tf.gather(
            self._compute_tail_mass(distance - 0.5) - self._compute_tail_mass(distance + 0.5), bin_index[:, 0]
        )
        has_width = tf.pad(rows.edges[:, 1:] > rows.edges[:, :-1], [[0, 0], [0, 1]], constant_values=True)
        offset = rows.means - ops.gather_per_row(rows.means, bin_index)
        left, right = (tf.where(has_width & side, masses, 0.0) for side in (offset < 0, offset > 0))
        left_moment = ops.compute_row_dot(left, -offset)[:, None]
        right_moment = ops.compute_row_dot(right, offset)[:, None]
        moment = tf.minimum(left_moment, right_moment)
        neighbour_masses = left * tf.math.divide_no_nan(moment, left_moment) + right * tf.math.divide_no_nan(
            moment, right_moment
        )
        return neighbour_masses + tf.one_hot(bin_index[:, 0], bins) * (
            1 - tf.reduce_sum(neighbour_masses, axis=1, keepdims=True)
        )

    def _compute_tail_mass(self, distance: tf.Tensor) -> tf.Tensor:
        """Returns the kernel's mass beyond `distance` on one side."""
        z = distance / self.spread
        return tf.exp(-z) / 2 if self.kernel == "laplace" else normal.compute_cdf(-z)
