"""Ranking a Ranker's candidates into a feed. `predict --top` and an exported feed both use these functions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.features import Encoder
from tfwatchtime.features.columns import Column
from tfwatchtime.features.keys import EMPTY_VALUE_KEY, compute_keys
from tfwatchtime.layers.blend import DEFAULT_LENGTH_WEIGHT, Blend, build_length_blend, extract_length_weight
from tfwatchtime.layers.rerank import Rerank
from tfwatchtime.table.reference_curve import compute_reference_watch_time

#: A candidate's probability of being played falls about as 1 / (its rank + this).
_RANK_OFFSET = 2.0
#: The number of unplayed videos among a user's candidates, for each slot that is reserved for new videos.
_CANDIDATES_PER_NEW_SLOT = 10


@dataclasses.dataclass(frozen=True)
class FeedRules:
    """The rules of a feed: `Rerank`'s three options, and a `length_weight` that is None to use the model's."""

    top: int
    max_per: Mapping[str, int] = dataclasses.field(default_factory=dict)
    new_share: float = 0.0
    length_weight: float | None = None

    def build_rerank_layer(self) -> Rerank:
        """Returns the layer, which takes each limit column's values under its `format_limit_input_name`."""
        return Rerank(
            self.top, {format_limit_input_name(name): limit for name, limit in self.max_per.items()}, self.new_share
        )

    def resolve_length_weight(self, blend: Blend | None) -> float | None:
        """Returns the length weight, or None if the model has a custom blend, whose score alone orders the feed.

        A length weight may replace a blend of the seconds alone, as that blend equals a length weight of 1.
        """
        model_weight = DEFAULT_LENGTH_WEIGHT if blend is None else extract_length_weight(blend)
        if blend and model_weight is None and self.length_weight is not None and set(dict(blend.terms)) != {"seconds"}:
            raise InputError(
                "This model's own blend orders its feed, so ", Option("length_weight"),
                " has no effect. Omit that option.",
            )  # fmt: skip
        if self.length_weight is None:
            return model_weight
        return extract_length_weight(build_length_blend(self.length_weight))

    def select_unplayed_indices(self, user_keys: tf.Tensor, unplayed_count: int) -> tf.Tensor:
        """Returns `[B, n]` indices of unplayed videos for `[B]` user keys. The indices vary between users."""
        count = min(_CANDIDATES_PER_NEW_SLOT * self.build_rerank_layer().new_places, unplayed_count)
        return (user_keys[:, None] % max(unplayed_count, 1) + tf.range(count, dtype=tf.int64)) % max(unplayed_count, 1)


def format_limit_input_name(column: str) -> str:
    """Returns the name of `Rerank`'s input for a limit on `column`, which cannot collide with its other inputs."""
    return f"per {column}"


def compute_feed_score(
    seconds: tf.Tensor, relative_seconds: tf.Tensor, length_weight: float, rank: tf.Tensor | None
) -> tf.Tensor:
    """Returns the default score: the value of a play, times its probability according to the candidate's `rank`.

    A Ranker is trained only on videos that were shown, so it cannot tell which others a user would play at all.
    """
    return weight_score_by_rank(
        build_length_blend(length_weight).call({"seconds": seconds, "relative_seconds": relative_seconds}), rank
    )


def weight_score_by_rank(score: tf.Tensor, rank: tf.Tensor | None) -> tf.Tensor:
    """Returns `score / (rank + 2)`, where `rank` starts at 1; or `score` if `rank` is None."""
    return score if rank is None else score / (tf.cast(rank, tf.float32) + _RANK_OFFSET)


class ItemAttributes:
    """The attributes that an encoder has for the videos in a batch of a model's inputs."""

    def __init__(self, encoder: Encoder, features: Mapping[str, Any]) -> None:
        self._feature_store = encoder.get_feature_store()
        self._features = features
        self._inputs = encoder.get_feature_store().join_side_tables(features)

    @property
    def duration(self) -> tf.Tensor:
        """`[N]` seconds; 0 if unknown."""
        return self._inputs.duration

    def compute_relative_seconds(self, seconds: tf.Tensor) -> tf.Tensor:
        """Returns the `[N]` predicted `seconds`, divided by those of an average video of the same duration."""
        return seconds / compute_reference_watch_time(self._feature_store.spec.table, self.duration)

    def is_new(self) -> tf.Tensor:
        """Returns `[N]` booleans: whether the history has no play of the video."""
        item = str(self._feature_store.spec.schema.item)
        return self._feature_store.count_plays(item, self._features[item]) <= 0

    def compute_category_ids(self, column: Column) -> tf.Tensor:
        """Returns `[N, slots]` integer ids of a column's values, as `Rerank` takes them."""
        return convert_keys_to_ids(self._inputs.gather_keys([column]))


def convert_keys_to_ids(keys: tf.Tensor) -> tf.Tensor:
    """Returns `keys`, with `MISSING_ID` for missing and empty values."""
    return tf.where((keys == MISSING_KEY) | (keys == EMPTY_VALUE_KEY), tf.constant(MISSING_ID, tf.int64), keys)


def compute_user_keys(encoder: Encoder, features: Mapping[str, Any], row_count: Any) -> tf.Tensor:
    """Returns the `[row_count]` keys of the users, or zeros for a model without a user column."""
    user = encoder.schema.user
    return compute_keys(features[user]) if user else tf.zeros([row_count], tf.int64)


def find_categorical_column(encoder: Encoder, name: str) -> Column:
    """Returns the categorical column `name` of the model's log or side tables, preferring an item's column."""
    columns = encoder.get_feature_store().spec.columns.categorical[1:]
    normalized_name = normalize_column_name(name)
    matches = [
        column
        for column in columns
        if normalized_name in (normalize_column_name(column.name), normalize_column_name(column.feature.name))
    ]
    if not matches:
        names = ", ".join(column.feature.name for column in columns if column.group != "user")
        raise InputError(
            Option("max_per"),
            f" names {name!r}, which is not one of the model's categorical columns. Choose from {names}.",
        )  # fmt: skip
    return min(matches, key=lambda column: column.group != "item")
