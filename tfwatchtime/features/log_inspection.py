"""Read-only queries on a log that the feature store and its callers share."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.batch import Features

if TYPE_CHECKING:
    from tfwatchtime.data.interaction_query import InteractionQuery
    from tfwatchtime.data.log import Log

#: The rows of each side table of a schema; None for a table that the log does not include.
SideTables = Sequence[Features | None]


def require_log(log: Any) -> Log:
    """Returns `log`, or raises `InputError` if it is not a `Log`."""
    from tfwatchtime.data.log import Log  # Deferred, because it imports DuckDB.

    if not isinstance(log, Log):
        raise InputError(f"`log` must be the result of data.read_log; received a {type(log).__name__}.")
    return log


def select_nonempty_splits(log: Log, splits: Sequence[str]) -> list[str]:
    """Returns the `splits` in which `log` has rows."""
    return [split for split in splits if split in log.rows]


def compute_max_gap_days(plays: InteractionQuery, since: float) -> int:
    """Returns the longest gap between consecutive days with plays after the time `since`; 0 if `since` is NaN."""
    if np.isnan(since):
        return 0
    days = plays.list_day_numbers()
    first_day = since // DAY
    gaps = np.diff(days[days >= first_day], prepend=first_day)
    return int(gaps.max(initial=0))


def compute_side_table_checksums(tables: SideTables) -> list[int]:
    """Returns a 64-bit checksum of each table that is not None."""
    checksums = []
    for table in filter(None, tables):
        digest = hashlib.sha256()
        for values in table.values():
            digest.update("\0".join(values).encode() if values.dtype == object else values.tobytes())
        checksums.append(int.from_bytes(digest.digest()[:8], "big", signed=True))
    return checksums
