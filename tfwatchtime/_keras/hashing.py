"""Hashes ids and words to 64-bit keys, and looks them up in a sorted weight.

Keras's lookup layers would keep a vocabulary in Python, in the config and in a table at once. A sorted weight
is saved by every kind of checkpoint, and needs no initialiser in serving.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.unicode import normalize_unicode
from tfwatchtime._utils.ids import MISSING_ID

#: The key of a missing value. As it is 0, a product masks a key, which is faster than `tf.where`.
MISSING_KEY = 0
HASH_MULTIPLIER = 0x5851F42D4C957F2D


def hash_values(values: tf.Tensor) -> tf.Tensor:
    """Returns the keys of strings or integers, which compare as text: 7 matches "7" and never "007"."""
    text = normalize_unicode(values) if values.dtype == tf.string else tf.strings.as_string(values)
    keys = tf.strings.to_hash_bucket_fast(text, np.iinfo(np.int64).max)
    return keys * tf.cast(text != "", tf.int64) if values.dtype == tf.string else keys


def hash_ids(ids: Any) -> tf.Tensor:
    """Returns the keys of integer or string `ids` of any shape; `MISSING_KEY` for "" and for `MISSING_ID`."""
    ids = tf.convert_to_tensor(ids)
    is_text = ids.dtype == tf.string
    # Formatting integers and normalising text are slow, and a request repeats its user for each candidate.
    distinct, indices = tf.unique(tf.reshape(ids if is_text else tf.cast(ids, tf.int64), [-1]))
    keys = hash_values(distinct)
    if not is_text:
        keys *= tf.cast(distinct != MISSING_ID, tf.int64)
    return tf.gather(keys, indices if len(ids.shape) == 1 else tf.reshape(indices, tf.shape(ids)))


def hash_key_pairs(first: tf.Tensor, second: tf.Tensor | int) -> tf.Tensor:
    """Returns the keys of pairs; `MISSING_KEY` where either key is missing.

    The product overflows, which mixes keys that are already hashes sufficiently.
    """
    second = tf.cast(second, tf.int64)
    return (first * HASH_MULTIPLIER + second) * tf.cast((first != MISSING_KEY) & (second != MISSING_KEY), tf.int64)


def lookup_sorted_keys(sorted_keys: tf.Variable, keys: tf.Tensor) -> tf.Tensor:
    """Returns the index from 1 of each of `keys` in `sorted_keys`; 0 if it is `MISSING_KEY` or is not present."""
    if sorted_keys.shape[0] == 0:
        return tf.zeros_like(keys, tf.int32)
    sorted_keys = tf.convert_to_tensor(sorted_keys)
    flat_keys = tf.reshape(keys, [-1])
    indices = tf.minimum(tf.searchsorted(sorted_keys, flat_keys), sorted_keys.shape[0] - 1)
    is_present = (tf.gather(sorted_keys, indices) == flat_keys) & (flat_keys != MISSING_KEY)
    return tf.ensure_shape(tf.reshape(tf.where(is_present, indices + 1, 0), tf.shape(keys)), keys.shape)
