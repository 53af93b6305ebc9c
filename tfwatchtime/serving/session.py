"""Runs an export as TF Serving does: through a session, with none of Python's objects restored."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.version_directories import resolve_latest_version, wrap_read_errors
from tfwatchtime.serving.inputs import to_request_tensors
from tfwatchtime.serving.log_filter import suppress_info_logs

_load_saved_model = inspect.unwrap(tf.compat.v1.saved_model.load)  # Without its deprecation notice.


class Exported:
    """Runs the newest version of an export in Python, loaded as TF Serving loads it (by TensorFlow's v1 loader).

    Args:
        path: a model directory, or the directory of one version.

    Attributes:
        path: the version's directory.
        inputs: the default signature's input types by name.

    Raises:
        InputError: if the directory holds no export, or its newest version is corrupt.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = resolve_latest_version(path)
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with wrap_read_errors(self.path), suppress_info_logs(), self._session.graph.as_default():
            loaded = _load_saved_model(self._session, [tf.saved_model.SERVING], str(self.path))
            self.signatures = loaded.signature_def
            self._signature_tensors = {
                name: (self._resolve_tensors(signature.inputs), self._resolve_tensors(signature.outputs))
                for name, signature in self.signatures.items()
                if not name.startswith("__")
            }
            self.inputs = {name: tensor.dtype for name, tensor in self._signature_tensors["serving_default"][0].items()}

    def __call__(self, features: Mapping[str, ArrayLike], signature: str = "serving_default") -> dict[str, np.ndarray]:
        """Runs a batch of features by name. Those that the signature does not take are ignored.

        Returns:
            The outputs by name, batch first.

        Raises:
            InputError: if the signature is unknown, a feature is absent, an integer input has a fraction, or the
                features differ in their number of rows.
        """
        if signature not in self._signature_tensors:
            raise InputError(
                f"The model has no signature {signature!r}. It has {', '.join(sorted(self._signature_tensors))}."
            )
        if not hasattr(features, "items"):
            raise InputError(f"Give the features as a dict of columns; received a {type(features).__name__}.")
        inputs, outputs = self._signature_tensors[signature]
        features = {
            name: value.numpy() if isinstance(value, tf.Tensor) else value
            for name, value in to_request_tensors(features).items()
        }
        if missing_names := [name for name in inputs if name not in features]:
            raise InputError(f"The model needs {', '.join(missing_names)}, which the given features lack.")
        feed_dict = {
            tensor: _validate_integer_input(name, features[name], tensor.dtype) for name, tensor in inputs.items()
        }
        try:
            return dict(zip(outputs, self._session.run(list(outputs.values()), feed_dict), strict=True))
        except tf.errors.InvalidArgumentError as error:
            row_counts = {name: len(features[name]) for name in inputs}
            if signature != "serving_default" or len(set(row_counts.values())) == 1:
                raise
            raise InputError(
                f"The features differ in their number of rows: {row_counts}. To send one user with several videos, "
                "use the signature 'candidates'."
            ) from error

    def describe(self) -> dict[str, Any]:
        """Lists the signatures.

        Returns:
            By signature, its `inputs` and `outputs`: for each name a `dtype` and a `shape`, with None for any size.
        """
        return {
            name: {
                "inputs": _describe_tensors(self.signatures[name].inputs),
                "outputs": _describe_tensors(self.signatures[name].outputs),
            }
            for name in sorted(self._signature_tensors)
        }

    def _resolve_tensors(self, tensor_infos: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        return {name: self._session.graph.get_tensor_by_name(tensor_infos[name].name) for name in sorted(tensor_infos)}


def _describe_tensors(tensor_infos: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `dtype` and `shape` of each `TensorInfo`, sorted by name."""
    descriptions = {}
    for name, info in sorted(tensor_infos.items()):
        shape = tf.TensorShape(info.tensor_shape)
        dimensions = [None] if shape.rank is None else shape.as_list()
        descriptions[name] = {"dtype": tf.as_dtype(info.dtype).name, "shape": dimensions}
    return descriptions


def _validate_integer_input(name: str, values: Any, dtype: tf.DType) -> Any:
    """Returns `values`. Raises `InputError` for a fraction in an integer input, which a session would truncate."""
    if dtype.is_integer:
        array = np.asarray(values)
        if array.dtype.kind == "f" and (array % 1 != 0).any():
            raise InputError(f"The model takes {name!r} as integers; received {array[array % 1 != 0][0]}.")
    return values
