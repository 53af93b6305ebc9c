"""Exact XAUC and XGAUC for arrays."""

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.padding import select_valid_rows

_MAX_PAIRWISE_GROUP_SIZE = 128  # Up to this many rows, comparing all pairs is faster than sorting.


def xauc(
    watch_time: ArrayLike, score: ArrayLike, *, mask: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> float:
    """Computes the fraction of pairs with different watch times that `score` orders correctly; ties count half.

    Args:
        watch_time: `[B]` or `[B, L]` seconds. Rows where it is negative, infinite or missing are dropped.
        score: shaped as `watch_time`.
        mask: true for real rows and false for padding. Pass True if lists have no padding.
        sample_weight: a weight for each row or each list. A pair's weight is the product of its rows' weights.

    Returns:
        The fraction, or NaN if there is no such pair.

    Raises:
        InputError: if the sizes differ, a score is NaN, or lists may be padded and have no mask.

    >>> xauc([1, 5, 5, 30], [2, 9, 1, 20])
    0.8
    """
    columns, weights = _select_valid_rows(watch_time, score, mask=mask, sample_weight=sample_weight)
    return _compute_xauc(columns[0], columns[1], weights)


def xgauc(
    watch_time: ArrayLike,
    score: ArrayLike,
    user: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Computes XAUC within each user's rows, and averages it over users, weighted by their numbers of rows.

    `user` holds each row's user id. The other arguments are as in `xauc`.

    Returns:
        The mean over the users who have a pair of different watch times, or NaN if none has.

    >>> xgauc([1, 2, 1, 2, 3, 7], [1, 2, 3, 2, 1, 7], ["a", "a", "b", "b", "b", "c"])
    0.4
    """
    (watch_times, scores, users), weights = _select_valid_rows(
        watch_time, score, user, mask=mask, sample_weight=sample_weight
    )
    user_xaucs, user_weights = compute_xauc_by_group(watch_times, scores, encode_group_ids(users), weights)
    has_pairs = ~np.isnan(user_xaucs)
    return (
        float(np.average(user_xaucs[has_pairs], weights=user_weights[has_pairs])) if has_pairs.any() else float("nan")
    )


def encode_group_ids(groups: ArrayLike) -> np.ndarray:
    """Returns consecutive indices from 0 for ids of any type."""
    import pandas as pd  # Here, to keep `import tfwatchtime` light.

    return pd.factorize(np.asarray(groups).reshape(-1), use_na_sentinel=False)[0]


def compute_xauc_by_group(
    watch_time: np.ndarray, score: np.ndarray, group_indices: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each group's XAUC (NaN without a valid pair), and its row count or total weight."""
    group_sizes = np.bincount(group_indices)
    # A stable argsort, but faster: each key packs the group index above the row index.
    order = np.sort(group_indices.astype(np.int64) << 32 | np.arange(len(group_indices))) & 0xFFFFFFFF
    columns = [column[order] for column in (watch_time, score, weights) if column is not None]
    xaucs = np.full(len(group_sizes), np.nan)
    starts = np.cumsum(group_sizes) - group_sizes
    for size in np.unique(group_sizes[group_sizes > 1]):
        groups = np.flatnonzero(group_sizes == size)
        if size > _MAX_PAIRWISE_GROUP_SIZE:
            xaucs[groups] = [_compute_xauc(*(column[i : i + size] for column in columns)) for i in starts[groups]]
        else:
            row_indices = starts[groups] + np.arange(size)[:, None]
            xaucs[groups] = _compute_pairwise_xauc(*(column[row_indices] for column in columns))
    return xaucs, group_sizes if weights is None else np.bincount(group_indices, weights)


def _compute_pairwise_xauc(watch_time: np.ndarray, score: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns the XAUC of each column, by comparing all pairs of its rows."""
    agreement, pair_counts = np.zeros((2, watch_time.shape[1]), np.int32 if weights is None else float)
    for offset in range(1, len(watch_time)):
        watch_time_order, score_order = (
            _compare_elementwise(values[offset:], values[:-offset]) for values in (watch_time, score)
        )
        if weights is not None:
            watch_time_order = watch_time_order * weights[offset:] * weights[:-offset]
        agreement += (watch_time_order * score_order).sum(axis=0, dtype=pair_counts.dtype)
        pair_counts += np.abs(watch_time_order).sum(axis=0, dtype=pair_counts.dtype)
    return 0.5 + 0.5 * agreement / np.where(pair_counts > 0, pair_counts, np.nan)


def _compare_elementwise(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the sign of `left - right` as int8."""
    return (left > right).view(np.int8) - (left < right).view(np.int8)


def _compute_xauc(watch_time: np.ndarray, score: np.ndarray, weights: np.ndarray | None = None) -> float:
    from scipy.stats import kendalltau, weightedtau  # Here, to keep `import tfwatchtime` light.

    watch_time_pairs, score_pairs = _count_untied_pairs(watch_time, weights), _count_untied_pairs(score, weights)
    if watch_time_pairs == 0:
        return float("nan")
    if score_pairs == 0:
        return 0.5
    if weights is None:
        tau = kendalltau(watch_time, score)
    else:
        tau = weightedtau(watch_time, score, np.arange(len(watch_time)), weights.tolist().__getitem__, additive=False)
    # Kendall's tau-b divides by the geometric mean of the two counts; XAUC, by the first alone.
    return float(0.5 + 0.5 * tau.statistic * np.sqrt(score_pairs / watch_time_pairs))


def _count_untied_pairs(values: np.ndarray, weights: np.ndarray | None) -> float:
    sizes: np.ndarray
    if weights is None:
        sizes = np.unique(values, return_counts=True)[1]
    else:
        sizes = np.bincount(np.unique(values, return_inverse=True)[1], weights)
    return float(sizes @ (sizes.sum() - sizes)) / 2


def _select_valid_rows(
    watch_time: ArrayLike, *others: ArrayLike, mask: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[list[np.ndarray], np.ndarray | None]:
    columns = [np.asarray(column).reshape(-1) for column in (np.asarray(watch_time, float), *others)]
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"Expected one value for each row; the sizes are {[len(column) for column in columns]}.")
    is_valid, weights = select_valid_rows(watch_time, mask, sample_weight)
    if not is_valid.all():
        columns = [column[is_valid] for column in columns]
    if np.isnan(columns[1]).any():
        raise InputError("A score is NaN. Drop such rows, or mask them.")
    return columns, weights
