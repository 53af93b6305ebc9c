"""Reads plays as validated chunks of durations and watch times, and assigns them to duration buckets."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.padding import compute_flat_weights
from tfwatchtime.table.tolerance import add_tolerance

CHUNK_SIZE = 1 << 16  # Small enough to stay in the processor's cache.


def iterate_chunks(
    duration: Any, watch_time: ArrayLike | None, mask: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Yields flat float32 durations and watch times, and their weights if they have any. Rows of weight 0 are dropped.

    The plays are arrays, or a dataset or other iterable of `(duration, watch_time)` with an optional weight.
    """
    if watch_time is None and ((mask is not None and mask is not True) or sample_weight is not None):
        raise InputError(
            "With a dataset, put the mask or weights in its batches: (duration, watch_time, sample_weight)."
        )
    batches = _ensure_batched(duration) if watch_time is None else [(duration, watch_time, sample_weight)]
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            received = "a dict" if isinstance(batch, Mapping) else type(batch).__name__
            raise InputError(f"Expected two arrays, or (duration, watch_time) pairs; received {received}.")
        durations, times = (np.asarray(column).reshape(-1) for column in batch[:2])
        if len(durations) != len(times):
            raise InputError(
                f"Received {len(durations)} durations and {len(times)} watch times. Give one of each for every play."
            )
        weights = compute_flat_weights(batch[1], mask, batch[2] if len(batch) == 3 else None)
        if weights is not None:
            durations, times, weights = (column[weights > 0] for column in (durations, times, weights))
        for start in range(0, len(times), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            chunk_weights = None if weights is None else weights[rows]
            yield (
                durations[rows].astype(np.float32),
                _validate_watch_times(times[rows].astype(np.float32)),
                chunk_weights,
            )


def _ensure_batched(source: Any) -> Any:
    if not isinstance(source, tf.data.Dataset):
        return source
    if all(spec.shape.rank == 0 for spec in tf.nest.flatten(source.element_spec)):
        return source.batch(CHUNK_SIZE)
    return source


def _validate_watch_times(times: np.ndarray) -> np.ndarray:
    if not (times.min() >= 0 and times.max() < np.inf):
        invalid_value = times[~(np.isfinite(times) & (times >= 0))][0]
        raise InputError(f"Watch times must be finite and not negative; received {invalid_value}. Drop such rows.")
    return times


def is_known_duration(duration: np.ndarray) -> np.ndarray:
    """Returns a mask that is false where `duration` is 0, negative, infinite or NaN."""
    return (duration > 0) & (duration < np.inf)


def bucketize_durations(duration: np.ndarray, duration_edges: np.ndarray) -> np.ndarray:
    """Returns each duration's bucket index; `len(duration_edges)` for an unknown duration."""
    bucket = np.zeros(duration.shape, np.int16)
    adjusted_duration = add_tolerance(duration)
    for edge in duration_edges[1:]:  # Several times as fast as a binary search, for tens of edges.
        bucket += adjusted_duration >= edge
    bucket[~is_known_duration(duration)] = len(duration_edges)
    return bucket


def cap_watch_time(duration: np.ndarray, watch_time: np.ndarray, max_ratio: float | None) -> np.ndarray:
    """Returns `watch_time`, limited to `max_ratio * duration` where the duration is known."""
    if max_ratio is None:
        return watch_time
    return np.where(is_known_duration(duration), np.minimum(watch_time, np.float32(max_ratio) * duration), watch_time)


def format_bucket_names(edges: np.ndarray) -> list[str]:
    """Returns the names of the buckets with the lower `edges`, and of the bucket for unknown durations.

    >>> format_bucket_names(np.array([0, 12.5, 60]))
    ['0-12.5 s', '12.5-60 s', '60+ s', 'unknown']
    """
    labels = [np.format_float_positional(edge, 4, fractional=False, trim="-") for edge in edges]
    return [*(f"{low}-{high} s" for low, high in itertools.pairwise(labels)), f"{labels[-1]}+ s", "unknown"]
