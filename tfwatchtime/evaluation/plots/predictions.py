"""Plots of predictions against true watch times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation.plots.figures import add_legend, get_line_style, prepare_axes
from tfwatchtime.evaluation.scored_rows import ScoredRows, is_metric_output
from tfwatchtime.evaluation.tidy import evaluate

#: The number of quantile outputs that `distribution` requires.
MIN_QUANTILE_COUNT = 3


def calibration(
    predictions: Any,
    watch_time: ArrayLike,
    groups: int = 15,
    *,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plots mean watch time against mean predicted seconds.

    Args:
        predictions: one model's predictions, as `evaluate` takes them; or a dict from model names to predictions.
        watch_time, mask, sample_weight: as in `evaluate`.
        groups: the number of equal-sized groups that the rows are split into, by prediction.
        ax: the axes to draw on.

    Returns:
        A Matplotlib figure, with a line for each model.

    Raises:
        InputError: if a model has neither `seconds` nor `typical_seconds`.
    """
    figure, axes = prepare_axes(ax, "Calibration", "predicted seconds", "true seconds")
    models = _to_predictions_by_model(predictions)
    for i, outputs in enumerate(models.values()):
        scored = ScoredRows.from_predictions(outputs, watch_time, mask=mask, sample_weight=sample_weight)
        name = scored.find_first_output("seconds", "typical_seconds")
        if name is None:
            raise InputError(
                "The calibration plot needs the output seconds or typical_seconds, which these predictions lack."
            )
        rows = pd.DataFrame({"predicted": scored.outputs[name], "true": scored.watch_time, "weight": 1.0})
        group_indices = np.ceil(rows.predicted.rank(pct=True) * groups)
        sums = rows.mul(scored.apply_weights(), axis=0).groupby(group_indices).sum()
        axes.plot(sums.predicted / sums.weight, sums.true / sums.weight, **get_line_style(i))
    add_legend(axes, list(models))
    axes.axline((0, 0), slope=1, color="grey", linewidth=0.8, linestyle=":")
    return figure


def bias_by_duration(
    predictions: Any,
    watch_time: ArrayLike,
    duration: ArrayLike,
    buckets: Any = 10,
    *,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plots the predicted total divided by the true total in each duration bucket.

    Args:
        predictions: one model's predictions, as `evaluate` takes them; or a dict from model names to predictions.
        watch_time, duration, buckets, mask, sample_weight: as in `evaluate`.
        ax: the axes to draw on.

    Returns:
        A Matplotlib figure, with a line for each model.
    """
    figure, axes = prepare_axes(ax, "Totals by video length", "video length", "predicted total / true total")
    models = _to_predictions_by_model(predictions)
    for i, outputs in enumerate(models.values()):
        metrics = evaluate(
            outputs, watch_time, duration=duration, buckets=buckets, mask=mask, sample_weight=sample_weight
        )
        ratios = metrics.query("metric == 'ratio' and bucket != 'all'")
        axes.plot(ratios.bucket, ratios.value, **get_line_style(i))
    add_legend(axes, list(models))
    axes.axhline(1, color="grey", linewidth=0.8, linestyle=":")
    for label in axes.get_xticklabels():
        label.set(rotation=35, horizontalalignment="right")
    return figure


def distribution(
    row: Any, *, duration: float | None = None, watch_time: float | None = None, ax: Axes | None = None
) -> Figure:
    """Plots one row's predicted probability of watching beyond each time.

    Args:
        row: that row's outputs by name, predicted with `quantiles=wt.evaluation.QUANTILES`.
        duration, watch_time: seconds to mark on the plot.
        ax: the axes to draw on.

    Returns:
        A Matplotlib figure.

    Raises:
        InputError: if the row has fewer than three quantiles.
    """
    scored = ScoredRows.from_predictions(dict(row), [0])
    names_by_level = scored.find_quantile_outputs()
    if len(names_by_level) < MIN_QUANTILE_COUNT:
        raise InputError(
            f"`row` has too few quantiles to draw: {len(names_by_level)}, where {MIN_QUANTILE_COUNT} are required. "
            "Predict with quantiles=evaluation.QUANTILES."
        )
    figure, axes = prepare_axes(ax, "Predicted watch time", "seconds", "probability of watching longer")
    quantiles = [scored.outputs[name][0] for name in names_by_level.values()]
    axes.plot(quantiles, [1 - level for level in names_by_level], marker=".")
    markers: dict[str, Any] = {
        name: scored.outputs[name][0] for name in ("seconds", "median_seconds") if name in scored.outputs
    }
    for i, (name, value) in enumerate({**markers, "duration": duration, "true watch time": watch_time}.items()):
        if value is not None:
            axes.axvline(value, color=f"C{i + 1}", linestyle="--", linewidth=1, label=f"{name}: {value:.1f}")
    axes.set(xlim=(0, None), ylim=(0, 1))
    axes.legend()
    return figure


def _to_predictions_by_model(predictions: Any) -> Mapping[str, Any]:
    """Returns `predictions` by model name. A dict with a column named like an output is a single model's."""
    if not isinstance(predictions, Mapping):
        return {"model": predictions}
    columns = [name for name, values in predictions.items() if not isinstance(values, Mapping | pd.DataFrame)]
    return {"model": predictions} if any(map(is_metric_output, columns)) else predictions
