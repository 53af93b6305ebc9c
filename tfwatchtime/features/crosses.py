"""Salted keys of columns and of pairs of columns, which one hash table can hold together."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import HASH_MULTIPLIER, MISSING_KEY
from tfwatchtime.features.columns import Column
from tfwatchtime.features.feature_inputs import FeatureInputs


class FeatureCrosses:
    """A cross is one column, or a pair. It has a slot for each value of a row, or each pair of values.

    Args:
        crosses: the columns of each cross, by the salt that separates its keys from those of the others.

    Attributes:
        slot_cross_indices: the index of the cross that each slot belongs to.
    """

    def __init__(self, crosses: Mapping[int, Sequence[Column]]) -> None:
        self.crosses = list(crosses.values())
        self._columns = list(dict.fromkeys(column for cross in self.crosses for column in cross))
        ends = np.cumsum([column.slots for column in self._columns])
        slots_by_column = {
            column: range(end - column.slots, end) for column, end in zip(self._columns, ends, strict=True)
        }
        slots = []
        for index, (salt, cross) in enumerate(crosses.items()):
            is_pair = len(cross) > 1
            for first in slots_by_column[cross[0]]:
                second_slots = slots_by_column[cross[1]] if is_pair else [first]
                slots += [(index, salt, first, second, is_pair) for second in second_slots]
        cross_indices, self._slot_salts, self._first_slots, self._second_slots, self._is_pair = (
            np.array(slots, np.int64).reshape(-1, 5).T
        )
        self.slot_cross_indices: list[int] = cross_indices.tolist()

    @property
    def names(self) -> list[str]:
        """Each cross's name, such as "user_id*tab"."""
        return ["*".join(column.name for column in cross) for cross in self.crosses]

    def list_names_with_column(self, column: Column) -> list[str]:
        """Returns the names of the crosses that include `column`."""
        return [name for name, cross in zip(self.names, self.crosses, strict=True) if column in cross]

    def compute_keys(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns `[B, slots]` keys equal to `hash_key_pairs(hash_key_pairs(first, salt), second)`, in fewer ops."""
        values = inputs.gather_keys(self._columns)
        if not self._is_pair.any():
            return (values * HASH_MULTIPLIER + self._slot_salts) * tf.cast(values != MISSING_KEY, tf.int64)
        first = tf.gather(values, self._first_slots, axis=1)
        second = tf.gather(values, self._second_slots, axis=1)
        factor = np.where(self._is_pair, HASH_MULTIPLIER, 1)
        keys = first * (factor * HASH_MULTIPLIER) + second * self._is_pair + self._slot_salts * factor
        return keys * tf.cast((first != MISSING_KEY) & (second != MISSING_KEY), tf.int64)

    def compute_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns `[B, crosses]` checksums of each row's values in each cross."""
        keys_by_slot = tf.transpose(self.compute_keys(inputs))
        return tf.transpose(tf.math.unsorted_segment_sum(keys_by_slot, self.slot_cross_indices, len(self.crosses)))

    def compute_column_mask(self, column: Column | None) -> np.ndarray:
        """Returns whether the cross of each of the `[slots]` includes `column`."""
        return np.array([column in self.crosses[i] for i in self.slot_cross_indices])
