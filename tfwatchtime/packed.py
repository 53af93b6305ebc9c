"""The layout of the head's output, which only this module knows.

The output is `[..., parts, width]`. Its parts are the decoded outputs, the row's scalars, the logits, and the rows of
the bin table that the method's loss reads. So losses and metrics need no bin table of their own, and a stock Keras loss
or metric fails on the shape instead of broadcasting over it.

In a graph, the tensor also refers to the values that it was packed from, much as it would a Keras mask. A reader
that receives that same tensor object uses those, and TensorFlow then drops the packing and every unused output.
"""

from typing import NamedTuple

import tensorflow as tf

from tfwatchtime.methods import Method
from tfwatchtime.table.bin_lookup import BinLookup

#: Every method fills these with its best output for totals, for absolute error and for ranking.
OUTPUT_ROLES = ("mean", "median", "order")
_OUTPUT_SLOTS = (*OUTPUT_ROLES, "decode")
_SCALAR_SLOTS = (*BinLookup.SCALAR_NAMES, "kept")
_OUTPUTS_INDEX, _SCALARS_INDEX, _LOGITS_INDEX, _TABLE_START_INDEX = range(4)


def _list_table_statistics(method: Method) -> list[str]:
    return [name for name in method.required_statistics if name not in BinLookup.SCALAR_NAMES]


def compute_packed_shape(method: Method, bins: int) -> tuple[int, int]:
    """Returns the last two dimensions of the output."""
    statistic_count = len(_list_table_statistics(method))
    return _TABLE_START_INDEX + statistic_count, max(
        len(_OUTPUT_SLOTS), method.width(bins), bins if statistic_count else 0
    )


class _SourceTensors(NamedTuple):
    rows: BinLookup
    logits: tf.Tensor
    values: dict[str, tf.Tensor]
    shape: tf.Tensor


def pack_outputs(
    method: Method, rows: BinLookup, logits: tf.Tensor, outputs: dict[str, tf.Tensor], mask: tf.Tensor, shape: tf.Tensor
) -> tf.Tensor:
    """Returns `[*shape, parts, width]`. `outputs` are `[N]` and include "decode"; `mask` flags the valid rows."""
    decode = outputs["decode"]
    values = {"mean": outputs["seconds"], "median": outputs.get("median_seconds", decode), "decode": decode}
    values["order"] = outputs["percentile"] if "percentile" in outputs else to_unit_interval(decode)
    values |= {"kept": mask, **{name: getattr(rows, name) for name in BinLookup.SCALAR_NAMES}}
    parts = [
        tf.stop_gradient(tf.stack([values[name] for name in _OUTPUT_SLOTS], axis=1)),
        tf.concat([values[name] for name in _SCALAR_SLOTS], axis=1),
        logits,
        *(getattr(rows, name) for name in _list_table_statistics(method)),
    ]
    width = compute_packed_shape(method, rows.edges.shape[1])[1]
    tensor = tf.stack([tf.pad(part, [[0, 0], [0, width - part.shape[1]]]) for part in parts], axis=1)
    if shape.shape[0] > 1:
        tensor = tf.reshape(tensor, tf.concat([shape, tensor.shape[1:]], axis=0))
    if not tf.executing_eagerly():
        tensor._packed_from = _SourceTensors(rows, logits, values, shape)
    return tensor


def to_unit_interval(score: tf.Tensor) -> tf.Tensor:
    """Maps scores to between 0 and 1, keeping their order: linearly from 0 to 1, logarithmically outside."""
    below = 0.4 * tf.asinh(8 * tf.minimum(score, 0.0))
    above = tf.math.log(tf.maximum(score, 1.0))
    return (3 + below + 5.5 * tf.clip_by_value(score, 0.0, 1.0) + above) / 18.5


def is_packed(tensor: tf.Tensor) -> bool:
    """Returns whether a tensor has the shape of some head's output."""
    shape = tf.TensorShape(tensor.shape)
    return (shape.rank or 0) >= 3 and (shape[-2] or 0) >= _TABLE_START_INDEX and (shape[-1] or 0) >= len(_OUTPUT_SLOTS)


class PackedOutput:
    """Reads a head's output, flattened to `N` examples."""

    def __init__(self, tensor: tf.Tensor) -> None:
        tensor = tf.convert_to_tensor(tensor)
        if not is_packed(tensor):
            raise ValueError(f"Expected the output of a Head, [batch, parts, width]; received {tensor.shape}.")
        if tensor.dtype != tf.float32:
            raise TypeError(f"A Head's output must stay float32; it arrived as {tensor.dtype.name}.")
        self.source: _SourceTensors | None = getattr(tensor, "_packed_from", None)
        self.shape = self.source.shape if self.source else tf.shape(tensor)[:-2]
        self._flat_tensor = tensor if len(tensor.shape) == 3 else tf.reshape(tensor, [-1, *tensor.shape[-2:]])

    def get_prediction(self, name: str) -> tf.Tensor:
        """Returns the `[N]` values of one of `OUTPUT_ROLES`, or of "decode", the method's uncalibrated seconds."""
        if self.source:
            return self.source.values[name]
        return self._flat_tensor[:, _OUTPUTS_INDEX, _OUTPUT_SLOTS.index(name)]

    def get_row_scalar(self, name: str) -> tf.Tensor:
        """Returns the `[N, 1]` values of one of `BinLookup.SCALAR_NAMES`, or of "kept", the row mask."""
        index = _SCALAR_SLOTS.index(name)
        return tf.stop_gradient(
            self.source.values[name] if self.source else self._flat_tensor[:, _SCALARS_INDEX, index : index + 1]
        )

    def get_logits(self, method: Method, bins: int) -> tf.Tensor:
        """Returns the `[N, method.width(bins)]` logits."""
        if tuple(self._flat_tensor.shape[1:]) != compute_packed_shape(method, bins):
            raise ValueError(
                f"This is not the output of a {method.name} head with {bins} bins. "
                "Use the loss and decode of the head that made it."
            )
        return self.source.logits if self.source else self._flat_tensor[:, _LOGITS_INDEX, : method.width(bins)]

    def get_bin_lookup(self, method: Method, bins: int) -> BinLookup:
        """Returns the bin table's statistics that `method.required_statistics` names."""
        if self.source:
            return self.source.rows

        def fetch_statistic(name: str) -> tf.Tensor:
            if name in BinLookup.SCALAR_NAMES:
                return self.get_row_scalar(name)
            statistics = _list_table_statistics(method)
            if name not in statistics:
                raise ValueError(f"Method {method.name!r} reads {name!r}, so list it in its required_statistics.")
            index = _TABLE_START_INDEX + statistics.index(name)
            return tf.stop_gradient(self._flat_tensor[:, index, :bins])

        return BinLookup(fetch_statistic)
