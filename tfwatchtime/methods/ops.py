"""Small tensor functions that several methods share."""

import numpy as np
import tensorflow as tf

from tfwatchtime.table.bin_lookup import BinLookup, count_true_flags
from tfwatchtime.table.tolerance import add_tolerance, subtract_tolerance

EPSILON = 1e-12


def compute_row_dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Returns `[N]` row-wise dot products."""
    return tf.reduce_sum(a * b, axis=1)


def gather_per_row(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns `values[n, index[n, j]]`, shaped as `index`."""
    return tf.gather(values, index, batch_dims=1)


def compute_prefix_sums(masses: tf.Tensor) -> tf.Tensor:
    """Returns cumulative sums along each row. A triangular product is several times as fast as `tf.cumsum`."""
    return masses @ np.triu(np.ones([masses.shape[1]] * 2, np.float32))


def compute_suffix_sums(masses: tf.Tensor) -> tf.Tensor:
    """Returns the sums from each column to the end of its row."""
    return masses @ np.tril(np.ones([masses.shape[1]] * 2, np.float32))


def compute_exceeded_edges(rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
    """Returns `[N, K]` flags of the edges that `[N, 1]` watch times exceed."""
    return subtract_tolerance(t) > rows.edges


def compute_bin_index(rows: BinLookup, t: tf.Tensor, *, left_closed: bool = False) -> tf.Tensor:
    """Returns the `[N, 1]` bins of watch times. A time on an edge is in the bin below, unless `left_closed`."""
    is_past_edge = add_tolerance(t) >= rows.edges if left_closed else compute_exceeded_edges(rows, t)
    return tf.maximum(count_true_flags(is_past_edge)[:, None] - 1, 0)


def encode_one_hot(rows: BinLookup, t: tf.Tensor, *, left_closed: bool = False) -> tf.Tensor:
    """Returns `[N, K]` values with 1 in each watch time's bin."""
    return tf.gather(tf.eye(rows.edges.shape[1]), compute_bin_index(rows, t, left_closed=left_closed)[:, 0])


def compute_logloss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns the binary cross-entropy of each element."""
    return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)


def compute_safe_log(value: tf.Tensor) -> tf.Tensor:
    """Returns a logarithm that is finite at 0."""
    return tf.math.log(value + EPSILON)


def compute_safe_exp(value: tf.Tensor) -> tf.Tensor:
    """Returns an exponential that is capped at 15 years of seconds, so that sums of it stay finite."""
    return tf.exp(tf.minimum(value, 20.0))


def invert_softplus(x: tf.Tensor) -> tf.Tensor:
    """Returns `log(exp(x) - 1)` through `tanh`, which stays precise for a small `x`. Converters lack `expm1`."""
    half = tf.tanh(x / 2)
    return x + tf.math.log(2 * half / (1 + half))
