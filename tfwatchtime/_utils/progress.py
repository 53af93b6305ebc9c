"""Progress messages for long-running work. By default they go to the logger `tfwatchtime`, at level INFO."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

LOGGER = logging.getLogger("tfwatchtime")

#: Receives one single-line message per call, as `print` does.
ProgressCallback = Callable[[str], None]

_ESTIMATE_INTERVAL_SECONDS = 2.0


class ProgressEstimate(str):
    """A progress message that also holds its values, from which a terminal draws a progress bar.

    It is a `str`, because a user's `progress` callback receives it like any other message.

    >>> ProgressEstimate("Predicting", 0.25, 75)
    'Predicting: 25%, about 1:15 left'
    """

    label: str
    completed_fraction: float
    remaining_seconds: float

    def __new__(cls, label: str, completed_fraction: float, remaining_seconds: float) -> Self:
        text = f"{label}: {completed_fraction:.0%}, about {format_minutes(round(remaining_seconds))} left"
        estimate = super().__new__(cls, text)
        estimate.label = label
        estimate.completed_fraction = completed_fraction
        estimate.remaining_seconds = remaining_seconds
        return estimate

    def __reduce__(self) -> tuple[type[Self], tuple[str, float, float]]:
        return type(self), (self.label, self.completed_fraction, self.remaining_seconds)


def format_minutes(seconds: float) -> str:
    """Returns `seconds` in the format M:SS, rounded down."""
    minutes, remainder = divmod(int(seconds), 60)
    return f"{minutes}:{remainder:02}"


def log_progress(message: str) -> None:
    """Logs `message` at level INFO. This is the default `progress` callback."""
    LOGGER.info(message)


def discard_progress(message: str) -> None:
    """Ignores `message`. This is the callback for an inner step whose caller reports the progress itself."""


def iterate_with_progress[T](
    items: Iterable[T], total: int, label: str, progress: ProgressCallback, size: Callable[[Any], int] = len
) -> Iterator[T]:
    """Yields `items`, and calls `progress` with a `ProgressEstimate` every two seconds.

    `total` is the sum of `size(item)` over all items. The rate excludes the first item, whose time includes the setup.
    """
    completed = first_item_size = 0
    start_time = last_estimate_time = 0.0
    for item in items:
        yield item
        completed += size(item)
        now = time.monotonic()
        if not first_item_size:
            first_item_size = completed
            start_time = last_estimate_time = now
        elif now - last_estimate_time > _ESTIMATE_INTERVAL_SECONDS and first_item_size < completed < total:
            remaining_seconds = (now - start_time) * (total - completed) / (completed - first_item_size)
            progress(ProgressEstimate(label, completed / total, remaining_seconds))
            last_estimate_time = now
