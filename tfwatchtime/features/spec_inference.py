"""Infers an `EncoderSpec` from a sample of the training rows."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY, hash_key_pairs
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.data.time_windows import TimeWindows, compute_time_resolution
from tfwatchtime.features.columns import Column, ColumnSet
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import compute_column_keys, compute_duration_steps
from tfwatchtime.features.keys import compute_keys, parse_key_lists
from tfwatchtime.features.options import EncoderOptions
from tfwatchtime.features.vocabulary import MAX_VOCABULARY
from tfwatchtime.table import Table

if TYPE_CHECKING:
    from tfwatchtime.data.log import Log

DEFAULT_HALF_LIFE_DAYS = 14
_PRIOR_PLAYS = 10.0
#: A new video is average, while one that the feed has tried and dropped is poor. A network learns to separate the
#: two slowly if their rates are adjacent.
_KNOWN_ITEM_RATE_OFFSET = 3.0
#: An id's embedding is used once it has had this fraction of the plays that qualify it for one.
_EMBEDDING_ACTIVATION_FRACTION = 1 / 3
_MAX_LOW_CARDINALITY = 32
#: A value of a low-cardinality column gets an embedding if it has this many rows in the sample.
_MIN_VALUE_ROW_COUNT = 5
_MAX_HISTORIES = 24
_MAX_USER_PAIRS = 8
_MAX_CONTEXTS = 4
_MAX_MATCHED_COLUMNS = 4


class ValueCounts(NamedTuple):
    """A column's distinct keys, the number of sample rows that have each, and the number that have an empty value."""

    keys: np.ndarray
    counts: np.ndarray
    empty_row_count: float


@dataclasses.dataclass(frozen=True)
class InferredSpec:
    """A spec, and the keys and counts of the values that are frequent enough for an embedding."""

    spec: EncoderSpec
    frequent_keys: np.ndarray
    frequent_counts: np.ndarray


def infer_encoder_spec(log: Log, sample: PlayBatch, options: EncoderOptions) -> InferredSpec:
    """Decides which columns get an embedding or a history, and how the history measures time."""
    columns = ColumnSet(log.schema)
    plays = log.select_splits("train")
    value_counts = {column: _count_values(column, columns, log, sample) for column in columns.categorical}
    counts = {
        column: value_counts[column].counts
        for column in value_counts
        if not _is_redundant_with_id(column, columns, value_counts)
    }
    plays_per_sample_row = len(plays) / len(sample)
    sample_threshold = options.embedding_rows / plays_per_sample_row
    min_counts = {column: _compute_min_embedding_rows(counts[column], sample_threshold) for column in counts}
    embedded = [
        column
        for column in counts
        if column != columns.duration_step and counts[column].max(initial=0) >= min_counts[column]
    ]
    varied = [column for column in counts if _is_varied(counts[column])]
    contexts = _select_context_columns(counts)
    histories = _select_history_crosses(columns, counts, varied, contexts)
    matched = [column for column in varied if column.side is not None and column.group == "item"][:_MAX_MATCHED_COLUMNS]
    activation_counts = {
        column.name: _EMBEDDING_ACTIVATION_FRACTION * min_counts[column] * plays_per_sample_row
        for column in embedded
        if column.slots == 1 and [column] in histories
    }
    with_empty_values = [column for column in counts if value_counts[column].empty_row_count >= _MIN_VALUE_ROW_COUNT]
    frequent_keys, frequent_counts = _collect_frequent_values(embedded, value_counts, min_counts)

    bucket_count = options.duration_buckets or int(np.clip(len(plays) // 6000, 10, 64))
    table = Table.fit(log.plays(), duration_buckets=bucket_count, bins=options.bins, max_ratio=options.max_ratio)
    config = {
        "layout": log.layout.get_config(),
        "table_config": table.get_config(),
        "half_life": _compute_half_life(plays, options),
        "grid": _compute_time_windows(plays, options),
        "embedded": [column.name for column in embedded],
        "vocabulary": min(len(frequent_keys), MAX_VOCABULARY),
        "embedded_after": activation_counts,
        "histories": [[column.name for column in cross] for cross in histories],
        "prior_plays": _PRIOR_PLAYS,
        "known_step": _KNOWN_ITEM_RATE_OFFSET,
        "contexts": [column.name for column in contexts],
        "matched": [column.name for column in matched],
        "with_empty_cells": [column.name for column in with_empty_values],
    }
    return InferredSpec(EncoderSpec.from_config(config), frequent_keys, frequent_counts)


def _count_values(column: Column, columns: ColumnSet, log: Log, sample: PlayBatch) -> ValueCounts:
    """Counts the values of `column`. A side row is read once, and weighted by the sample rows that join it."""
    if column == columns.duration_step:
        return ValueCounts(*np.unique(compute_duration_steps(tf.constant(sample.duration)), return_counts=True), 0)
    if column.side is None:
        table = sample.features
        weights = np.ones(len(sample))
    else:
        key = log.schema.sides[column.side].key
        table = log.side_tables[column.side] or {}
        weights = _count_occurrences(compute_keys(table[key]).numpy(), compute_keys(sample.features[key]).numpy())
    is_joined = weights > 0
    weights = weights[is_joined]
    values = table[column.feature.name][is_joined]
    if column.feature.kind == FeatureKind.LIST:
        lists = parse_key_lists(values, column.feature.separators)[:, : column.slots]
    else:
        keys = compute_column_keys(column, {column.feature.name: values})
        lists = tf.RaggedTensor.from_tensor(keys, padding=tf.constant(MISSING_KEY, tf.int64))
    lengths = lists.row_lengths().numpy()
    distinct_keys, indices = np.unique(lists.values, return_inverse=True)
    counts = np.bincount(indices, np.repeat(weights, lengths))
    return ValueCounts(distinct_keys, counts, weights[lengths == 0].sum())


def _count_occurrences(keys: np.ndarray, observed_keys: np.ndarray) -> np.ndarray:
    sorted_keys = np.sort(observed_keys)
    return np.searchsorted(sorted_keys, keys, side="right") - np.searchsorted(sorted_keys, keys, side="left")


def _is_redundant_with_id(column: Column, columns: ColumnSet, value_counts: dict[Column, ValueCounts]) -> bool:
    """Returns whether a side column nearly identifies its row, as the author does if each has one video."""
    if column.side is None or column.slots > 1:
        return False
    id_column = columns[columns.schema.sides[column.side].key]
    return len(value_counts[column].keys) > max(0.8 * len(value_counts[id_column].keys), 1000)


def _is_varied(counts: np.ndarray) -> bool:
    """Returns whether no value has 90% of the rows."""
    return len(counts) > 0 and counts.max() < 0.9 * counts.sum()


def _compute_min_embedding_rows(counts: np.ndarray, high_cardinality_threshold: float) -> float:
    """Returns the number of sample rows that a value needs for its own embedding."""
    threshold = max(high_cardinality_threshold, 3)
    return threshold if len(counts) > 4 * _MAX_LOW_CARDINALITY else min(threshold, _MIN_VALUE_ROW_COUNT)


def _collect_frequent_values(
    embedded: list[Column], value_counts: dict[Column, ValueCounts], min_counts: dict[Column, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the vocabulary keys and the counts of the values that reach their column's `min_counts`."""
    keys, counts = [np.zeros(0, np.int64)], [np.zeros(0)]
    for salt, column in enumerate(embedded, 1):
        values = value_counts[column]
        is_frequent = values.counts >= min_counts[column]
        keys.append(hash_key_pairs(values.keys[is_frequent], salt))
        counts.append(values.counts[is_frequent])
    return np.concatenate(keys), np.concatenate(counts)


def _select_context_columns(counts: dict[Column, np.ndarray]) -> list[Column]:
    """Returns the log's low-cardinality columns, such as the surface that a video was shown on."""
    candidates = [column for column in counts if column.side is None and column.group == "both" and column.slots == 1]
    return [column for column in candidates if 1 < len(counts[column]) <= _MAX_LOW_CARDINALITY][:_MAX_CONTEXTS]


def _select_history_crosses(
    columns: ColumnSet, counts: dict[Column, np.ndarray], varied: list[Column], contexts: list[Column]
) -> list[list[Column]]:
    """Returns the ids, the user with each varied column, the item with each context, and high-cardinality columns."""
    ids = [column for column in dict.fromkeys((columns.user, columns.item)) if column]
    crosses = [[column] for column in ids]
    if columns.user:
        crosses += [[columns.user, column] for column in varied if column.group != "user"][:_MAX_USER_PAIRS]
    if columns.item:
        crosses += [[columns.item, column] for column in contexts]
    crosses += [[column] for column in counts if len(counts[column]) > _MAX_LOW_CARDINALITY and column not in ids]
    return crosses[:_MAX_HISTORIES]


def _compute_half_life(plays: InteractionQuery, options: EncoderOptions) -> float | None:
    start, end = plays.time_range
    seconds = options.half_life_days * DAY if options.half_life_days else max(DEFAULT_HALF_LIFE_DAYS * DAY, end - start)
    return seconds if plays.has_dates and np.isfinite(seconds) else None


def _compute_time_windows(plays: InteractionQuery, options: EncoderOptions) -> tuple[float, float] | None:
    """Returns the origin and length in seconds of the replay's time windows, no shorter than the times' resolution."""
    resolution = min(compute_time_resolution(plays), DAY) if plays.has_dates else DAY
    if options.refresh_seconds < 0.9 * resolution:
        raise InputError(
            Option("refresh", options.refresh),
            " needs play times that are at least that precise. Name a column of such times with ", Option("time"),
            ", or choose a longer period.",
        )  # fmt: skip
    if not plays.has_dates:
        return None
    windows = TimeWindows.from_training_rows(plays, options.refresh_seconds, is_first_log=True)
    return windows.origin, max(windows.length, resolution)
