"""Paired bootstrap confidence intervals over users, which separate real differences from noise."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.names import to_name_list
from tfwatchtime.evaluation.metric_estimates import MetricEstimate, estimate_metrics
from tfwatchtime.evaluation.scored_rows import ScoredRows

_INTERVAL_PERCENTILES = (2.5, 97.5)
_COLUMNS = ["model", "metric", "read_out", "value", "low", "high", "reference", "gap", "gap_low", "gap_high", "verdict"]

#: One metric's estimates by model name, with one for each run.
_EstimatesByModel = dict[str, list[MetricEstimate]]


def paired_intervals(
    predictions: Mapping[str, Any],
    watch_time: ArrayLike,
    *,
    duration: ArrayLike | None = None,
    user: ArrayLike | None = None,
    targets: Mapping[str, ArrayLike] | None = None,
    period: ArrayLike | None = None,
    k: int = 3,
    against: list[str] | None = None,
    resamples: int = 400,
    seed: int = 0,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """Computes each model's metrics with 95% intervals, and its gap to the best on the same resamples of users.

    Args:
        predictions: by model name, as `evaluate` takes them. For a tuple of several runs, each metric is the mean over
            the runs.
        watch_time, duration, user, targets, period, k, mask, sample_weight: as in `evaluate`. Without users, rows are
            resampled.
        against: the models that may be the reference, which the others are compared with. By default, all.
        resamples: the number of bootstrap resamples.
        seed: the random seed of the resamples.

    Returns:
        A table of `model`, `metric`, `read_out` (the output that the metric used), `value`, `low`, `high`; `reference`
        (the best model); `gap`, `gap_low`, `gap_high`, where above 0 is better than the reference; and `verdict`:
        "best", "tied" (the gap's interval includes 0), "behind" or "ahead". A ratio or a coverage is better when nearer
        its target.

    Raises:
        InputError: as `evaluate` does, or if `against` names a model that has no predictions.
    """
    against = list(to_name_list(against or ()))
    if not predictions or set(against) - set(predictions):
        raise InputError(
            "`predictions` must contain at least one model, and every model in `against`; received the models "
            f"{list(predictions)} and against={against}."
        )
    estimates: dict[str, _EstimatesByModel] = {}
    for model, runs in predictions.items():
        for run in runs if isinstance(runs, tuple) else [runs]:
            scored = ScoredRows.from_predictions(
                run, watch_time, duration, user, mask=mask, sample_weight=sample_weight, targets=targets, period=period
            )
            for estimate in estimate_metrics(scored, k):
                estimates.setdefault(estimate.metric, {}).setdefault(model, []).append(estimate)
    unit_count = len(scored.watch_time) if scored.user is None else scored.user.max() + 1
    samples = _bootstrap_metrics(estimates, unit_count, resamples, np.random.default_rng(seed))

    records = []
    for metric, estimates_by_model in estimates.items():
        values = {model: np.mean([run.value for run in runs]) for model, runs in estimates_by_model.items()}
        eligible_models = [model for model in values if model in against] or list(values)
        reference = max(eligible_models, key=lambda model: _to_higher_is_better(metric, values[model]))
        for model, runs in estimates_by_model.items():
            low, high = np.nanpercentile(samples[metric, model], _INTERVAL_PERCENTILES)
            gap = _compute_gap(metric, values[model], values[reference])
            gap_samples = _compute_gap(metric, samples[metric, model], samples[metric, reference])
            gap_low, gap_high = np.nanpercentile(gap_samples, _INTERVAL_PERCENTILES)
            verdict = "best" if model == reference else _classify_gap(gap_low, gap_high)
            records.append(
                (model, metric, runs[0].read_out, values[model], low, high, reference, gap, gap_low, gap_high, verdict)
            )
    return pd.DataFrame(records, columns=_COLUMNS)


def _bootstrap_metrics(
    estimates: dict[str, _EstimatesByModel], unit_count: int, resample_count: int, rng: np.random.Generator
) -> dict[tuple[str, str], np.ndarray]:
    """Returns the resampled values by (metric, model). All share the same resamples of the users or rows."""
    samples = {(metric, model): np.empty(resample_count) for metric, models in estimates.items() for model in models}
    for index in range(resample_count):
        counts = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count).astype(float)
        for (metric, model), values in samples.items():
            values[index] = np.mean([run.compute_resampled_value(counts) for run in estimates[metric][model]])
    return samples


def _classify_gap(gap_low: float, gap_high: float) -> str:
    """Returns the verdict for the confidence interval of a model's gap to the reference."""
    if gap_low > 0:
        return "ahead"
    return "behind" if gap_high < 0 else "tied"


def _compute_gap(metric: str, value: Any, reference_value: Any) -> Any:
    """Returns how much better `value` is than `reference_value`, for two numbers or two arrays."""
    return _to_higher_is_better(metric, value) - _to_higher_is_better(metric, reference_value)


def _to_higher_is_better(metric: str, value: Any) -> Any:
    """Returns `value` transformed so that higher is better: an error, or a distance from the ideal, is negated."""
    if metric == "ratio":
        return -abs(value - 1)
    if metric.startswith("coverage_"):
        return -abs(value - int(metric.removeprefix("coverage_")) / 100)
    return -value if metric in ("mae", "rmse", "crps") else value
