"""Features of lists of item ids: statistics of their items, and matches with the candidate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY, hash_key_pairs
from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.data.lists import DEFAULT_SEPARATORS
from tfwatchtime.data.schema import MAX_LIST_LENGTH
from tfwatchtime.features.keys import Keys, compute_keys, gather_rows, parse_key_lists, pool_slots
from tfwatchtime.features.side_table import SideTable

_ITEM_PRIOR_COUNT = 20.0
_LIST_PRIOR_COUNT = 5.0
_USERS_PER_CHUNK = 4096


class SequenceBatch:
    """The lists of a batch. Rows that have the same lists, as a user's candidates do, share one copy.

    Args:
        lists: for each of `n` kinds of list, such as the watched and the liked videos, `[U, None]` keys.
        row_user_indices: the index of each of the `[B]` rows' user among the `U` users.

    Attributes:
        item_keys, entry_user_indices, entry_list_indices: `[E]`, with an entry for each item of each list.
        lengths: `[U, n]`.
    """

    def __init__(self, lists: Sequence[tf.RaggedTensor], row_user_indices: tf.Tensor) -> None:
        self.row_user_indices = row_user_indices
        self.list_count = len(lists)
        self.user_count = lists[0].nrows()
        self.item_keys = tf.concat([keys.values for keys in lists], 0)
        self.entry_user_indices = tf.concat([keys.value_rowids() for keys in lists], 0)
        self.entry_list_indices = tf.concat([tf.zeros_like(keys.values) + i for i, keys in enumerate(lists)], 0)
        self.lengths = tf.cast(tf.stack([keys.row_lengths() for keys in lists], 1), tf.float32)

    def sum_by_list(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the `[U, n, v]` sums of `[E, v]` values over each list."""
        sums = tf.math.unsorted_segment_sum(
            values,
            self.entry_user_indices * self.list_count + self.entry_list_indices,
            self.user_count * self.list_count,
        )
        return tf.reshape(sums, [self.user_count, self.list_count, values.shape[1]])

    def average_by_list(self, values: tf.Tensor) -> tf.Tensor:
        """Returns the `[U, n, v]` means of `[E, v]` values over each list, shrunk toward 0."""
        return self.sum_by_list(values) / (self.lengths[..., None] + _LIST_PRIOR_COUNT)

    def broadcast_to_rows(self, values: tf.Tensor) -> tf.Tensor:
        """Returns `[B, n * v]`: the `[U, n, v]` values of each row's user."""
        return tf.gather(
            tf.reshape(values, [self.user_count, self.list_count * values.shape[2]]), self.row_user_indices
        )

    def compute_memberships(self) -> tf.Tensor:
        """Returns `[E, n]` flags: 1 where an entry's item is in that list of its user."""
        pairs = hash_key_pairs(self.item_keys, self.entry_user_indices + 1)[:, None]
        return tf.minimum(_sum_weights_by_key(pairs, tf.one_hot(self.entry_list_indices, self.list_count))[:, 0], 1.0)

    def compute_match_features(
        self, candidate_keys: tf.Tensor, entry_keys: tf.Tensor, slot_column_indices: Sequence[int]
    ) -> tf.Tensor:
        """Returns `[B, columns * n]`: twice the root of the fraction of each list that has the candidate's value.

        `candidate_keys` is `[B, slots]`, `entry_keys` is `[E, slots]`, and `slot_column_indices` is `[slots]`.
        """
        users = tf.concat([self.entry_user_indices, tf.cast(self.row_user_indices, tf.int64)], 0)
        keys = hash_key_pairs(tf.concat([entry_keys, candidate_keys], 0), np.array(slot_column_indices) + 1)
        keys = hash_key_pairs(keys, users[:, None] + 1)
        weights = tf.pad(
            tf.one_hot(self.entry_list_indices, self.list_count), [[0, tf.size(self.row_user_indices)], [0, 0]]
        )
        counts = _sum_weights_by_key(keys, weights)[tf.size(self.item_keys) :]
        shares = tf.sqrt(counts / (tf.gather(self.lengths, self.row_user_indices)[:, None] + 1))
        is_known = candidate_keys != MISSING_KEY
        return pool_slots(shares * (2 * tf.cast(is_known, tf.float32))[..., None], is_known, slot_column_indices)


def parse_sequence_keys(text: Any, separators: str) -> tf.RaggedTensor:
    """Returns the keys of the last `MAX_LIST_LENGTH` ids in each of `[B]` strings."""
    lists = parse_key_lists(tf.reshape(text, [-1]), separators)
    indices = tf.ragged.range(tf.maximum(lists.row_starts(), lists.row_limits() - MAX_LIST_LENGTH), lists.row_limits())
    return indices.with_values(tf.gather(lists.values, indices.values))


def parse_sequence_keys_in_chunks(text: np.ndarray, separators: str) -> tf.RaggedTensor:
    """Runs `parse_sequence_keys` on more strings than can be split at once."""
    starts = range(0, len(text) or 1, _USERS_PER_CHUNK)
    chunks = (tf.constant(text[i : i + _USERS_PER_CHUNK], tf.string) for i in starts)
    return tf.concat([parse_sequence_keys(chunk, separators) for chunk in chunks], axis=0)


@register_serializable
class Sequences(ExactLayer):
    """Turns `(candidate, list, list, ...)` into `[B, n]` match statistics.

    The candidate is `[B]` item ids. A list is `[B]` strings such as "3,17,5", oldest first, of which the last 1,000
    ids are read. The statistics are each list's length and whether the candidate is in it; and for each pair of lists,
    such as the watched and the liked videos, the share of one that is in the other. That share is given twice. For the
    candidate, it is taken over all users given to `adapt`: how often a user who watched this video also liked it. For
    the row's own lists, it is given both as it is and minus the share expected from the items in the list.
    """

    def __init__(self, items: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.items = SideTable.from_config(items or {"name": "items"})
        self.built = True

    def adapt(self, *lists: Any) -> None:
        """Counts how often each item is in each list. Each argument is one list, as `[N]` strings: one per user."""
        ragged = [
            column.values
            if isinstance(column, Keys)
            else parse_sequence_keys_in_chunks(np.asarray(column), DEFAULT_SEPARATORS)
            for column in lists
        ]
        keys, cooccurrences = _count_cooccurrences(ragged)
        cooccurrences = np.pad(cooccurrences, [(1, 0), (0, 0), (0, 0)])  # The first row is that of an unseen item.
        item_counts = np.einsum("kaa->ka", cooccurrences)[..., None]
        mean_shares = cooccurrences.sum(axis=0) / np.maximum(item_counts.sum(axis=0), 1)
        shares = (cooccurrences + _ITEM_PRIOR_COUNT * mean_shares) / (item_counts + _ITEM_PRIOR_COUNT)
        spread = np.sqrt(np.maximum(mean_shares * (1 - mean_shares), 0.01))
        popularity = np.where(np.eye(len(lists)), np.log1p(item_counts) / 3, 2 * (shares - mean_shares) / spread)
        columns = {
            "shares": shares.astype(np.float32),
            "seen": popularity.astype(np.float32).reshape(len(cooccurrences), -1),
        }
        self.items.adapt(
            Keys(keys),
            {name: values[1:] for name, values in columns.items()},
            missing={name: values[0] for name, values in columns.items()},
        )

    def summarize_lists(self, lists: SequenceBatch) -> tf.Tensor:
        """Returns `[B, n * (1 + 2n)]`: each list's length, its share in each list, and that minus its expectation."""
        memberships = lists.compute_memberships()
        expected_shares = tf.gather(
            self.items.gather_column("shares", self.items.lookup_row_numbers(Keys(lists.item_keys))),
            lists.entry_list_indices,
            batch_dims=1,
        )
        shares = lists.average_by_list(tf.concat([memberships, 4 * (memberships - expected_shares)], axis=1))
        lengths = tf.math.log1p(lists.lengths[..., None]) / 2 - 1
        return lists.broadcast_to_rows(tf.concat([lengths, shares], axis=2))

    def lookup_popularity(self, candidate: Any) -> tf.Tensor:
        """Returns `[B, n * n]`: how often each of `[B]` items is in each list, and then also in each other list."""
        return self.items.gather_column("seen", self.items.lookup_row_numbers(candidate))

    @disable_autograph
    def call(self, inputs: Sequence[Any]) -> tf.Tensor:
        self.items.require_adapted()
        candidate = compute_keys(tf.reshape(inputs[0], [-1]))
        lists = SequenceBatch(
            [parse_sequence_keys(text, DEFAULT_SEPARATORS) for text in inputs[1:]], tf.range(tf.size(candidate))
        )
        matches = lists.compute_match_features(candidate[:, None], lists.item_keys[:, None], [0])
        return tf.concat([self.summarize_lists(lists), self.lookup_popularity(Keys(candidate)), matches], axis=1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "items": self.items.get_config()}


def _count_cooccurrences(lists: Sequence[tf.RaggedTensor]) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[K]` item keys, and `[K, n, n]` counts of the users who have the item in both of two lists."""
    list_count = len(lists)
    keys = tf.zeros([0], tf.int64)
    counts = tf.zeros([0, list_count, list_count])
    for start in range(0, int(lists[0].nrows()), _USERS_PER_CHUNK):
        chunk = SequenceBatch(
            [list_keys[start : start + _USERS_PER_CHUNK] for list_keys in lists], tf.zeros([0], tf.int32)
        )
        pairs = tf.one_hot(chunk.entry_list_indices, list_count)[:, :, None] * chunk.compute_memberships()[:, None]
        keys, key_indices = tf.unique(tf.concat([keys, chunk.item_keys], 0))
        counts = tf.math.unsorted_segment_sum(tf.concat([counts, pairs], 0), key_indices, len(keys))
    return keys.numpy(), counts.numpy()


def _sum_weights_by_key(keys: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns, for each of `[N, slots]` keys, the sum of the `[N, n]` weights of the rows that contain it."""
    distinct_keys, key_indices = tf.unique(tf.reshape(keys, [-1]))
    key_indices = tf.reshape(key_indices, [-1, keys.shape[1]])
    sums = tf.math.unsorted_segment_sum(
        tf.tile(weights[:, None], [1, keys.shape[1], 1]), key_indices, tf.size(distinct_keys)
    )
    return gather_rows(sums, key_indices)
