"""Writes a self-contained HTML report on a model or a comparison. The layout is in `templates/report.html`."""

import base64
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tfwatchtime._utils.display import render_template
from tfwatchtime._utils.files import replace_file_atomically
from tfwatchtime.evaluation import formatting, plots
from tfwatchtime.evaluation.picks import MIN_ROWS_PER_USER
from tfwatchtime.evaluation.plots.figures import NotebookFigure
from tfwatchtime.evaluation.plots.predictions import MIN_QUANTILE_COUNT
from tfwatchtime.evaluation.scored_rows import ScoredRows
from tfwatchtime.evaluation.tidy import evaluate
from tfwatchtime.table import Table

_REPORT_METRICS = ("mae", "rmse", "ratio", "xauc", "xgauc")


def write_report(
    path: str | os.PathLike[str],
    intervals: pd.DataFrame,
    predictions: Mapping[str, Any],
    watch_time: ArrayLike,
    duration: ArrayLike,
    *,
    subject: str | None = None,
    conclusion: Sequence[str] = (),
    picks: pd.DataFrame | None = None,
    sections: Mapping[str, pd.DataFrame] | None = None,
    table: Table | None = None,
    over_time: pd.DataFrame | None = None,
    blends: pd.DataFrame | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Writes a report to `path`, from `intervals`, the result of `paired_intervals` for `predictions`.

    The report describes the model named `subject`. Without one, it compares all models and then describes the best.
    `picks` are that model's top picks, `sections` are additional tables by title, and `notes[0]` says which rows were
    scored.
    """
    model_name = subject or formatting.find_best_model(intervals)
    sections = sections or {}
    tables = _format_accuracy_tables(intervals)
    tables["by_duration"] = _format_duration_table(predictions[model_name], watch_time, duration)
    plots_by_name = _plot_predictions(predictions, model_name, np.asarray(watch_time), np.asarray(duration))
    if picks is not None and len(picks):
        tables["top_picks"] = formatting.format_top_picks_table(picks)
        if "duration" in set(picks.measure):
            plots_by_name["trade_off"] = plots.trade_off(picks)
    if blends is not None and len(blends):
        tables["blends"] = formatting.format_blends_table(blends)
        plots_by_name["blends"] = plots.blend_trade_offs(blends)
    if len(predictions) > 1 and not subject:
        tables["comparison"] = formatting.format_comparison_table(intervals)
        plots_by_name["comparison"] = plots.comparison(intervals)
    if over_time is not None:
        plots_by_name["over_time"] = plots.over_time(over_time)
    if table:
        plots_by_name["table_edges"] = plots.table_edges(table)
    body = render_template(
        __package__,
        "report.html",
        model_name=model_name,
        conclusion=conclusion,
        notes=notes,
        tables=tables,
        sections=sections,
        images={name: _encode_png(figure) for name, figure in plots_by_name.items()},
        picks=picks,
        min_rows_per_user=MIN_ROWS_PER_USER,
        comparison_legend=formatting.COMPARISON_LEGEND,
        metric_outputs=formatting.describe_metric_outputs(intervals),
        metric_definitions=_select_metric_definitions(intervals, sections.values()),
    )
    write_html_page(path, [body])


def write_html_page(path: str | os.PathLike[str], fragments: Sequence[Markup | str]) -> None:
    """Writes an HTML document whose body is `fragments`. A fragment that is not `Markup` is escaped."""
    document = render_template(__package__, "document.html", fragments=fragments)
    with replace_file_atomically(path) as staging_path:
        staging_path.write_text(document, encoding="utf-8")


def _encode_png(figure: Figure) -> str:
    """Returns the base64 PNG data of `figure`, which a plot function created without `ax`."""
    return base64.b64encode(cast(NotebookFigure, figure).render_png()).decode()


def _format_accuracy_tables(intervals: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Returns the table of watch-time metrics and, if there are targets or a score, the table of their metrics."""
    watch_time_intervals = intervals[intervals.metric.isin(_REPORT_METRICS)]
    tables = {"accuracy": formatting.format_interval_table(watch_time_intervals, "model", "metric")}
    target_intervals = intervals[intervals.metric.str.startswith(("auc_", "score_"))]
    if len(target_intervals):
        tables["targets"] = formatting.format_interval_table(target_intervals, "model", "metric")
    return tables


def _format_duration_table(outputs: Any, watch_time: ArrayLike, duration: ArrayLike) -> pd.DataFrame:
    """Returns one model's metrics as text, with a row for each duration bucket."""
    metrics = evaluate(outputs, watch_time, duration=duration)
    metrics = metrics[metrics.metric.isin(_REPORT_METRICS)]
    by_bucket = metrics.pivot_table("value", "bucket", "metric", sort=False).rename_axis(None)
    return formatting.format_metric_table(by_bucket)


def _plot_predictions(
    predictions: Mapping[str, Any], model_name: str, watch_time: np.ndarray, duration: np.ndarray
) -> dict[str, Figure]:
    """Returns the plots of the rows and their predictions, by their names in the template."""
    plots_by_name = {
        "bias_by_duration": plots.bias_by_duration(predictions, watch_time, duration),
        "watch_time_by_duration": plots.watch_time_by_duration(duration, watch_time),
    }
    predictions_in_seconds = {
        name: outputs
        for name, outputs in predictions.items()
        if ScoredRows.from_predictions(outputs, watch_time).find_first_output("seconds", "typical_seconds")
    }
    if predictions_in_seconds:
        plots_by_name["calibration"] = plots.calibration(predictions_in_seconds, watch_time)
    quantile_outputs = ScoredRows.from_predictions(predictions[model_name], watch_time).find_quantile_outputs()
    if len(quantile_outputs) >= MIN_QUANTILE_COUNT:
        median_index = np.argsort(duration)[len(duration) // 2]
        row = pd.DataFrame(predictions[model_name]).iloc[median_index]
        plots_by_name["distribution"] = plots.distribution(
            row, duration=duration[median_index], watch_time=watch_time[median_index]
        )
    return plots_by_name


def _select_metric_definitions(intervals: pd.DataFrame, sections: Iterable[pd.DataFrame]) -> list[str]:
    """Returns the definitions of the metrics that appear in `intervals` or as a column of `sections`."""
    metric_names = list(intervals.metric)
    for frame in sections:
        metric_names.extend(frame.columns)
    prefixes = {re.split("[_@]", str(name))[0] for name in metric_names}
    return [definition for prefix, definition in formatting.METRIC_DEFINITIONS.items() if prefix in prefixes]
