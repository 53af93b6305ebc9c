"""Target encoding: statistics of the earlier plays of each id."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime._keras.layer import read_weight, register_serializable
from tfwatchtime._keras.private.tensors import is_inferring_shapes
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.history_access import HistoryAccess, get_history_access
from tfwatchtime.features.keys import Keys, compute_keys, gather_rows
from tfwatchtime.features.state import KeyedLayer
from tfwatchtime.features.sums import Sums

#: The number of days over which a rate is computed.
RATE_WINDOW_DAYS = 7.0
PRIOR_PLAYS = 20.0
RATE_SCALE = 1 / 3
MEAN_SCALE = 1.2
#: A key whose play count has decayed to this value is evicted.
EVICTION_THRESHOLD = 0.02
#: A full history keeps this many keys; or more, up to `MAX_KEYS`, if that many have two plays.
MIN_KEY_CAPACITY = 1_500_000
MAX_KEYS = 8_000_000
#: A history is full when it has grown by this factor since the last eviction.
_CAPACITY_GROWTH_FACTOR = 1.5
#: Eviction also keeps the newest keys, up to this fraction of the capacity, so that a new id can accumulate plays.
_NEWEST_KEY_FRACTION = 1 / 8


@register_serializable
class History(KeyedLayer):
    """Target encoding. Turns `[B]` ids, or `[B, L]` lists of them, into `[B, 1 + n]` statistics of their plays.

    The first is `log1p(plays a week) / 3`. It is a rate, so that more days of data do not look like more activity. The
    others are `1.2 * sum / (plays + prior_plays)`: means that are shrunk toward 0. A new id gets zeros, and a list gets
    the mean over its ids. Give lists as a ragged tensor, with a Keras mask, or padded with "".

    The statistics hold the labels of the rows that were added, so a model must not train on those rows. The layer
    therefore raises an error unless it is called with `new_rows=True`, or within `wt.decoded` or `wt.export`.

    Args:
        prior_plays: the strength of the shrinkage. Each mean starts as if the id had this many plays of value 0.
        optional: how many of the last columns of `values` may be missing (NaN). A missing value there leaves that
            column's mean unchanged. A play with a missing value in any other column is dropped.

    >>> history = History()
    >>> history.adapt([7] * 20, [1.0] * 20)
    >>> history(tf.constant([7, 8]), new_rows=True)[:, 1].numpy().astype(float).round(3).tolist()
    [0.6, 0.0]
    """

    def __init__(self, *, prior_plays: float = PRIOR_PLAYS, optional: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.prior_plays = prior_plays
        self.optional = optional

    def adapt(
        self, ids: Any, values: ArrayLike, *, mask: ArrayLike | None = None, days: float = RATE_WINDOW_DAYS
    ) -> None:
        """Builds the history from scratch, from the given plays.

        Args:
            ids: `[N]` or `[N, L]` integers or strings.
            values: `[N]` or `[N, n]` numbers, which should be centred on 0.
            mask: shaped as `ids`, and false for padding.
            days: how many days the plays cover.

        Raises:
            InputError: if the lengths differ.
        """
        self.clear_state(np.column_stack([values]).shape[1])
        self.update(ids, values, mask=mask, days=days)

    def update(self, ids: Any, values: ArrayLike, *, mask: ArrayLike | None = None, days: float | None = None) -> None:
        """Adds more plays. The arguments are those of `adapt`.

        Without `days`, the time that they cover is estimated by assuming that known ids keep their rate of plays.

        Raises:
            InputError: if the lengths differ, or `values` has a different number of columns than in `adapt`.
        """
        self.require_adapted()
        keys = _compute_padded_keys(ids, mask)
        table = np.column_stack([values]).astype(np.float32)
        if table.shape != (len(keys), self.width - 1):
            raise InputError(f"`values` must have the shape {(len(keys), self.width - 1)}; received {table.shape}.")
        sums = Sums.from_plays(keys, self.compute_summands(table, np.ones(len(table), np.float32)))
        if days is None:
            self.add_estimated_days(sums.values[self.index.lookup_rows(sums.keys) > 0, 0].sum())
        else:
            self.add_days(days)
        self.add_sums(sums)

    @property
    def width(self) -> int:
        """The width of the output."""
        return self.sums.shape[1] - self.optional

    @disable_autograph
    def call(self, ids: Any, training: bool | None = None, new_rows: bool = False, mask: Any = None) -> tf.Tensor:
        self.require_adapted()
        if is_inferring_shapes():
            return tf.zeros([tf.shape(ids)[0], self.width])
        if not new_rows and get_history_access() is HistoryAccess.NEVER:
            raise ValueError(
                "History holds the labels of the rows that were added to it, so training on those rows would leak. "
                "For other rows, call it with new_rows=True, or predict through wt.decoded."
            )
        keys = _compute_padded_keys(ids, mask)
        statistics = self.compute_statistics(Keys(keys))
        id_count = tf.reduce_sum(tf.cast(keys != MISSING_KEY, tf.float32), axis=1, keepdims=True)
        return tf.reduce_sum(statistics, axis=1) / tf.maximum(id_count, 1.0)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "prior_plays": self.prior_plays, "optional": self.optional}

    def compute_statistics(self, ids: Any) -> tf.Tensor:
        """Returns the `[B, L, width]` statistics of `[B, L]` ids."""
        sums = self._lookup_sums(ids)
        flat = tf.reshape(sums, [-1, sums.shape[-1]])
        count, required, optional, missing_weight = tf.split(flat, [1, -1, self.optional, self.optional], axis=1)
        weekly_factor = tf.cast(RATE_WINDOW_DAYS / tf.maximum(self.days, 1e-9), tf.float32)
        statistics = [
            tf.math.log1p(count * weekly_factor) * RATE_SCALE,
            required * (MEAN_SCALE / (count + self.prior_plays)),
        ]
        if self.optional:
            statistics.append(optional * (MEAN_SCALE / (count - missing_weight + self.prior_plays)))
        slots = sums.shape[1]
        shape = [-1, slots, self.width] if slots else [*tf.unstack(tf.shape(sums)[:2]), self.width]
        return tf.reshape(tf.concat(statistics, axis=1), shape)

    def lookup_play_counts(self, ids: Any) -> tf.Tensor:
        """Returns the decayed play counts of `[B, L]` ids."""
        return self._lookup_sums(ids)[..., 0]

    def compute_summands(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns what each play adds to a sum: its weight, its values, and its weight for each missing value."""
        is_missing = ~np.isfinite(values)
        required, optional = np.hsplit(is_missing, [values.shape[1] - self.optional])
        summands = np.column_stack([weights, np.where(is_missing, 0, values), optional * weights[:, None]])
        return (summands * ~required.any(axis=1, keepdims=True)).astype(np.float32)

    def clear_state(self, value_count: int, entity_count: int = 0) -> None:
        """Empties the history. Each play has `value_count` values, and each sum records `entity_count` entity keys."""
        self._store_rows(
            np.zeros((1, 1 + value_count + self.optional), np.float32), np.zeros((1, entity_count), np.int64)
        )
        self.store_arrays(
            scale=np.ones(1, np.float32),
            days=np.zeros(1),
            plays=np.zeros(1),
            limit=np.array([MIN_KEY_CAPACITY * _CAPACITY_GROWTH_FACTOR]),
        )
        self.store_keys(np.zeros(0, np.int64))

    def add_sums(self, sums: Sums) -> None:
        """Adds `sums`, at a cost that is proportional to their size."""
        rows = self.index.lookup_rows(sums.keys).numpy()
        is_new = rows == 0
        rows[is_new] = self._append_keys(sums.keys[is_new], sums.owners[is_new])
        self.sums.scatter_add(tf.IndexedSlices(tf.constant(sums.values / read_weight(self.scale)), tf.constant(rows)))
        self.store_arrays(plays=read_weight(self.plays) + sums.values[:, 0].sum(dtype=np.float64))
        if self.index.size() > int(read_weight(self.limit)[0]):
            self._evict_keys()

    def add_days(self, days: float) -> None:
        """Extends the time over which rates are computed."""
        self.store_arrays(days=read_weight(self.days) + days)

    def add_estimated_days(self, play_count: float) -> None:
        """Adds the days that the known ids need to accumulate `play_count` plays at their current rate."""
        self.add_days(read_weight(self.days)[0] * play_count / max(read_weight(self.plays)[0], 1e-9))

    def apply_decay(self, factor: float) -> None:
        """Multiplies the weight of every stored play by `factor`. It rewrites the sums only once in a half-life."""
        scale = read_weight(self.scale) * np.float32(factor)
        self.store_arrays(scale=scale, days=read_weight(self.days) * factor, plays=read_weight(self.plays) * factor)
        if scale[0] < 0.5:
            self._filter_keys(self._compute_all_play_counts() > EVICTION_THRESHOLD)

    def get_all_sums(self) -> Sums:
        """Returns all sums, from the oldest key to the newest."""
        keys = self.index.export_keys().numpy()
        rows = slice(1, 1 + len(keys))
        return Sums(keys, read_weight(self.sums)[rows] * read_weight(self.scale), read_weight(self.owners)[rows])

    def delete_sums(self, entity_index: int, entity_keys: np.ndarray, keys: np.ndarray) -> None:
        """Deletes the sums of `keys`, and each sum whose entity at `entity_index` is one of `entity_keys`."""
        stored_keys = self.index.export_keys().numpy()
        stored_entity_keys = self.owners[1 : 1 + len(stored_keys), entity_index]
        self._filter_keys(~np.isin(stored_entity_keys, entity_keys) & ~np.isin(stored_keys, keys))

    def _lookup_sums(self, ids: Any) -> tf.Tensor:
        """Returns the decayed sums. `scale` is the decay that is still pending; row 0 is for unseen keys."""
        return gather_rows(self.sums, self.index.lookup_rows(compute_keys(ids))) * self.scale

    def _append_keys(self, keys: np.ndarray, entity_keys: np.ndarray) -> np.ndarray:
        rows = self.index.append_keys(keys)
        size = int(self.index.size())
        capacity = int(read_weight(self.room)[0])
        if size >= capacity:
            padding = [(0, size + 1 + size // 8 - capacity), (0, 0)]
            self._store_rows(tf.pad(self.sums, padding), tf.pad(self.owners, padding))
        if entity_keys.size:
            self.owners.scatter_update(tf.IndexedSlices(tf.constant(entity_keys), rows))
        self.store_arrays(size=np.array([size], np.int64))
        return rows.numpy()

    def _store_rows(self, sums: Any, entity_keys: Any) -> None:
        """Stores both arrays, and their length as `room`, which TensorFlow could read only by copying them."""
        self.store_arrays(sums=sums, owners=entity_keys, room=np.array([len(sums)], np.int64))

    def _evict_keys(self) -> None:
        counts = self._compute_all_play_counts()
        capacity = int(np.clip((counts > 1.5).sum(), MIN_KEY_CAPACITY, MAX_KEYS))
        is_kept = np.arange(len(counts)) >= len(counts) - capacity * _NEWEST_KEY_FRACTION
        is_kept[np.argpartition(-counts, min(capacity, len(counts) - 1))[:capacity]] = True
        self._filter_keys(is_kept)
        self.store_arrays(limit=np.array([capacity * _CAPACITY_GROWTH_FACTOR]))

    def _compute_all_play_counts(self) -> np.ndarray:
        """Returns the decayed play counts, from the oldest key to the newest."""
        return (self.sums[1 : 1 + int(self.index.size()), 0] * self.scale).numpy()

    def _filter_keys(self, is_kept: np.ndarray) -> None:
        rows = np.flatnonzero(np.append(True, is_kept))
        self._store_rows(gather_rows(self.sums, rows) * self.scale, tf.gather(self.owners, rows))
        self.store_arrays(scale=np.ones(1, np.float32))
        self.store_keys(self.index.export_keys().numpy()[is_kept])


def _compute_padded_keys(ids: Any, mask: Any) -> tf.Tensor:
    """Returns `[B, L]` keys, with `MISSING_KEY` for padding."""
    keys = compute_keys(ids)
    if isinstance(keys, tf.RaggedTensor):
        return keys.to_tensor(MISSING_KEY)
    if mask is not None:
        keys *= tf.cast(mask, tf.int64)
    return keys if len(keys.shape) == 2 else keys[:, None]
