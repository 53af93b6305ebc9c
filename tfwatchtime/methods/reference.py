"""A reference to a method that a layer shares with its losses."""

import dataclasses

from tfwatchtime.methods.base import Method


@dataclasses.dataclass(eq=False)
class MethodReference:
    """Points to a layer's current method.

    A `Method` is immutable, so loading weights that were trained for another variant replaces the layer's method. A
    loss that was created before the weights were loaded shares this reference, and so uses the replacement too. The
    loss cannot refer to the layer itself, because Keras would then save the layer's weights as part of the loss.
    """

    method: Method
