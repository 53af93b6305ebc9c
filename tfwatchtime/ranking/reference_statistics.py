"""A Ranker's statistics of normal rows, with which the gate compares new rows."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.entity_values import compute_unseen_fraction
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.ranking import dataset_statistics
from tfwatchtime.ranking.dataset_statistics import (
    ColumnValues,
    DatasetStatistics,
    list_id_tracking_features,
    reduce_to_scalars,
)
from tfwatchtime.ranking.validation_predictions import MAX_CHECKED_ROWS, ValidationPredictions

#: A column is time-correlated if its values in neighbouring rows correlate by more than this.
_TIME_CORRELATION_THRESHOLD = 0.8
_MAX_TRAINING_DAYS = 30


@dataclasses.dataclass(frozen=True)
class ReferenceStatistics:
    """New rows pass if they resemble any of `trained`, `before_force` and `latest`.

    Attributes:
        trained: the whole training log, with the labels' statistics of its validation rows.
        before_force: what was `latest` before a forced change, which may be temporary. It is cleared when later
            rows pass.
        latest: the newest rows that the gate accepted, or at first the validation rows.
        time_correlated_columns: the columns whose values correlate with the time, such as the hour.
        training_days: the latest days of the first training log, by day number, for another model to validate.
    """

    trained: DatasetStatistics = dataclasses.field(default_factory=DatasetStatistics)
    before_force: DatasetStatistics | None = None
    latest: DatasetStatistics = dataclasses.field(default_factory=DatasetStatistics)
    time_correlated_columns: list[str] = dataclasses.field(default_factory=list)
    training_days: dict[str, DatasetStatistics] = dataclasses.field(default_factory=dict)

    def list_references(self) -> list[DatasetStatistics]:
        """Returns `trained`, `before_force` and `latest`, oldest first."""
        return list(filter(None, (self.trained, self.before_force, self.latest)))

    def merge_accepted_statistics(self, accepted: DatasetStatistics, *, is_forced: bool) -> ReferenceStatistics:
        """Returns a copy that includes the statistics of later rows that the gate has accepted."""
        before_force = (self.before_force or self.latest) if is_forced else None
        return dataclasses.replace(self, before_force=before_force, latest=self.latest.merge_statistics(accepted))

    def merge_training_statistics(
        self, feature_store: FeatureStore, validation: ValidationPredictions
    ) -> ReferenceStatistics:
        """Returns a copy with the statistics of a training log. Those of columns that the log lacks are kept."""
        log = validation.log
        rows = log.select_splits(*log.parts_in_history).sample_rows(MAX_CHECKED_ROWS).read_rows()
        labels = dataset_statistics.compute_label_statistics(
            validation.rows, validation.outputs, log.extract_targets(validation.rows)
        )
        columns = _extract_all_columns(log, rows)
        trained = DatasetStatistics(labels, dataset_statistics.compute_statistics_by_column(columns))
        for name, fraction in _compute_unseen_fractions(feature_store, log).items():
            trained.columns[name]["unseen"] = fraction
        latest = DatasetStatistics(
            labels, dataset_statistics.compute_statistics_by_column(_extract_all_columns(log, validation.rows))
        )
        return ReferenceStatistics(
            trained=self.latest.merge_statistics(trained),
            latest=self.latest.merge_statistics(latest),
            time_correlated_columns=sorted(
                {*self.time_correlated_columns, *_find_time_correlated_columns(columns, rows)}
            ),
            training_days=self.training_days or _compute_daily_statistics(log, rows),
        )


def _extract_all_columns(log: Log, rows: PlayBatch) -> dict[str, ColumnValues]:
    return dataset_statistics.extract_log_columns(log, rows) | dataset_statistics.join_side_columns(log, rows)


def _compute_daily_statistics(log: Log, rows: PlayBatch) -> dict[str, DatasetStatistics]:
    days = rows.time // DAY
    statistics_by_day = {}
    for day in np.unique(days[rows.time >= MIN_UNIX_TIMESTAMP])[-_MAX_TRAINING_DAYS:]:
        day_rows = rows[days == day]
        statistics_by_day[f"{day:.0f}"] = DatasetStatistics(
            dataset_statistics.compute_watch_time_statistics(day_rows),
            dataset_statistics.compute_statistics_by_column(dataset_statistics.extract_log_columns(log, day_rows)),
        )
    return statistics_by_day


def _compute_unseen_fractions(feature_store: FeatureStore, log: Log) -> dict[str, float]:
    """Returns, by id column, the fraction of the last day's values that are new; nothing for a log of one day."""
    plays = log.select_splits(*log.parts_in_history)
    start, end = plays.time_range
    if not plays.has_dates or end - start < 1.5 * DAY:
        return {}
    return {
        feature.name: compute_unseen_fraction(plays, feature.name, end - DAY)
        for feature in list_id_tracking_features(feature_store)
    }


def _find_time_correlated_columns(columns: Mapping[str, ColumnValues], rows: PlayBatch) -> list[str]:
    """Returns the columns that have similar values in rows of similar times, such as the hour or the weekday.

    Rows with equal times are shuffled, since a file may be sorted by user.
    """
    names = []
    for name, (feature, values, row_indices) in columns.items():
        tie_breakers = np.random.default_rng(0).permutation(len(values))
        values_by_time = reduce_to_scalars(feature, values)[np.lexsort([tie_breakers, rows.time[row_indices]])]
        ranks = pd.Series(pd.factorize(values_by_time, sort=True)[0]).rank().to_numpy()
        # For a lag-1 autocorrelation r, the squared differences of neighbours sum to about 2 (1 - r) n variance.
        max_squared_difference = 2 * (1 - _TIME_CORRELATION_THRESHOLD) * len(ranks) * ranks.var()
        if feature.is_time or np.square(np.diff(ranks)).sum() <= max_squared_difference:
            names.append(name)
    return names
