"""Checks the times of new plays against the latest time of a history."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.intervals import DAY, HOUR
from tfwatchtime.data.interaction_query import InteractionQuery, format_utc_time
from tfwatchtime.features.log_inspection import compute_max_gap_days

if TYPE_CHECKING:
    from tfwatchtime.data.log import Log

#: A gap is rejected if it exceeds both of these.
_MAX_GAP_HALF_LIVES = 3
_MAX_GAP_DAYS = 30
#: Every log has a few late rows.
_MAX_LATE_ROW_FRACTION = 0.1


def is_late_log(log: Log, latest_time: float) -> bool:
    """Returns whether `log` ends more than an hour before `latest_time`."""
    plays = log.select_splits(*log.parts_in_history)
    return plays.has_dates and plays.time_range[1] < latest_time - HOUR


def validate_log_has_dates(log: Log, latest_time: float) -> None:
    """Raises `InputError` if the history has dates and the time column of `log` does not.

    Plays are deduplicated by their time, so the plays of such a log would be added, or scored, a second time.
    """
    plays = log.select_splits(*log.rows)
    if log.columns.time and math.isfinite(latest_time) and not plays.has_dates:
        raise InputError(
            f"The model's history has dates, but {log.columns.time!r} has numbers such as {plays.time_range[0]:g}, "
            "which are not dates. Write the times as in the training log, or as ISO dates such as "
            "2026-12-31T20:15:07."
        )


def validate_time_gap(plays: InteractionQuery, latest_time: float, half_life: float | None) -> None:
    """Raises `InputError` if a gap in the times of `plays` would decay nearly the whole history."""
    gap_days = compute_max_gap_days(plays, latest_time)
    if half_life and gap_days > max(_MAX_GAP_HALF_LIVES * half_life / DAY, _MAX_GAP_DAYS):
        raise InputError(
            f"{plays.layout.columns.time!r} jumps {gap_days:,.0f} days ahead. Plays lose weight with age, so this "
            "would erase nearly all of the history. Fix those times or, if the gap is real, retrain from scratch."
        )


def validate_late_row_fraction(training_plays: InteractionQuery, latest_time: float, window_seconds: float) -> None:
    """Raises `InputError` if too many plays precede the history's last window, whose later plays they would see."""
    if math.isnan(latest_time) or not training_plays.has_dates:
        return
    window_start = latest_time - max(window_seconds, HOUR) - 1
    late_row_count = len(training_plays) - len(training_plays.filter_after_time(window_start))
    if late_row_count > _MAX_LATE_ROW_FRACTION * len(training_plays):
        raise InputError(
            f"The history runs to {format_utc_time(latest_time)}, and {late_row_count:,} of these rows are from before "
            "that, so their features would include plays from their own future. Add them with update, or retrain from "
            "scratch on all the rows."
        )
