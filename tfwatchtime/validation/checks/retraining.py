"""Checks that a retrain was trained on rows like those that the serving model has seen.

These checks read only stored statistics, so they also apply to a model from a staging directory, without its log.
"""

import math

import numpy as np

from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.interaction_query import format_utc_time
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.validation.checks.column_drift import check_columns
from tfwatchtime.validation.checks.data_drift import check_time_gap
from tfwatchtime.validation.checks.label_drift import LabelValidator
from tfwatchtime.validation.result import CheckResult, add_context

#: The few rows by which two logs of the same day differ are not a representative sample of that day.
_MIN_NEW_ROW_FRACTION = 0.1


def find_unseen_days(candidate: RankerState, serving: RankerState) -> list[int]:
    """Returns the retrain's days that are new to the serving model, from the serving model's first day on.

    Day 0 holds the undated plays.
    """
    candidate_store = candidate.model.encoder.get_feature_store()
    serving_store = serving.model.encoder.get_feature_store()
    days, play_counts, shared_counts = candidate_store.count_overlap_by_day(serving_store)
    first_day = np.nan_to_num(serving_store.earliest_time) // DAY
    unseen_days = []
    for day in np.unique(days[(days == 0) | (days >= first_day)]):
        is_day = days == day
        if shared_counts[is_day].sum() <= (1 - _MIN_NEW_ROW_FRACTION) * play_counts[is_day].sum():
            unseen_days.append(int(day))
    return unseen_days


def check_retraining_data(candidate: RankerState, serving: RankerState, serving_name: str) -> list[CheckResult]:
    """Checks a retrain's timestamps, each of its days that is new to the serving model, and its latest rows."""
    store = candidate.model.encoder.get_feature_store()
    serving_time = serving.model.encoder.get_feature_store().latest_time
    start_time = serving_time if math.isfinite(serving_time) else store.latest_time
    gap_failures = check_time_gap(candidate, store.compute_max_gap_days(start_time), store.latest_time)
    drift_failures = _check_unseen_days(candidate, serving) or _check_latest_rows(candidate, serving, serving_name)
    return gap_failures + drift_failures


def _check_unseen_days(candidate: RankerState, serving: RankerState) -> list[CheckResult]:
    """Returns the failures of the first day that has any."""
    references = serving.metadata.reference_statistics.list_references()
    for day in find_unseen_days(candidate, serving):
        statistics = candidate.metadata.reference_statistics.training_days.get(str(day))
        if statistics is None:
            continue
        failures = check_columns(serving, references, statistics.columns)
        failures += LabelValidator(serving, references).check_mean_watch_time(statistics.labels)
        if failures:
            date = format_utc_time(day * DAY)[:10]
            return add_context(failures, f"Data check failed: the training rows of {date} (UTC) look invalid")
    return []


def _check_latest_rows(candidate: RankerState, serving: RankerState, serving_name: str) -> list[CheckResult]:
    references = serving.metadata.reference_statistics.list_references()
    failures = check_columns(serving, references, candidate.metadata.reference_statistics.latest.columns)
    context = f"Data check failed: the new model's latest rows differ from those that {serving_name} has seen"
    return add_context(failures, context)
