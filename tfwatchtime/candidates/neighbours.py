"""Retrieval as a Keras layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.private.hash_table import HashIndex
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.candidates.network import FeatureCross, PairNetwork, build_probability_function
from tfwatchtime.candidates.pool import (
    FEATURE_NAMES,
    ClickTensors,
    LinkTensors,
    build_candidate_pool,
    select_top_candidates,
)
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.features.state import StateLayer


@register_serializable
class Neighbours(StateLayer):
    """Finds each user's best candidates from `[B, L]` clicked item ids, oldest first.

    `Recommender.as_layer` makes it. Unknown ids are ignored, so use one as padding. The call's optional `time` and
    `weight` are the clicks' times and weights, each `[B, L]`. The result is a dict of `[B, top]` tensors: `items`,
    their `positions` in `ids`, and `scores`. Popular items that fill a short list have a score of 0. Items that the
    user has already clicked appear only if no others are left, with a score below 0.

    Args:
        ids: every item's id.
        top: how many candidates to give.
        history, pool: as in `Settings`.
        crosses: the feature crosses that the item-to-item model reads; None if there is no model.
        usual_gap: the time between two clicks, for a call without `time`.
    """

    def __init__(
        self,
        ids: Sequence[int] | Sequence[str],
        top: int,
        history: int,
        pool: int,
        crosses: Sequence[FeatureCross] | None = None,
        usual_gap: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._ids = np.array(ids)
        self._crosses = None if crosses is None else np.array(crosses, int).reshape(-1, 3)
        self.top = top
        self.history = history
        self.pool = pool
        self.usual_gap = usual_gap
        self.built = False
        self.index = HashIndex()
        self.index.replace_keys(compute_keys(self._ids))
        self.network = None if crosses is None else PairNetwork(len(FEATURE_NAMES) + len(crosses))
        self.built = True

    @disable_autograph
    def call(
        self, history: tf.Tensor, time: tf.Tensor | None = None, weight: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        positions, scores = self.retrieve_candidates(history, time, weight)
        return {"items": tf.gather(tf.constant(self._ids), positions), "positions": positions, "scores": scores}

    @disable_autograph
    def retrieve_candidates(
        self, history: tf.Tensor, time: tf.Tensor | None, weight: tf.Tensor | None, lengths: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the `positions` and `scores` of `call`. Each history is padding beyond its `[B]` `lengths`."""
        item_indices = self.index.lookup_rows(compute_keys(history)) - 1
        if lengths is not None:
            is_within_length = tf.sequence_mask(lengths, tf.shape(item_indices)[1])
            item_indices = tf.where(is_within_length, item_indices, tf.constant(-1, tf.int64))
        is_click = item_indices >= 0
        if time is None:
            time = self.usual_gap * tf.cumsum(tf.cast(is_click, tf.float64), axis=1)
        if weight is None:
            weight = tf.ones_like(item_indices, tf.float32)
        click_coordinates = tf.where(is_click)
        clicks = ClickTensors(
            user_count=tf.shape(item_indices, tf.int64)[0],
            user=click_coordinates[:, 0],
            item=tf.gather_nd(item_indices, click_coordinates),
            time=tf.gather_nd(tf.cast(time, tf.float64), click_coordinates),
            weight=tf.gather_nd(tf.cast(weight, tf.float32), click_coordinates),
        )
        links = LinkTensors(*(tf.convert_to_tensor(getattr(self, name)) for name in LinkTensors._fields))
        predict_probabilities = None
        if self.network is not None and self._crosses is not None:
            predict_probabilities = build_probability_function(self.network, self._crosses.tolist())
        pool = build_candidate_pool(links, clicks, self.history, max(self.pool, self.top))
        positions, scores = select_top_candidates(links, clicks, pool, predict_probabilities, self.boosts, self.top)
        return tf.reshape(positions, [-1, self.top]), tf.reshape(scores, [-1, self.top])

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in ("top", "history", "pool", "usual_gap")}
        crosses = None if self._crosses is None else self._crosses.tolist()
        return {**super().get_config(), **config, "ids": self._ids.tolist(), "crosses": crosses}
