"""Plots of the trade-off between the top picks' watch time and their other measures."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation.plots.figures import (
    MAX_PANEL_COLUMNS,
    add_legend,
    create_panel_grid,
    get_line_style,
    prepare_axes,
)


def trade_off(picks: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plots the watch time of each score's top picks against their video length.

    Args:
        picks: the result of `wt.evaluation.top_picks`, with durations.
        ax: the axes to draw on.

    Returns:
        A Matplotlib figure, with a point and its 95% intervals for each score.
    """
    figure, axes = prepare_axes(ax, "Each user's top pick", "video length (s)", "time watched (s)")
    durations = picks[picks.measure == "duration"].set_index("ranked_by")
    watch_times = picks[picks.measure == "watch_time"].set_index("ranked_by")
    for i, name in enumerate(durations.index):
        x, y = durations.loc[name], watch_times.loc[name]
        colour = get_line_style(i - 1)["color"] if i else "grey"
        axes.plot(x.value, y.value, "o", color=colour)
        axes.vlines(x.value, y.low, y.high, color=colour)
        axes.hlines(y.value, x.low, x.high, color=colour)
    add_legend(axes, list(durations.index), "ranked by")
    axes.axvline(durations.value.iloc[0], color="grey", linewidth=0.8, linestyle=":")
    return figure


def blend_trade_offs(blends: pd.DataFrame, *, ax: Any = None) -> Figure:
    """Plots the top picks' watch time against their video length and each target's rate, as each weight varies.

    Args:
        blends: the result of `wt.evaluation.blend_trade_offs`.
        ax: a row of axes, one for the length and one for each target. If there are fewer, the first are shown.

    Returns:
        A Matplotlib figure, with a line for each term. The ends of a line are labelled with their weights.

    Raises:
        InputError: if there is nothing to draw.
    """
    measures = [name for name in blends.measure.unique() if name != "watch_time"]
    if not measures:
        raise InputError(
            "There is no trade-off to draw. The plot needs users with several plays, and durations or targets."
        )
    if ax is None:
        row_count = math.ceil(len(measures) / MAX_PANEL_COLUMNS)
        column_count = min(len(measures), MAX_PANEL_COLUMNS)
        ax = create_panel_grid(len(measures), width=2 + 3.4 * column_count, height=3.4 * row_count)
    panels = np.ravel(ax)
    for measure, axes in zip(measures, panels, strict=False):
        prepare_axes(axes, "", "", "time watched (s)")
        axes.set_xlabel("video length (s)" if measure == "duration" else f"rate of {measure}", parse_math=False)
        for i, (_, rows) in enumerate(blends.groupby("term", sort=False)):
            values = rows.pivot(index="weight", columns="measure", values="value")
            axes.plot(values[measure], values.watch_time, **get_line_style(i))
            for weight, end in values.iloc[[0, -1]].iterrows():
                position = end[measure], end.watch_time
                axes.annotate(
                    f"{weight:g}",
                    position,
                    (3, 3 - 11 * (i % 2)),
                    textcoords="offset points",
                    color=get_line_style(i)["color"],
                )
        axes.margins(0.12)
    add_legend(panels[0], list(blends.term.unique()), "the weight of")
    return panels[0].figure
