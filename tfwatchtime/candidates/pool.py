"""Each user's candidate pool, its features, and the selection from it. Training, `recommend` and the layer share it.

A pair key is `user * 2**32 + item`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

#: The links' scores, as `ItemGraph.relation` names them.
LINK_SCORE_NAMES = (
    "blend", "click", "content", "click>click", "click>content", "content>click", "content>content", "next", "previous",
)  # fmt: skip
_CLICK_SUBSETS = ("of recent clicks", "of all clicks", "of the last click")
FEATURE_NAMES = (
    *LINK_SCORE_NAMES,
    *(f"{name} {subset}" for subset in _CLICK_SUBSETS for name in LINK_SCORE_NAMES),
    "source's clicks", "candidate's clicks", "user's clicks", "click distance", "time gap", "weight", "links",
    "place in the pool", "share of the best",
)  # fmt: skip
_LOW_32_BITS_MASK = 2**32 - 1
_USER_KEY_STRIDE = 2**32


class LinkTensors(NamedTuple):
    """An `ItemGraph`'s arrays as tensors, and its items in descending order of clicks."""

    counts: tf.Tensor
    starts: tf.Tensor
    target: tf.Tensor
    scores: tf.Tensor
    popular: tf.Tensor


class ClickTensors(NamedTuple):
    """`[N]` clicks, sorted by user and then order. `user` counts from 0 up to `user_count`."""

    user_count: int | tf.Tensor
    user: tf.Tensor
    item: tf.Tensor
    time: tf.Tensor
    weight: tf.Tensor


class CandidatePool(NamedTuple):
    """Pairs of a user and a candidate, sorted by user and then by descending graph score.

    Attributes:
        user, candidate, graph_scores: one value for each pair.
        pair_indices: the pair of each row of `features`.
        features: a row of `FEATURE_NAMES` for each of the one or two strongest links into each candidate.
    """

    user: tf.Tensor
    candidate: tf.Tensor
    graph_scores: tf.Tensor
    pair_indices: tf.Tensor
    features: tf.Tensor


def compute_recency_weights(age: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Returns the weight of a click that `age` later clicks follow."""
    return tf.maximum(0.1, 0.7 ** tf.cast(age, tf.float32))


class _ClickWeights(NamedTuple):
    """Values for each click.

    Attributes:
        user_click_counts: the number of clicks of its user.
        last_click_indices: the index of its user's last click.
        ages: the number of later clicks by its user.
        weights: the square root of its weight, relative to its user's mean.
        subset_weights: its weight in each of `_CLICK_SUBSETS`.
    """

    user_click_counts: tf.Tensor
    last_click_indices: tf.Tensor
    ages: tf.Tensor
    weights: tf.Tensor
    subset_weights: tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class _Paths(NamedTuple):
    """Paths from a click, along a link, to a pair of the user and a candidate. A negative pair index means no pair."""

    click_indices: tf.Tensor
    link_indices: tf.Tensor
    strengths: tf.Tensor
    pair_indices: tf.Tensor


def build_candidate_pool(links: LinkTensors, clicks: ClickTensors, history_length: int, size: int) -> CandidatePool:
    """Returns each user's `size` best unclicked candidates, by the links from their last `history_length` clicks."""
    click_weights = _compute_click_weights(clicks)
    pair_keys, paths = _expand_links(links, clicks, click_weights, history_length)
    all_graph_scores = tf.math.unsorted_segment_sum(paths.strengths, paths.pair_indices, tf.size(pair_keys))
    users, ranks, selected_pairs = _select_top_pairs(pair_keys, all_graph_scores, clicks.user_count, size)
    candidates = tf.gather(pair_keys % _USER_KEY_STRIDE, selected_pairs)
    graph_scores = tf.gather(all_graph_scores, selected_pairs)
    pair_count = tf.size(selected_pairs, tf.int64)
    paths = _filter_paths(paths, selected_pairs, tf.size(pair_keys))

    link_scores = _gather_rows(links.scores, paths.link_indices)
    score_sums = []
    for subset_weights in click_weights.subset_weights:
        weighted_scores = link_scores * tf.gather(subset_weights, paths.click_indices)[:, None]
        score_sums.append(tf.math.unsorted_segment_sum(weighted_scores, paths.pair_indices, pair_count))
    path_counts = tf.math.unsorted_segment_sum(tf.ones_like(paths.pair_indices), paths.pair_indices, pair_count)
    best_graph_scores = tf.gather(graph_scores, tf.range(pair_count) - ranks)
    time_gaps = abs(tf.gather(clicks.time, click_weights.last_click_indices) - clicks.time)
    source_click_counts = tf.gather(links.counts, clicks.item)
    click_features = _stack_as_floats(
        source_click_counts, click_weights.user_click_counts, click_weights.ages, time_gaps, click_weights.weights
    )
    pair_features = _stack_as_floats(
        tf.gather(links.counts, candidates), path_counts, ranks, graph_scores / best_graph_scores
    )

    row_paths = _find_two_strongest_paths(paths, pair_count)
    row_pairs = tf.gather(paths.pair_indices, row_paths)
    row_click_features = _gather_rows(click_features, tf.gather(paths.click_indices, row_paths))
    row_pair_features = _gather_rows(pair_features, row_pairs)
    # In the order of FEATURE_NAMES.
    feature_blocks = [
        _gather_rows(link_scores, row_paths),
        tf.gather(tf.concat(score_sums, axis=1), row_pairs),
        row_click_features[:, :1],
        row_pair_features[:, :1],
        row_click_features[:, 1:],
        row_pair_features[:, 1:],
    ]
    return CandidatePool(users, candidates, graph_scores, row_pairs, tf.concat(feature_blocks, axis=1))


def select_top_candidates(
    links: LinkTensors,
    clicks: ClickTensors,
    pool: CandidatePool,
    predict_probabilities: Callable[[tf.Tensor], tf.Tensor] | None,
    boosts: tf.Tensor | np.ndarray,
    top: int,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `[users, top]` item indices and scores.

    A candidate's score is the highest probability of its rows, or its graph score, times its item's boost. Popular
    items fill a short list with the score 0, and then clicked ones with -1.
    """
    scores = pool.graph_scores
    if predict_probabilities:
        row_scores = tf.cast(predict_probabilities(pool.features), tf.float32)
        scores = tf.math.unsorted_segment_max(row_scores, pool.pair_indices, tf.size(scores))
    scores *= tf.gather(boosts, pool.candidate)
    filler_items, filler_scores = _build_popular_fillers(links, clicks, pool, top)
    items_by_user = tf.RaggedTensor.from_value_rowids(pool.candidate, pool.user, clicks.user_count, validate=False)
    scores_by_user = tf.RaggedTensor.from_value_rowids(scores, pool.user, clicks.user_count, validate=False)
    best = tf.math.top_k(tf.concat([scores_by_user.to_tensor(-np.inf), filler_scores], axis=1), top)
    all_items = tf.concat([items_by_user.to_tensor(), filler_items], axis=1)
    return tf.gather(all_items, best.indices, batch_dims=1), best.values


def _compute_click_weights(clicks: ClickTensors) -> _ClickWeights:
    click_counts = tf.math.unsorted_segment_sum(tf.ones_like(clicks.user), clicks.user, clicks.user_count)
    last_click_indices = tf.gather(tf.cumsum(click_counts) - 1, clicks.user)
    ages = last_click_indices - tf.range(tf.size(last_click_indices, tf.int64))
    # A click of weight 0 still counts a little, so that every user has candidates.
    weights = clicks.weight + 1e-9
    mean_weights = tf.math.unsorted_segment_mean(weights, clicks.user, clicks.user_count)
    weights = tf.sqrt(weights / tf.gather(mean_weights, clicks.user))
    subset_weights = (weights * compute_recency_weights(ages), weights, tf.cast(ages == 0, tf.float32))
    return _ClickWeights(tf.gather(click_counts, clicks.user), last_click_indices, ages, weights, subset_weights)


def _expand_links(
    links: LinkTensors, clicks: ClickTensors, click_weights: _ClickWeights, history_length: int
) -> tuple[tf.Tensor, _Paths]:
    """Follows every link from the recent clicks. Returns the keys of the unclicked pairs reached, and the paths."""
    is_recent = tf.cast(click_weights.ages < history_length, tf.int64)
    links_by_click = tf.ragged.range(
        tf.gather(links.starts, clicks.item), tf.gather(links.starts, clicks.item + is_recent)
    )
    click_indices = links_by_click.value_rowids()
    link_indices = links_by_click.values

    # The clicked pairs come first among the unique keys, so a path to one gets a negative pair index.
    clicked_keys = tf.unique(_pack_pair_keys(clicks.user, clicks.item)).y
    clicked_count = tf.size(clicked_keys)
    path_keys = _pack_pair_keys(tf.gather(clicks.user, click_indices), tf.gather(links.target, link_indices))
    unique_keys, key_indices = tf.unique(tf.concat([clicked_keys, path_keys], axis=0))
    pair_indices = tf.cast(key_indices[clicked_count:] - clicked_count, tf.int64)

    blend_scores = tf.gather_nd(links.scores, tf.stack([link_indices, tf.zeros_like(link_indices)], axis=1))
    strengths = tf.gather(click_weights.subset_weights[0], click_indices) * blend_scores
    return unique_keys[clicked_count:], _Paths(click_indices, link_indices, strengths, pair_indices)


def _select_top_pairs(
    pair_keys: tf.Tensor, scores: tf.Tensor, user_count: int | tf.Tensor, size: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the user, the rank and the index in `pair_keys` of each user's `size` best pairs."""
    sort_keys = tf.RaggedTensor.from_value_rowids(
        _pack_sort_keys(scores, pair_keys % _USER_KEY_STRIDE), pair_keys // _USER_KEY_STRIDE, user_count, validate=False
    )
    best = tf.math.top_k(sort_keys.to_tensor(-1), tf.minimum(size, tf.cast(sort_keys.bounding_shape(1), tf.int32)))
    is_pair = best.values >= 0
    users, ranks = tf.unstack(tf.where(is_pair), axis=1)
    offsets = tf.cast(tf.boolean_mask(best.indices, is_pair), tf.int64)
    return users, ranks, tf.gather(sort_keys.row_starts(), users) + offsets


def _filter_paths(paths: _Paths, selected_pairs: tf.Tensor, total_pair_count: tf.Tensor) -> _Paths:
    """Returns the paths to `selected_pairs`, with pair indices that refer to `selected_pairs`."""
    # Element i + 1 is the new index of pair i, or -1. Element 0 serves the paths to clicked pairs.
    new_numbers = tf.range(tf.size(selected_pairs, tf.int64)) + 1
    new_indices = tf.math.unsorted_segment_sum(new_numbers, selected_pairs + 1, total_pair_count + 1) - 1
    paths = paths._replace(pair_indices=tf.gather(new_indices, tf.maximum(paths.pair_indices + 1, 0)))
    kept_paths = tf.where(paths.pair_indices >= 0)[:, 0]
    return _Paths(*(tf.gather(values, kept_paths) for values in paths))


def _find_two_strongest_paths(paths: _Paths, pair_count: tf.Tensor) -> tf.Tensor:
    """Returns the indices of the one or two strongest paths to each pair."""
    sort_keys = _pack_sort_keys(paths.strengths, tf.range(tf.size(paths.pair_indices, tf.int64)))
    largest_keys = tf.math.unsorted_segment_max(sort_keys, paths.pair_indices, pair_count)
    is_strongest = sort_keys == tf.gather(largest_keys, paths.pair_indices)
    other_keys = sort_keys * tf.cast(~is_strongest, tf.int64)
    second_largest_keys = tf.math.unsorted_segment_max(other_keys, paths.pair_indices, pair_count)
    return tf.where(sort_keys >= tf.gather(second_largest_keys, paths.pair_indices))[:, 0]


def _build_popular_fillers(
    links: LinkTensors, clicks: ClickTensors, pool: CandidatePool, top: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `[users, fillers]` popular items and their scores.

    The score is 0, or -1 for a clicked item, which may end a list, or -2 for one in `pool`, which must not repeat.
    """
    max_click_count = tf.reduce_max(tf.math.bincount(tf.cast(clicks.user, tf.int32), minlength=1))
    popular_items = tf.convert_to_tensor(links.popular)[: top + max_click_count]
    filler_keys = _pack_pair_keys(tf.range(clicks.user_count, dtype=tf.int64)[:, None], popular_items)
    clicked_keys = _pack_pair_keys(clicks.user, clicks.item)
    used_keys = tf.unique(tf.concat([clicked_keys, _pack_pair_keys(pool.user, pool.candidate)], axis=0)).y
    used_count = tf.size(used_keys)
    key_indices = tf.unique(tf.concat([used_keys, tf.reshape(filler_keys, [-1])], axis=0)).idx[used_count:]
    key_indices = tf.reshape(key_indices, tf.shape(filler_keys))
    is_used = key_indices < used_count
    is_in_pool = is_used & (key_indices >= used_count - tf.size(pool.candidate))
    penalties = tf.cast(is_used, tf.float32) + tf.cast(is_in_pool, tf.float32)
    return filler_keys % _USER_KEY_STRIDE, 0 - penalties  # Negation would give -0.0.


def _gather_rows(matrix: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather_nd(matrix, indices[:, None])


def _stack_as_floats(*columns: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.cast(column, tf.float32) for column in columns], axis=1)


def _pack_pair_keys(users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    return users * _USER_KEY_STRIDE + items


def _pack_sort_keys(scores: tf.Tensor, tie_breakers: tf.Tensor) -> tf.Tensor:
    """Returns integers that rise with positive `scores` and, where those are equal, fall with `tie_breakers`."""
    return tf.cast(tf.bitcast(scores, tf.int32), tf.int64) * 2**32 + (_LOW_32_BITS_MASK - tie_breakers)
