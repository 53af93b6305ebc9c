"""Converts labels, durations, weights and masks to one flat column each."""

import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def disable_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates an entry point that never branches on a tensor. Skipping AutoGraph makes tracing much faster."""
    wrapped = tf.autograph.experimental.do_not_convert(function)
    wrapped.__signature__ = inspect.signature(function)  # Keras 2 reads it to decide what to pass.
    return wrapped


def to_seconds_tensor(value: Any, name: str) -> tf.Tensor:
    """Returns `value` as float32. Raises `TypeError` for half precision, which has already lost digits."""
    value = tf.convert_to_tensor(value)
    if value.dtype in (tf.float16, tf.bfloat16):
        raise TypeError(
            f"The {name} arrived as {value.dtype.name}, which rounds seconds. Under mixed precision, give "
            "autocast=False or dtype='float32' to every model and layer that it passes through."
        )
    return tf.cast(value, tf.float32)


def flatten_to_column(value: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """Flattens a value for each example of `shape` (`[B]` or `[B, L]`), with or without a last axis of 1."""
    return tf.reshape(value, [tf.reduce_prod(shape), 1])


def broadcast_to_column(value: Any, shape: tf.Tensor) -> tf.Tensor:
    """Flattens as `flatten_to_column` does, but repeats a scalar or a per-list value. Axis 0 is always the batch."""
    value = tf.cast(value, tf.float32)
    if value.shape.rank == 0:
        return tf.fill([tf.reduce_prod(shape), 1], value)
    by_list = tf.reshape(value, [shape[0], tf.reduce_prod(tf.shape(value)[1:])])
    return flatten_to_column(tf.broadcast_to(by_list, [shape[0], tf.reduce_prod(shape[1:])]), shape)


def is_valid_watch_time(seconds: tf.Tensor) -> tf.Tensor:
    """Returns a mask that is false where `seconds` is negative, infinite or NaN."""
    return (seconds >= 0) & (seconds < float("inf"))


def compute_row_weights(is_valid: tf.Tensor, shape: tf.Tensor, *factors: Any) -> tf.Tensor:
    """Returns `[N]` weights: the product of `factors` (weights and masks) where `is_valid`, and 0 elsewhere."""
    weights = tf.cast(is_valid, tf.float32)
    for factor in factors:
        if factor is not None:
            weights = tf.math.multiply_no_nan(broadcast_to_column(factor, shape)[:, 0], weights)
    return weights


def reshape_like(values: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Returns `tf.reshape(values, tf.shape(other))`, in one op if only the number of rows is unknown."""
    if other.shape.rank and other.shape[1:].num_elements():
        return tf.reshape(values, [-1, *other.shape[1:]])
    return tf.ensure_shape(tf.reshape(values, tf.shape(other)), other.shape)
