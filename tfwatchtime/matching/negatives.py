"""Sampling of negatives for clicked pairs, from easy to hard."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.cluster import KMeans

from tfwatchtime._stages.text import text_vectors, tokenize_to_lists
from tfwatchtime._utils.errors import InputError

#: The samplers that each stage adds to those before it.
CURRICULUM = (("random",), ("tag", "cluster"), ("last-word",))
_MAX_SAMPLING_ATTEMPTS = 8


def _compute_query_clusters(texts: list[str], seed: int) -> np.ndarray:
    """Returns each text's k-means cluster, where k is about the square root of the number of texts."""
    cluster_count = min(int(np.sqrt(len(texts))) + 1, len(texts), 256)
    vectors = text_vectors(texts)
    # scikit-learn accepts only 32-bit sparse indices.
    vectors.indices = vectors.indices.astype(np.int32)
    vectors.indptr = vectors.indptr.astype(np.int32)
    return KMeans(cluster_count, init="random", n_init=1, max_iter=6, random_state=seed).fit_predict(vectors)


class Negatives:
    """For each clicked pair, draws a negative: another pair's item, which nobody clicked for this query.

    The samplers are "random"; "tag", among items with the same tag; "cluster", among similar queries; and
    "last-word", among queries with the same last word. Where such a group has no negative, the draw is random.

    Args:
        queries, items: the clicked pairs, each `[N]`.
        tags: each pair's item's tag, if known.
        relevant: further `(queries, items)` that are known to match.
        seed: the random seed for the clusters.
    """

    def __init__(
        self,
        queries: ArrayLike,
        items: ArrayLike,
        tags: ArrayLike | None = None,
        relevant: tuple[ArrayLike, ArrayLike] = ((), ()),
        seed: int = 0,
    ) -> None:
        pair_count = np.size(queries)
        relevant_queries, relevant_items = relevant
        all_queries = [*np.asarray(queries).tolist(), *np.asarray(relevant_queries).tolist()]
        all_items = [*np.asarray(items).tolist(), *np.asarray(relevant_items).tolist()]
        normalized_queries = pd.Series(tokenize_to_lists(all_queries)).map(b" ".join).str.decode("utf-8")
        query_codes, distinct_queries = pd.factorize(normalized_queries)
        item_codes, distinct_items = pd.factorize(pd.Series(all_items).astype(str))
        # A pair's key is its query's offset plus its item's code.
        query_key_offsets = query_codes * len(distinct_items)
        self._query_key_offsets = query_key_offsets[:pair_count]
        self._item_codes = item_codes[:pair_count]
        self._positive_pair_keys = np.unique(query_key_offsets + item_codes)
        single_group = np.zeros(pair_count, int)
        last_words = normalized_queries[:pair_count].str.split(" ").str[-1]
        self._groups_by_sampler = {
            "random": single_group,
            "tag": single_group if tags is None else pd.factorize(np.asarray(tags), use_na_sentinel=False)[0],
            "cluster": _compute_query_clusters(list(distinct_queries), seed)[query_codes[:pair_count]],
            "last-word": pd.factorize(last_words)[0],
        }

    def draw(self, sampler: str, rng: np.random.Generator) -> np.ndarray:
        """Draws one negative for each of the `N` pairs.

        Args:
            sampler: "random", "tag", "cluster" or "last-word".
            rng: the source of randomness.

        Returns:
            `[N]` indices: for each pair, the index of the pair whose item is used as its negative.

        Raises:
            InputError: if the sampler is unknown, or a query matches every item.
        """
        if sampler not in self._groups_by_sampler:
            raise InputError(f"sampler must be one of {', '.join(self._groups_by_sampler)}; received {sampler!r}.")
        all_pairs = np.arange(len(self._item_codes))
        negatives = np.zeros(len(all_pairs), int)
        pending_pairs = all_pairs
        for group_by_pair in (self._groups_by_sampler[sampler], self._groups_by_sampler["random"]):
            pairs_in_group_order = np.argsort(group_by_pair, kind="stable")
            group_sizes = np.bincount(group_by_pair)
            group_starts = np.cumsum(group_sizes) - group_sizes
            for _ in range(_MAX_SAMPLING_ATTEMPTS):
                groups = group_by_pair[pending_pairs]
                offsets = rng.integers(group_sizes[groups])
                negatives[pending_pairs] = pairs_in_group_order[group_starts[groups] + offsets]
                pending_pairs = pending_pairs[self._is_positive(pending_pairs, negatives[pending_pairs])]
        for pair in pending_pairs:
            valid_negatives = np.flatnonzero(~self._is_positive(pair, all_pairs))
            if not len(valid_negatives):
                raise InputError(f"The query of pair {pair + 1} matches every item, so it has no negative.")
            negatives[pair] = rng.choice(valid_negatives)
        return negatives

    def _is_positive(self, query_pairs: np.ndarray | np.integer, item_pairs: np.ndarray) -> np.ndarray:
        """Returns whether the query of each of `query_pairs` is known to match the item of each of `item_pairs`."""
        keys = self._query_key_offsets[query_pairs] + self._item_codes[item_pairs]
        indices = np.searchsorted(self._positive_pair_keys, keys).clip(max=len(self._positive_pair_keys) - 1)
        return self._positive_pair_keys[indices] == keys
