"""A log's rows, encoded once by the replay and kept on disk for every epoch."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress, log_progress
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.features import Encoder
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.features.shards import ColumnArrays, ShardStore, concatenate_batches

if TYPE_CHECKING:
    from tfwatchtime.data.log import Log

#: The arrays that the network reads, and the labels.
INPUT_ARRAY_NAMES = ("duration", "float32", "int32")
LABEL_ARRAY_NAMES = ("watch_time", "targets")


@dataclasses.dataclass(frozen=True)
class EncodedLog:
    """A log, with this worker's encoded training and validation rows."""

    log: Log
    train: ShardStore
    valid: ShardStore

    @classmethod
    def from_replay(cls, log: Log, encoder: Encoder, progress: ProgressCallback = log_progress) -> EncodedLog:
        """Encodes rows that are new to `encoder`, and adds them to its history in time order."""
        if "valid" not in log.rows:
            raise InputError(
                "Training needs validation rows, but this log was read with ", Option("valid", False),
                ". Omit that option.",
            )  # fmt: skip
        progress("Replaying the log")
        plays = log.select_splits("train", "valid")
        train, valid = log.select_splits("train"), log.select_splits("valid")
        shards = {
            "train": ShardStore(len(train.local_query)),
            "valid": ShardStore(len(valid.local_query), valid.list_local_positions()),
        }
        feature_store = encoder.get_feature_store()
        batches = feature_store.replay_plays(plays, encoder.options.refresh_seconds, list(shards))
        for split, batch in iterate_with_progress(
            batches, len(plays.local_query), "Replaying the log", progress, lambda pair: len(pair[1])
        ):
            shards[split].add_batch(_encode_batch(feature_store, batch))
        log.db.release_memory()
        return cls(log, shards["train"], shards["valid"])

    def gather_validation_inputs(self, rows: PlayBatch) -> list[ColumnArrays]:
        """Returns the `INPUT_ARRAY_NAMES` of some validation rows from all workers, in file order."""
        local_batches = []
        for shard in self.valid:
            is_selected = np.isin(shard["position"], rows.position)
            local_batches.append({name: shard[name][is_selected] for name in (*INPUT_ARRAY_NAMES, "position")})
        inputs = concatenate_batches(self.log.peers.sum_across_workers(local_batches))
        order = np.argsort(inputs["position"])
        return [{name: inputs[name][order] for name in INPUT_ARRAY_NAMES}]


def _encode_batch(feature_store: FeatureStore, plays: PlayBatch) -> ColumnArrays:
    labels_and_indices = {name: getattr(plays, name) for name in (*LABEL_ARRAY_NAMES, "time", "position")}
    return labels_and_indices | feature_store.encode_rows(plays.features)
