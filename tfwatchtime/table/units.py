"""Detects durations and watch times that are not in the unit of a bin table."""

import numpy as np

from tfwatchtime._utils.errors import InputError
from tfwatchtime.table.table import Table

#: Lengths of time that differ by this factor are assumed to be in different units.
UNIT_MISMATCH_FACTOR = 300


def is_unit_mismatch(seconds: float, edges: np.ndarray) -> bool:
    """Returns whether `seconds` is far from the median of the positive duration `edges`, and well outside them."""
    median_edge = edges[len(edges) // 2]
    lower_limit = min(median_edge / UNIT_MISMATCH_FACTOR, edges[0] / 3)
    upper_limit = max(UNIT_MISMATCH_FACTOR * median_edge, 3 * edges[-1])
    return not lower_limit <= seconds <= upper_limit


def validate_time_units(table: Table, duration: np.ndarray, watch_time: np.ndarray) -> None:
    """Raises `InputError` if the median of the `[N]` `duration` or `watch_time` is not in `table`'s unit."""
    edges = table.duration_edges[table.duration_edges > 0]
    durations = _select_finite_positive(duration)
    if len(edges) and len(durations) and is_unit_mismatch(np.median(durations), edges):
        raise _build_unit_mismatch_error("durations", np.median(durations), np.median(edges))
    table_median = _estimate_median_watch_time(table)
    watch_times = _select_finite_positive(watch_time)
    if table_median and len(watch_times):
        actual_median = np.median(watch_times)
        if not 1 / UNIT_MISMATCH_FACTOR < actual_median / table_median < UNIT_MISMATCH_FACTOR:
            raise _build_unit_mismatch_error("watch times", actual_median, table_median)


def _estimate_median_watch_time(table: Table) -> float | None:
    """Returns the mean of the bin that holds the median positive watch time, or None if there is no such bin."""
    if table.counts is None or table.bin_means is None:
        return None
    is_used = (table.counts > 0) & (table.bin_means > 0)
    if not is_used.any():
        return None
    order = np.argsort(table.bin_means[is_used])
    cumulative_counts = np.cumsum(table.counts[is_used][order])
    return table.bin_means[is_used][order][np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2)]


def _select_finite_positive(seconds: np.ndarray) -> np.ndarray:
    return seconds[np.isfinite(seconds) & (seconds > 0)]


def _build_unit_mismatch_error(name: str, actual_median: float, table_median: float) -> InputError:
    return InputError(
        f"These {name} are typically {actual_median:.3g}, and those in the head's bin table "
        f"{table_median:.3g}. Give durations and watch times in seconds: to the bin table, to the head "
        "and as labels."
    )
