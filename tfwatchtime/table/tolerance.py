"""Comparisons with an edge that tolerate rounding errors.

15000 ms / 1000 is 15.0 eagerly and 15.000001 in a graph, and round values often lie exactly on an edge. So a value
within a few float32 steps of an edge counts as on it. Below a quarter of an hour, no other whole millisecond is
that near a fitted edge. These functions take arrays and tensors alike.
"""

from typing import Any

#: From 4 to 8 float32 steps, as a fraction of the value.
EDGE_TOLERANCE = 2.0**-21


def add_tolerance(seconds: Any) -> Any:
    """Returns `seconds` slightly increased, so that `result >= edge` is true for a value on the edge."""
    return seconds * (1 + EDGE_TOLERANCE)


def subtract_tolerance(seconds: Any) -> Any:
    """Returns `seconds` slightly decreased, so that `result > edge` is false for a value on the edge."""
    return seconds * (1 - EDGE_TOLERANCE)
