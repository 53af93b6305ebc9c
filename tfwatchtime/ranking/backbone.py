"""A user's own Keras layer instead of the Ranker's dense layers, and its stored form.

Keras imports and calls whatever a config names. So a stored config may name only built-in layers, and classes that
the program has imported itself.
"""

import contextlib
import dataclasses
import importlib
import importlib.util
import inspect
import json
import random
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.keras_version import IS_KERAS_3
from tfwatchtime._keras.private.layers import is_keras_ops_module, iterate_sublayers
from tfwatchtime._utils.errors import InputError

#: A layer from `[B, features]` to `[B, hidden]`, or a function that makes one.
type BackboneLike = tf.keras.layers.Layer | Callable[[], tf.keras.layers.Layer]

_KERAS_MAJOR_VERSION = 3 if IS_KERAS_3 else 2
_KERAS_PACKAGES = ("keras", "tf_keras")
#: Built-in layers whose config holds code, or names a file to run.
_CODE_EXECUTING_LAYERS = ("Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
#: The `class_name` values with which Keras serializes literals.
_LITERAL_CLASS_PATTERN = re.compile(r"__(tuple|keras_tensor|tensor|numpy|slice|ellipsis|bytes)__|TensorShape")
#: In tf-keras, an operator in a Functional model is a layer that names a function of TensorFlow.
_OPERATOR_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_ALLOWED_OPERATOR_PATTERN = re.compile(
    r"(math|nn|linalg|__operators__)\.\w+|concat|einsum|expand_dims|reshape|split|squeeze|stack"
)


@dataclasses.dataclass(frozen=True)
class BackboneConfig:
    """Everything needed to rebuild the layer.

    Attributes:
        config: the serialized layer, in JSON.
        keras: the major version of the Keras that wrote it.
        layers: the names of the classes of the layer and its sublayers, for display.
    """

    config: str
    keras: int
    layers: list[str]

    @classmethod
    def from_layer(cls, layer: tf.keras.layers.Layer) -> BackboneConfig:
        """Serializes `layer`. Raises `InputError` now if the result could not be loaded later."""
        layers = [
            layer,
            *(
                sublayer
                for _, sublayer in iterate_sublayers(layer)
                if not isinstance(sublayer, tf.keras.layers.InputLayer)
            ),
        ]
        try:
            config = json.dumps(tf.keras.utils.serialize_keras_object(layer))
        except (NotImplementedError, TypeError) as error:
            raise InputError(f"The backbone cannot be stored: give its layers a get_config. ({error})") from error
        backbone = cls(config, _KERAS_MAJOR_VERSION, [type(sublayer).__name__ for sublayer in layers])
        backbone.build_layer()
        return backbone

    def build_layer(self) -> tf.keras.layers.Layer:
        """Returns a new layer, built from the config."""
        if self.keras != _KERAS_MAJOR_VERSION:
            action = "set" if self.keras == 2 else "unset"
            raise InputError(
                f"This Ranker's backbone is a layer of Keras {self.keras}: {action} TF_USE_LEGACY_KERAS=1."
            )
        config = json.loads(self.config)
        custom_objects = {}
        for serialized in _iterate_serialized_objects(config):
            _reject_executable_code(serialized)
            if serialized["class_name"] == "function":
                resolved = _resolve_function(serialized)
            else:
                resolved = _resolve_custom_class(serialized)
            if resolved is not None:
                custom_objects[_get_custom_object_key(serialized)] = resolved
        with tf.keras.utils.custom_object_scope(custom_objects):
            return tf.keras.utils.deserialize_keras_object(config, safe_mode=True)


def resolve_backbone_layer(backbone: BackboneLike) -> tf.keras.layers.Layer:
    """Returns `backbone` if it is a layer, or the layer that it returns if it is a function or a class."""
    is_factory = isinstance(backbone, type) or (callable(backbone) and not hasattr(backbone, "get_config"))
    layer = backbone() if is_factory else backbone
    if not isinstance(layer, tf.keras.layers.Layer):
        raise InputError(
            f"A backbone must be a layer of tf.keras, which is Keras {_KERAS_MAJOR_VERSION} here, or a function that "
            f"returns one; received a {type(layer).__module__}.{type(layer).__name__}."
        )
    return layer


def copy_initial_weights(layer: tf.keras.layers.Layer, source_layer: tf.keras.layers.Layer) -> None:
    """Copies the weights of `source_layer` to `layer`, if `source_layer` is built."""
    if not source_layer.built or not source_layer.weights:
        return
    weights = source_layer.get_weights()
    if list(map(np.shape, weights)) != list(map(np.shape, layer.get_weights())):
        raise InputError("The backbone has been built for another number of features. Pass one that is not built.")
    layer.set_weights(weights)
    finalize_layer_state(layer)


def finalize_layer_state(layer: tf.keras.layers.Layer | None) -> None:
    """Refreshes the copies that layers such as `Normalization` keep of their weights. Call it after assigning those."""
    if layer is None:
        return
    for component in (layer, *(sublayer for _, sublayer in iterate_sublayers(layer))):
        if hasattr(component, "finalize_state"):
            component.finalize_state()


@contextlib.contextmanager
def use_random_seed(seed: int) -> Iterator[None]:
    """Makes the initial weights of layers built in this context deterministic. Keras seeds them from `random`."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _iterate_serialized_objects(config: Any) -> Iterator[dict[str, Any]]:
    """Yields each part of `config` for which Keras would look up a class or a function."""
    if isinstance(config, dict):
        if "class_name" in config and not _LITERAL_CLASS_PATTERN.fullmatch(str(config["class_name"])):
            yield config
        for value in config.values():
            yield from _iterate_serialized_objects(value)
    elif isinstance(config, list):
        for element in config:
            yield from _iterate_serialized_objects(element)


def _reject_executable_code(serialized: dict[str, Any]) -> None:
    name = serialized["class_name"]
    is_forbidden_operator = name in _OPERATOR_LAYERS and not _ALLOWED_OPERATOR_PATTERN.fullmatch(
        serialized["config"]["function"]
    )
    if name in (*_CODE_EXECUTING_LAYERS, "__lambda__") or is_forbidden_operator:
        raise InputError(
            f"The backbone holds a {name.strip('_')}, which could run arbitrary code when the model is loaded. Write "
            "it as a Layer subclass of your own."
        )


def _get_custom_object_key(serialized: dict[str, Any]) -> str:
    """Returns the name under which Keras looks for a class or a function among the custom objects."""
    is_function = serialized["class_name"] == "function"
    return str(serialized["config"] if is_function else serialized.get("registered_name") or serialized["class_name"])


def _resolve_function(serialized: dict[str, Any]) -> Any:
    """Returns an activation function that is registered, or is part of Keras or TensorFlow."""
    name = _get_custom_object_key(serialized)
    namespaces = [tf.keras.activations, tf.nn]
    if str(serialized.get("module")).startswith("tensorflow"):
        namespaces.reverse()
    candidates = (getattr(namespace, name, None) for namespace in namespaces)
    builtin_function = next(filter(inspect.isfunction, candidates), None)
    function = tf.keras.utils.get_custom_objects().get(name, builtin_function)
    if function is None:
        raise InputError(f"The backbone needs the function {name}: register it with Keras, and import its module.")
    return function


def _resolve_custom_class(serialized: dict[str, Any]) -> type | None:
    """Returns a class that is registered or already imported, or None for a built-in class.

    Keras stores no module name for a class of `__main__`.
    """
    name, module = str(serialized["class_name"]), str(serialized.get("module") or "__main__")
    package = module.partition(".")[0]
    if package == "keras_rs" and importlib.util.find_spec(package):
        importlib.import_module(package)
    registered = tf.keras.utils.get_custom_objects().get(_get_custom_object_key(serialized))
    if registered is not None:
        return registered
    imported_class = None if package in _KERAS_PACKAGES else getattr(sys.modules.get(module), name, None)
    if _is_layer_component_class(imported_class):
        return imported_class
    if package in (*_KERAS_PACKAGES, "__main__") and (
        name in _OPERATOR_LAYERS or _is_builtin_keras_class(name, module)
    ):
        return None
    remedy = "define it first" if module == "__main__" else f"import {module} first. On the command line, see --import"
    raise InputError(f"The backbone needs the class {name}: {remedy}.")


def _is_builtin_keras_class(name: str, module: str) -> bool:
    keras = tf.keras
    namespaces = [keras, keras.layers, keras.initializers, keras.regularizers, keras.constraints, keras.mixed_precision]
    if name == "Functional" or is_keras_ops_module(module):
        return True
    return any(_is_layer_component_class(getattr(namespace, name, None)) for namespace in namespaces)


def _is_layer_component_class(value: Any) -> bool:
    keras = tf.keras
    bases = keras.layers.Layer, keras.initializers.Initializer, keras.regularizers.Regularizer
    return isinstance(value, type) and issubclass(
        value, (*bases, keras.constraints.Constraint, keras.mixed_precision.Policy)
    )
