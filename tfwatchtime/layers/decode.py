"""The layer that converts logits to seconds."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.layers.table_layer import TableLayer
from tfwatchtime.methods.base import MethodLike
from tfwatchtime.methods.outputs import ExtraOutputs, compute_standard_outputs
from tfwatchtime.table import Table


@register_serializable
class Decode(TableLayer):
    """Converts `(duration, logits)` into a dict of named outputs, each `[B]` or `[B, L]`.

    `duration` is seconds, `[B]`, `[B, 1]` or `[B, L]`; `logits` is `[B, width]` or `[B, L, width]`.

    Args:
        method: a method or its name.
        table: a `Table`. Without one, call `adapt` first.
        quantiles, beyond, completion: extra outputs, as in `decoded`.

    >>> from tfwatchtime import Table
    >>> table = Table([0], [[0, 0, 5, 20]], [[0, 2, 10, 40]], [[1, 1, 1, 1]])
    >>> Decode("emd", table)((tf.constant([30.0]), tf.zeros([1, 4])))["seconds"].numpy()
    array([13.], dtype=float32)
    """

    def __init__(
        self,
        method: MethodLike = None,
        table: Table | dict[str, Any] | None = None,
        *,
        quantiles: Sequence[float] = (),
        beyond: Sequence[float] = (),
        completion: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(method, table, **options)
        self.extra_outputs = ExtraOutputs(tuple(map(float, quantiles)), tuple(map(float, beyond)), completion)
        self.extra_outputs.validate_method(self.method)

    @property
    def width(self) -> int:
        """The number of logits that the layer takes."""
        self._require_table()
        return self.method.width(self.bins)

    @disable_autograph
    def call(self, inputs: Any) -> dict[str, tf.Tensor]:
        duration, logits = self.unpack_input_pair(inputs, "logits")
        if len(logits.shape) == 1:
            logits = logits[:, None]
        if logits.shape[-1] != self.width:
            raise ValueError(f"{self.method.name} takes {self.width} logits here; received {logits.shape}.")
        shape = tf.shape(logits)[:-1]
        rows = self.rows(shapes.flatten_to_column(duration, shape))
        logits = tf.reshape(tf.cast(logits, tf.float32), [-1, self.width])
        outputs = compute_standard_outputs(self.method, rows, logits)
        outputs |= self.extra_outputs.compute_outputs(self.method, rows, logits)
        return {name: tf.reshape(value, shape) for name, value in outputs.items()}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **vars(self.extra_outputs)}
