"""Re-exports `inspect` apart from `_reexports.py`, so that calling it loads neither pandas nor DuckDB."""

from tfwatchtime.registry.inspection import inspect

__all__ = ["inspect"]
