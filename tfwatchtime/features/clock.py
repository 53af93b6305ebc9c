"""A history's time: how far its plays have decayed, and the number of days over which its rates are computed."""

import dataclasses
import math
from typing import Any

import numpy as np

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP
from tfwatchtime.data.time_windows import TimeWindows
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.history import EVICTION_THRESHOLD, History
from tfwatchtime.features.state import StateLayer

#: The length assumed for the first window of a log without dates, so that the whole log spans about a week.
_INITIAL_UNDATED_DAYS = 0.5


@dataclasses.dataclass(frozen=True)
class Elapsed:
    """The time that some plays span.

    Attributes:
        start, end: the times of the first and the last play; NaN if they have no dates.
        days: the numbers of the days that have a play, counted from the origin of `EncoderSpec.grid`.
        known_plays: without a grid, the amount that plays of known users or items add to the history's counts.
            Plays of new videos by new users, as in a new market, do not indicate that time has passed.
    """

    start: float
    end: float
    days: np.ndarray
    known_plays: float


class DecayState(StateLayer):
    """Measures time by the plays' timestamps, so the order in which they are added does not matter."""

    def __init__(self, spec: EncoderSpec, **options: Any) -> None:
        super().__init__(**options)
        self._spec = spec

    def clear_state(self) -> None:
        """Resets the state to before the first play."""
        self.store_arrays(start=np.array([np.nan]), time=np.array([np.nan]), days=np.zeros(0, np.int64))

    @property
    def latest_time(self) -> float:
        """The time of the latest play; NaN if there has been none with a date."""
        return float(read_weight(self.time)[0])

    @property
    def eviction_time(self) -> float:
        """The time before which a play's weight is below `EVICTION_THRESHOLD`; NaN if plays do not decay."""
        return self.latest_time + (self._spec.half_life or np.nan) * math.log2(EVICTION_THRESHOLD)

    def compute_max_gap_days(self, since: float) -> int:
        """Returns the longest gap between consecutive days with plays that ends after the time `since`."""
        if not self._spec.grid:
            return 0
        days = read_weight(self.days)
        is_later = self._spec.grid[0] + days[1:] * DAY > since
        return int(np.diff(days)[is_later].max(initial=0))

    def compute_decay_weights(self, times: Any) -> np.ndarray:
        """Returns the current weight of plays at `times`. A play without a date has the weight 1."""
        half_lives = (self.latest_time - np.asarray(times)) / (self._spec.half_life or np.nan)
        return np.where(np.asarray(times) < MIN_UNIX_TIMESTAMP, 1, 0.5 ** np.fmax(half_lives, 0)).astype(np.float32)

    def advance_time(self, elapsed: Elapsed, history: History) -> None:
        """Decays `history` to `elapsed.end`, and extends its day count by `elapsed`."""
        previous_time = self.latest_time
        self.store_arrays(
            start=np.fmin(read_weight(self.start), elapsed.start), time=np.fmax([previous_time], elapsed.end)
        )
        history.apply_decay(float(self.compute_decay_weights(previous_time)))
        if self._spec.grid and len(elapsed.days):
            self.store_arrays(days=np.union1d(read_weight(self.days), elapsed.days))
            history.store_arrays(days=np.array([self._compute_decayed_days(TimeWindows(*self._spec.grid))]))
        elif read_weight(history.days)[0]:
            history.add_estimated_days(elapsed.known_plays)
        else:
            history.add_days(_INITIAL_UNDATED_DAYS)

    def _compute_decayed_days(self, windows: TimeWindows) -> float:
        """Returns the decayed day count from the first play's window to the latest's, excluding days without plays.

        A day with any play counts whole, so that other users' plays in its idle hours do not change a rate.
        """
        first_window_start = windows.compute_window_start(read_weight(self.start)[0])
        last_window_end = windows.compute_window_start(self.latest_time) + windows.length
        midnights = windows.origin + read_weight(self.days) * DAY
        starts = np.maximum(midnights, first_window_start)
        ends = np.minimum(midnights + DAY, last_window_end)
        return float((ends - starts) @ self.compute_decay_weights((starts + ends) / 2)) / DAY
