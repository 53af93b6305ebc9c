"""A table about users or items, joined inside the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime.features.keys import Keys, compute_keys, gather_rows
from tfwatchtime.features.state import KeyedLayer

_VALUES_PREFIX = "column_"
_SPLITS_PREFIX = "splits_"


@register_serializable
class SideTable(KeyedLayer):
    """Turns `[B]` ids into a dict of their rows. A column is a numeric array or a ragged tensor of lists.

    >>> ages = SideTable()
    >>> ages.adapt(["ann", "bo"], {"age": [30.0, 40.0]}, missing={"age": -1.0})
    >>> ages.update(["bo", "cy"], {"age": [41.0, 50.0]})
    >>> ages(tf.constant(["ann", "bo", "cy", "new"]))["age"].numpy().tolist()
    [30.0, 41.0, 50.0, -1.0]
    """

    def adapt(
        self, ids: ArrayLike | Keys, columns: Mapping[str, Any], *, missing: Mapping[str, Any] | None = None
    ) -> None:
        """Fills the table with one row for each of `[N]` ids. This fixes each column's type.

        Args:
            ids: integers or strings.
            columns: `[N, ...]` values by name.
            missing: by column name, the value for an id that is not in the table. By default zeros, or an empty list.

        Raises:
            InputError: if an id is given twice, a column has another length, or its type cannot hold its `missing`.
        """
        for name, column in columns.items():
            if isinstance(column, tf.RaggedTensor):
                self._store_column(name, tf.RaggedTensor.from_row_lengths(column.values[:0], [0]))
            else:
                values = tf.convert_to_tensor(column)
                default_value = _cast_column(name, (missing or {}).get(name, 0), values.dtype)
                self._store_column(name, tf.broadcast_to(default_value, [1, *values.shape[1:]]))
        self.store_keys(np.zeros(0, np.int64))
        self.update(ids, columns)

    def update(self, ids: ArrayLike | Keys, columns: Mapping[str, Any]) -> None:
        """Adds rows, in the same form as for `adapt`. They replace the rows of the same ids, and other rows stay.

        Raises:
            InputError: as `adapt` does, or if a column's type cannot hold a value, as integers cannot hold 0.9.
        """
        self.require_adapted()
        keys = np.asarray(compute_keys(ids))
        if len(np.unique(keys)) < len(keys) or sorted(columns) != sorted(self._list_column_names()):
            raise InputError(f"Give each id once, with the columns {', '.join(self._list_column_names())}.")
        kept_keys, merged = self._exclude_keys(keys)
        for name, kept_values in merged.items():
            new_values = _cast_column(name, columns[name], kept_values.dtype)
            if new_values.shape[0] != len(keys):
                raise InputError(f"The column {name!r} needs one row for each of the {len(keys)} ids.")
            merged[name] = tf.concat([kept_values, new_values], axis=0)
        self._replace_contents(np.append(kept_keys, keys), merged)

    def forget(self, ids: ArrayLike | Keys) -> None:
        """Removes the rows of some ids."""
        self.require_adapted()
        self._replace_contents(*self._exclude_keys(np.asarray(compute_keys(ids))))

    def lookup_row_numbers(self, ids: Any) -> tf.Tensor:
        """Returns the row number, from 1, of each of `[B]` ids; 0 for an id that has no row."""
        return self.index.lookup_rows(compute_keys(ids))

    def gather_column(self, name: str, rows: tf.Tensor) -> Any:
        """Returns the values of the column `name` at the `[B]` row numbers `rows`."""
        values = getattr(self, _VALUES_PREFIX + name)
        if _SPLITS_PREFIX + name in self._names:
            splits = getattr(self, _SPLITS_PREFIX + name)
            indices = tf.ragged.range(tf.gather(splits, rows), tf.gather(splits, rows + 1))
            return indices.with_values(tf.gather(values, indices.values))
        return tf.zeros([tf.size(rows), 0], values.dtype) if 0 in values.shape[1:] else gather_rows(values, rows)

    def remove_from_lists(self, name: str, values: np.ndarray) -> None:
        """Removes `values` from every list of the ragged column `name`."""
        lists = self.gather_column(name, tf.range(self.index.size() + 1))
        self._store_column(name, tf.ragged.boolean_mask(lists, lists.with_values(~np.isin(lists.values, values))))

    @disable_autograph
    def call(self, ids: Any) -> dict[str, Any]:
        self.require_adapted()
        rows = self.lookup_row_numbers(ids)
        return {name: self.gather_column(name, rows) for name in self._list_column_names()}

    def _list_column_names(self) -> list[str]:
        return [name.removeprefix(_VALUES_PREFIX) for name in self._names if name.startswith(_VALUES_PREFIX)]

    def _exclude_keys(self, keys: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Returns the stored keys that are not in `keys`, and their columns, with the default row first."""
        stored_keys = self.index.export_keys().numpy()
        is_kept = ~np.isin(stored_keys, keys)
        rows = tf.constant(np.flatnonzero(np.append(True, is_kept)), tf.int64)
        return stored_keys[is_kept], {name: self.gather_column(name, rows) for name in self._list_column_names()}

    def _replace_contents(self, keys: np.ndarray, columns: Mapping[str, Any]) -> None:
        for name, column in columns.items():
            self._store_column(name, column)
        self.store_keys(keys)

    def _store_column(self, name: str, column: Any) -> None:
        if isinstance(column, tf.RaggedTensor):
            self.store_arrays(**{_VALUES_PREFIX + name: column.values, _SPLITS_PREFIX + name: column.row_splits})
        else:
            self.store_arrays(**{_VALUES_PREFIX + name: column})


def _cast_column(name: str, values: Any, dtype: tf.DType) -> Any:
    """Returns `values` as `dtype`. Raises `InputError` if that changes one, except by rounding between floats."""
    if isinstance(values, tf.RaggedTensor):
        return values.with_values(_cast_column(name, values.values, dtype))
    array = np.asarray(values)
    if array.dtype == dtype.as_numpy_dtype:
        return tf.convert_to_tensor(array)
    with np.errstate(invalid="ignore", over="ignore"):
        cast_array = array.astype(dtype.as_numpy_dtype)
    may_round = dtype.is_floating and array.dtype.kind == "f"
    is_preserved = np.isfinite(cast_array) == np.isfinite(array) if may_round else cast_array == array
    if not is_preserved.all():
        raise InputError(
            f"The column {name!r} holds {dtype.name}, which cannot keep {array[~is_preserved].flat[0]}. "
            "Give it a wider type in adapt."
        )
    return tf.convert_to_tensor(cast_array)
