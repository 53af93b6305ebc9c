"""Finding a feature that leaks a label, as one that is logged after the play does."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features.feature_store import FeatureStore

#: On KuaiRand, a click explains about 0.7 of the variance, and no valid feature comes near half.
_MAX_EXPLAINED_VARIANCE = 0.5
#: A feature that explains no more than the user's or the item's id may be an attribute of that entity.
_ID_VARIANCE_MARGIN = 0.1
_SAMPLE_ROWS = 20_000
_MIN_SAMPLE_ROWS = 200
_QUANTILE_BIN_COUNT = 16


def validate_no_label_leakage(feature_store: FeatureStore, log: Log, known_before: Collection[str]) -> None:
    """Raises `InputError` if one feature explains most of a target, or of the watch time's rank by duration bucket."""
    schema = log.schema
    exempt_columns = set(map(normalize_column_name, known_before))
    features = [*schema.features, *(feature for side in schema.sides for feature in side.features)]
    unknown_columns = exempt_columns - {normalize_column_name(feature.name) for feature in features}
    if unknown_columns:
        raise InputError(Option("known_before"), f" names {min(unknown_columns)!r}, which is not a feature.")
    feature_store.validate_no_list_leakage(log.select_splits("train"), known_before)
    rows = log.select_splits("train").sample_rows(_SAMPLE_ROWS).read_rows()
    if len(rows) < _MIN_SAMPLE_ROWS:
        return
    bucket = feature_store.spec.table.bucket(rows.duration)
    codes_by_feature = {
        name: pd.factorize(values)[0]
        for name, values in _iterate_discretized_features(feature_store, rows)
        if normalize_column_name(name) not in exempt_columns
    }
    id_codes = [pd.factorize(rows.features[name])[0] for name in (schema.user, schema.item) if name]
    labels = {"the variance in watch time rank": pd.Series(rows.watch_time).groupby(bucket).rank(pct=True)}
    labels |= {
        f"the variance in {name!r}": pd.Series(target_labels)
        for name, target_labels in zip(log.columns.targets, rows.targets.T, strict=True)
    }
    for label, values in labels.items():
        residuals = (values - values.groupby(bucket).transform("mean")).fillna(0).to_numpy()
        id_thresholds = [
            _compute_explained_variance(residuals, codes, bucket) + _ID_VARIANCE_MARGIN for codes in id_codes
        ]
        threshold = max([_MAX_EXPLAINED_VARIANCE, *id_thresholds])
        explained_fractions = {
            name: _compute_explained_variance(residuals, codes, bucket) for name, codes in codes_by_feature.items()
        }
        leaks = [
            f"{name!r} alone explains {fraction:.0%}"
            for name, fraction in explained_fractions.items()
            if fraction > threshold
        ]
        if leaks:
            raise InputError(
                f"{' and '.join(leaks)} of {label}. This looks like a label leak from a column that is logged after "
                "the play. Remove it, or make it one of the ", Option("targets"),
                ". If it is known before the play, name it in ", Option("known_before"), ".",
            )  # fmt: skip


def _iterate_discretized_features(feature_store: FeatureStore, rows: PlayBatch) -> Iterator[tuple[str, np.ndarray]]:
    """Yields as categories the log's features, the side tables' numbers, and whether the item is in each sequence."""
    columns = feature_store.spec.columns
    for column in columns.select_by_kind(None, FeatureKind.NUMBER):
        yield column.feature.name, _bucketize_by_rank(rows.features[column.feature.name])
    inputs = feature_store.join_side_tables(rows.features)
    for side_index in range(len(feature_store.spec.schema.sides)):
        ranks = inputs.gather_side_column(side_index, "numbers").numpy()
        for i, column in enumerate(columns.select_by_kind(side_index, FeatureKind.NUMBER)):
            yield column.feature.name, _bucketize_by_rank(ranks[:, i])
    for column in columns.select_categorical(None):
        if column not in (columns.user, columns.item):
            yield column.feature.name, rows.features[column.feature.name]
    if columns.sequences:
        is_in_sequence = np.concatenate(
            [_is_item_in_sequences(feature_store, chunk) for chunk in feature_store.split_batch(rows)]
        )
        yield from ((column.feature.name, is_in_sequence[:, i]) for i, column in enumerate(columns.sequences))


def _bucketize_by_rank(numbers: np.ndarray) -> np.ndarray:
    method = "dense" if len(set(numbers)) <= _QUANTILE_BIN_COUNT else "min"
    ranks = pd.Series(numbers).rank(method=method, pct=True).fillna(-1)
    return np.floor(ranks.to_numpy() * _QUANTILE_BIN_COUNT)


def _is_item_in_sequences(feature_store: FeatureStore, rows: PlayBatch) -> np.ndarray:
    """Returns `[B, sequences]` booleans: whether the row's item is in each of its sequences."""
    inputs = feature_store.join_side_tables(rows.features)
    item_keys = inputs.get_id_keys(feature_store.spec.columns[str(feature_store.spec.schema.item)])
    sequences = inputs.sequence_batch
    matches = sequences.compute_match_features(item_keys[:, None], sequences.item_keys[:, None], [0])
    return matches.numpy() > 0


def _compute_explained_variance(label: np.ndarray, codes: np.ndarray, bucket: np.ndarray) -> float:
    """Returns the fraction of the variance of `label` that leave-one-out group means explain.

    Rows are grouped by `codes`, or by `codes` and duration `bucket`, whichever explains more.
    """
    errors = []
    for groups in (codes, pd.factorize(codes * 1000 + bucket)[0]):
        leave_one_out_means = (np.bincount(groups, label)[groups] - label) / np.bincount(groups)[groups]
        errors.append(np.mean((label - leave_one_out_means) ** 2))
    return float(1 - min(errors) / np.mean(label**2)) if label.any() else 0.0
