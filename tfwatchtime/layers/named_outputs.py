"""Calling any model on its features, and naming and decoding what it returns."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime import packed
from tfwatchtime._keras.private.layers import iterate_sublayers
from tfwatchtime._keras.private.tensors import is_symbolic_tensor
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.history_access import HistoryAccess, enable_online_features
from tfwatchtime.layers.blend import RELATIVE_SECONDS, Blend, has_relative_seconds_term
from tfwatchtime.layers.head import Head, HeadCalls, record_head_calls
from tfwatchtime.methods.outputs import ExtraOutputs
from tfwatchtime.table.reference_curve import compute_reference_watch_time

NamedTensors = dict[str, tf.Tensor]


def compute_named_outputs(
    model: Callable[..., Any], features: Any, blend: Blend | None = None, **extra_outputs: Any
) -> NamedTensors:
    """Calls a model or function, and returns one flat dict in which each head's output is decoded."""
    with record_head_calls() as calls, enable_online_features(HistoryAccess.RAW_ROWS):
        outputs = _flatten_outputs(call_model(model, features), getattr(model, "output_names", None))
        if _has_unknown_head(outputs, calls):
            # A tf.function that was traced before runs no Python, so its heads were not recorded.
            with _run_functions_eagerly():
                call_model(model, features)
    _require_fresh_calibration(calls)
    decoded_outputs = _decode_heads(outputs, calls, extra_outputs)
    if blend is None:
        return decoded_outputs
    relative_seconds = (
        _compute_relative_seconds(outputs, calls, decoded_outputs) if has_relative_seconds_term(blend) else {}
    )
    return _add_blend_score(decoded_outputs, blend, relative_seconds)


def get_declared_inputs(model: Any) -> dict[str, Any]:
    """Returns by name the symbolic inputs of a Functional model that a request has. Other models have none."""
    if not _is_functional(model):
        return {}
    inputs = (
        model.input
        if isinstance(model.input, Mapping)
        else {tensor.name: tensor for tensor in tf.nest.flatten(model.input)}
    )
    replay_columns = {name for _, layer in iterate_sublayers(model) for name in getattr(layer, "replay_columns", ())}
    return {name: tensor for name, tensor in inputs.items() if name not in replay_columns}


def _is_functional(model: Any) -> bool:
    if not isinstance(model, tf.keras.Model) or isinstance(model, tf.keras.Sequential):
        return False
    inputs = tf.nest.flatten(getattr(model, "inputs", None))
    return bool(inputs) and all(map(is_symbolic_tensor, inputs))


@disable_autograph
def _pack_functional_inputs(model: Any, features: Mapping[str, Any]) -> Any:
    """Returns `features` in the structure of a Functional model's inputs. Absent training-only inputs are empty."""
    declared_inputs = get_declared_inputs(model)
    if missing_names := [name for name in declared_inputs if name not in features]:
        raise InputError(
            f"The features lack the model's input {', '.join(missing_names)}. Pass a feature for each input."
        )

    def get_input_value(name: str, symbolic: Any) -> Any:
        if name in features:
            return features[name]
        row_count = tf.shape(features[next(iter(declared_inputs))])[0]
        return tf.zeros([row_count, 0], symbolic.dtype)

    if isinstance(model.input, Mapping):
        return {name: get_input_value(name, symbolic) for name, symbolic in model.input.items()}
    return tf.nest.map_structure(lambda symbolic: get_input_value(symbolic.name, symbolic), model.input)


def call_model(model: Any, features: Any) -> Any:
    """Calls a model or a function on its features, outside training."""
    arguments, keywords = _build_call_arguments(model, features)
    if isinstance(model, tf.keras.layers.Layer):
        keywords["training"] = False
    return model(*arguments, **keywords)


@disable_autograph
def _build_call_arguments(model: Any, features: Any) -> tuple[list[Any], dict[str, Any]]:
    """Returns positional and keyword arguments: `features` in the inputs' structure, or one feature per parameter."""
    if _is_functional(model):
        return [_pack_functional_inputs(model, features) if isinstance(features, Mapping) else features], {}
    parameters = inspect.signature(model.call if isinstance(model, tf.keras.layers.Layer) else model).parameters
    feature_parameters = {
        name: parameter
        for name, parameter in parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and name != "training"
    }
    required_names = [name for name, parameter in feature_parameters.items() if parameter.default is parameter.empty]
    if len(required_names) < 2:
        return [features], {}
    if not isinstance(features, Mapping):
        return list(features), {}
    if missing_names := [name for name in required_names if name not in features]:
        raise InputError(
            f"The model takes {', '.join(required_names)}, and no feature is named {missing_names[0]!r}. "
            "Name the features as its arguments, or pass a function of the dict of features."
        )
    keyword_names = list(feature_parameters)[1:]
    return [features[required_names[0]]], {name: features[name] for name in keyword_names if name in features}


@contextlib.contextmanager
def _run_functions_eagerly() -> Iterator[None]:
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(was_eager)


@disable_autograph
def _require_fresh_calibration(calls: HeadCalls) -> None:
    for head, _ in calls:
        head.require_fresh_calibration()


@disable_autograph
def _has_unknown_head(outputs: NamedTensors, calls: HeadCalls) -> bool:
    return any(packed.is_packed(value) and _find_source_head(value, calls) is None for value in outputs.values())


@disable_autograph
def _decode_heads(outputs: NamedTensors, calls: HeadCalls, extra_outputs: dict[str, Any]) -> NamedTensors:
    heads = _map_outputs_to_heads(outputs, calls)
    if not heads and ExtraOutputs(**extra_outputs):
        raise ValueError(
            "The extra outputs (quantiles, beyond and completion) need a Head's output, but the model returns none."
        )
    decoded_outputs = {name: _cast_half_to_float32(value) for name, value in outputs.items() if name not in heads}
    for name, head in heads.items():
        prefix = _format_output_prefix(name, heads)
        for output, value in head.decode(outputs[name], **extra_outputs).items():
            if prefix + output in decoded_outputs:
                raise ValueError(f"Two outputs are named {prefix + output!r}: rename a head or an output.")
            decoded_outputs[prefix + output] = value
    return decoded_outputs


@disable_autograph
def _compute_relative_seconds(outputs: NamedTensors, calls: HeadCalls, decoded_outputs: NamedTensors) -> NamedTensors:
    """Returns each head's `seconds` divided by the reference watch time for the video's duration."""
    heads = _map_outputs_to_heads(outputs, calls)
    relative_seconds = {}
    for name, head in heads.items():
        prefix = _format_output_prefix(name, heads)
        seconds = decoded_outputs.get(f"{prefix}seconds")
        if seconds is not None:
            duration = packed.PackedOutput(outputs[name]).get_row_scalar("duration")
            reference_seconds = compute_reference_watch_time(head.table, duration)
            relative_seconds[prefix + RELATIVE_SECONDS] = seconds / tf.reshape(reference_seconds, tf.shape(seconds))
    return relative_seconds


def _map_outputs_to_heads(outputs: NamedTensors, calls: HeadCalls) -> dict[str, Head]:
    heads = {name: _find_source_head(value, calls) for name, value in outputs.items()}
    return {name: head for name, head in heads.items() if head is not None}


def _format_output_prefix(name: str, heads: Mapping[str, Head]) -> str:
    """Returns the prefix for the decoded outputs of the packed output `name`. It is empty if there is only one."""
    if len(heads) == 1:
        return ""
    has_distinct_heads = len(set(map(id, heads.values()))) == len(heads)
    return f"{heads[name].name}_" if has_distinct_heads else f"{name}_"


def _cast_half_to_float32(value: tf.Tensor) -> tf.Tensor:
    """Casts a half-precision tensor to float32, because REST cannot return half precision."""
    return tf.cast(value, tf.float32) if value.dtype in (tf.float16, tf.bfloat16) else value


@disable_autograph
def _add_blend_score(decoded_outputs: NamedTensors, blend: Blend, blend_only_outputs: NamedTensors) -> NamedTensors:
    if "score" in decoded_outputs:
        raise InputError("The model has an output named 'score' already: rename it, or omit `blend`.")
    score = blend.call(blend_only_outputs | decoded_outputs)
    # `[B, 1]` from a head is a list of one video, and not a column.
    list_outputs = [
        value
        for name, value in decoded_outputs.items()
        if name.endswith("seconds") and len(value.shape) > len(score.shape)
    ]
    if list_outputs and list_outputs[0].shape[-1] == 1:
        score = tf.reshape(score, tf.shape(list_outputs[0]))
    return {**decoded_outputs, "score": score}


@disable_autograph
def _flatten_outputs(result: Any, names: Sequence[str] | None = None, prefix: str = "") -> NamedTensors:
    if not isinstance(result, Mapping):
        values = tf.nest.flatten(result)
        if not names or len(names) != len(values):
            names = ["output"] if len(values) == 1 else [f"output_{i}" for i in range(len(values))]
        result = dict(zip(names, values, strict=True))
    flat_outputs: NamedTensors = {}
    for name, value in result.items():
        if tf.nest.is_nested(value):
            flat_outputs.update(_flatten_outputs(value, prefix=f"{prefix}{name}_"))
        else:
            flat_outputs[prefix + name] = value
    return flat_outputs


def _find_source_head(value: tf.Tensor, calls: HeadCalls) -> Head | None:
    """Returns the head that produced `value`, matched by identity or, if the tensor was copied, by shape."""
    if not packed.is_packed(value):
        return None
    heads = [head for head, output in calls if output is value]
    heads = heads or [head for head, output in calls if output.shape[-2:] == value.shape[-2:]]
    if len(set(map(id, heads))) > 1:
        raise ValueError("Cannot tell which head made an output: return each head's output unchanged.")
    return heads[0] if heads else None
