"""A model that returns named outputs instead of packed ones."""

import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.keras_version import IS_KERAS_3
from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.private.graphs import find_captured_tables
from tfwatchtime._keras.private.layers import SaveSignatureMixin, iterate_sublayers
from tfwatchtime.layers.blend import Blend, as_blend
from tfwatchtime.layers.head import Head, record_head_calls
from tfwatchtime.layers.named_outputs import compute_named_outputs, get_declared_inputs
from tfwatchtime.methods.outputs import ExtraOutputs


@dataclasses.dataclass
class _CallState:
    """What earlier calls recorded. It is not a list or dict, so that Keras does not track it."""

    heads: weakref.WeakSet[Head] = dataclasses.field(default_factory=weakref.WeakSet)
    calibrated_head_ids: frozenset[int] = frozenset()
    input_specs: Any = None

    def find_calibrated_head_ids(self) -> frozenset[int]:
        return frozenset(id(head) for head in self.heads if head.calibration.is_fitted)


@register_serializable
class Decoded(SaveSignatureMixin, tf.keras.Model):
    """The model that `decoded` returns."""

    def __init__(self, model: Any, extra_outputs: dict[str, Any], blend: Blend | None = None, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self.model = model
        self.extra_outputs = ExtraOutputs(**extra_outputs)
        self.blend = blend
        self._call_state = _CallState()

    def __call__(self, features: Any, *other_features: Any, **options: Any) -> Any:
        return super().__call__((features, *other_features) if other_features else features, **options)

    def build(self, input_shape: Any) -> None:
        self.built = True  # It has no weights of its own.

    def call(self, features: Any) -> dict[str, tf.Tensor]:
        with record_head_calls() as calls:
            outputs = compute_named_outputs(self.model, features, self.blend, **vars(self.extra_outputs))
        self._call_state.heads.update(head for head, _ in calls)
        self._call_state.input_specs = _infer_tensor_specs(features)
        return outputs

    def make_predict_function(self, force: bool = False) -> Any:
        for layer in (*self._call_state.heads, *(layer for _, layer in iterate_sublayers(self))):
            if isinstance(layer, Head):
                layer.require_fresh_calibration()
        # Calibration can add `seconds` to the outputs, which requires a new graph.
        previous_ids = self._call_state.calibrated_head_ids
        self._call_state.calibrated_head_ids = self._call_state.find_calibrated_head_ids()
        return super().make_predict_function(force or previous_ids != self._call_state.calibrated_head_ids)

    def export(self, filepath: Any, *arguments: Any, **options: Any) -> None:
        """Runs Keras's `export` with the input names and types of a Functional model, or else of the last call."""
        specs = self._resolve_input_specs()
        if specs is None:
            raise ValueError("Call this model once before exporting it, so that the export knows its inputs.")
        if None in tf.nest.flatten(specs):
            raise ValueError(
                "This model has ragged or sparse inputs. "
                "Export it with wt.export, which gives them a form that a REST request can send."
            )
        self.built = True
        if IS_KERAS_3:
            super().export(filepath, *arguments, **{"input_signature": [specs], **options})
        else:
            archive = tf.keras.export.ExportArchive()
            archive.track(self)
            archive.add_endpoint("serve", self.call, [specs])
            # The archive tracks only the lookup tables that are reachable from the model's attributes.
            archive.tables = find_captured_tables(archive.serve.get_concrete_function())
            archive.write_out(str(filepath))

    def _resolve_input_specs(self) -> Any:
        return _infer_tensor_specs(get_declared_inputs(self.model)) or self._call_state.input_specs

    def build_save_signature(self) -> Any:
        specs = self._resolve_input_specs()
        if specs is None or None in tf.nest.flatten(specs):
            return None
        return tf.function(lambda features: self.call(features), input_signature=[specs], autograph=False)

    def get_config(self) -> dict[str, Any]:
        model, blend = map(tf.keras.utils.serialize_keras_object, (self.model, self.blend))
        return {"name": self.name, "model": model, "questions": vars(self.extra_outputs), "blend": blend}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Decoded:
        layers = {key: tf.keras.utils.deserialize_keras_object(config.get(key)) for key in ("model", "blend")}
        return cls(extra_outputs=config["questions"], name=config["name"], **layers)


@tf.autograph.experimental.do_not_convert
def _infer_tensor_specs(features: Any, name: str | None = None) -> Any:
    """Returns a `TensorSpec` for each tensor in `features`, or None for a ragged or sparse one."""
    if isinstance(features, Mapping):
        return {key: _infer_tensor_specs(value, key) for key, value in features.items()}
    if tf.nest.is_nested(features):
        return tuple(map(_infer_tensor_specs, features))
    type_name = type(features).__name__
    if any(word in type_name or getattr(features, word.lower(), False) is True for word in ("Ragged", "Sparse")):
        return None
    return tf.TensorSpec([None, *features.shape[1:]], features.dtype, name)


def decoded(
    model: Any,
    *,
    quantiles: Sequence[float] = (),
    beyond: Sequence[float] = (),
    completion: bool = False,
    blend: Mapping[str, float] | Blend | None = None,
) -> Decoded:
    """Wraps a model so that it returns named outputs: `seconds`, `median_seconds`, ...

    A multi-task model's other outputs pass through, and half-precision ones become float32. If the model has several
    heads, each output's name starts with its head's name.

    Args:
        model: a Functional, subclassed or TFRS model, or a function of the features. If it takes several arguments,
            each gets the feature of the same name.
        quantiles: levels between 0 and 1. Level 0.9 adds `p90_seconds`, and 0.025 `p2_5_seconds`.
        beyond: times in seconds. 30 adds `beyond_30s`, the probability of watching longer than that.
        completion: adds `completion`, the probability of reaching the video's end; 0 if its duration is unknown.
        blend: adds `score`. A dict of weights by output name gives their weighted sum. For a product, pass a
            `layers.Blend`.

    Returns:
        A Keras model that shares `model`'s weights and returns a dict. A head's outputs are `[B]` or `[B, L]`.

    Raises:
        InputError: for an invalid level, time or blend.
    """
    levels, times = list(map(float, quantiles)), list(map(float, beyond))
    return Decoded(model, {"quantiles": levels, "beyond": times, "completion": completion}, as_blend(blend))
