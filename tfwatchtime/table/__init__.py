"""The bin table, and the streaming summaries that it is fitted from."""

from tfwatchtime.table.summary import DurationSummary, WatchSummary
from tfwatchtime.table.table import Table as Table

__all__ = ["DurationSummary", "WatchSummary"]
