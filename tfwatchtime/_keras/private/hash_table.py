"""A hash table of keys that can be rebuilt in place, saved small, and freed."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tfwatchtime._keras.shapes import disable_autograph, reshape_like

_EMPTY_KEY, _DELETED_KEY = -1, -2
#: Above about this many keys per bucket, the lookup of an absent key is slow.
_MAX_LOAD_FACTOR = 0.6


class HashIndex(tf.lookup.experimental.DenseHashTable):
    """Maps each of its keys to a row index from 1, and any other key to 0.

    TensorFlow would save every bucket, in about four times the space. The two private methods save only the keys.
    """

    def __init__(self) -> None:
        super().__init__(tf.int64, tf.int64, 0, _EMPTY_KEY, _DELETED_KEY, initial_num_buckets=8)
        if tf.executing_eagerly():  # TensorFlow would keep the table until the process ends.
            weakref.finalize(self, _delete_table_resource, self.resource_handle).atexit = False

    def export_keys(self) -> tf.Tensor:
        """Returns the keys, in the order of their rows."""
        keys, rows = (tf.reshape(buckets, [-1]) for buckets in self.export())
        return tf.math.unsorted_segment_sum(keys, tf.maximum(rows, 0) - 1, self.size())

    def replace_keys(self, keys: Any) -> Any:
        """Replaces all keys with `keys`, whose rows are their positions from 1."""
        rows = tf.range(tf.size(keys, tf.int64)) + 1
        bits = tf.math.ceil(tf.math.log(tf.cast(tf.size(keys), tf.float64) / _MAX_LOAD_FACTOR + 8) / np.log(2))
        shape = tf.stack([2 ** tf.cast(bits, tf.int64), 1])
        # A graph checks for another rank than the op needs, so the rank is hidden from it.
        empty_keys = tf.raw_ops.PlaceholderWithDefault(input=tf.fill(shape, np.int64(_EMPTY_KEY)), shape=None)
        empty_rows = tf.raw_ops.PlaceholderWithDefault(input=tf.zeros(shape, tf.int64), shape=None)
        cleared = tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, keys=empty_keys, values=empty_rows)
        with tf.control_dependencies([cleared]):
            return self.insert(keys, rows)

    def append_keys(self, keys: Any) -> tf.Tensor:
        """Assigns the next rows to the new `keys`, and returns those rows."""
        rows = self.size() + tf.range(tf.size(keys, tf.int64)) + 1
        self.insert(keys, rows)
        return rows

    def lookup_rows(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns the rows of `keys`, which may have any shape."""
        keys = tf.convert_to_tensor(keys, tf.int64)
        rows = self.lookup(tf.reshape(keys, [-1]))
        return reshape_like(rows, keys)

    @disable_autograph
    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"-keys": self.export_keys()}

    @disable_autograph
    def _restore_from_tensors(self, restored_tensors: Mapping[str, tf.Tensor]) -> Any:
        return self.replace_keys(restored_tensors["-keys"])


def _delete_table_resource(handle: tf.Tensor) -> None:
    # The collector may run while a graph is being traced. The public `init_scope` is not safe to enter then.
    with context.eager_mode():
        tf.raw_ops.DestroyResourceOp(resource=handle)
