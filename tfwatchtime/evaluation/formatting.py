"""Formats metrics, and the result of `paired_intervals`, as text tables and sentences."""

from collections.abc import Mapping

import pandas as pd

COMPARISON_LEGEND = "* marks the best value and those that are within noise of it, by the paired 95% interval."
#: The definitions that a report lists, by the prefix of the metric's name.
METRIC_DEFINITIONS = {
    "mae": "MAE: the mean absolute error, in seconds. Lower is better.",
    "rmse": "RMSE: the root mean squared error, in seconds, which weighs long plays more. Lower is better.",
    "ratio": "Ratio: the predicted total watch time divided by the true total. 1 is best.",
    "xauc": "XAUC: the share of pairs of plays that the model orders correctly by watch time. 0.5 is chance.",
    "xgauc": "XGAUC: XAUC within each user's plays, averaged over users. This is the order that a feed needs.",
    "wtg": (
        "WTG (watch-time gain): how much longer a user's top picks are watched than other videos of the same length, "
        "in standard deviations."
    ),
    "crps": "CRPS: the error of the whole predicted distribution, in seconds. Lower is better.",
    "coverage": (
        "Coverage: the share of plays whose watch time is inside the predicted central interval. "
        "For example, coverage_80 should be 0.8."
    ),
    "score": "Score XAUC and AUC: how well `score`, which orders the feed, ranks by watch time and by each target.",
    "auc": "AUC: how often a play with the target, such as a like, gets a higher probability than one without.",
}
_DECIMALS_BY_METRIC = {"duration": 0, "watch_time": 1, "mae": 2, "rmse": 2, "crps": 2}


def format_metric_value(metric: str, value: float) -> str:
    """Returns `value` with the number of decimals that suits `metric`."""
    if metric == "rows":
        return f"{value:,.0f}"
    decimals = 4 if "auc" in metric else _DECIMALS_BY_METRIC.get(metric, 3)
    return f"{value:.{decimals}f}"


def format_metric_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns `frame`, which has a column for each metric, as text."""
    return frame.apply(
        lambda values: values.map(lambda value: "" if pd.isna(value) else format_metric_value(values.name, value))
    )


def summarize_metrics(overall: Mapping[str, float]) -> list[str]:
    """Returns a sentence on the main metrics in `overall`, or no sentence if it has none of them."""
    templates = {
        "xauc": "orders {:.1%} of the pairs of plays correctly",
        "mae": "misses a play's watch time by {:.1f} s on average",
        "ratio": "predicts {:.0%} of the total watch time",
    }
    clauses = [text.format(overall[name]) for name, text in templates.items() if name in overall]
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return [f"The model {', '.join(clauses)}."] if clauses else []


def format_metric_name(metric: str) -> str:
    """Returns the name of `metric` as it is written in a sentence.

    >>> [format_metric_name(metric) for metric in ("mae", "auc_is_like", "score_xauc", "score_auc_is_like")]
    ['MAE', 'AUC of is_like', "the score's XAUC", "the score's AUC of is_like"]
    """
    if metric.startswith("score_"):
        return f"the score's {format_metric_name(metric.removeprefix('score_'))}"
    if metric.startswith("auc_"):
        return f"AUC of {metric.removeprefix('auc_')}"
    return "predicted over true total" if metric == "ratio" else metric.upper()


def format_interval_table(frame: pd.DataFrame, index: str, columns: str) -> pd.DataFrame:
    """Pivots a tidy table of `value`, `low` and `high` to text. `columns` names the column that holds the metric."""
    texts = []
    for metric, *numbers in zip(frame[columns], frame.value, frame.low, frame.high, strict=True):
        value, low, high = (format_metric_value(metric, number) for number in numbers)
        texts.append(f"{value} ({low} to {high})")
    return _to_wide_table(frame.assign(text=texts), index, columns)


def format_top_picks_table(picks: pd.DataFrame) -> pd.DataFrame:
    """Returns the result of `top_picks` as a table of text."""
    names = {"duration": "video length (s)", "watch_time": "watched (s)"}
    return format_interval_table(picks, "ranked_by", "measure").rename(columns=names).rename_axis("ranked by", axis=1)


def format_blends_table(blends: pd.DataFrame) -> pd.DataFrame:
    """Returns the result of `blend_trade_offs` as a table of text."""
    names = [f"{term}={weight:g}" for term, weight in zip(blends.term, blends.weight, strict=True)]
    return format_top_picks_table(blends.assign(ranked_by=names)).rename_axis("weight", axis=1)


def _to_wide_table(frame: pd.DataFrame, index: str, columns: str) -> pd.DataFrame:
    table = frame.pivot(index=index, columns=columns, values="text").fillna("")
    return table.loc[frame[index].unique(), frame[columns].unique()].rename_axis(index=None, columns=None)


def format_comparison_table(intervals: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of text, with a row for each model and a column for each metric. See `COMPARISON_LEGEND`."""
    texts = []
    for metric, value, verdict in zip(intervals.metric, intervals.value, intervals.verdict, strict=True):
        marker = " " if verdict == "behind" else "*"
        texts.append(format_metric_value(metric, value) + marker)
    return _to_wide_table(intervals.assign(text=texts), "model", "metric")


def find_best_model(intervals: pd.DataFrame) -> str:
    """Returns the model with the best XAUC or, if XAUC is undefined on the rows, the best MAE."""
    return intervals.query("metric in ('mae', 'xauc')").reference.iloc[-1]


def describe_best_model(intervals: pd.DataFrame, metric: str = "xauc", how: str = "") -> list[str]:
    """Returns a sentence on which model leads in `metric`, and by how much. `how` qualifies the claim."""
    rows = intervals[intervals.metric == metric].set_index("model")
    if len(rows) < 2:
        return []
    best = rows.value.idxmax()
    others = rows.drop(best).sort_values("value", ascending=False)
    if rows.reference.iloc[0] == best:
        tied_models = list(others.index[others.verdict == "tied"])
    elif rows.verdict[best] == "tied":
        tied_models = [others.index[0]]
    else:
        tied_models = []
    sentence = f"{best} orders plays best{how} ({metric.upper()} {rows.value[best]:.4f})"
    behind = others.drop(tied_models)
    if len(behind):
        sentence += f", {rows.value[best] - behind.value.iloc[0]:.4f} ahead of {behind.index[0]}"
    if tied_models:
        sentence += f"; it is tied, within noise, with {', '.join(map(str, tied_models))}"
    return [f"{sentence}."]


def describe_metric_outputs(intervals: pd.DataFrame) -> list[str]:
    """Returns sentences that state which output each metric uses."""
    metrics_by_text: dict[str, list[str]] = {}
    for metric, rows in intervals.groupby("metric", sort=False):
        most_common_output = rows.read_out.mode()[0]
        others = rows[rows.read_out != most_common_output].groupby("read_out").model
        exceptions = [f"{name} for {', '.join(map(str, models))}" for name, models in others]
        text = "; ".join([most_common_output, *exceptions])
        metrics_by_text.setdefault(text, []).append(metric)
    return [f"Output used for {', '.join(metrics)}: {text}." for text, metrics in metrics_by_text.items()]
