"""Detects that Keras's `Model.export` is about to serve a particular tensor.

Keras passes a layer nothing that distinguishes the trace for an export from the trace for `predict`. So `Model.export`
is wrapped, to record in a context variable that it is running. The wrapper changes neither arguments nor results.
"""

import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops


@dataclasses.dataclass
class _ExportState:
    """The state of a running `Model.export`."""

    #: Keras traces the serving endpoint first. It then traces each inner model, only to find its lookup tables.
    endpoint_graph: tf.Graph | None = None


_export_state: contextvars.ContextVar[_ExportState | None] = contextvars.ContextVar("export_state", default=None)


@functools.cache
def install_export_hook() -> None:
    """Wraps `Model.export`, once per process, so that `register_export_callback` takes effect."""
    keras_export = tf.keras.Model.export

    @functools.wraps(keras_export)
    def export_model(*arguments: Any, **options: Any) -> Any:
        token = _export_state.set(_ExportState())
        try:
            return keras_export(*arguments, **options)
        finally:
            _export_state.reset(token)

    tf.keras.Model.export = export_model


@tf.autograph.experimental.do_not_convert
def register_export_callback(output: tf.Tensor, callback: Callable[[], None]) -> None:
    """Calls `callback` at the end of the current trace, if `Model.export` started it and it returns `output`."""
    state = _export_state.get()
    if state is None or not tf.inside_function():
        return
    outermost_graph = _find_outermost_function_graph(output.graph)
    if state.endpoint_graph is None:
        state.endpoint_graph = outermost_graph
    if outermost_graph is not state.endpoint_graph:
        return

    def check_graph_outputs() -> None:
        for tensor in output.graph.outputs:
            while tensor.op.type == "Identity":
                tensor = tensor.op.inputs[0]
            if tensor is output:
                callback()

    ops.add_exit_callback_to_default_func_graph(check_graph_outputs)


def _find_outermost_function_graph(graph: tf.Graph) -> tf.Graph:
    while graph.outer_graph.building_function:
        graph = graph.outer_graph
    return graph
