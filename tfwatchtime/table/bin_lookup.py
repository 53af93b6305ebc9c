"""The bin table as tensors: the statistics that layers keep as weights, and each example's row of them."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfwatchtime.table.ranks import compute_global_ranks
from tfwatchtime.table.table import Table
from tfwatchtime.table.tolerance import add_tolerance

NO_CAP = 1e30  # Finite, so that a gradient through a minimum with it stays finite.
MASKED_LOGIT = -1e4  # The log share of a bin that no watch time can fall into.


def compute_bin_statistics(table: Table) -> dict[str, np.ndarray]:
    """Returns the statistics that methods read, by name, each with one row for each bucket."""
    edges = table.watch_edges.astype(np.float64)
    means = edges if table.bin_means is None else table.bin_means.astype(np.float64)
    counts = np.ones_like(edges) if table.counts is None else table.counts
    is_reachable = np.ones(edges.shape, bool)
    is_reachable[:, 1:-1] = np.diff(edges)[:, 1:] > 0
    # A small pseudo-count in every reachable bin lets a model still predict an empty one.
    shares = (counts + 0.1) * is_reachable
    shares /= shares.sum(axis=1, keepdims=True)
    return {
        "edges": edges,
        "means": means,
        "shares": shares,
        "log_shares": np.where(is_reachable, np.log(shares.clip(1e-30)), MASKED_LOGIT),
        "mask": np.where(is_reachable, 0, MASKED_LOGIT),
        "ranks": compute_global_ranks(edges, means, counts),
        "duration_ranks": np.cumsum(shares, axis=1) - shares / 2,
        "scale": (shares * means).sum(axis=1, keepdims=True).clip(1e-3),
    }


class BinLookup:
    """The bin table's statistics for `N` examples. Each is fetched when first read, so unused ones cost nothing.

    Attributes:
        duration: `[N, 1]` seconds, 0 where unknown.
        cap: `[N, 1]` the longest watch time that counts; `NO_CAP` where there is no limit.
        scale: `[N, 1]` the bucket's mean watch time.
        edges: `[N, K]` each bin's lower edge.
        means: `[N, K]` each bin's mean watch time.
        shares, log_shares: `[N, K]` each bin's share of the bucket's plays, and its logarithm.
        mask: `[N, K]` 0, or `MASKED_LOGIT` for a bin between two equal edges.
        ranks, duration_ranks: `[N, K]` each bin's mid-rank among all plays, and among the bucket's.
    """

    SCALAR_NAMES = ("duration", "cap", "scale")

    def __init__(self, fetch_statistic: Callable[[str], tf.Tensor]) -> None:
        self._fetch_statistic = fetch_statistic

    def __getattr__(self, name: str) -> tf.Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self.__dict__[name] = self._fetch_statistic(name)
        return value

    def gather_at_bins(self, name: str, bin_indices: tf.Tensor) -> tf.Tensor:
        """Returns the statistic `name` at the `[N, J]` `bin_indices`."""
        return tf.gather(getattr(self, name), bin_indices, batch_dims=1)

    def compute_expectation(self, name: str, probabilities: tf.Tensor) -> tf.Tensor:
        """Returns the `[N]` means of the statistic `name`, under the bins' `[N, K]` `probabilities`."""
        return tf.reduce_sum(probabilities * getattr(self, name), axis=1)

    def apply_per_bucket(self, function: Callable[[BinLookup], tf.Tensor]) -> tf.Tensor:
        """Returns `function(self)`. It must read neither `duration` nor `cap`, so that it can run once per bucket."""
        return function(self)


class BucketBinLookup(BinLookup):
    """A lookup that reads the whole bin table directly, instead of gathering a copy of its row for each example."""

    def __init__(
        self, read_statistic: Callable[[str], tf.Tensor], bucket_indices: tf.Tensor, **scalars: tf.Tensor
    ) -> None:
        super().__init__(
            lambda name: scalars[name] if name in scalars else tf.gather(read_statistic(name), bucket_indices)
        )
        self._read_table_statistic = read_statistic
        self._bucket_indices = bucket_indices

    def gather_at_bins(self, name: str, bin_indices: tf.Tensor) -> tf.Tensor:
        table = self._read_table_statistic(name)
        return tf.gather(tf.reshape(table, [-1]), self._bucket_indices[:, None] * table.shape[1] + bin_indices)

    def compute_expectation(self, name: str, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.gather(
            tf.matmul(probabilities, self._read_table_statistic(name), transpose_b=True),
            self._bucket_indices,
            batch_dims=1,
        )

    def apply_per_bucket(self, function: Callable[[BinLookup], tf.Tensor]) -> tf.Tensor:
        return tf.gather(function(BinLookup(self._read_table_statistic)), self._bucket_indices)


def clean_duration(duration: tf.Tensor) -> tf.Tensor:
    """Returns `duration`, with 0 where it is negative, infinite or NaN."""
    # tf2onnx turns a `where` into products, which keep a NaN or an infinity, unless its condition is `is_nan`.
    duration = tf.clip_by_value(tf.where(tf.math.is_nan(duration), tf.zeros_like(duration), duration), 0.0, NO_CAP)
    return duration * tf.cast(duration < NO_CAP, tf.float32)


def bucketize_duration_tensor(duration: tf.Tensor, lower_edges: tf.Tensor) -> tf.Tensor:
    """Returns `[N]` bucket indices for `[N, 1]` results of `clean_duration`; `len(lower_edges)` if unknown."""
    unknown_bucket = tf.cast(tf.reshape(duration, [-1]) <= 0, tf.int32) * lower_edges.shape[0]
    return tf.maximum(count_true_flags(add_tolerance(duration) >= lower_edges[1:]), unknown_bucket)


def count_true_flags(flags: tf.Tensor) -> tf.Tensor:
    """Counts the true `flags` along the last axis. It replaces `tf.searchsorted`, which model converters lack."""
    return tf.reduce_sum(tf.cast(flags, tf.int32), axis=-1)
