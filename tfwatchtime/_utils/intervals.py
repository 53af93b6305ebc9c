"""Time intervals, in seconds."""

import re

from tfwatchtime._utils.errors import InputError, Option

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_SECONDS_PER_UNIT = {"s": 1, "m": MINUTE, "min": MINUTE, "h": HOUR, "d": DAY}


def parse_interval_seconds(interval: str, option: str, min_seconds: int = MINUTE) -> int:
    """Returns `interval` in seconds. Raises an error that names `option` if it is malformed or below `min_seconds`.

    >>> parse_interval_seconds("6h", "refresh")
    21600
    """
    match = re.fullmatch(r"([1-9]\d*) ?(s|m|min|h|d)", str(interval).strip().lower())
    if not match or int(match[1]) * _SECONDS_PER_UNIT[match[2]] < min_seconds:
        raise InputError(Option(option), f" takes a length of time such as 1d, 6h or 30m; received {interval!r}.")
    return int(match[1]) * _SECONDS_PER_UNIT[match[2]]
