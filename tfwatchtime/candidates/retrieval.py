"""Retrieval of each user's next items from an item graph and a scorer, in batches or as a Keras layer."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils import ids
from tfwatchtime.candidates.clicks import Clicks
from tfwatchtime.candidates.item_graph import ItemGraph
from tfwatchtime.candidates.neighbours import Neighbours
from tfwatchtime.candidates.network import FeatureCross, build_probability_function
from tfwatchtime.candidates.pool import ClickTensors, build_candidate_pool, select_top_candidates
from tfwatchtime.candidates.scorers import NetworkScorer, Scorer
from tfwatchtime.candidates.settings import Settings


class _ListEntries(NamedTuple):
    """Parallel arrays with one element for each entry of some users' lists. `ranks` start at 0."""

    user_indices: np.ndarray
    item_indices: np.ndarray
    ranks: np.ndarray
    scores: np.ndarray


@dataclasses.dataclass(frozen=True)
class Retriever:
    """Proposes candidates from an item graph, and orders them with a scorer.

    Attributes:
        settings: the settings that the graph and the scorer were fitted with.
        graph: the item graph.
        scorer: the item-to-item model, or None to use the graph's scores.
        crosses: the feature crosses that `scorer` reads.
        max_rare_click_count: an item with at most this many clicks is rare, and its score is boosted.
        median_click_gap: the median time between two consecutive clicks of a user.
    """

    settings: Settings
    graph: ItemGraph
    scorer: Scorer | None
    crosses: Sequence[FeatureCross]
    max_rare_click_count: float
    median_click_gap: float

    def recommend_items(self, clicks: Clicks, top: int, boost: float, users: ArrayLike | None) -> pd.DataFrame:
        """Returns up to `top` rows of `user`, `item`, `rank` and `score` for each of `users`, or of `clicks.users`."""
        user_ids = clicks.users if users is None else ids.merge_unique_ids(ids.to_id_array(users))
        output_index_by_user = ids.find_id_indices(user_ids, clicks.users)
        clicks = clicks.among(self.graph.items)
        clicks = clicks.where(output_index_by_user[clicks.user] >= 0)
        batches = [
            self._recommend_batch(output_index_by_user[batch_users], batch_clicks, top, boost)
            for batch_users, batch_clicks in clicks.iterate_user_batches()
        ]
        users_without_clicks = np.setdiff1d(np.arange(len(user_ids)), output_index_by_user[clicks.user])
        batches.append(self._recommend_popular_items(users_without_clicks, top))

        entries = _ListEntries(*map(np.concatenate, zip(*batches, strict=True)))
        order = np.lexsort([entries.ranks, entries.user_indices])
        columns = {
            "user": user_ids[entries.user_indices],
            "item": self.graph.items[entries.item_indices],
            "rank": entries.ranks + 1,
            "score": entries.scores.astype(np.float32),
        }
        return pd.DataFrame({name: values[order] for name, values in columns.items()})

    def build_layer(self, top: int) -> Neighbours:
        """Returns a layer that retrieves `top` candidates. It uses the graph's scores if the scorer is LightGBM."""
        network = self.scorer.network if isinstance(self.scorer, NetworkScorer) else None
        layer = Neighbours(
            self.graph.items.tolist(),
            top=min(top, len(self.graph.items)),
            history=self.settings.history,
            pool=self.settings.pool,
            crosses=self.crosses if network else None,
            usual_gap=self.median_click_gap,
        )
        layer.store_arrays(**self.graph.link_tensors._asdict(), boosts=self._compute_item_boosts(self.settings.boost))
        if network and layer.network:
            layer.network.set_weights(network.get_weights())
        return layer

    def _compute_item_boosts(self, boost: float) -> np.ndarray:
        return np.where(self.graph.counts <= self.max_rare_click_count, boost, 1).astype(np.float32)

    def _recommend_batch(self, user_indices: np.ndarray, clicks: ClickTensors, top: int, boost: float) -> _ListEntries:
        links = self.graph.link_tensors
        predict_probabilities = build_probability_function(self.scorer, self.crosses) if self.scorer else None
        pool = build_candidate_pool(links, clicks, self.settings.history, max(top, self.settings.pool))
        boosts = self._compute_item_boosts(boost)
        list_length = min(top, len(self.graph.items))
        top_candidates = select_top_candidates(links, clicks, pool, predict_probabilities, boosts, list_length)
        item_indices, scores = map(np.asarray, top_candidates)
        rows, ranks = np.nonzero(scores >= 0)
        return _ListEntries(user_indices[rows], item_indices[rows, ranks], ranks, scores[rows, ranks])

    def _recommend_popular_items(self, user_indices: np.ndarray, top: int) -> _ListEntries:
        popular_items = self.graph.link_tensors.popular[:top].numpy()
        ranks = np.tile(np.arange(len(popular_items)), len(user_indices))
        return _ListEntries(user_indices.repeat(len(popular_items)), popular_items[ranks], ranks, np.zeros(len(ranks)))
