"""The checks that an export must pass before it is published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.private.graphs import is_jit_compiled
from tfwatchtime._utils.errors import CorruptVersionError
from tfwatchtime.serving.session import Exported

_EXAMPLE_MISMATCH_HINT = (
    " on the example. Check whether the model is random at inference, or compares a computed value with a bucket edge, "
    "where rounding can change the result."
)
_EDGE_MISMATCH_HINT = (
    " for durations of round lengths. A graph rounds a division such as 15000 / 1000 differently from eager code, "
    "which can put a value in another bucket. Bucket the raw value instead, or move the edge off the round number."
)
#: Half precision keeps 8 or 11 bits, and a graph may round at other steps than eager code does.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 0.05


class ExportError(RuntimeError):
    """The export would fail in TF Serving, or predict differently from the model, so it was not published."""


class VerificationCase(NamedTuple):
    """A batch of features, and the model's outputs for it."""

    features: dict[str, Any]
    expected_outputs: dict[str, tf.Tensor]


def validate_servable_graph(meta_graph: Any) -> None:
    """Raises `ExportError` for XLA or Python callbacks, which work here but fail at TF Serving's first request."""
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for function in functions for node in function.node_def)]
    if any(map(is_jit_compiled, (*functions, *nodes))) or any(node.op.startswith("Xla") for node in nodes):
        raise ExportError("The model needs XLA, which TF Serving turns off. Remove jit_compile=True from it.")
    if any("PyFunc" in node.op for node in nodes):
        raise ExportError(
            "The model calls Python, which TF Serving cannot run. Replace tf.py_function or tf.numpy_function with "
            "TensorFlow ops."
        )


def verify_export_outputs(directory: Path, cases: Sequence[VerificationCase], *, half_precision: bool) -> Exported:
    """Loads the export in `directory` as TF Serving does, checks its outputs, and returns it.

    The first of `cases` is the example, and the others have durations on bucket edges. `half_precision` says that the
    model computes in half precision, which widens the tolerance.

    Raises:
        ExportError: if the export does not run, or an output differs from the expected one.
    """
    try:
        exported = Exported(directory)
        responses = [exported(case.features) for case in cases]
    except (CorruptVersionError, tf.errors.OpError) as error:
        cause = error.__cause__ if isinstance(error, CorruptVersionError) else error.message
        raise ExportError(f"The export does not run in TensorFlow's loader: {cause}") from error
    tolerance = _HALF_PRECISION_TOLERANCE if half_precision else _TOLERANCE
    for case_index, (response, case) in enumerate(zip(responses, cases, strict=True)):
        row_count = next(iter(case.features.values())).shape[0]
        for name, expected in case.expected_outputs.items():
            if not _is_output_close(name, response[name], np.asarray(expected), row_count, tolerance):
                hint = _EXAMPLE_MISMATCH_HINT if case_index == 0 else _EDGE_MISMATCH_HINT
                raise ExportError(f"The export's output {name!r} differs from the model's{hint}")
    return exported


def _is_output_close(name: str, actual: np.ndarray, expected: np.ndarray, row_count: int, tolerance: float) -> bool:
    """Returns whether `actual` matches `expected`. Raises `ExportError` for an output that cannot be served."""
    if actual.shape[:1] != (row_count,):
        raise ExportError(
            f"Output {name!r} has the shape {actual.shape}. TF Serving needs the batch size, here {row_count}, as the "
            "first dimension."
        )
    if actual.dtype.kind != "f":
        return np.array_equal(actual, expected)
    if not np.isfinite(expected).all():
        raise ExportError(f"Output {name!r} is not finite on the example: it has NaN or infinite values.")
    return np.allclose(actual, expected, rtol=tolerance, atol=tolerance * np.abs(expected).mean())
