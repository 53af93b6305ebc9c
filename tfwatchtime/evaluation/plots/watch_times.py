"""Plots of a log's watch times and of its bin table."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tfwatchtime.evaluation.plots.figures import prepare_axes, set_decimal_ticks
from tfwatchtime.table import Table, plays


def watch_time_by_duration(
    duration: ArrayLike, watch_time: ArrayLike, *, mask: ArrayLike | None = None, ax: Axes | None = None
) -> Figure:
    """Plots the density of plays by duration and watch time.

    The axes are logarithmic, so plays of 0 s and plays of unknown duration are not shown.

    Args:
        duration, watch_time: seconds, `[B]` or `[B, L]`.
        mask: true for real rows and false for padding.
        ax: the axes to draw on.

    Returns:
        A Matplotlib figure.
    """
    durations = np.asarray(duration, float).reshape(-1)
    watch_times = np.asarray(watch_time, float).reshape(-1)
    is_real = np.broadcast_to(np.ravel(True if mask is None else mask).astype(bool), watch_times.shape)
    is_plotted = plays.is_known_duration(durations) & plays.is_known_duration(watch_times) & is_real
    title = f"Watch time against duration\n({1 - is_plotted[is_real].mean():.0%} at 0 s or unknown, not shown)"
    figure, axes = prepare_axes(ax, title, "duration (s)", "watch time (s)")
    if is_plotted.any():
        durations = durations[is_plotted]
        watch_times = watch_times[is_plotted].clip(0.1)
        density = axes.hexbin(
            durations, watch_times, xscale="log", yscale="log", gridsize=60, bins="log", mincnt=1, linewidths=0
        )
        figure.colorbar(density, ax=axes, label="plays")
        duration_range = [durations.min(), durations.max()]
        axes.plot(duration_range, duration_range, color="crimson", linewidth=0.8, label="the video's end")
        axes.legend(loc="upper left")
        set_decimal_ticks(axes.xaxis, axes.yaxis)
    return figure


def table_edges(table: Table, *, ax: Axes | None = None) -> Figure:
    """Plots each duration bucket of a bin table: its bin edges, and its videos' range of durations.

    Returns:
        A Matplotlib figure.
    """
    bucket_count = len(table.watch_edges)
    figure, axes = prepare_axes(
        ax, "The bin table's edges", "watch time (s)", "duration", height=1.6 + 0.24 * bucket_count
    )
    bucket_edges = [*table.duration_edges, max(table.watch_edges.max(), table.duration_edges[-1])]
    axes.barh(
        range(bucket_count - 1),
        np.diff(bucket_edges),
        0.9,
        bucket_edges[:-1],
        color="#ffd8a8",
        label="the videos' durations",
    )
    axes.eventplot(table.watch_edges, lineoffsets=range(bucket_count), linelengths=0.7, linewidths=0.7)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_yticks(range(bucket_count), plays.format_bucket_names(table.duration_edges))
    axes.set(xlim=(0, None), ylim=(-0.6, bucket_count - 0.4))
    if ax is None:
        figure.legend(loc="outside lower right", frameon=False)
    else:
        axes.legend(loc="lower right")
    set_decimal_ticks(axes.xaxis)
    return figure
