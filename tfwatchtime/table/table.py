"""The bin table: duration buckets by watch-time bins."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime.table import plays
from tfwatchtime.table.edges import BINNING_STRATEGIES
from tfwatchtime.table.summary import HISTOGRAM_BOUNDS, MAX_BUCKETS, DurationSummary, WatchSummary, compute_weight_scale
from tfwatchtime.table.tolerance import subtract_tolerance

MAX_BINS = 1024
_MIN_ROWS_PER_BIN = 2  # A bucket with fewer rows uses the edges of all buckets' pooled rows.


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Table:
    """The bin table: watch-time bins for each duration bucket. It is immutable, and layers copy it into their weights.

    Args:
        duration_edges: `[D]` lower edges of the buckets, in seconds, rising from 0. A duration on an edge
            belongs to the bucket above.
        watch_edges: `[D, K]` lower edges of each bucket's bins, from 0. A watch time on an edge belongs to
            the bin below, so a row that starts `0, 0` gives zero a separate bin. The last bin has no upper edge.
            An optional extra row is for unknown durations; without it, they use the middle bucket's bins.
        bin_means: each bin's mean watch time, shaped as `watch_edges`. An empty bin's may be NaN.
        counts: each bin's number of plays, in the same shape. If you have only edges, `learn` computes `bin_means` and
            `counts`.
        max_ratio: caps watch time at this multiple of the video's duration.

    Raises:
        InputError: if the shapes disagree, edges decrease, or a mean lies outside its bin.

    >>> table = Table.fit([10] * 8, [0, 0, 1, 2, 3, 4, 8, 30], bins=4)
    >>> table.watch_edges[0].tolist(), table.bin_means[0].tolist()
    ([0.0, 0.0, 2.0, 4.0], [0.0, 1.5, 3.5, 19.0])
    """

    duration_edges: np.ndarray
    watch_edges: np.ndarray
    bin_means: np.ndarray | None
    counts: np.ndarray | None
    max_ratio: float | None

    def __init__(
        self,
        duration_edges: ArrayLike,
        watch_edges: ArrayLike,
        bin_means: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        max_ratio: float | None = None,
    ) -> None:
        durations = np.array(duration_edges, np.float32)
        edges = np.array(watch_edges, np.float32)
        _validate_edges(durations, edges)
        _validate_max_ratio(max_ratio)
        if (bin_means is None) != (counts is None):
            raise InputError("Give both bin_means and counts, or neither.")
        arrays = {"watch_edges": edges}
        if counts is not None:
            arrays["counts"] = np.array(counts, np.float64)
            arrays["bin_means"] = _validate_and_fill_means(edges, np.array(bin_means, np.float32), arrays["counts"])
        if len(edges) == len(durations):
            arrays = {name: np.vstack([rows, rows[len(rows) // 2]]) for name, rows in arrays.items()}
            if counts is not None:
                arrays["counts"][-1] = 0
        arrays["duration_edges"] = durations
        for array in arrays.values():
            array.flags.writeable = False
        ratio = None if max_ratio is None else float(max_ratio)
        # The dataclass is frozen, so its fields cannot be assigned.
        self.__dict__.update({"bin_means": None, "counts": None, "max_ratio": ratio, **arrays})

    @classmethod
    def fit(
        cls,
        duration: Any,
        watch_time: ArrayLike | None = None,
        *,
        duration_buckets: int = 10,
        bins: int = 50,
        max_ratio: float | None = None,
        edges: str = "equal-frequency",
        zero_bin: bool = True,
        beta: float = 3.0,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Table:
        """Fits a bin table in two passes over the data, with fixed memory. All times are seconds.

        Args:
            duration: `[B]` or `[B, L]`. Without `watch_time`, a `tf.data.Dataset` or another collection of
                `(duration, watch_time)` or `(duration, watch_time, sample_weight)` that can be read twice.
            watch_time: shaped as `duration`; finite and not negative.
            duration_buckets: the maximum number of buckets. Buckets with too few plays are merged.
            bins: bins in each bucket.
            max_ratio: caps watch time at this multiple of the video's duration.
            edges, zero_bin, beta: as in `from_summary`.
            mask: shaped as `watch_time`, true for real rows and false for padding. Pass True if lists have no padding.
            sample_weight: a weight for each row or each list. A weight of 2 is the same as repeating a row, and 0 as
                dropping it.

        Returns:
            The bin table.

        Raises:
            InputError: for an invalid watch time or option, no rows, or lists that may be padded and have no mask.
        """
        if isinstance(duration, Iterator):
            raise InputError("Table.fit reads its data twice: pass a dataset or a list, not an iterator.")
        _validate_bin_count(bins)
        _validate_max_ratio(max_ratio)
        weight_options = {"mask": mask, "sample_weight": sample_weight}
        buckets = DurationSummary(duration, watch_time, **weight_options).edges(
            duration_buckets, min_rows=_MIN_ROWS_PER_BIN * bins
        )
        summary = WatchSummary(duration, watch_time, duration_edges=buckets, max_ratio=max_ratio, **weight_options)
        return cls.from_summary(summary, bins=bins, edges=edges, zero_bin=zero_bin, beta=beta)

    @classmethod
    def from_summary(
        cls,
        summary: WatchSummary,
        *,
        bins: int = 50,
        edges: str = "equal-frequency",
        zero_bin: bool = True,
        beta: float = 3.0,
    ) -> Table:
        """Builds a bin table from a summary of watch times.

        Args:
            summary: the watch times, perhaps merged from shards.
            bins: bins in each bucket.
            edges: "equal-frequency", "equal-width" or "error-adaptive" (CREAD's).
            zero_bin: whether plays of 0 s get the first bin to themselves. The published methods have no such bin.
            beta: for error-adaptive edges, the weight of restoration error against learning error.

        Returns:
            The bin table.

        Raises:
            InputError: for an invalid option, or a summary of no rows.
        """
        _validate_bin_count(bins)
        if edges not in BINNING_STRATEGIES:
            raise InputError(f"edges must be one of {', '.join(BINNING_STRATEGIES)}; received {edges!r}.")
        scale = compute_weight_scale(summary)
        pooled_counts = summary.counts.sum(axis=0)
        if not pooled_counts.any():
            raise InputError("Cannot fit a bin table: there are no rows.")
        compute_edges = BINNING_STRATEGIES[edges]
        offset = 1 if zero_bin else 0  # The zero bin takes the histogram's first cell, and one of the `bins`.
        rows = []
        for counts, sums in zip(summary.counts * scale, summary.sums * scale, strict=True):
            histogram = counts if counts[offset:].sum() >= _MIN_ROWS_PER_BIN * bins else pooled_counts
            inner_edges = compute_edges(HISTOGRAM_BOUNDS[offset:], histogram[offset:], bins - offset, beta)
            if zero_bin:
                inner_edges = np.append(0, inner_edges)
            edge_indices = np.minimum(np.searchsorted(HISTOGRAM_BOUNDS, inner_edges), len(HISTOGRAM_BOUNDS) - 2)
            bin_by_cell = np.searchsorted(edge_indices, np.arange(len(HISTOGRAM_BOUNDS)))
            totals = [np.bincount(bin_by_cell, values, bins) for values in (counts, sums)]
            rows.append([np.append(0, HISTOGRAM_BOUNDS[edge_indices]), *totals])
        watch_edges, counts, sums = np.stack(rows, axis=1)
        return cls(summary.duration_edges, watch_edges, _compute_bin_means(sums, counts), counts, summary.max_ratio)

    def learn(
        self,
        duration: Any,
        watch_time: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Table:
        """Counts plays in this table's bins. The arguments are as in `fit`.

        Returns:
            A bin table with these edges, and with the plays' bin means and counts.
        """
        counts, sums = np.zeros((2, *self.watch_edges.shape))
        for durations, times, weights in plays.iterate_chunks(duration, watch_time, mask, sample_weight):
            times = plays.cap_watch_time(durations, times, self.max_ratio)
            bucket_indices = self.bucket(durations)
            bin_indices = (self.watch_edges[bucket_indices, 1:] < subtract_tolerance(times)[:, None]).sum(axis=1)
            indices = (bucket_indices, bin_indices)
            np.add.at(counts, indices, 1 if weights is None else weights)
            np.add.at(sums, indices, times if weights is None else times * weights)
        return Table(self.duration_edges, self.watch_edges, _compute_bin_means(sums, counts), counts, self.max_ratio)

    @property
    def bins(self) -> int:
        """The number of bins in each bucket."""
        return self.watch_edges.shape[1]

    def bucket(self, duration: ArrayLike) -> np.ndarray:
        """Finds the buckets of durations in seconds.

        Returns:
            Each duration's row number in the bin table, shaped as `duration`. Unknown durations get the last row.
        """
        return plays.bucketize_durations(np.asarray(duration, np.float32), self.duration_edges)

    def get_config(self) -> dict[str, Any]:
        """Describes the table in full.

        Returns:
            Plain lists and numbers, ready for JSON. `Table(**config)` is an equal table.
        """
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.get_config() == other.get_config()

    def __hash__(self) -> int:
        return hash(self.watch_edges.tobytes())

    def __repr__(self) -> str:
        buckets = len(self.duration_edges)
        return f"<Table: {buckets} duration buckets x {self.bins} bins, max_ratio={self.max_ratio}>"

    def _repr_html_(self) -> str:
        from tfwatchtime.table.display import render_bin_table  # Here, to keep `import tfwatchtime` light.

        return render_bin_table(self.duration_edges, self.bin_means, self.counts, self.bins, self.max_ratio)


def _compute_bin_means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return sums / np.where(counts > 0, counts, 1)


def _validate_bin_count(bins: int) -> None:
    if not 2 <= bins <= MAX_BINS:
        raise InputError(f"A bin table must have from 2 to {MAX_BINS} bins; received {bins}.")


def _validate_max_ratio(max_ratio: float | None) -> None:
    if max_ratio is not None and not 0 < max_ratio < np.inf:
        raise InputError(f"max_ratio must be a positive number or None; received {max_ratio}.")


def _validate_edges(durations: np.ndarray, edges: np.ndarray) -> None:
    if durations.ndim != 1 or not 1 <= len(durations) <= MAX_BUCKETS:
        raise InputError(f"duration_edges must list 1 to {MAX_BUCKETS} numbers; its shape is {durations.shape}.")
    if durations[0] != 0 or not np.isfinite(durations).all() or (np.diff(durations) <= 0).any():
        raise InputError(f"duration_edges must be finite and rise from 0; received {durations.tolist()}.")
    if edges.ndim != 2 or len(edges) - len(durations) not in (0, 1):
        raise InputError(f"watch_edges needs a row for each of {len(durations)} buckets; its shape is {edges.shape}.")
    _validate_bin_count(edges.shape[1])
    if edges[:, 0].any() or not np.isfinite(edges).all() or (np.diff(edges) < 0).any():
        raise InputError("Each row of watch_edges must be finite, start at 0 and never decrease.")


def _validate_and_fill_means(edges: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `means` clipped to their bins. An empty bin whose mean lies outside it gets its midpoint.

    Raises:
        InputError: if a shape or a count is invalid, or a non-empty bin's mean lies outside it.
    """
    if means.shape != edges.shape or counts.shape != edges.shape:
        raise InputError(
            f"bin_means and counts must have shape {edges.shape}; they have {means.shape} and {counts.shape}."
        )
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.any()):
        raise InputError("counts must be finite, not negative and not all 0.")
    upper_edges = np.append(edges[:, 1:], np.full((len(edges), 1), np.finfo(np.float32).max / 2), axis=1)
    is_within_bin = (means >= edges * (1 - 1e-5)) & (means <= upper_edges * (1 + 1e-5))
    invalid_indices = np.argwhere(~is_within_bin & (counts > 0))
    if invalid_indices.size:
        row, column = invalid_indices[0]
        raise InputError(f"bin_means[{row}][{column}] is {means[row, column]}, which lies outside its bin.")
    midpoints = (edges + np.append(edges[:, 1:], edges[:, -1:], axis=1)) / 2
    return np.where(is_within_bin, means.clip(edges, upper_edges), midpoints).astype(np.float32)
