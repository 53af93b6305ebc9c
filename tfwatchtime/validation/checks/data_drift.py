"""Checks that the rows and side tables which are new to a model resemble those that it has already seen."""

import numpy as np
import pandas as pd

from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery, format_utc_time
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP, MISSING_VALUE_BY_KIND
from tfwatchtime.ranking import dataset_statistics
from tfwatchtime.ranking.dataset_statistics import DatasetStatistics, Statistics
from tfwatchtime.ranking.predictor import predict_outputs
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.ranking.validation_predictions import MAX_CHECKED_ROWS
from tfwatchtime.validation.checks.column_drift import check_columns, check_partial_table_columns
from tfwatchtime.validation.checks.label_drift import LabelValidator
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus, add_context

#: Days are merged until they have this many rows. Fewer rows are checked too, but do not become the reference.
_MIN_ROWS_PER_PERIOD = 200
#: A history is stale for rows that are more than this much later than its latest play.
_STALE_HISTORY_SECONDS = 2 * DAY
_MAX_GAP_DAYS = 7


def check_time_gap(candidate: RankerState, max_step_days: int, end_time: float) -> list[CheckResult]:
    """Fails for timestamps far in the future, which would decay the history and every correctly dated later play.

    `max_step_days` is the longest step between consecutive days with plays, among the plays up to `end_time`.
    """
    gap_days = max_step_days - 1
    if gap_days <= _MAX_GAP_DAYS:
        return []
    time_column = candidate.model.encoder.layout.columns.time
    failure = CheckResult(
        check=CheckName.TIME_GAP,
        status=CheckStatus.FAILED,
        subject=str(time_column),
        observed=gap_days,
        threshold=_MAX_GAP_DAYS,
        message=f"Clock check failed: {time_column!r} jumps ahead to {format_utc_time(end_time)}, with a gap of "
        f"{gap_days} days without a play (the limit is {_MAX_GAP_DAYS}). The history decays with time, so incorrect "
        "timestamps would weaken it. Check the timestamps, or add the missing days.",
    )
    return [failure]


class DriftValidator:
    """Checks logs against a baseline, in order. A period passes if it is close to the previous one, as slow drift is.

    Attributes:
        reference_statistics: the reference for later rows, if all rows that were checked are accepted.
        latest_label_statistics: the baseline's label statistics on the latest period.
    """

    def __init__(self, baseline: RankerState) -> None:
        self._baseline = baseline
        self._feature_store = baseline.model.encoder.get_feature_store()
        self._has_failed = False
        self.reference_statistics = baseline.metadata.reference_statistics
        self.latest_label_statistics: Statistics = {}

    def check_plays(self, log: Log, plays: InteractionQuery) -> list[CheckResult]:
        """Checks each day separately, as valid days would mask an invalid one. Reports the first period that fails."""
        rows = plays.sample_rows(MAX_CHECKED_ROWS).read_rows()
        outputs = predict_outputs(self._baseline.model, [rows.features])
        results = self._report_incomplete_reference()
        first_failures: list[CheckResult] = []
        for mask in _compute_period_masks(rows.time):
            failures = self._check_period(log, rows[mask], outputs[mask])
            if failures and not first_failures:
                context = f"Data check failed: the {_format_row_time_range(rows.time[mask])} look invalid"
                first_failures = add_context(failures, context)
        if first_failures:
            return results + first_failures
        ratio, xauc = self.latest_label_statistics["ratio"], self.latest_label_statistics["xauc"]
        success = CheckResult(
            check=CheckName.NEW_ROWS,
            status=CheckStatus.PASSED,
            observed=len(plays),
            message=f"The {len(plays):,} new rows passed the data checks. On the latest of them, the model predicted "
            f"{ratio:.2f} times the total watch time, with XAUC {xauc:.3f}.",
        )
        return [*results, success]

    def check_side_tables(self, log: Log) -> list[CheckResult]:
        """Checks the side values as joined to the log's plays, since rows without plays may legitimately differ."""
        rows = log.select_splits(*log.parts_in_history).sample_rows(MAX_CHECKED_ROWS).read_rows()
        joined_columns = dataset_statistics.compute_statistics_by_column(
            dataset_statistics.join_side_columns(log, rows)
        )
        unjoined_columns = {}
        for key, table, features in dataset_statistics.iterate_side_tables(log):
            for name, feature in features.items():
                if name not in joined_columns and len(table[key]):
                    unjoined_columns[name] = dataset_statistics.compute_column_statistics(feature, table[feature.name])
        references = self.reference_statistics.list_references()
        failures = check_columns(self._baseline, references, joined_columns)
        failures += check_partial_table_columns(self._baseline, references, unjoined_columns)
        if failures:
            self._update_reference(DatasetStatistics(columns=unjoined_columns | joined_columns), has_failed=True)
            return add_context(failures, "Data check failed: a side table looks invalid")
        if len(rows) >= _MIN_ROWS_PER_PERIOD:
            self._update_reference(DatasetStatistics(columns=joined_columns), has_failed=False)
        message = "The side tables passed the data checks."
        return [CheckResult(check=CheckName.SIDE_TABLES, status=CheckStatus.PASSED, message=message)]

    def _report_incomplete_reference(self) -> list[CheckResult]:
        if any("rows" in column for column in self.reference_statistics.latest.columns.values()):
            return []
        message = (
            "The model comes from an older tfwatchtime that saved few statistics of its inputs, so these rows become "
            "the reference for later checks."
        )
        return [CheckResult(check=CheckName.NEW_ROWS, status=CheckStatus.INFO, message=message)]

    def _check_period(self, log: Log, rows: PlayBatch, outputs: pd.DataFrame) -> list[CheckResult]:
        """Returns the failures in one period, and updates the reference statistics with it."""
        is_stale = bool(np.median(rows.time) > self._feature_store.latest_time + _STALE_HISTORY_SECONDS)
        targets = log.extract_targets(rows)
        labels = dataset_statistics.compute_label_statistics(rows, outputs, targets)
        columns = dataset_statistics.compute_statistics_by_column(dataset_statistics.extract_log_columns(log, rows))
        if not is_stale:
            for name, fraction in self._compute_unseen_fractions(rows).items():
                columns[name]["unseen"] = fraction
        references = self.reference_statistics.list_references()
        label_validator = LabelValidator(self._baseline, references)
        ranking_failures = label_validator.check_ranking(labels, is_stale=is_stale)
        failures = [
            *check_columns(self._baseline, references, columns),
            *label_validator.check_total_watch_time(labels, rows.watch_time, outputs.seconds.to_numpy(float)),
            *ranking_failures,
            *label_validator.check_target_rates(targets, outputs),
        ]
        self.latest_label_statistics = labels
        if failures or len(rows) >= _MIN_ROWS_PER_PERIOD:
            failed_metrics = {failure.subject for failure in ranking_failures}
            next_labels = label_validator.compute_next_reference(labels, failed_metrics)
            self._update_reference(DatasetStatistics(next_labels, columns), has_failed=bool(failures))
        return failures

    def _compute_unseen_fractions(self, rows: PlayBatch) -> dict[str, float]:
        fractions = {}
        for feature in dataset_statistics.list_id_tracking_features(self._feature_store):
            values = rows.features[feature.name]
            is_present = values != MISSING_VALUE_BY_KIND[feature.kind]
            is_unseen = is_present & ~self._feature_store.is_known_value(feature.name, values)
            fractions[feature.name] = float(is_unseen.mean())
        return fractions

    def _update_reference(self, statistics: DatasetStatistics, *, has_failed: bool) -> None:
        self._has_failed |= has_failed
        self.reference_statistics = self.reference_statistics.merge_accepted_statistics(
            statistics, is_forced=self._has_failed
        )


def _compute_period_masks(times: np.ndarray) -> list[np.ndarray]:
    """Returns a row mask for each period, oldest first. Days count back from the last row; undated rows are one."""
    end_time = np.quantile(times, 0.999, method="nearest")
    if end_time < MIN_UNIX_TIMESTAMP:
        return [np.ones(len(times), bool)]
    row_ages = np.maximum((end_time - times) // DAY, 0)
    ages, row_counts = np.unique(row_ages, return_counts=True)
    period_start_ages = [0.0]
    period_row_count, remaining_row_count = 0, len(times)
    for age, row_count in zip(ages, row_counts, strict=True):
        period_row_count += row_count
        remaining_row_count -= row_count
        if min(period_row_count, remaining_row_count) >= _MIN_ROWS_PER_PERIOD:
            period_start_ages.append(age + 1)
            period_row_count = 0
    period_numbers = np.searchsorted(period_start_ages, row_ages, side="right")
    return [period_numbers == number for number in range(len(period_start_ages), 0, -1)]


def _format_row_time_range(times: np.ndarray) -> str:
    start_time, end_time = np.quantile(times, [0.001, 0.999], method="nearest")
    if start_time >= MIN_UNIX_TIMESTAMP:
        return f"new rows from {format_utc_time(start_time)} to {format_utc_time(end_time)}"
    return "new rows"
