"""Computes, from arrays, everything that the command `evaluate` reports about a model's predictions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.intervals import DAY, HOUR
from tfwatchtime.evaluation.blends import blend_trade_offs
from tfwatchtime.evaluation.bootstrap import paired_intervals
from tfwatchtime.evaluation.groups import group_columns
from tfwatchtime.evaluation.metric_estimates import estimate_metrics
from tfwatchtime.evaluation.picks import top_picks
from tfwatchtime.evaluation.result import BASELINE_MODEL_NAME, CANDIDATE_MODEL_NAME, Evaluation
from tfwatchtime.evaluation.scored_rows import ScoredRows, add_default_score

_WINDOW_LENGTHS_SECONDS = (HOUR, 6 * HOUR, DAY, 7 * DAY)
_MAX_WINDOW_COUNT = 60
_MIN_WINDOW_COUNT = 4
_TARGET_ROWS_PER_WINDOW = 1000


def analyze(
    predictions: Any,
    watch_time: ArrayLike,
    *,
    against: Any = None,
    duration: ArrayLike | None = None,
    user: ArrayLike | None = None,
    targets: Mapping[str, ArrayLike] | None = None,
    by: Any = None,
    time: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> Evaluation:
    """Evaluates any model's predictions as the command `evaluate` does: with intervals, slices and top picks.

    Args:
        predictions: for `N` rows, as `evaluate` takes them.
        watch_time, duration, user, targets, by, period: `[N]` values, as in `evaluate`.
        against: another model's predictions for the same rows, for a paired comparison.
        time: each row's time, as datetimes or as seconds since 1970, for the metrics over time.

    Returns:
        An `Evaluation`, which a notebook shows with its conclusion first.

    Raises:
        InputError: as `evaluate` does, or if the rows are given as `[B, L]` lists.

    >>> result = analyze([2.0, 9.0, 1.0, 20.0], [1.0, 5.0, 5.0, 30.0], by={"surface": ["a", "b", "a", "b"]})
    >>> result.by["surface"].mae.to_dict()
    {'a': 2.5, 'b': 7.0}
    """
    if np.size(watch_time) != len(np.atleast_1d(watch_time)):
        raise InputError(
            f"analyze takes one row for each play, but `watch_time` has shape {np.shape(watch_time)}. Flatten the "
            "lists, and drop their padding."
        )
    predictions_by_model = {CANDIDATE_MODEL_NAME: predictions}
    if against is not None:
        predictions_by_model[BASELINE_MODEL_NAME] = against
    rows_by_model = {
        name: ScoredRows.from_predictions(model_predictions, watch_time, user=user, targets=targets, period=period)
        for name, model_predictions in predictions_by_model.items()
    }
    rows = rows_by_model[CANDIDATE_MODEL_NAME]
    row_count = len(rows.watch_time)
    durations = np.zeros(row_count) if duration is None else rows.align_column("duration", duration)
    outputs = {name: pd.DataFrame(model_rows.outputs) for name, model_rows in rows_by_model.items()}
    if any("score" in frame for frame in outputs.values()):
        outputs = {name: add_default_score(frame) for name, frame in outputs.items()}

    reference_name = CANDIDATE_MODEL_NAME if against is None else BASELINE_MODEL_NAME
    intervals = paired_intervals(
        outputs,
        rows.watch_time,
        user=rows.user,
        targets=rows.targets,
        period=rows.period,
        against=[reference_name],
        resamples=200,
    )
    groups_by_column = {} if by is None else group_columns(by, np.shape(watch_time))
    over_time = None
    if time is not None:
        over_time = _compute_metrics_over_time(rows_by_model, rows.align_column("time", _to_epoch_seconds(time)))

    candidate_outputs = outputs[CANDIDATE_MODEL_NAME]
    users = np.arange(row_count) if rows.user is None else rows.compute_user_period_codes()
    picks = top_picks(candidate_outputs, rows.watch_time, user=users, duration=durations, targets=rows.targets)
    blends = None
    if "seconds" in candidate_outputs:
        blends = blend_trade_offs(
            candidate_outputs, rows.watch_time, user=users, duration=durations, targets=rows.targets
        )
    return Evaluation(
        overall=intervals[intervals.model == CANDIDATE_MODEL_NAME].set_index("metric").value.to_dict(),
        intervals=intervals,
        by={
            name: _compute_metrics_by_group(rows, groups[rows.valid_mask]) for name, groups in groups_by_column.items()
        },
        over_time=over_time,
        picks=picks,
        blends=blends,
        importance=None,
        predictions=outputs,
        watch_time=rows.watch_time,
        duration=durations,
        notes=[f"Scored on {row_count:,} rows."],
    )


def _compute_metrics_by_group(scored: ScoredRows, groups: pd.Categorical) -> pd.DataFrame:
    metrics_by_group = {
        name: _compute_metric_values(scored.select_rows(groups == name))
        for name in groups.remove_unused_categories().categories
    }
    return pd.DataFrame.from_dict(metrics_by_group, orient="index")


def _compute_metric_values(scored: ScoredRows) -> dict[str, float]:
    return {
        "rows": len(scored.watch_time),
        **{estimate.metric: estimate.value for estimate in estimate_metrics(scored, k=3)},
    }


def _to_epoch_seconds(time: ArrayLike) -> np.ndarray:
    times = pd.Series(time)
    if pd.api.types.is_numeric_dtype(times):
        return times.to_numpy(float)
    return (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()


def _compute_metrics_over_time(
    rows_by_model: Mapping[str, ScoredRows], epoch_seconds: np.ndarray
) -> pd.DataFrame | None:
    """Returns each model's metrics in each time window, or None if all rows are in one window."""
    records = []
    for start_seconds, row_mask in _iterate_time_windows(epoch_seconds):
        for name, rows in rows_by_model.items():
            metrics = _compute_metric_values(rows.select_rows(row_mask))
            records.append({"time": pd.Timestamp(start_seconds, unit="s"), "model": name, **metrics})
    return pd.DataFrame(records) if len(records) > len(rows_by_model) else None


def _iterate_time_windows(epoch_seconds: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
    """Yields each window's start time and row mask. The windows start at the first play's hour, and omit outliers."""
    start, end = np.nanquantile(epoch_seconds, [0.001, 0.999], method="nearest")
    if not 0 <= start <= end < pd.Timestamp.max.timestamp():
        raise InputError(f"time takes datetimes or seconds since 1970; received {end:.3g}.")
    start -= start % HOUR
    window_seconds = _choose_window_seconds(end - start, len(epoch_seconds))
    window_indices = (epoch_seconds - start) // window_seconds
    for index in np.unique(window_indices[(epoch_seconds >= start) & (epoch_seconds <= end)]):
        yield start + index * window_seconds, window_indices == index


def _choose_window_seconds(span_seconds: float, row_count: int) -> float:
    """Returns the shortest standard window length that gives few enough windows, or else an even split of the span."""
    window_limit = min(_MAX_WINDOW_COUNT, max(row_count // _TARGET_ROWS_PER_WINDOW, _MIN_WINDOW_COUNT))
    for window_seconds in _WINDOW_LENGTHS_SECONDS:
        if span_seconds / window_seconds < window_limit:
            return window_seconds
    return span_seconds // window_limit + 1
