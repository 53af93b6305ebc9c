"""Looks up a column's values in the history and in the vocabulary."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import hash_key_pairs
from tfwatchtime.features._blocks.base import BlockContext
from tfwatchtime.features.keys import Keys, compute_keys


def count_plays(context: BlockContext, column: str, values: Any) -> tf.Tensor:
    """Returns the decayed play count of each of the `[B]` values of a column that has a history."""
    keys = hash_key_pairs(compute_keys(values), context.spec.get_history_salt(column))
    return context.history.lookup_play_counts(Keys(keys[:, None]))[:, 0]


def has_history(context: BlockContext, column: str, values: Any) -> np.ndarray:
    """Returns whether the history contains each of the `[B]` values of a column that has a history."""
    distinct_keys, indices = tf.unique(compute_keys(values))
    return count_plays(context, column, Keys(distinct_keys)).numpy()[indices] > 0


def compute_embedding_keys(context: BlockContext, column: str, values: Any) -> Keys:
    """Returns the vocabulary keys of `[B]` values. They match no entry if `column` is not embedded."""
    embedded = context.spec.embedded
    salt = embedded.index(column) + 1 if column in embedded else 0
    return Keys(hash_key_pairs(compute_keys(values), salt))


def has_embedding(context: BlockContext, column: str, values: Any) -> np.ndarray:
    """Returns whether each of the `[B]` values of `column` has its own embedding."""
    return context.vocabulary.call(compute_embedding_keys(context, column, values)).numpy() > 0
