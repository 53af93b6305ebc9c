"""Maps frequent ids to the rows of an embedding."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.features.keys import Keys, compute_keys
from tfwatchtime.features.state import KeyedLayer

MAX_VOCABULARY = 20_000
_FIRST_UNUSED_KEY = np.iinfo(np.int64).min


@register_serializable
class Vocabulary(KeyedLayer):
    """Numbers the frequent ids from 1. A rare, unseen or missing id gets 0. Ids are compared as text.

    >>> vocabulary = Vocabulary()
    >>> vocabulary.adapt([7, 7, 8], min_count=2)
    1
    >>> vocabulary(tf.constant(["7", "8", ""])).numpy().tolist()
    [1, 0, 0]
    """

    def adapt(
        self, ids: ArrayLike | Keys, *, counts: ArrayLike = 1, min_count: int = 1, max_size: int = MAX_VOCABULARY
    ) -> int:
        """Keeps the `max_size` most frequent of the ids that occur at least `min_count` times.

        Each entry of `ids` counts as `counts` occurrences.

        Returns:
            How many were kept. An `Embedding` needs one row more.
        """
        keys = np.asarray(compute_keys(ids))
        values, indices = np.unique(keys.ravel(), return_inverse=True)
        totals = np.bincount(indices, np.broadcast_to(counts, keys.shape).ravel())
        eligible = np.flatnonzero((values != MISSING_KEY) & (totals >= min_count))
        frequent = eligible[np.argsort(-totals[eligible], kind="stable")][:max_size]
        self.store_keys(values[frequent])
        return len(frequent)

    def forget(self, ids: ArrayLike | Keys) -> np.ndarray:
        """Removes some ids, so that they get 0. The others keep their numbers.

        Returns:
            The numbers that the removed ids had. They are not reused.
        """
        keys = self.index.export_keys().numpy()
        numbers = np.flatnonzero(np.isin(keys, compute_keys(ids))) + 1
        keys[numbers - 1] = _FIRST_UNUSED_KEY + numbers
        self.store_keys(keys)
        return numbers

    @disable_autograph
    def call(self, ids: Any) -> tf.Tensor:
        self.require_adapted()
        return self.index.lookup_rows(compute_keys(ids))
