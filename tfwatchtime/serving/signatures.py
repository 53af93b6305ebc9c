"""Builds an export's serving signatures from one function of the features."""

import dataclasses
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.layer import freeze_fixed_weights
from tfwatchtime.serving import tf_example
from tfwatchtime.serving.inputs import ServingInput, TensorDict
from tfwatchtime.serving.verification import ExportError

_DATA_MOVEMENT_OPS = ("ConcatV2", "ExpandDims", "GatherV2", "Identity", "Pack", "Reshape", "Squeeze", "StridedSlice")


def build_graph_names(names: Iterable[str], prefix: str) -> dict[str, str]:
    """Maps each of `names` to a name that a graph accepts, which is the same one where possible.

    >>> build_graph_names(["user_id", "watch time"], "input")
    {'user_id': 'user_id', 'watch time': 'input_1_'}
    """

    def is_valid_graph_name(name: str) -> bool:
        return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and "_" not in name[0] + name[-1]

    return {name: name if is_valid_graph_name(name) else f"{prefix}_{i}_" for i, name in enumerate(names)}


class SignatureBuilder:
    """Traces `compute_outputs` once, and wraps it in each serving signature.

    Attributes:
        input_specs: the inputs on which some output depends. A label in the example is not among them.
        output_names: the names of the outputs.
        traced_function: the concrete function, whose arguments and results are flat lists of tensors.
    """

    def __init__(
        self,
        compute_outputs: Callable[[Any], TensorDict],
        inputs: Sequence[ServingInput],
        missing: Mapping[str, Any],
        *,
        has_blend: bool,
        shared_inputs: Sequence[str] = (),
    ) -> None:
        self._missing_values = missing
        self._has_blend = has_blend
        self._shared_inputs = shared_inputs
        arguments = self._trace_function(compute_outputs, inputs)
        # A float64 column that the model only downcasts is served as float32, which any client can send.
        float64_names = [
            serving_input.name
            for serving_input in inputs
            if serving_input.dtype == tf.float64 and arguments[serving_input.name].consumers()
        ]
        downcast_names = {name for name in float64_names if _is_only_downcast(arguments[name])}
        if downcast_names:
            inputs = [
                dataclasses.replace(original, dtype=tf.float32) if original.name in downcast_names else original
                for original in inputs
            ]
            arguments = self._trace_function(compute_outputs, inputs)
        ancestors = _find_ancestor_ops(self.traced_function.outputs)
        self._inputs = [
            serving_input
            for serving_input in inputs
            if any(arguments[name].op in ancestors for name in serving_input.build_tensor_specs())
        ]
        self.input_specs = {
            name: spec for serving_input in self._inputs for name, spec in serving_input.build_tensor_specs().items()
        }
        self._graph_input_names = build_graph_names(self.input_specs, "input")
        self._graph_output_names = build_graph_names(self.output_names, "output")

    def build_concrete_functions(self) -> dict[str, Any]:
        """Returns the concrete function of each signature, by name."""
        inputs = [
            tf.TensorSpec(spec.shape, spec.dtype, self._graph_input_names[name])
            for name, spec in self.input_specs.items()
        ]
        functions = {"serving_default": (self._serve_default, inputs), "candidates": (self._serve_candidates, inputs)}
        if all(spec.shape[2:].is_fully_defined() for spec in self.input_specs.values()):
            functions["examples"] = (self._serve_examples, [tf.TensorSpec([None], tf.string, "examples")])
            if self._select_regress_output() is not None:
                functions["regress"] = (self._serve_regress, [tf.TensorSpec([None], tf.string, "inputs")])
        return {
            name: tf.function(function, autograph=False).get_concrete_function(*args)
            for name, (function, args) in functions.items()
        }

    def has_half_precision_ops(self) -> bool:
        """Returns whether any output is computed from a float16 or bfloat16 tensor."""
        return any(
            tensor.dtype in (tf.float16, tf.bfloat16)
            for op in _find_ancestor_ops(self.traced_function.outputs)
            for tensor in op.outputs
        )

    def finalize_signature_defs(self, meta_graph: Any) -> None:
        """Restores the user's tensor names in the signatures of `meta_graph`, and sets the Regress method name."""
        for key, signature in meta_graph.signature_def.items():
            if key == "regress":
                signature.method_name = tf.saved_model.REGRESS_METHOD_NAME
                continue
            for tensors, names in (
                (signature.inputs, self._graph_input_names),
                (signature.outputs, self._graph_output_names),
            ):
                for name, graph_name in names.items():
                    if name != graph_name and graph_name in tensors:
                        tensors[name].CopyFrom(tensors[graph_name])
                        del tensors[graph_name]

    def _trace_function(
        self, compute_outputs: Callable[[Any], TensorDict], inputs: Sequence[ServingInput]
    ) -> TensorDict:
        """Sets `traced_function` and `output_names`, and returns the function's arguments by name."""
        specs = self._all_specs = {
            name: spec for serving_input in inputs for name, spec in serving_input.build_tensor_specs().items()
        }

        def compute_flat_outputs(*values: tf.Tensor) -> list[tf.Tensor]:
            request = dict(zip(specs, values, strict=True))
            with freeze_fixed_weights():
                result = compute_outputs(
                    {serving_input.name: serving_input.decode_feature(request) for serving_input in inputs}
                )
            self.output_names = list(result)
            return list(result.values())

        self.traced_function = tf.function(compute_flat_outputs).get_concrete_function(*specs.values())
        for name, output in zip(self.output_names, self.traced_function.structured_outputs, strict=True):
            if not isinstance(output, tf.Tensor):
                raise ExportError(f"Output {name!r} is ragged or sparse, which REST cannot return. Make it dense.")
        return dict(zip(specs, self.traced_function.inputs, strict=False))

    def _serve_default(self, *values: tf.Tensor) -> TensorDict:
        request = dict(zip(self.input_specs, values, strict=True))
        arguments = [
            request[name] if name in request else tf.zeros([size or 0 for size in spec.shape], spec.dtype)
            for name, spec in self._all_specs.items()
        ]
        return dict(zip(self._graph_output_names.values(), self.traced_function(*arguments), strict=True))

    def _serve_candidates(self, *values: tf.Tensor) -> TensorDict:
        request = dict(zip(self.input_specs, values, strict=True))
        shared = {name: request.pop(name) for name in self._shared_inputs}
        repeated = _broadcast_batch_dimension(request) | _broadcast_batch_dimension(shared)
        return self._serve_default(*(repeated[name] for name in self.input_specs))

    def _serve_examples(self, examples: tf.Tensor, lenient: bool = False) -> TensorDict:
        request = tf_example.parse_examples(examples, self._inputs, self._missing_values, lenient=lenient)
        return self._serve_default(*(request[name] for name in self.input_specs))

    def _serve_regress(self, inputs: tf.Tensor) -> TensorDict:
        return {"outputs": tf.reshape(self._serve_examples(inputs, lenient=True)[self._select_regress_output()], [-1])}

    def _select_regress_output(self) -> Any:
        """Returns the graph name of Regress's output, or None if no output is one float for each row.

        It prefers the blend's `score` or else `seconds`, then a name that ends in "seconds", then the first.
        """
        scalar_names = [
            name
            for name, output in zip(self.output_names, self.traced_function.outputs, strict=False)
            if output.dtype == tf.float32 and output.shape[1:].num_elements() == 1
        ]
        preferred_name = "score" if self._has_blend else "seconds"
        best = min(scalar_names, key=lambda name: (name != preferred_name, not name.endswith("seconds")), default=None)
        return best and self._graph_output_names[best]


def _broadcast_batch_dimension(values: TensorDict) -> TensorDict:
    """Repeats the tensors that have one row to the others' batch size, which may be 0."""
    if not values:
        return {}
    batch_sizes = tf.stack([tf.shape(value)[0] for value in values.values()])
    row_count = tf.reduce_max(batch_sizes) * tf.sign(tf.reduce_min(batch_sizes))
    return {
        name: tf.broadcast_to(value, tf.concat([[row_count], tf.shape(value)[1:]], 0)) for name, value in values.items()
    }


def _find_ancestor_ops(tensors: list[tf.Tensor]) -> set[tf.Operation]:
    ancestors = set()
    pending = [tensor.op for tensor in tensors]
    while pending:
        op = pending.pop()
        if op not in ancestors:
            ancestors.add(op)
            pending += [tensor.op for tensor in op.inputs]
    return ancestors


def _is_only_downcast(tensor: tf.Tensor) -> bool:
    """Returns whether the graph only rearranges the float64 `tensor` and casts it to a narrower float type."""
    return not any(tensor is output for output in tensor.graph.outputs) and all(
        op.type == "Shape"
        or (op.type == "Cast" and op.outputs[0].dtype.is_floating)
        or (op.type in _DATA_MOVEMENT_OPS and _is_only_downcast(op.outputs[0]))
        for op in tensor.consumers()
    )
