"""Normalised discounted cumulative gain."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def compute_rank_discount(rank: ArrayLike, k: int) -> np.ndarray:
    """Returns the weight of a gain at `rank` (from 1): the NDCG at `k` of a list whose one relevant item is there."""
    return np.less_equal(rank, k) / np.log2(np.add(rank, 1))


def ndcg(relevant: ArrayLike, score: ArrayLike, lists: ArrayLike, k: int = 5) -> pd.Series:
    """Computes NDCG for lists with relevance labels. Rows with tied scores share their ranks equally.

    Args:
        relevant: `[N]` gains, such as 0 or 1.
        score: `[N]` scores, higher for a better match.
        lists: `[N]` ids of the list that each row is in.
        k: only the top `k` ranks count.

    Returns:
        NDCG at `k` by list id, for the lists that have a relevant item.

    >>> round(float(ndcg([0, 1, 0], [0.9, 0.5, 0.1], ["a"] * 3).mean()), 4)  # 1 / log2(3)
    0.6309
    """
    rows = pd.DataFrame({"gain": np.asarray(relevant, float), "score": np.asarray(score), "list": np.asarray(lists)})

    def compute_dcg(sort_column: str) -> pd.Series:
        rank = rows.groupby("list")[sort_column].rank("first", ascending=False)
        discounts = pd.Series(compute_rank_discount(rank, k)).groupby([rows.list, rows[sort_column]]).transform("mean")
        return (rows.gain * discounts).groupby(rows.list).sum()

    return (compute_dcg("score") / compute_dcg("gain")).dropna()
