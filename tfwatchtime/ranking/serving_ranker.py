"""The Ranker's request graph, which computes little more than the features of user-video pairs."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.layer import convert_weight_to_tensor
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.ranking.entity_features import EntityFeatures
from tfwatchtime.ranking.feature_cache import FeatureCache
from tfwatchtime.ranking.model import ModelOutput, RankerModel


class ServingRanker:
    """Predicts with a model's current weights and history. Create a new one after any change to those.

    The features of users and of videos come from caches. A user's contribution to the first layer is computed once per
    request. A video's contribution is not cached, as it is slower to fetch than to compute from the features.
    """

    def __init__(self, model: RankerModel, entity_features: EntityFeatures) -> None:
        self._model = model
        self._feature_store = model.encoder.get_feature_store()
        groups = [group for group in ("user", "item") if self._feature_store.list_group_feature_names(group)]
        self._caches = {group: FeatureCache(self._feature_store, group, entity_features) for group in groups}

    def get_trackables(self) -> dict[str, Any]:
        """Returns the caches' variables and tables, which the SavedModel must track."""
        trackables = {}
        for cache in self._caches.values():
            trackables.update(cache.get_trackables())
        return trackables

    @disable_autograph
    def __call__(self, columns: Mapping[str, Any]) -> ModelOutput:
        inputs = self._feature_store.join_side_tables(columns)
        user_features, user_indices = self._lookup_distinct_user_features(inputs)
        cache = self._caches["item"]
        item_features = cache.lookup_features(inputs, tf.range(inputs.row_count), cache.compute_input_checksums(inputs))
        other_features = [item_features, *self._feature_store.compute_online_feature_tensors(inputs, "both")]
        # A backbone may do anything with the features, and an early release's are not in the order of their groups.
        if self._model.backbone is not None or not self._feature_store.is_ordered_by_group:
            return self._model.call_on_features(
                inputs.duration,
                self._feature_store.concatenate_features([tf.gather(user_features, user_indices), *other_features]),
            )
        return self._model.call_on_preactivations(
            inputs.duration,
            self._compute_preactivations(user_features, user_indices, tf.concat(other_features, axis=1)),
        )

    def _compute_preactivations(
        self, user_features: tf.Tensor, user_indices: tf.Tensor, other_features: tf.Tensor
    ) -> tf.Tensor:
        """Returns the first layer's preactivations. A single user's contribution is added with the bias, uncopied."""
        layer, user_width = self._model.hidden[0], user_features.shape[1]
        kernel, bias = convert_weight_to_tensor(layer.kernel), convert_weight_to_tensor(layer.bias)
        user_kernel, other_kernel = kernel[:user_width], kernel[user_width:]

        def compute_for_one_user() -> tf.Tensor:
            # From a reshape, the graph optimiser could infer that there is one user in the other branch too.
            user_contribution = tf.reduce_sum(user_features @ user_kernel, axis=0)
            return tf.nn.bias_add(other_features @ other_kernel, user_contribution + bias)

        def compute_for_any_users() -> tf.Tensor:
            return tf.nn.bias_add(
                tf.concat([tf.gather(user_features, user_indices), other_features], axis=1) @ kernel, bias
            )

        return tf.cond(tf.shape(user_features)[0] == 1, compute_for_one_user, compute_for_any_users)

    def _lookup_distinct_user_features(self, inputs: FeatureInputs) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the features of the distinct users, and each row's index among them."""
        if "user" not in self._caches:
            return tf.zeros([1, 0]), tf.zeros([inputs.row_count], tf.int32)
        checksums, user_indices = tf.unique(self._caches["user"].compute_input_checksums(inputs))
        first_rows = tf.math.unsorted_segment_min(tf.range(inputs.row_count), user_indices, tf.size(checksums))
        return self._caches["user"].lookup_features(inputs, first_rows, checksums), user_indices
