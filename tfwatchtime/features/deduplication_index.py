"""Records which plays a history has seen, so that each counts once. No served graph reads it."""

import json
from collections.abc import Sequence

import numpy as np

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.checksums import ChecksumSample
from tfwatchtime.data.identity import SeenPlays
from tfwatchtime.features.state import StateLayer

#: The maximum number of hashes if plays do not decay. The oldest are dropped first.
MAX_PLAYS_WITHOUT_DECAY = 50_000_000
_MAX_SIDE_TABLE_CHECKSUMS = 10_000


class DeduplicationIndex(StateLayer):
    """A hash of each play, in runs of one day each.

    The hashes of a day that has decayed out of the history are dropped, and the whole day counts as seen: `spans` holds
    such time ranges. `checksums` describes further seen rows, of which only a sample of checksums is available.
    """

    def clear_state(self) -> None:
        """Removes every play and side table checksum."""
        self.store_arrays(
            hashes=np.zeros(0, np.int64),
            runs=np.zeros((0, 2), np.int64),
            spans=np.zeros((0, 2)),
            start=np.array([np.nan]),
            checksums=np.frombuffer(b"[]", np.uint8),
            side_tables=np.zeros(0, np.int64),
        )

    @property
    def earliest_time(self) -> float:
        """The time of the earliest play; NaN if there has been none."""
        return float(read_weight(self.start)[0])

    def get_seen_plays(self) -> SeenPlays:
        """Returns the plays that have been recorded."""
        checksums = [ChecksumSample(*fields) for fields in json.loads(read_weight(self.checksums).tobytes())]
        return SeenPlays(read_weight(self.hashes), read_weight(self.spans), checksums)

    def add_play_hashes(self, hashes: np.ndarray, runs: np.ndarray, start: float, eviction_time: float) -> None:
        """Adds a result of `group_hashes_by_day`, whose first play is at `start`, and drops the expired days."""
        hashes = np.concatenate([read_weight(self.hashes), hashes])
        runs = np.concatenate([read_weight(self.runs), runs])
        days, run_lengths = runs.T
        if np.isnan(eviction_time):
            is_dropped = run_lengths.sum() - run_lengths.cumsum() >= MAX_PLAYS_WITHOUT_DECAY
        else:
            is_dropped = _is_day_expired(days, eviction_time)
            self._mark_days_seen(days[is_dropped])
        if is_dropped.any():
            hashes = hashes[np.repeat(~is_dropped, run_lengths)]
        self.store_arrays(hashes=hashes, runs=runs[~is_dropped], start=np.fmin(read_weight(self.start), start))

    def count_overlap_by_day(
        self, other: DeduplicationIndex, eviction_time: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the day, the play count and the count that `other` has too, for each unexpired run, by day."""
        days, run_lengths = read_weight(self.runs).T
        is_shared = np.isin(read_weight(self.hashes), read_weight(other.hashes))
        shared_counts = np.bincount(np.repeat(np.arange(len(days)), run_lengths)[is_shared], minlength=len(days))
        order = np.argsort(days, kind="stable")
        order = order[~_is_day_expired(days[order], eviction_time)]
        return days[order], run_lengths[order], shared_counts[order]

    def has_side_tables(self, checksums: Sequence[int]) -> bool:
        """Returns whether side tables with all of these `checksums` have been written."""
        return bool(np.isin(checksums, read_weight(self.side_tables)).all())

    def add_side_tables(self, checksums: Sequence[int]) -> None:
        """Records that side tables with these `checksums` have been written."""
        all_checksums = np.append(read_weight(self.side_tables), np.array(checksums, np.int64))
        self.store_arrays(side_tables=all_checksums[-_MAX_SIDE_TABLE_CHECKSUMS:])

    def _mark_days_seen(self, days: np.ndarray) -> None:
        if not len(days):
            return
        spans = read_weight(self.spans)
        last = np.nextafter((days.max() + 1) * DAY, 0)
        is_earlier = spans[:, 1] <= last
        first = spans[is_earlier, 0].min(initial=days.min() * DAY)
        self.store_arrays(spans=np.vstack([[first, last], spans[~is_earlier]]))


def _is_day_expired(days: np.ndarray, eviction_time: float) -> np.ndarray:
    """Returns whether each day ends by `eviction_time`. Day 0 holds the undated plays, and never expires."""
    return (days > 0) & ((days + 1) * DAY <= eviction_time)
