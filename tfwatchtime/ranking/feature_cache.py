"""The features of the most played videos, or of the most active users, computed once for an export."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import HASH_MULTIPLIER, hash_values
from tfwatchtime._keras.layer import freeze_fixed_weights
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.features.keys import Keys, compute_keys, gather_rows
from tfwatchtime.features.state import KeyedLayer
from tfwatchtime.ranking.entity_features import EntityFeatures

#: A cache takes at most 16 MB, which is about 40,000 ids of KuaiRand's width.
MAX_CACHED_FLOATS = 1 << 22


class FeatureCache:
    """The features of the "user" or the "item" group, for the feature store's current weights and history.

    An entry's key is a hash of all the inputs that it depends on. So a new video, or one with a different duration, is
    a cache miss, and its features are computed during the request.
    """

    def __init__(self, feature_store: FeatureStore, group: str, entity_features: EntityFeatures) -> None:
        self._feature_store = feature_store
        self._group = group
        self._inputs = feature_store.select_request_inputs(group)
        self._table = KeyedLayer(name=f"{group}_features")
        self._populate_cache(entity_features)

    def get_trackables(self) -> dict[str, Any]:
        """Returns the cache's variables and hash table, which the SavedModel must track."""
        return {f"{self._table.name}.{name}": trackable for name, trackable in self._table.get_trackables().items()}

    def compute_input_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns `[B]` hashes of all the inputs that the group reads."""
        checksums = tf.ones([inputs.row_count], tf.int64)
        for feature in self._inputs:
            values = inputs.columns[feature.name]
            if feature.kind == FeatureKind.NUMBER:
                keys = tf.cast(tf.bitcast(tf.cast(values, tf.float32), tf.int32), tf.int64)
            else:
                keys = hash_values(values) if feature.kind == FeatureKind.SEQUENCE else compute_keys(values)
            checksums = (checksums + keys) * HASH_MULTIPLIER
        return checksums

    def lookup_features(self, inputs: FeatureInputs, row_indices: tf.Tensor, checksums: tf.Tensor) -> tf.Tensor:
        """Returns the `[N, width]` features of the `[N]` rows at `row_indices`, which have these `checksums`."""
        entries = self._table.index.lookup_rows(checksums)
        cached = gather_rows(self._table.features, entries)
        missed = tf.where(entries == 0)
        missed_inputs = self._gather_input_rows(inputs, tf.gather_nd(row_indices, missed))

        def compute_missed_features() -> tf.Tensor:
            with freeze_fixed_weights():
                return tf.tensor_scatter_nd_update(
                    cached, missed, self._feature_store.compute_online_features(missed_inputs, self._group)
                )

        return tf.cond(tf.size(missed) > 0, compute_missed_features, lambda: cached)

    def _gather_input_rows(self, inputs: FeatureInputs, row_indices: tf.Tensor) -> FeatureInputs:
        """Returns some rows of the columns that the group reads, without hashing their ids again."""
        columns = {}
        for feature in self._inputs or self._feature_store.spec.schema.inputs:
            if feature.is_single_category:
                columns[feature.name] = Keys(tf.gather(compute_keys(inputs.columns[feature.name]), row_indices))
            else:
                columns[feature.name] = tf.gather(inputs.columns[feature.name], row_indices)
        return self._feature_store.join_side_tables(columns)

    def _populate_cache(self, entity_features: EntityFeatures) -> None:
        """Computes the features of the most played ids. Row 0 is the placeholder for a cache miss."""
        width = len(self._feature_store.list_group_feature_names(self._group))
        features, checksums = [np.zeros((1, width), np.float32)], [np.zeros(0, np.int64)]
        id_column = getattr(self._feature_store.spec.schema, self._group)
        keys, other_inputs = self._find_cacheable_entities(id_column, entity_features)
        play_counts = self._feature_store.count_plays(id_column, Keys(keys)).numpy() if len(keys) else np.zeros(0)
        cached_indices = np.argsort(-play_counts, kind="stable")[: MAX_CACHED_FLOATS // width]
        for start in range(0, len(cached_indices), self._feature_store.max_batch_size):
            batch_indices = cached_indices[start : start + self._feature_store.max_batch_size]
            inputs = self._feature_store.join_side_tables(
                {
                    id_column: Keys(keys[batch_indices]),
                    **{name: values[batch_indices] for name, values in other_inputs.items()},
                }
            )
            features.append(self._feature_store.compute_online_features(inputs, self._group).numpy())
            checksums.append(self.compute_input_checksums(inputs).numpy())
        self._table.store_arrays(features=np.concatenate(features))
        self._table.store_keys(np.concatenate(checksums))

    def _find_cacheable_entities(
        self, id_column: str | None, entity_features: EntityFeatures
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Returns the keys of the ids whose other inputs are known, and those inputs."""
        other_names = [feature.name for feature in self._inputs if feature.name != id_column]
        table = entity_features.tables.get(self._group)
        side_table_keys = self._feature_store.export_side_table_keys(id_column) if id_column else []
        if table is not None and other_names == [self._feature_store.spec.schema.duration]:
            return table.index.to_numpy(), {name: table[name].to_numpy() for name in other_names}
        if side_table_keys and not other_names:
            return side_table_keys[0], {}
        return np.zeros(0, np.int64), {}
