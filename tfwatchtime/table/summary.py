"""Histograms of fixed size that summarise any number of plays, and merge exactly.

A cell holds the float32 numbers that share their leading bits, so cells are about 0.04% wide. Table edges
are cell boundaries, which makes each bin's count and mean exact.
"""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime.table import plays
from tfwatchtime.table.tolerance import add_tolerance, subtract_tolerance

_DROPPED_MANTISSA_BITS = 12  # Keeps 11 of float32's 23 fraction bits.
_MIN_BOUND_BITS, _MAX_BOUND_BITS = np.array([2.0**-10, 2.0**24], np.float32).view(np.int32) >> _DROPPED_MANTISSA_BITS
HISTOGRAM_BOUNDS = (np.arange(_MIN_BOUND_BITS - 1, _MAX_BOUND_BITS + 1, dtype=np.int32) << _DROPPED_MANTISSA_BITS).view(
    np.float32
)
HISTOGRAM_BOUNDS[0] = 0

MAX_BUCKETS = 256


def _compute_floor_bound_index(seconds: np.ndarray) -> np.ndarray:
    """Returns the index of the last histogram bound at or below each of `seconds`."""
    leading_bits = add_tolerance(seconds).view(np.int32) >> _DROPPED_MANTISSA_BITS
    return np.clip(leading_bits - (_MIN_BOUND_BITS - 1), 0, len(HISTOGRAM_BOUNDS) - 1)


def _compute_ceiling_bound_index(seconds: np.ndarray) -> np.ndarray:
    """Returns the index of the first histogram bound at or above each of `seconds`."""
    leading_bits = (subtract_tolerance(seconds).view(np.int32) - 1) >> _DROPPED_MANTISSA_BITS
    indices = np.clip(leading_bits - (_MIN_BOUND_BITS - 2), 1, len(HISTOGRAM_BOUNDS) - 1)
    return indices * (seconds > 0)


class DurationSummary:
    """The first pass of `Table.fit`: a histogram of durations. Merge the summaries of shards with `+`.

    Args:
        duration, watch_time, mask, sample_weight: the plays, as in `Table.fit`.

    >>> (DurationSummary([10, 10], [1, 2]) + DurationSummary([40, 40], [3, 4])).edges(2, min_rows=1)
    array([ 0., 40.], dtype=float32)
    """

    def __init__(
        self,
        duration: Any,
        watch_time: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.counts = np.zeros(len(HISTOGRAM_BOUNDS))
        self.row_count = 0
        for durations, _, weights in plays.iterate_chunks(duration, watch_time, mask, sample_weight):
            is_known = plays.is_known_duration(durations)
            cells = _compute_floor_bound_index(durations[is_known])
            self.counts += np.bincount(cells, None if weights is None else weights[is_known], len(HISTOGRAM_BOUNDS))
            self.row_count += len(cells)

    def __add__(self, other: DurationSummary) -> DurationSummary:
        merged = copy.copy(self)
        merged.counts = self.counts + other.counts
        merged.row_count = self.row_count + other.row_count
        return merged

    def edges(self, buckets: int = 10, *, min_rows: int = 100) -> np.ndarray:
        """Splits the durations into up to `buckets` equal-frequency buckets, of at least `min_rows` rows each.

        With five or more buckets, a few much longer videos, such as live streams among short clips, get a separate
        bucket.

        Returns:
            `[D]` lower edges in seconds, from 0.

        Raises:
            InputError: if `buckets` is not from 1 to 256.
        """
        if not 1 <= buckets <= MAX_BUCKETS:
            raise InputError(f"duration_buckets must be from 1 to {MAX_BUCKETS}; received {buckets}.")
        counts = self.counts * compute_weight_scale(self)
        total = np.cumsum(counts)[-1]
        max_bucket_count = max(min(buckets, int(total // min_rows)), 1)
        # Splitting the long tail adds buckets, so fewer equal-frequency ones are tried until the result fits.
        for bucket_count in range(max_bucket_count, 0, -1):
            edge_indices = _select_equal_frequency_indices(counts, bucket_count, min_rows)
            if len(edge_indices) >= 5:
                edge_indices = _split_long_tail_buckets(edge_indices, counts)
            if len(edge_indices) <= buckets:
                break
        return HISTOGRAM_BOUNDS[edge_indices]


class WatchSummary:
    """The second pass of `Table.fit`: a histogram of watch times for each duration bucket. Merge shards with `+`.

    Args:
        duration, watch_time, max_ratio, mask, sample_weight: as in `Table.fit`.
        duration_edges: `[D]` lower edges of the buckets, from `DurationSummary.edges`.
    """

    def __init__(
        self,
        duration: Any,
        watch_time: ArrayLike | None = None,
        *,
        duration_edges: ArrayLike,
        max_ratio: float | None = None,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.duration_edges = np.asarray(duration_edges, np.float32)
        self.max_ratio = max_ratio
        shape = (len(self.duration_edges) + 1, len(HISTOGRAM_BOUNDS))
        self.counts = np.zeros(shape)
        self.sums = np.zeros(shape)
        self.row_count = 0
        for durations, times, weights in plays.iterate_chunks(duration, watch_time, mask, sample_weight):
            times = plays.cap_watch_time(durations, times, max_ratio)
            cells = plays.bucketize_durations(durations, self.duration_edges).astype(np.intp) * len(HISTOGRAM_BOUNDS)
            cells += _compute_ceiling_bound_index(times)
            np.add.at(self.counts.reshape(-1), cells, 1.0 if weights is None else weights)
            np.add.at(self.sums.reshape(-1), cells, times.astype(np.float64) if weights is None else times * weights)
            self.row_count += len(times)

    def __add__(self, other: WatchSummary) -> WatchSummary:
        if not np.array_equal(self.duration_edges, other.duration_edges) or self.max_ratio != other.max_ratio:
            raise InputError("Summaries can be merged only if they have the same duration_edges and max_ratio.")
        merged = copy.copy(self)
        merged.counts = self.counts + other.counts
        merged.sums = self.sums + other.sums
        merged.row_count = self.row_count + other.row_count
        return merged


def _select_equal_frequency_indices(counts: np.ndarray, bucket_count: int, min_rows: int) -> list[int]:
    """Returns the histogram indices of up to `bucket_count` lower edges, with at least `min_rows` in each bucket."""
    cumulative_counts = np.cumsum(counts)
    counts_below = cumulative_counts - counts
    total = cumulative_counts[-1]
    edge_indices = [0]
    for index in np.searchsorted(cumulative_counts, np.arange(1, bucket_count) * total / bucket_count, side="right"):
        bucket_size = counts_below[index] - counts_below[edge_indices[-1]]
        remaining_size = total - counts_below[index]
        if min(bucket_size, remaining_size) >= min_rows:
            edge_indices.append(index)
    return edge_indices


def _split_long_tail_buckets(edge_indices: list[int], counts: np.ndarray) -> list[int]:
    """Splits a bucket at 8 times its lower edge while the videos above that hold over a fifth of its total duration."""
    total_durations = counts * HISTOGRAM_BOUNDS
    result = edge_indices[:2]
    for end in [*edge_indices[2:], len(HISTOGRAM_BOUNDS)]:
        while True:
            start = result[-1]
            tail_start = int(np.searchsorted(HISTOGRAM_BOUNDS, 8 * HISTOGRAM_BOUNDS[start]))
            if total_durations[tail_start:end].sum() <= total_durations[start:end].sum() / 5:
                break
            result.append(tail_start + int(np.flatnonzero(counts[tail_start:end])[0]))
        result.append(end)
    return result[:-1]


def compute_weight_scale(summary: DurationSummary | WatchSummary) -> float:
    """Returns the factor that raises the mean weight to 1 if it is lower, and otherwise 1.

    A weight is a number of plays, but weights that average less than 1 are taken to be fractions.
    """
    return max(summary.row_count / (summary.counts.sum() or 1), 1.0)
