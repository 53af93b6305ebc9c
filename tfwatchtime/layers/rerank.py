"""The layer that selects a ranked list from scored candidates."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY, hash_ids
from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError, Option

#: `argmax` cannot tell the lowest float32 from minus infinity, which marks an ineligible candidate.
_LOWEST_SCORE = -1e38


@register_serializable
class Rerank(ExactLayer):
    """Selects each row's `top` best candidates, with no video twice, and within the rules that you set.

    It takes a dict of tensors for `B` lists of `N` candidates:

    - `items`: `[B, N]` ids, as integers or strings.
    - `scores`: `[B, N]`, higher for a better one. Of two that tie, the earlier wins. A NaN is never selected.
    - For each name in `max_per`: `[B, N]` values, or `[B, N, S]` if a video has several, such as tags. A missing value
      is "" or -2^63, and is not limited.
    - `is_new`: `[B, N]` flags, if there is a `new_share`.
    - `mask`, optional: `[B, N]`, false for padding.
    - `exclude`, optional: `[B, E]` ids to exclude.

    It returns `[B, top]` `items`, `scores` and `positions` among the candidates, best first, and the `[B]` `lengths` of
    the lists. A list that cannot be filled within the rules is shorter, and is padded with missing ids, scores of 0 and
    positions of -1.

    Args:
        top: the length of a full list.
        max_per: by name, the most videos in a list that may share a value, such as `{"author_id": 2}`.
        new_share: the share of a list's slots, rounded up, that is reserved for the best new videos. If there are too
            few new videos, other videos fill those slots.

    Raises:
        InputError: if a number is out of range, or an input is absent.

    >>> lists = {"items": [[7, 8, 7, 9]], "scores": [[4.0, 3.0, 2.0, 1.0]], "author": [["a", "a", "a", "b"]]}
    >>> result = Rerank(top=3, max_per={"author": 1})({name: tf.constant(value) for name, value in lists.items()})
    >>> result["positions"].numpy().tolist(), result["lengths"].numpy().tolist()
    ([[0, 3, -1]], [2])
    """

    def __init__(
        self, top: int = 10, max_per: Mapping[str, int] | None = None, new_share: float = 0.0, **options: Any
    ) -> None:
        super().__init__(**options)
        self.top = top
        self.limits = tuple((max_per or {}).items())
        self.new_share = new_share
        self.supports_jit = False  # XLA has no strings.
        if top < 1 or any(limit < 1 for _, limit in self.limits):
            raise InputError(Option("top"), " and each limit of ", Option("max_per"), " must be at least 1.")
        if not 0 <= new_share <= 1:
            raise InputError(Option("new_share"), f" must be from 0 to 1; received {new_share}.")

    @property
    def new_places(self) -> int:
        """The number of slots in a list that are reserved for new videos."""
        return math.ceil(self.new_share * self.top - 1e-9)

    @disable_autograph
    def call(self, inputs: Mapping[str, Any]) -> dict[str, tf.Tensor]:
        required_names = ["items", "scores", *(name for name, _ in self.limits)]
        if self.new_places:
            required_names.append("is_new")
        if missing_names := [name for name in required_names if name not in inputs]:
            raise InputError(f"Rerank needs the input {missing_names[0]!r}.")
        items, scores = tf.convert_to_tensor(inputs["items"]), tf.cast(inputs["scores"], tf.float32)
        clipped_scores = tf.maximum(scores, _LOWEST_SCORE)
        is_eligible = ~tf.math.is_nan(scores) & tf.cast(inputs.get("mask", True), tf.bool)
        selected_positions = self._select_positions(inputs, hash_ids(items), clipped_scores, is_eligible)
        is_filled = selected_positions >= 0
        masked_scores = tf.where(is_filled, gather_at_positions(clipped_scores, selected_positions, 0.0), -math.inf)
        positions = tf.gather(selected_positions, tf.math.top_k(masked_scores, self.top).indices, batch_dims=1)
        return {
            "items": gather_at_positions(items, positions, "" if items.dtype == tf.string else items.dtype.min),
            "scores": gather_at_positions(scores, positions, 0.0),
            "positions": positions,
            "lengths": tf.reduce_sum(tf.cast(is_filled, tf.int64), axis=1),
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "top": self.top, "max_per": dict(self.limits), "new_share": self.new_share}

    def _select_positions(
        self, inputs: Mapping[str, Any], keys: tf.Tensor, scores: tf.Tensor, is_eligible: tf.Tensor
    ) -> tf.Tensor:
        """Returns `[B, top]` positions in selection order, or -1. Each step selects the best eligible candidate."""
        if "exclude" in inputs:
            is_eligible &= ~tf.reduce_any(keys[:, :, None] == hash_ids(inputs["exclude"])[:, None, :], axis=2)
        is_new = tf.cast(inputs["is_new"], tf.bool) if self.new_places else tf.zeros_like(is_eligible)
        groups = [
            (_ensure_slot_axis(keys), 1),
            *((_ensure_slot_axis(hash_ids(inputs[name])), limit) for name, limit in self.limits),
        ]

        def select_next(
            step: tf.Tensor, selected_positions: tf.Tensor, is_eligible: tf.Tensor, counts: list[tf.Tensor]
        ) -> tuple[Any, ...]:
            requires_new = (step < self.new_places) & tf.reduce_any(is_eligible & is_new, axis=1, keepdims=True)
            masked_scores = tf.where(is_eligible & (is_new | ~requires_new), scores, -math.inf)
            best_position = tf.argmax(tf.pad(masked_scores, [[0, 0], [1, 0]], constant_values=-math.inf), axis=1) - 1
            counts = [
                count + _mark_shared_keys(values, best_position)
                for (values, _), count in zip(groups, counts, strict=True)
            ]
            is_eligible &= tf.range(tf.shape(scores, tf.int64)[1]) != best_position[:, None]
            for (_, limit), count in zip(groups, counts, strict=True):
                is_eligible &= tf.reduce_all(count < limit, axis=2)
            return (
                step + 1,
                tf.where(tf.range(self.top) == step, best_position[:, None], selected_positions),
                is_eligible,
                counts,
            )

        no_positions = tf.fill([tf.shape(scores)[0], self.top], tf.constant(-1, tf.int64))
        initial_state = 0, no_positions, is_eligible, [tf.zeros_like(values, tf.int32) for values, _ in groups]
        shape_invariants = tf.nest.map_structure(
            lambda value: tf.TensorShape([None] * len(getattr(value, "shape", ()))), initial_state
        )

        def should_continue(
            step: tf.Tensor, selected_positions: tf.Tensor, is_eligible: tf.Tensor, counts: list[tf.Tensor]
        ) -> tf.Tensor:
            return (step < self.top) & tf.reduce_any(is_eligible)

        _, selected_positions, _, _ = tf.while_loop(should_continue, select_next, initial_state, shape_invariants)
        return tf.ensure_shape(selected_positions, [None, self.top])


def _ensure_slot_axis(keys: tf.Tensor) -> tf.Tensor:
    return keys[:, :, None] if len(keys.shape) == 2 else keys


def _mark_shared_keys(keys: tf.Tensor, selected_position: tf.Tensor) -> tf.Tensor:
    """Returns 1 for each of the `[B, N, S]` keys that the candidate at its row's selected position also has."""
    selected_keys = gather_at_positions(keys, selected_position[:, None], MISSING_KEY)
    return tf.cast(
        tf.reduce_any(keys[..., None] == selected_keys[:, :, None, :], axis=3) & (keys != MISSING_KEY), tf.int32
    )


def gather_at_positions(values: tf.Tensor, positions: tf.Tensor, missing: Any) -> tf.Tensor:
    """Returns the `[B, N, ...]` values at `[B, K]` positions, and `missing` at -1."""
    padding = tf.fill(
        tf.concat([[tf.shape(values)[0], 1], tf.shape(values)[2:]], 0), tf.constant(missing, values.dtype)
    )
    return tf.gather(tf.concat([padding, values], axis=1), positions + 1, batch_dims=1)
