"""State that `adapt` learns and `update` grows: arrays of any length, and a hash table of keys.

Keras's weights have a fixed shape. These are changed in place, so a model that has already predicted sees the change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, read_weight
from tfwatchtime._keras.private.hash_table import HashIndex
from tfwatchtime._utils.upgrades import LoadStage, apply_migration

#: Each array's dtype followed by its shape after the first axis, by array name.
ArraySpecs = Mapping[str, Sequence[Any]]


class StateLayer(ExactLayer):
    """A layer whose arrays may change in length.

    Args:
        arrays: the specs of the arrays to allocate, from `get_array_specs`.
    """

    def __init__(self, arrays: ArraySpecs | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._names: tuple[str, ...] = ()
        self.allocate_arrays(arrays or {})
        self.built = True

    @property
    def is_adapted(self) -> bool:
        """Whether the layer has state."""
        return bool(self._names)

    def require_adapted(self) -> None:
        """Raises `ValueError` if the layer has no state."""
        apply_migration(LoadStage.CHECKPOINT, type(self), self)
        if not self.is_adapted:
            raise ValueError(f"Call adapt on {self.name} first.")

    def store_arrays(self, **arrays: Any) -> None:
        """Creates or replaces arrays. Each is a variable in the attribute of its name."""
        for name, array in arrays.items():
            if name in self._names:
                getattr(self, name).assign(array)
            else:
                self._names += (name,)
                shape = [None, *array.shape[1:]]
                unique_name = f"{name}_{tf.keras.backend.get_uid(name)}"  # An .h5 file needs distinct weight names.
                setattr(self, name, tf.Variable(array, trainable=False, name=unique_name, shape=shape))

    def allocate_arrays(self, arrays: ArraySpecs) -> None:
        """Creates empty arrays, for a weights file or a checkpoint to fill."""
        self.store_arrays(**{name: np.zeros([0, *shape], dtype) for name, (dtype, *shape) in arrays.items()})

    def get_array_specs(self) -> ArraySpecs:
        """Returns the argument of `allocate_arrays` that reproduces this layer's structure."""
        arrays = {name: getattr(self, name) for name in self._names}
        return {name: [array.dtype.name, *array.shape[1:]] for name, array in arrays.items()}

    def get_trackables(self) -> dict[str, Any]:
        """Returns the variables and hash tables that hold the state, by name."""
        return {name: getattr(self, name) for name in self._names}

    def get_state(self) -> dict[str, np.ndarray]:
        """Returns the state's arrays, by name."""
        return {name: read_weight(getattr(self, name)) for name in self._names}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restores a result of `get_state`."""
        self.store_arrays(**state)

    def save_own_variables(self, store: Any) -> None:
        for name, array in self.get_state().items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        store = apply_migration(LoadStage.WEIGHTS, type(self), store, self)
        names = list(store.keys())
        self.load_state({name: store[name][...] for name in names})

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "arrays": self.get_array_specs()}


class KeyedLayer(StateLayer):
    """A `StateLayer` with an `index` of keys."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.index = HashIndex()
        self.supports_jit = False  # XLA has no hash tables. Without this, Keras 3 turns it on wherever it sees a GPU.

    def store_keys(self, keys: Any) -> None:
        """Replaces the keys."""
        self.index.replace_keys(keys)
        self.store_arrays(size=np.array([len(keys)], np.int64))

    def get_trackables(self) -> dict[str, Any]:
        return {**super().get_trackables(), "index": self.index} if self.is_adapted else {}

    def get_state(self) -> dict[str, np.ndarray]:
        return {**super().get_state(), "index": self.index.export_keys().numpy()} if self.is_adapted else {}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().load_state({name: array for name, array in state.items() if name != "index"})
        if "size" in state:
            self.store_keys(state["index"])

    def finalize_state(self) -> None:
        """Raises `ValueError` if keys are missing. tf-keras calls it after `set_weights` or loading a legacy `.h5`."""
        if self.is_adapted and read_weight(self.size).sum() != self.index.size():
            raise ValueError(
                f"These weights lack the keys of {self.name}, because set_weights and older .h5 files do not carry "
                "its hash table. Save them as .keras or .weights.h5."
            )
