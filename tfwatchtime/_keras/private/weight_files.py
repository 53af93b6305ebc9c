"""Reads the parts of a weights file or checkpoint that Keras and TensorFlow do not pass to a layer."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.keras_version import IS_KERAS_3
from tfwatchtime._keras.private.call_stack import iterate_keras_frames

_WEIGHTS_FILE = "model.weights.h5"
#: The attribute in which a store keeps its HDF5 group.
_GROUP_ATTRIBUTE = "_h5_entry_group" if IS_KERAS_3 else "_group"


def read_pending_weight_entries(name: str) -> list[np.ndarray]:
    """Returns, while `load_model` builds a model, every layer's entry `name` in the file being loaded.

    Keras builds the layers and the optimizer before it reads a weight, so a layer whose shapes are not in the model's
    config has no other way to learn them.
    """
    with _open_pending_weights_file() as file:
        arrays = _collect_hdf5_datasets(file) if file else {}
        return [array[()] for path, array in arrays.items() if path.endswith(f"/vars/{name}")]


def read_sublayer_arrays(store: Any, name: str) -> dict[str, np.ndarray]:
    """Returns, by path, the arrays of the sublayer `name` in the file of `store`, `load_own_variables`'s argument.

    Keras offers a layer only its own arrays, and skips those of sublayers that no longer exist.
    """
    group = getattr(store, _GROUP_ATTRIBUTE, None)  # A layer that is not in the file gets an empty dict.
    layer = getattr(group, "parent", {})
    if name not in layer:
        return {}
    return {path.replace("vars/", ""): array[()] for path, array in _collect_hdf5_datasets(layer[name]).items()}


def pop_deferred_arrays(layer: Any, name: str) -> dict[str, np.ndarray]:
    """Removes and returns, by path, the arrays that a `tf.train.Checkpoint` held for the missing attribute `name`.

    TensorFlow defers restoring such arrays, in case the attribute is created later.
    """
    arrays: dict[str, np.ndarray] = {}
    for position in layer._deferred_dependencies.pop(name, ()):
        checkpoint = position.checkpoint
        reader = tf.train.load_checkpoint(checkpoint.save_path_string)
        keys = _iterate_checkpoint_keys(checkpoint.object_graph_proto.nodes, position.object_proto, name)
        arrays |= {path: reader.get_tensor(key) for path, key in keys}
    return arrays


def _iterate_checkpoint_keys(nodes: Any, node: Any, path: str) -> Iterator[tuple[str, str]]:
    for attribute in node.attributes:
        is_table = attribute.name == "table"
        yield path, attribute.checkpoint_key + ("-keys" if is_table else "")
    for child in node.children:
        if not child.local_name.startswith("_"):
            yield from _iterate_checkpoint_keys(nodes, nodes[child.node_id], f"{path}/{child.local_name}")


@contextlib.contextmanager
def _open_pending_weights_file() -> Iterator[Any]:
    """Yields the open weights file of the `.keras` archive or directory being loaded, or None if there is none."""
    import h5py  # Keras's own dependency.

    values = [value for frame in iterate_keras_frames("saving") for value in frame.f_locals.values()]
    archives = [value for value in values if isinstance(value, zipfile.ZipFile)]
    directories = [frame.f_locals["dirpath"] for frame in iterate_keras_frames("saving") if "dirpath" in frame.f_locals]
    if archives:
        with archives[0].open(_WEIGHTS_FILE) as stream, h5py.File(stream) as file:
            yield file
    elif directories:
        with h5py.File(Path(os.fspath(directories[0]), _WEIGHTS_FILE)) as file:
            yield file
    else:
        yield None


def _collect_hdf5_datasets(group: Any) -> dict[str, Any]:
    datasets = {}

    def collect_dataset(path: str, node: Any) -> None:
        # As in Keras, an array that points at another file is never read.
        if hasattr(node, "shape") and not (node.external or node.is_virtual):
            datasets[path] = node

    group.visititems(collect_dataset)
    return datasets
