"""Detects a side table's list that was written after the log's plays, and so contains them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import hash_key_pairs
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.features._blocks.block_set import BlockSet
from tfwatchtime.features.columns import ColumnSet
from tfwatchtime.features.options import ADAPT_SAMPLE_SIZE

_MAX_SAMPLED_LISTS = 2000
_MIN_MATCH_COUNT = 30
#: The limit on the mean sign of the time differences between consecutive played entries of a list.
_MAX_TIME_ORDER_AGREEMENT = 0.6


class _UserItemPairs(NamedTuple):
    """`[N]` user indices, from 0, and the `[N]` keys of their items."""

    user_indices: np.ndarray
    item_keys: np.ndarray

    def compute_keys(self) -> np.ndarray:
        return hash_key_pairs(self.item_keys, self.user_indices + 1).numpy()


def validate_no_list_leakage(
    columns: ColumnSet, blocks: BlockSet, plays: InteractionQuery, known_before: Collection[str]
) -> None:
    """Raises `InputError` if a side table's list contains `plays`, unless `known_before` names it.

    Every training row of a user sees the same list. If that is tonight's list of finished videos, a row's item is in it
    exactly when the row was finished, which is never true of a request.
    """
    exempt_names = {name.casefold() for name in known_before}
    checked_columns = [
        column
        for column in columns.sequences
        if column.group != "item" and column.side is not None and column.feature.name.casefold() not in exempt_names
    ]
    if not checked_columns:
        return
    sample = plays.sample_rows(ADAPT_SAMPLE_SIZE, by_user=True).read_rows()
    inputs = blocks.join_side_tables(sample.features)
    item_keys = inputs.get_id_keys(columns[str(columns.schema.item)]).numpy()
    for column in checked_columns:
        side = column.side or 0
        row_numbers = inputs.lookup_side_row_numbers(side).numpy()
        sampled_row_numbers = np.unique(row_numbers[row_numbers > 0])[:_MAX_SAMPLED_LISTS]
        lists = inputs.side_tables[side].gather_column(column.identifier, tf.constant(sampled_row_numbers))
        is_sampled = np.isin(row_numbers, sampled_row_numbers)
        played = _UserItemPairs(np.searchsorted(sampled_row_numbers, row_numbers[is_sampled]), item_keys[is_sampled])
        listed = _UserItemPairs(lists.value_rowids().numpy(), lists.values.numpy())
        if _has_majority_overlap(listed, played) or _is_in_time_order(listed, played, sample.time[is_sampled]):
            raise InputError(
                f"The side table's list {column.feature.name!r} holds the log's own plays. That leaks labels which "
                "the model will not have in serving. Join the list as it was before the log's first play, or add a "
                "column to the log with the list as it was at each play. If the list really is from before the log, "
                "name it in ", Option("known_before"), ".",
            )  # fmt: skip


def _has_majority_overlap(listed: _UserItemPairs, played: _UserItemPairs) -> bool:
    """Returns whether over half of the entries are plays, or the reverse, beyond what another user's list matches."""
    user_count = played.user_indices.max(initial=0) + 1
    control_keys = _UserItemPairs((listed.user_indices + 1) % user_count, listed.item_keys).compute_keys()
    entry_keys = listed.compute_keys()
    play_keys = played.compute_keys()
    are_entries_played = _has_excess_matches(np.isin(entry_keys, play_keys), np.isin(control_keys, play_keys))
    are_plays_listed = _has_excess_matches(np.isin(play_keys, entry_keys), np.isin(play_keys, control_keys))
    return are_entries_played or are_plays_listed


def _has_excess_matches(is_match: np.ndarray, is_control_match: np.ndarray) -> bool:
    excess_count = is_match.sum() - is_control_match.sum()
    return bool(excess_count > max(0.5 * (~is_control_match).sum(), _MIN_MATCH_COUNT))


def _is_in_time_order(listed: _UserItemPairs, played: _UserItemPairs, times: np.ndarray) -> bool:
    """Returns whether the played entries are in the order of their plays, which an earlier list cannot be."""
    play_keys, first_indices, counts = np.unique(played.compute_keys(), return_index=True, return_counts=True)
    play_keys = play_keys[counts == 1]
    play_times = times[first_indices[counts == 1]]
    entry_keys = listed.compute_keys()
    is_played = np.isin(entry_keys, play_keys)
    entry_times = play_times[np.searchsorted(play_keys, entry_keys[is_played])]
    signs = np.sign(np.diff(entry_times))
    is_same_user = np.diff(listed.user_indices[is_played]) == 0
    signs = signs[is_same_user & (signs != 0)]
    return len(signs) >= _MIN_MATCH_COUNT and abs(signs.mean()) > _MAX_TIME_ORDER_AGREEMENT
