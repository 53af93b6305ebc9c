"""Converts the user's example to a batch of tensors, and derives batches whose durations lie on bucket edges."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.layers.head import record_head_calls
from tfwatchtime.packed import PackedOutput

FeatureBatch = dict[str, Any]

_MAX_EXAMPLE_ROWS = 500
_ROUND_DURATIONS_SECONDS = (3, 5, 6, 7, 9, 10, 12, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600)


def build_example_batch(
    example: Mapping[str, Any], declared_inputs: Mapping[str, Any], compute_outputs: Callable[[FeatureBatch], Any]
) -> FeatureBatch:
    """Returns the first rows of `example` as tensors.

    With `declared_inputs`, a Functional model's, it has only those columns, cast to their types. Otherwise a column
    that cannot be a tensor, such as a date, is an error only if `compute_outputs` reads it.
    """
    if not hasattr(example, "keys"):
        raise InputError(f"example must be a dict of features by name; received a {type(example).__name__}.")
    if missing_names := [name for name in declared_inputs if name not in example]:
        raise InputError(
            f"The example lacks the model's input {', '.join(missing_names)}. Give a batch of every input."
        )
    batch = {}
    conversion_errors = {}
    for name in declared_inputs or example:
        try:
            value = _to_example_tensor(example[name])
            batch[name] = tf.cast(value, declared_inputs[name].dtype) if declared_inputs else value
        except (TypeError, ValueError) as error:
            conversion_errors[name] = error
    try:
        if not (declared_inputs and conversion_errors):
            batch = _coerce_float64_columns(batch, compute_outputs)
            if conversion_errors:
                compute_outputs(batch)
            return batch
    except KeyError, InputError:
        if not conversion_errors:
            raise
    names = " or ".join(map(repr, conversion_errors))
    first_error = next(iter(conversion_errors.values()))
    raise InputError(
        f"The example's {names} must be a batch of numbers or text, with at least one row and no missing text. "
        f"Give lists of differing lengths as a ragged tensor. ({first_error})"
    )


def _to_example_tensor(column: Any) -> Any:
    values = column if isinstance(column, tf.RaggedTensor | tf.SparseTensor) else np.asarray(column)
    if not len(values.shape) or not values.shape[0]:
        raise ValueError("it has no rows")
    if isinstance(values, np.ndarray) and values.dtype == object and np.ndim(values[0]):
        values = np.stack(list(values[:_MAX_EXAMPLE_ROWS]))
    values = _gather_rows(values, np.arange(min(values.shape[0], _MAX_EXAMPLE_ROWS)))
    return _cast_to_float32(values, preserve_large=True) if isinstance(column, list | tuple) else values


def _gather_rows(values: Any, indices: np.ndarray) -> Any:
    if isinstance(values, np.ndarray):
        return tf.constant(values[indices])
    if isinstance(values, tf.SparseTensor):
        size = [1, *values.shape[1:]]
        return tf.sparse.concat(0, [tf.sparse.slice(values, [i] + [0] * (len(size) - 1), size) for i in indices])
    return tf.gather(values, indices)


def _cast_to_float32(value: Any, *, preserve_large: bool) -> Any:
    """Casts float64 to float32. With `preserve_large`, not if that would round integers, such as timestamps."""
    if value.dtype != tf.float64:
        return value
    if preserve_large and np.any(np.abs(getattr(value, "values", value)) > 2**24):
        return value
    return tf.cast(value, tf.float32)


def _coerce_float64_columns(batch: FeatureBatch, compute_outputs: Callable[[FeatureBatch], Any]) -> FeatureBatch:
    """Returns `batch`, with its float64 columns cast to float32 if the model cannot compute with them."""
    for preserve_large in (True, False):
        if all(value.dtype != tf.float64 for value in batch.values()):
            break
        try:
            compute_outputs(batch)
            break
        except TypeError, ValueError, tf.errors.InvalidArgumentError:
            batch = {name: _cast_to_float32(value, preserve_large=preserve_large) for name, value in batch.items()}
    return batch


def build_edge_batches(batch: FeatureBatch, compute_outputs: Callable[[FeatureBatch], Any]) -> list[FeatureBatch]:
    """Returns a copy of `batch` for each input that holds a head's duration, set to bucket edges and round values."""
    with record_head_calls() as calls:
        compute_outputs(batch)
    edge_values: dict[str, np.ndarray] = {}
    for head, output in calls:
        if not hasattr(output, "numpy"):  # It was made inside a tf.function.
            continue
        seconds = PackedOutput(output).get_row_scalar("duration").numpy()[:, 0]
        known_durations = np.append(seconds[seconds > 0], head.table.duration_edges[1:])
        for name, value in batch.items():
            if units_per_second := _infer_units_per_second(value, seconds):
                shortest, longest = known_durations.min(), known_durations.max()
                round_durations = [duration for duration in _ROUND_DURATIONS_SECONDS if shortest <= duration <= longest]
                edge_values[name] = units_per_second * np.append(
                    head.table.duration_edges[1:].astype(float), round_durations
                )
    return [_build_batch_with_column(batch, name, values) for name, values in edge_values.items() if len(values)]


def _infer_units_per_second(value: Any, seconds: np.ndarray) -> float | None:
    """Returns the units per second of the input `value` if it equals `seconds` in s, ms, us or ns; else None."""
    is_number = isinstance(value, tf.Tensor) and (value.dtype.is_floating or value.dtype.is_integer)
    if not is_number or value.shape.num_elements() != len(seconds) or not seconds.any():
        return None
    ratios = value.numpy().reshape(-1)[seconds > 0].astype(float) / seconds[seconds > 0]
    units_per_second = float(f"{ratios[0]:.5g}")
    return (
        units_per_second
        if units_per_second in (1, 1e3, 1e6, 1e9) and np.allclose(ratios, units_per_second, rtol=1e-4)
        else None
    )


def _build_batch_with_column(batch: FeatureBatch, name: str, values: np.ndarray) -> FeatureBatch:
    """Returns a batch with one row for each of `values`, which replace the input `name`. Other inputs repeat."""
    rows = {key: _gather_rows(value, np.arange(len(values)) % value.shape[0]) for key, value in batch.items()}
    column = values.reshape(-1, *[1] * (len(rows[name].shape) - 1))
    return {**rows, name: tf.cast(np.broadcast_to(column, rows[name].shape), rows[name].dtype)}
