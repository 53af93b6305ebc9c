"""The devices that train together: one, or those that `TF_CONFIG` or a strategy's scope names."""

import functools
import io
import json
import os
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.communicator import Communicator
from tfwatchtime._utils.errors import InputError

#: Bytes are sent as 64-bit integers, which the collectives support on every device.
_WORD_BYTES = 8


@functools.cache
def _create_strategy_from_tf_config() -> tf.distribute.Strategy:
    try:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster")
        return tf.distribute.MultiWorkerMirroredStrategy() if cluster else tf.distribute.get_strategy()
    except (ValueError, AttributeError) as error:
        raise InputError(f"Cannot use TF_CONFIG: {error}") from error


class WorkerGroup(Communicator):
    """The workers that train together. A worker is a process with one or more replicas of the model.

    Create it before any other TensorFlow op runs, because several workers must first connect to each other.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or _create_strategy_from_tf_config()
        self.replica_count = self.strategy.num_replicas_in_sync
        replica_ids = self.strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        local_replica_ids = self.strategy.experimental_local_results(replica_ids)
        self.local_replica_count = len(local_replica_ids)
        self.worker_count = self.replica_count // self.local_replica_count
        self.worker_index = local_replica_ids[0] // self.local_replica_count
        self._all_gather_function = tf.function(self._gather_words, [tf.TensorSpec([None], tf.int64)], autograph=False)

    @property
    def is_chief(self) -> bool:
        """Whether this process is the one that writes."""
        return bool(self.strategy.extended.should_checkpoint)

    def run_step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a step on each replica, and returns the mean of its results."""
        return self.strategy.reduce("MEAN", self.strategy.run(step, arguments), axis=None)

    def select_replica_rows(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns this replica's rows of its worker's batch. Call it inside a step."""
        if self.local_replica_count == 1:
            return batch
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group % self.local_replica_count
        return {
            name: tf.reshape(values, [self.local_replica_count, -1, *values.shape[1:]])[replica]
            for name, values in batch.items()
        }

    def _exchange_values(self, value: Any) -> list[Any]:
        """Returns every worker's `value`.

        Pickle adds no risk here: TensorFlow lets whoever can reach a worker run any code on it.
        """
        if self.worker_count == 1:
            return [value]
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        words = np.frombuffer(pickled + bytes(-len(pickled) % _WORD_BYTES), np.int64)
        received = io.BytesIO(self._all_gather_function(words).numpy())
        values = []
        for _ in range(self.worker_count):
            values.append(pickle.load(received))
            received.read(-received.tell() % _WORD_BYTES)
        return values

    def _gather_words(self, words: tf.Tensor) -> tf.Tensor:
        """Returns the concatenated words of all workers. The first replica of each worker sends them."""

        def select_replica_words(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            is_first = context.replica_id_in_sync_group % self.local_replica_count == 0
            return words if is_first else words[:0]

        return self.strategy.gather(
            self.strategy.experimental_distribute_values_from_function(select_replica_words), axis=0
        )
