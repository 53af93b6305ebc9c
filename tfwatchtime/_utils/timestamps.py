"""Wall-clock timestamps for a version's metadata."""

import datetime


def get_utc_timestamp() -> str:
    """Returns the current UTC time as ISO 8601 text with microseconds, which sorts chronologically."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def truncate_to_seconds(timestamp: str) -> str:
    """Returns a result of `get_utc_timestamp` without the fraction of a second."""
    return f"{timestamp.partition('.')[0]}Z"
