"""Converts ids and lists of ids to 64-bit keys, and gathers and pools the vectors that keys select."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY, hash_ids, hash_values
from tfwatchtime.data.lists import VALUE_TERMINATOR, build_split_regex

#: The key of an empty value in a column that had empty values in training. In other columns it is `MISSING_KEY`.
EMPTY_VALUE_KEY = 1 << 62


class Keys(NamedTuple):
    """Ids that are keys already. Every layer that takes ids takes these too."""

    values: Any


def compute_keys(ids: Any) -> Any:
    """Returns the keys of dense or ragged integers or strings. "" and `MISSING_ID` map to `MISSING_KEY`."""
    if isinstance(ids, Keys):
        return ids.values
    if isinstance(ids, tf.RaggedTensor):
        return ids.with_flat_values(compute_keys(ids.flat_values))
    ids = tf.convert_to_tensor(ids if tf.is_tensor(ids) else np.asarray(ids))
    if ids.dtype.is_floating:
        raise TypeError(f"Ids must be integers or strings, as floats round them; received {ids.dtype.name}.")
    return hash_ids(ids)


def parse_key_lists(text: Any, separators: str) -> tf.RaggedTensor:
    """Returns the keys of the ids in `[B]` strings such as "3,17" or "[3, 17]"."""
    terminated = tf.strings.regex_replace(tf.convert_to_tensor(text, tf.string), *build_split_regex(separators))
    tokens = tf.strings.split(terminated, VALUE_TERMINATOR)
    keys = hash_values(tokens.values)
    is_item = keys != MISSING_KEY
    rows = tf.boolean_mask(tokens.value_rowids(), is_item)
    return tf.RaggedTensor.from_value_rowids(tf.boolean_mask(keys, is_item), rows, tokens.nrows(), validate=False)


def gather_rows(table: Any, rows: tf.Tensor) -> tf.Tensor:
    """Returns `table[rows]`. For short rows, this op is several times as fast as `tf.gather`."""
    if isinstance(table, tf.Variable) and tf.inside_function():
        tf.compat.v1.get_default_graph().watch_variable(table)  # The op itself leaves it out of a function's variables.
    return tf.gather_nd(table, tf.expand_dims(rows, -1))


def pool_slots(values: tf.Tensor, is_counted: tf.Tensor, groups: Sequence[int]) -> tf.Tensor:
    """Returns the `[B, groups * n]` means of `[B, slots, n]` values over each group's `is_counted` slots.

    `groups` is the group index of each slot. The values of the other slots must be 0.
    """
    sizes, width = np.bincount(np.array(groups, int)).tolist(), values.shape[2]
    if not sizes:  # Still a function of the values, so that they get a gradient.
        return tf.reshape(values, [tf.shape(values)[0], 0])
    # Consecutive groups of one size are pooled at once.
    runs = [(size, len(list(run))) for size, run in itertools.groupby(sizes)]
    slots = [size * count for size, count in runs]
    flat = tf.reshape(values, [-1, len(groups) * width])
    run_values = tf.split(flat, [slot_count * width for slot_count in slots], axis=1)
    flags = tf.split(tf.cast(is_counted, tf.float32), slots, axis=1)
    for i, (size, count) in enumerate(runs):
        if size > 1:
            counts = tf.reduce_sum(tf.reshape(flags[i], [-1, size]), axis=1, keepdims=True)
            totals = tf.reduce_sum(tf.reshape(run_values[i], [-1, size, width]), axis=1)
            run_values[i] = tf.reshape(totals / tf.maximum(counts, 1.0), [-1, count * width])
    return tf.concat(run_values, axis=1)
