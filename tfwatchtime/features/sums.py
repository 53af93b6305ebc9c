"""The per-key sums that some plays add to a history."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY


@dataclasses.dataclass(frozen=True)
class Sums:
    """A row for each of `K` distinct keys.

    Attributes:
        keys: `[K]`.
        values: `[K, 1 + n]`: the count of the key's plays, then the sums of their values.
        owners: `[K, m]` keys of the entities (user and item) that each sum describes, by which it can be deleted.
    """

    keys: np.ndarray
    values: np.ndarray
    owners: np.ndarray

    @classmethod
    def from_plays(cls, keys: Any, values: np.ndarray, entity_keys: np.ndarray | None = None) -> Sums:
        """Sums each play's `[B, 1 + n]` values over its `[B, slots]` keys. `entity_keys` is `[B, slots, m]`."""
        play_count, slot_count = keys.shape
        entity_keys = np.zeros((play_count, slot_count, 0), np.int64) if entity_keys is None else entity_keys
        distinct_keys, indices = tf.unique(tf.reshape(keys, [-1]))
        sums = tf.math.unsorted_segment_sum(np.repeat(values, slot_count, axis=0), indices, len(distinct_keys))
        first_indices = tf.math.unsorted_segment_min(tf.range(play_count * slot_count), indices, len(distinct_keys))
        is_key = distinct_keys.numpy() != MISSING_KEY
        flat_entity_keys = entity_keys.reshape(play_count * slot_count, entity_keys.shape[2])
        return cls(distinct_keys.numpy()[is_key], sums.numpy()[is_key], flat_entity_keys[first_indices.numpy()[is_key]])

    def scale_values(self, factor: float) -> Sums:
        """Returns a copy whose values are multiplied by `factor`."""
        return dataclasses.replace(self, values=self.values * np.float32(factor))
