"""The base layer, which receives uncast inputs and holds non-trainable weights."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras import shapes
from tfwatchtime._keras.keras_version import IS_KERAS_3
from tfwatchtime._utils.upgrades import LoadStage, apply_migration

register_serializable = tf.keras.utils.register_keras_serializable("tfwatchtime")

#: Weights have capacity for at least this many buckets, so a checkpoint loads even if small ones were merged.
MIN_BUCKET_CAPACITY = 10

_frozen_graph: contextvars.ContextVar[tf.Graph | None] = contextvars.ContextVar("frozen_graph", default=None)


@contextlib.contextmanager
def freeze_fixed_weights() -> Iterator[None]:
    """Makes the graph being traced embed bin tables and calibration as constants, which are faster than variables.

    This does not apply to a `tf.function` that it calls, because that function caches its graph for later calls.
    """
    token = _frozen_graph.set(tf.compat.v1.get_default_graph())
    try:
        yield
    finally:
        _frozen_graph.reset(token)


def has_frozen_weights() -> bool:
    """Returns whether the ops being created will never read later values of the fixed weights."""
    return tf.executing_eagerly() or _frozen_graph.get() is tf.compat.v1.get_default_graph()


def convert_weight_to_tensor(weight: tf.Variable) -> tf.Tensor:
    """Returns a small fixed weight as a tensor, which is a constant within `freeze_fixed_weights`."""
    if has_frozen_weights() and not tf.executing_eagerly():
        return tf.constant(read_weight(weight))
    return tf.convert_to_tensor(weight)


def read_weight(weight: tf.Variable) -> np.ndarray:
    """Returns a weight's current value, even while a graph is being traced."""
    with tf.init_scope():
        return np.asarray(weight.numpy())


class ExactLayer(tf.keras.layers.Layer):
    """A layer that computes in float32 and receives its inputs uncast, whatever the precision policy."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "dtype": "float32", "autocast": False})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        layer_class, config = apply_migration(LoadStage.CONFIG, cls, (cls, config))
        return layer_class(**config)

    def add_fixed_weight(self, name: str, value: ArrayLike) -> tf.Variable:
        """Adds a non-trainable weight that holds `value`, and returns it."""
        value = np.asarray(value)
        options = {"shape": value.shape, "dtype": value.dtype.name, "initializer": "zeros", "trainable": False}
        if IS_KERAS_3:
            options["autocast"] = False  # Keras 3 would round it when a mixed-precision model reads it.
        with tf.name_scope(type(self).__name__):  # An .h5 file needs a layer's weights to differ in name.
            weight = self.add_weight(name=name, **options)
        weight.assign(value)
        return weight

    def unpack_input_pair(self, inputs: Any, second_name: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the duration as float32, and the second input. Rejects a dict, whose order is not reliable."""
        if not isinstance(inputs, Sequence) or len(inputs) != 2:
            received = type(inputs).__name__
            raise TypeError(f"Call {type(self).__name__} on (duration, {second_name}); received a {received}.")
        if any(isinstance(value, tf.RaggedTensor | tf.SparseTensor) for value in inputs):
            raise TypeError(f"{type(self).__name__} takes dense tensors: pad ragged or sparse lists, and mask them.")
        return shapes.to_seconds_tensor(inputs[0], "duration"), tf.convert_to_tensor(inputs[1])


def pad_duration_edges(duration_edges: ArrayLike, capacity: int) -> np.ndarray:
    """Returns `duration_edges`, padded with infinity to the length `capacity`."""
    edges = np.asarray(duration_edges, np.float32)
    return np.pad(edges, (0, capacity - len(edges)), constant_values=np.inf)
