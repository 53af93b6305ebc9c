"""Id dropout: training on some known ids as if they were new, when the log has few new ids.

In a live feed, the replay encounters new users and videos every day. In a log of a fixed audience and catalogue, all
ids are new together, in the first period, so the network would never learn to predict for one new user or video.
Likewise, some rows' recent plays are masked, because a request may have none.
"""

import numpy as np

from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.features.recent_plays import RECENT_PLAYS_DROPOUT_RATE
from tfwatchtime.features.shards import ColumnArrays

#: In a log without new users, the user is masked in about this many training rows; and likewise for the item.
_TARGET_MASKED_ROW_COUNT = 3000
_DROPOUT_RATE_RANGE = (0.05, 0.3)
#: Real new ids are more informative than masked ones, which are biased toward ids that remained active. So no id is
#: masked if this fraction of the rows has a new one.
_SUFFICIENT_NEW_ID_FRACTION = 0.01


class IdDropout:
    """Derives each id's dropout rate from a `sample` of the `row_count` encoded training rows."""

    def __init__(self, feature_store: FeatureStore, sample: ColumnArrays, row_count: int) -> None:
        columns, feature_names = feature_store.spec.columns, feature_store.feature_names
        id_columns = [column for column in dict.fromkeys((columns.user, columns.item)) if column]
        features = feature_store.expand_rows(sample).numpy()
        play_rates = features[:, [feature_names.index(f"{column.name}.rate") for column in id_columns]]
        is_new = play_rates == 0
        is_only_new_id = is_new & (is_new.sum(axis=1, keepdims=True) == 1)
        deficit = np.maximum(1 - is_only_new_id.mean(axis=0) / _SUFFICIENT_NEW_ID_FRACTION, 0)
        self._dropout_rates = deficit * np.clip(_TARGET_MASKED_ROW_COUNT / row_count, *_DROPOUT_RATE_RANGE)
        feature_groups = [feature_store.list_play_dependent_features(column) for column in id_columns]
        if feature_store.recent_feature_names:
            self._dropout_rates = np.append(self._dropout_rates, RECENT_PLAYS_DROPOUT_RATE)
            feature_groups.append(feature_store.recent_feature_names)
        is_in_group = [np.isin(feature_names, group) for group in feature_groups]
        self._masked_features = np.reshape(is_in_group, (len(feature_groups), features.shape[1]))

    def sample_feature_masks(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Returns `[row_count, width]` factors: 0 for features that depend on the plays of a masked id, else 1."""
        is_masked = rng.random((row_count, len(self._dropout_rates))) < self._dropout_rates
        return (is_masked.astype(int) @ self._masked_features == 0).astype(np.float32)
