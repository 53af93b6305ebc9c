"""Reads state of a tensor or a trace for which Keras has no public API."""

from typing import Any

import tensorflow as tf


def get_keras_mask(tensor: Any) -> tf.Tensor | None:
    """Returns the mask that a layer attached to `tensor`, or None. Keras passes masks to layers, but not to losses."""
    return getattr(tensor, "_keras_mask", None)


def is_symbolic_tensor(tensor: Any) -> bool:
    """Returns whether `tensor` belongs to a Functional model that is being built.

    The public `is_keras_tensor` raises for arrays in tf-keras.
    """
    return hasattr(tensor, "_keras_history")


def is_inferring_shapes() -> bool:
    """Returns whether Keras is calling layers only to build them and to infer their output shapes.

    Such a call reads no data, and when a subclassed model is loaded, all its inputs are floats, whatever they were in
    training. The only indication is the name of the temporary graph that Keras uses.
    """
    if tf.executing_eagerly():
        return False
    name = getattr(tf.compat.v1.get_default_graph(), "name", "")
    return "scratch_graph" in name or name == "build_graph"
