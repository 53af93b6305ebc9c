"""Plots of metrics, by model and over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation import formatting
from tfwatchtime.evaluation.plots.figures import (
    MAX_PANEL_COLUMNS,
    NotebookFigure,
    add_legend,
    create_panel_grid,
    get_line_style,
    prepare_axes,
)

_VERDICT_COLOURS = {"best": "#1a7f37", "ahead": "#8250df", "tied": "#0969da", "behind": "#8c959f"}


def comparison(
    intervals: pd.DataFrame, metrics: Sequence[str] = ("mae", "rmse", "xauc", "xgauc"), *, ax: Any = None
) -> Figure:
    """Plots each model's gap to the best, with its paired interval.

    Args:
        intervals: the result of `paired_intervals`, or a comparison's `results`.
        metrics: the metrics to show, if `intervals` has them.
        ax: a row of axes, one for each metric. If there are fewer, the first metrics are shown.

    Returns:
        A Matplotlib figure, with a panel for each metric.
    """
    models = list(intervals.model.unique())
    metrics = [name for name in metrics if name in set(intervals.metric)]
    if ax is None:
        ax = NotebookFigure(2 + 2.2 * len(metrics), 1.5 + 0.3 * len(models)).subplots(1, len(metrics), sharey=True)
    panels = np.ravel(ax)
    for metric, axes in zip(metrics, panels, strict=False):
        for row in intervals[intervals.metric == metric].itertuples():
            model_index = models.index(row.model)
            colour = _VERDICT_COLOURS[row.verdict]
            axes.plot([row.gap_low, row.gap_high], [model_index] * 2, color=colour)
            axes.plot(row.gap, model_index, "o", color=colour, markersize=4)
        axes.axvline(0, color="grey", linewidth=0.8, linestyle=":")
        axes.set(title=formatting.format_metric_name(metric), ylim=(len(models) - 0.5, -0.5))
        axes.set_yticks(range(len(models)), list(map(str, models)), parse_math=False)
        axes.locator_params(axis="x", nbins=3)
        axes.spines[["top", "right"]].set_visible(False)
    _add_verdict_legend(panels[0], set(intervals.verdict))
    return panels[0].figure


def over_time(steps: pd.DataFrame | None, metrics: Sequence[str] | None = None, *, ax: Any = None) -> Figure:
    """Plots each metric over time.

    Args:
        steps: the `over_time` of an `Evaluation`.
        metrics: the metrics to show. By default, MAE, RMSE, the ratio, XAUC, XGAUC, each target's AUC and `score_xauc`.
        ax: axes, one for each metric. If there are fewer, the first metrics are shown.

    Returns:
        A Matplotlib figure, with a panel for each metric and a line for each model.
    """
    if steps is None:
        raise InputError("This result has no metrics over time: its rows had no times, or spanned under an hour.")
    metrics = metrics or list(steps.filter(regex="^(mae|rmse|ratio|xauc|xgauc|auc_.+|score_xauc)$"))
    if ax is None:
        row_count = math.ceil(len(metrics) / MAX_PANEL_COLUMNS)
        ax = create_panel_grid(len(metrics), width=10, height=0.4 + 2.3 * row_count)
    panels = np.ravel(ax)
    for metric, axes in zip(metrics, panels, strict=False):
        prepare_axes(
            axes, formatting.format_metric_name(metric), "time (UTC)", "seconds" if metric in ("mae", "rmse") else ""
        )
        for i, (_, rows) in enumerate(steps.groupby("model", sort=False)):
            axes.plot(rows.time, rows[metric], **get_line_style(i))
        locator = AutoDateLocator(minticks=2, maxticks=5)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    add_legend(panels[0], list(steps.model.unique()))
    return panels[0].figure


def _add_verdict_legend(axes: Axes, verdicts: set[str]) -> None:
    """Adds the legend of `verdicts` and the x label: to the whole figure if it was created here, or else to `axes`."""
    reference = "reference" if "ahead" in verdicts else "best"
    all_labels = {"best": reference, "ahead": "ahead", "tied": f"within noise of the {reference}", "behind": "behind"}
    labels = {verdict: label for verdict, label in all_labels.items() if verdict in verdicts}
    handles = [Line2D([], [], color=_VERDICT_COLOURS[verdict], marker="o", markersize=4) for verdict in labels]
    x_label = f"gap to the {reference}, with its 95% paired interval; right is better"
    if isinstance(axes.figure, NotebookFigure):
        axes.figure.legend(handles, labels.values(), loc="outside upper center", ncols=4, frameon=False)
        axes.figure.supxlabel(x_label, fontsize="medium")
    else:
        axes.legend(handles, labels.values(), fontsize="small")
        axes.set_xlabel(x_label)
