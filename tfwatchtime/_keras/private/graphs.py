"""Inspects the resources and attributes of a traced or saved graph."""

import gc
from typing import Any

import tensorflow as tf


def find_captured_tables(function: Any) -> list[Any]:
    """Returns the lookup tables that a concrete function reads, which must be saved with it.

    A graph keeps a table's handle but not the table, and a plain Python function has no attributes to search.
    """
    handles = set(map(id, function.captured_inputs))
    resource_class = tf.saved_model.experimental.TrackableResource
    tables = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), resource_class)]
    # The public `resource_handle` would create the handle of every table that has none yet.
    return [table for table in tables if id(getattr(table, "_resource_handle", None)) in handles]


def is_jit_compiled(node_or_function: Any) -> bool:
    """Returns whether a saved node or function has `jit_compile=True`, which only a private attribute records."""
    attributes = node_or_function.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b


def list_watched_variables() -> list[tf.Variable]:
    """Returns the trainable variables of the graph being traced, whose public list is filled only after tracing."""
    watched = getattr(tf.compat.v1.get_default_graph(), "_watched_variables", ())
    return [variable for variable in watched if variable.trainable]
