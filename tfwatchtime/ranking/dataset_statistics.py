"""Statistics of rows, with which the gate distinguishes normal from corrupt data. They hold no id and no text."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfwatchtime.data.batch import Features, PlayBatch
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import MISSING_VALUE_BY_KIND, FeatureKind, FeatureSpec
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.ranking.validation_predictions import compute_metrics_by_name

Statistics = dict[str, float]

#: A side table that covers a smaller fraction of the plays, such as one of new videos, is not representative.
_MIN_SIDE_TABLE_COVERAGE = 0.5


@dataclasses.dataclass(frozen=True)
class DatasetStatistics:
    """The statistics of some rows. Any statistic may be absent.

    Attributes:
        labels: the result of `compute_label_statistics`.
        columns: by name, the result of `compute_column_statistics`; and `unseen`, the fraction of unseen values.
    """

    labels: Statistics = dataclasses.field(default_factory=dict)
    columns: dict[str, Statistics] = dataclasses.field(default_factory=dict)

    def merge_statistics(self, later: DatasetStatistics) -> DatasetStatistics:
        """Returns these statistics, overridden by those of `later`. Columns that `later` lacks are kept."""
        return DatasetStatistics(self.labels | later.labels, self.columns | later.columns)


class ColumnValues(NamedTuple):
    """A column's values, and the rows of a batch that they belong to."""

    feature: FeatureSpec
    values: np.ndarray
    row_indices: np.ndarray


def compute_watch_time_statistics(rows: PlayBatch) -> Statistics:
    """Returns the number of `rows`, their `mean` watch time, and the fraction that are `zeros`."""
    return {"rows": len(rows), "mean": float(rows.watch_time.mean()), "zeros": float(np.mean(rows.watch_time == 0))}


def compute_label_statistics(rows: PlayBatch, outputs: pd.DataFrame, targets: Mapping[str, np.ndarray]) -> Statistics:
    """Returns statistics of how well a model's outputs fit the rows' labels.

    In addition to those of `compute_watch_time_statistics`, `ratio` is the predicted total divided by the true one, and
    `ratio_<target>` likewise. An `auc_<target>` is as noisy as an `xauc` of `rows_of_auc_<target>` rows.
    """
    metrics = compute_metrics_by_name(outputs, rows.watch_time, targets=targets)
    statistics = compute_watch_time_statistics(rows) | {
        "ratio": float(outputs.seconds.to_numpy(float).sum() / max(rows.watch_time.sum(dtype=float), 1e-9)),
        "xauc": metrics.get("xauc", 0.5),
    }
    for name, labels in targets.items():
        predicted_total = outputs[f"p_{name}"][np.isfinite(labels)].sum()
        statistics[f"ratio_{name}"] = float((predicted_total + 1) / (np.nansum(labels) + 1))
        if f"auc_{name}" in metrics:
            statistics[f"auc_{name}"] = metrics[f"auc_{name}"]
            statistics[f"rows_of_auc_{name}"] = float(1 / (1 / np.sum(labels == 1) + 1 / np.sum(labels == 0)))
    return statistics


def compute_statistics_by_column(columns: Mapping[str, ColumnValues]) -> dict[str, Statistics]:
    """Returns `compute_column_statistics` for each column that is not empty."""
    return {
        name: compute_column_statistics(column.feature, column.values)
        for name, column in columns.items()
        if len(column.values)
    }


def compute_column_statistics(feature: FeatureSpec, values: np.ndarray) -> Statistics:
    """Returns the statistics of one column.

    `missing` and `top` are the fractions of the rows that have no value, and that have the most common one. A number
    has its `median` and `spread`, the standard deviation. Of its `nonzero` values, `size` is the median logarithm of
    the magnitudes, and `size_spread` their standard deviation. A vector is represented by its norm.
    """
    values = reduce_to_scalars(feature, values)
    is_number = values.dtype.kind == "f"
    present = values[np.isfinite(values) if is_number else values != MISSING_VALUE_BY_KIND[feature.kind]]
    statistics = {"rows": len(values), "missing": 1 - len(present) / len(values)}
    if len(present) and feature.kind != FeatureKind.VECTOR:
        statistics["top"] = np.bincount(pd.factorize(present)[0]).max() / len(values)
    if len(present) and is_number:
        statistics |= {"median": np.median(present), "spread": present.std()}
    if is_number and present.any():
        log_magnitudes = np.log(np.abs(present[present != 0]))
        statistics |= {
            "nonzero": len(log_magnitudes),
            "size": np.median(log_magnitudes),
            "size_spread": log_magnitudes.std(),
        }
    return {name: float(value) for name, value in statistics.items()}


def extract_log_columns(log: Log, rows: PlayBatch) -> dict[str, ColumnValues]:
    """Returns the log's inputs and targets. The duration is in seconds, even if it comes from a side table."""
    row_indices = np.arange(len(rows))
    columns = {feature.name: (feature, rows.features[feature.name]) for feature in log.schema.features}
    if log.schema.duration:
        seconds = np.where(rows.duration > 0, rows.duration, np.nan)
        columns[log.schema.duration] = FeatureSpec(log.schema.duration, FeatureKind.NUMBER), seconds
    columns |= {
        name: (FeatureSpec(name, FeatureKind.NUMBER), labels) for name, labels in log.extract_targets(rows).items()
    }
    return {name: ColumnValues(feature, values, row_indices) for name, (feature, values) in columns.items()}


def join_side_columns(log: Log, rows: PlayBatch) -> dict[str, ColumnValues]:
    """Returns the columns of the log's side tables that cover most of `rows`, joined to those rows."""
    columns: dict[str, ColumnValues] = {}
    for key, table, features in iterate_side_tables(log):
        side_row_indices = pd.Index(table[key]).get_indexer(rows.features[key])
        matched_rows = np.flatnonzero(side_row_indices >= 0)
        if len(matched_rows) >= _MIN_SIDE_TABLE_COVERAGE * len(rows):
            for name, feature in features.items():
                columns[name] = ColumnValues(feature, table[feature.name][side_row_indices[matched_rows]], matched_rows)
    return columns


def iterate_side_tables(log: Log) -> Iterator[tuple[str, Features, dict[str, FeatureSpec]]]:
    """Yields each of the log's side tables: its key, its columns, and its features by names such as "item.author"."""
    for side_index, (side, table) in enumerate(zip(log.schema.sides, log.side_tables, strict=True)):
        if table is not None:
            features = list(side.features)
            if side_index == log.schema.duration_side:
                features.append(FeatureSpec(str(log.schema.duration), FeatureKind.NUMBER))
            yield side.key, table, {f"{side.key}.{feature.name}": feature for feature in features}


def list_id_tracking_features(feature_store: FeatureStore) -> list[FeatureSpec]:
    """Returns the log's scalar columns in which the model can distinguish known values from unseen ones."""
    spec = feature_store.spec
    categories = [feature for feature in spec.schema.features if feature.is_single_category]
    return [feature for feature in categories if spec.has_history(feature.name) or feature.name in spec.embedded]


def reduce_to_scalars(feature: FeatureSpec, values: np.ndarray) -> np.ndarray:
    """Returns one value for each row. The result is a float array exactly if the feature is a number or a vector."""
    if feature.kind == FeatureKind.VECTOR:
        return np.linalg.norm(values.astype(float), axis=1)
    return values.astype(float) if feature.kind == FeatureKind.NUMBER else values
