"""Lists a Keras layer's sublayers and weights, identically in both Keras modes."""

import sys
from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def iterate_sublayers(layer: tf.keras.layers.Layer, path: str = "") -> Iterator[tuple[str, tf.keras.layers.Layer]]:
    """Yields the dotted path and the object of each nested layer. Only a model has a public list of its layers."""
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield path + child.name, child
        yield from iterate_sublayers(child, f"{path}{child.name}.")


def collect_direct_weights(layer: tf.keras.layers.Layer) -> dict[str, tf.Variable]:
    """Returns a layer's weights, without those of its sublayers, by the name passed to `add_weight`."""
    sublayer_weight_ids = {id(weight) for _, child in iterate_sublayers(layer) for weight in child.weights}
    weights = {}
    for weight in layer.weights:
        if id(weight) not in sublayer_weight_ids:
            name = weight.name.split("/")[-1].split(":")[0]
            weights[name] = unwrap_variable(weight)
    return weights


def unwrap_variable(weight: Any) -> tf.Variable:
    """Returns the `tf.Variable` that `weight` is or, in Keras 3, wraps."""
    return weight if isinstance(weight, tf.Variable) else weight.value


def is_keras_ops_module(module: str) -> bool:
    """Returns whether a config's `module` holds Keras 3's operators, such as `+`, which have no public classes."""
    return module.startswith("keras.src.ops.") and module in sys.modules


class SaveSignatureMixin:
    """A mixin for a model that knows its inputs' types.

    Keras traces a default signature when it exports a model, and would assume that every input is float32.
    """

    def build_save_signature(self) -> Any:
        raise NotImplementedError

    @property
    def _default_save_signature(self) -> Any:
        return self.build_save_signature()
