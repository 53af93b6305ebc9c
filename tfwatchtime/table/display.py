"""Renders a bin table as HTML for notebooks."""

import numpy as np
import pandas as pd

from tfwatchtime._utils import display
from tfwatchtime.table.plays import format_bucket_names

_MAX_DISPLAYED_ROWS = 12


def render_bin_table(
    edges: np.ndarray, means: np.ndarray | None, counts: np.ndarray | None, bins: int, max_ratio: float | None
) -> str:
    """Returns HTML with a row for each duration bucket, or for `_MAX_DISPLAYED_ROWS` evenly spaced ones."""
    cap_description = f", with watch time capped at {max_ratio:g} times the duration" if max_ratio else ""
    summary = display.render_conclusion(
        [f"A bin table of {len(edges)} duration buckets with {bins} watch-time bins each{cap_description}."]
    )
    if means is None or counts is None:
        return display.render_page(
            summary, display.render_footnotes(["It has only edges. Table.learn adds each bin's mean and count."])
        )
    play_counts = counts.sum(axis=1)
    median_bins = (counts.cumsum(axis=1) >= play_counts[:, None] / 2).argmax(axis=1)
    medians = means[np.arange(len(means)), median_bins]
    columns = {"plays": play_counts.round().astype(int), "median bin (s)": medians.astype(float).round(1)}
    columns["mean (s)"] = ((means * counts).sum(axis=1) / np.maximum(play_counts, 1e-9)).round(1)
    frame = pd.DataFrame(columns, format_bucket_names(edges))[play_counts > 0]
    displayed_indices = np.unique(np.linspace(0, len(frame) - 1, _MAX_DISPLAYED_ROWS).round().astype(int))
    title = "Watch time by video length"
    if len(displayed_indices) != len(frame):
        title += f", in {len(displayed_indices)} of the buckets"
    return display.render_page(summary, display.render_tables({title: frame.iloc[displayed_indices]}))
