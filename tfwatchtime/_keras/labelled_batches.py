"""Reads labelled rows in the formats that Keras accepts as `validation_data`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError

_BATCH_SIZE = 4096


class LabelledBatch(NamedTuple):
    """One batch. `labels` and `weights` are keyed by name, and `watch_time_key` is the key of the watch time."""

    features: Any
    labels: Mapping[str, Any]
    weights: Mapping[str, Any]
    watch_time_key: str

    @property
    def watch_time(self) -> Any:
        """The watch time in seconds."""
        return self.labels[self.watch_time_key]


def iterate_labelled_batches(data: Any, label: str) -> Iterator[LabelledBatch]:
    """Reads `(features, labels)` or `(features, labels, weights)`, or a dataset of such batches.

    Labels and weights may be dicts, in which `label` names the watch time. A batch that is one dict, as in TFRS, has
    its labels among its features.
    """
    if isinstance(data, Iterator):
        raise InputError("validation_data is read more than once: pass arrays or a dataset, not a generator.")
    batches = _iterate_array_batches(data) if isinstance(data, tuple | list | Mapping) else data
    for batch in batches:
        features, labels, weights = (batch, batch, None) if isinstance(batch, Mapping) else (*batch, None)[:3]
        labels = labels if isinstance(labels, Mapping) else {label: labels}
        if label not in labels:
            raise InputError(
                f"There is no label {label!r}. The labels are {', '.join(labels)}. "
                "Name the watch time among them with label=."
            )
        if not isinstance(weights, Mapping):
            weights = {} if weights is None else dict.fromkeys(labels, weights)
        yield LabelledBatch(features, labels, weights, label)


def _iterate_array_batches(data: Any) -> Iterator[Any]:
    if not isinstance(data, Mapping) and len(data) not in (2, 3):
        raise InputError("validation_data takes (features, watch_time), or a tf.data.Dataset of such batches.")
    columns = _to_nested_arrays(data) if isinstance(data, Mapping) else tuple(map(_to_nested_arrays, data))
    row_counts = {column.shape[0] for column in tf.nest.flatten(columns)}
    if len(row_counts) > 1:
        raise InputError(
            f"The columns of validation_data must have the same number of rows; they have {sorted(row_counts)}."
        )
    yield from tf.data.Dataset.from_tensor_slices(columns).batch(_BATCH_SIZE)


def _to_nested_arrays(data: Any) -> Any:
    """Converts a dict, a DataFrame, a tuple or list of several inputs, or one column to a structure of arrays."""
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return {name: _to_nested_arrays(data[name]) for name in data}
    is_list_of_arrays = isinstance(data, list) and all(getattr(element, "ndim", 0) for element in data)
    if isinstance(data, tuple) or is_list_of_arrays:
        return tuple(map(_to_nested_arrays, data))
    return data if tf.is_tensor(data) else np.asarray(data)
