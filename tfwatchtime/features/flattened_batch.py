"""Flattens lists of rows, as a ranking loss takes them, to the single rows that the blocks read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.schema import FeatureSpec, RecentPlayFeatureSpec


class FlattenedBatch:
    """Flattens the `[B]`, `[B, 1]` or `[B, L]` columns of `features`. If any is `[B, L]`, a `[B]` one is repeated.

    Attributes:
        columns: the input columns, including `dataset_column_names`, with one row for each play.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        features: Sequence[FeatureSpec],
        dataset_column_names: Iterable[str],
        *,
        require_all_features: bool,
    ) -> None:
        present_features = [feature for feature in features if feature.name in columns]
        if not present_features or (require_all_features and len(present_features) < len(features)):
            raise InputError(f"The Encoder needs the columns {', '.join(feature.name for feature in features)}.")
        list_names = [feature.name for feature in present_features if _has_list_axis(columns[feature.name], feature)]
        self._list_shape = tf.shape(columns[list_names[0]])[:2] if list_names else None
        self.columns = columns
        if self._list_shape is not None:
            flat = {
                name: self._flatten_column(columns[name])
                for name in (*list_names, *dataset_column_names)
                if name in columns
            }
            repeated_names = [feature.name for feature in present_features if feature.name not in list_names]
            self.columns = flat | {
                name: tf.repeat(columns[name], self._list_shape[1], axis=0) for name in repeated_names
            }

    def restore_list_shape(self, values: tf.Tensor) -> tf.Tensor:
        """Returns per-play `values` with the leading dimensions of the input columns."""
        if self._list_shape is None:
            return values
        return tf.reshape(values, [self._list_shape[0], self._list_shape[1], *values.shape[1:]])

    def _flatten_column(self, column: Any) -> tf.Tensor:
        column = tf.convert_to_tensor(column)
        if column.shape[1:] == [0]:  # The point-in-time column is empty in a request.
            return column
        inner_shape = [tf.shape(column)[i] if size is None else size for i, size in enumerate(column.shape)][2:]
        return tf.reshape(column, [tf.reduce_prod(tf.shape(column)[:2]), *inner_shape])


def _has_list_axis(column: Any, feature: FeatureSpec) -> bool:
    shape = tf.TensorShape(getattr(column, "shape", [None]))
    return (shape.rank or 0) == len(feature.shape) + 2 and (shape[1] != 1 or isinstance(feature, RecentPlayFeatureSpec))
