"""Builds a `tf.data.Dataset` from a log, in which each row has its point-in-time features."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.intervals import HOUR
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.features.feature_store import POINT_IN_TIME_COLUMN, FeatureStore
from tfwatchtime.features.log_inspection import select_nonempty_splits
from tfwatchtime.features.options import EncoderOptions
from tfwatchtime.features.shards import ColumnArrays, ShardStore

if TYPE_CHECKING:
    from tfwatchtime.data.log import Log

#: Returns the extra columns of the rows at some positions.
type _ExtraColumnReader = Callable[[np.ndarray], dict[str, Any]]

_INPUT_PREFIX = "column "


def build_dataset(
    store: FeatureStore,
    log: Log,
    split: str,
    options: EncoderOptions,
    *,
    batch_size: int,
    is_shuffled: bool,
    extra_columns: Sequence[str],
) -> tf.data.Dataset:
    """Returns the dataset that `Encoder.dataset` describes. It replays the log on a copy of `store`."""
    replay_store, log, plays = _prepare_replay(store, log, split, options.refresh_seconds)
    read_extra_columns = _build_extra_column_reader(log, split, extra_columns)
    shards = ShardStore(log.rows[split], None if is_shuffled else log.select_splits(split).list_local_positions())
    if split == "test":
        batches = replay_store.iterate_batches(plays)
    else:
        batches = (batch for _, batch in replay_store.replay_plays(plays, options.refresh_seconds, [split]))
    for batch in batches:
        shards.add_batch(_build_shard_rows(replay_store, batch))
    rng = np.random.default_rng(options.seed)
    targets = store.spec.targets

    def iterate_elements() -> Iterator[tuple[Any, ...]]:
        for rows in shards.iterate_shuffled(rng) if is_shuffled else shards:
            yield _build_dataset_element(rows, targets, read_extra_columns)

    first_element = _build_dataset_element(next(iter(shards)), targets, read_extra_columns)
    signature = tf.nest.map_structure(_infer_type_spec, first_element)
    dataset = tf.data.Dataset.from_generator(iterate_elements, output_signature=signature).rebatch(batch_size)
    return dataset.apply(tf.data.experimental.assert_cardinality(math.ceil(len(shards) / batch_size)))


def _prepare_replay(
    store: FeatureStore, log: Log, split: str, window_seconds: float
) -> tuple[FeatureStore, Log, InteractionQuery]:
    """Returns a copy of `store`, `log` without the rows that the copy has seen, and the plays to replay."""
    log.select_splits(split)  # Raises if the log has no such split.
    splits = ["train", "valid"] if split == "valid" else [split]
    new_log = log.drop_seen_plays(store.get_seen_plays(), splits)
    if new_log.left_out and _is_first_log(store, log):
        replay_store = store.copy(with_history=False)
        if split == "test":
            replay_store.advance_history(log.select_splits(*log.parts_in_history), window_seconds)
        return replay_store, log, log.select_splits(*splits)
    if split not in new_log.rows:
        raise InputError(
            "The history has already seen these rows, and cannot go back to the time before them. Call "
            "encoder.dataset(log) before encoder.update(log)."
        )
    seen_row_count = log.rows[split] - new_log.rows[split]
    if seen_row_count:
        warnings.warn(f"Dropped {seen_row_count:,} rows that the history has already seen.", stacklevel=4)
    replay_store = store.copy()
    replay_store.upsert_unseen_side_tables(log.side_tables)
    return replay_store, new_log, new_log.select_splits(*select_nonempty_splits(new_log, splits))


def _is_first_log(store: FeatureStore, log: Log) -> bool:
    """Returns whether the history began with the first plays of `log`. Without a time, it must have seen most."""
    training_plays = log.select_splits("train")
    if log.columns.time:
        tolerance = HOUR if training_plays.has_dates else 0
        return training_plays.time_range[0] <= store.earliest_time + tolerance
    return log.drop_seen_plays(store.get_seen_plays(), ["train"]).left_out > len(training_plays) / 2


def _build_extra_column_reader(log: Log, split: str, names: Sequence[str]) -> _ExtraColumnReader:
    """Returns a reader of the columns `names`, except the encoder's inputs, which every batch already has."""
    from tfwatchtime.features.extra_columns import ExtraColumns  # Deferred, because it imports PyArrow.

    input_names = {feature.name for feature in log.schema.request_inputs}
    extra_names = [name for name in names if name not in input_names]
    if not extra_names:
        return lambda positions: {}
    return ExtraColumns(log, split, extra_names).gather_rows


def _build_shard_rows(store: FeatureStore, plays: PlayBatch) -> ColumnArrays:
    columns = plays.features | {POINT_IN_TIME_COLUMN: store.build_point_in_time_column(plays.features)}
    labels = {"watch_time": plays.watch_time, "targets": plays.targets, "position": plays.position}
    return labels | {_INPUT_PREFIX + name: values for name, values in columns.items()}


def _build_dataset_element(
    rows: ColumnArrays, targets: Sequence[str], read_extra_columns: _ExtraColumnReader
) -> tuple[Any, ...]:
    columns = {
        name.removeprefix(_INPUT_PREFIX): values for name, values in rows.items() if name.startswith(_INPUT_PREFIX)
    }
    columns |= read_extra_columns(rows["position"])
    if not targets:
        return columns, rows["watch_time"]
    labels = {"watch_time": rows["watch_time"]}
    labels |= {f"p_{name}": values for name, values in zip(targets, rows["targets"].T, strict=True)}
    weights = {name: np.float32(np.isfinite(values)) for name, values in labels.items()}
    return columns, {name: np.nan_to_num(values) for name, values in labels.items()}, weights


def _infer_type_spec(column: Any) -> tf.TypeSpec:
    if isinstance(column, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None] * column.shape.rank, column.dtype, column.ragged_rank)
    is_text = isinstance(column, np.ndarray) and column.dtype == object
    return tf.TensorSpec([None, *column.shape[1:]], tf.string if is_text else column.dtype)
