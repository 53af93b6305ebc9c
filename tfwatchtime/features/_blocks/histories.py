"""The block that computes the target encodings of one group."""

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime.data.schema import ENTITIES
from tfwatchtime.features._blocks.base import Block, BlockContext, HistoryUpdateBatch, format_feature_names
from tfwatchtime.features.columns import Column, FeatureGroup, resolve_feature_group
from tfwatchtime.features.crosses import FeatureCrosses
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.keys import Keys, pool_slots
from tfwatchtime.features.residualizer import list_residual_names
from tfwatchtime.features.sums import Sums


def list_statistic_names(spec: EncoderSpec) -> list[str]:
    """Returns the names of the statistics that the history computes for one key."""
    return ["rate", *list_residual_names(spec.targets)]


class HistoryBlock(Block):
    """Statistics of the earlier plays of each id, and of each pair such as a user and an author."""

    def __init__(self, context: BlockContext, group: FeatureGroup) -> None:
        super().__init__(context, group, "history")
        crosses_by_salt = {}
        for names in self.spec.histories:
            cross = [self.spec.columns[name] for name in names]
            if resolve_feature_group(cross) == group:
                crosses_by_salt[self.spec.get_history_salt(*names)] = cross
        self.crosses = FeatureCrosses(crosses_by_salt)

    @property
    def feature_names(self) -> list[str]:
        return format_feature_names(self.crosses.names, list_statistic_names(self.spec))

    @property
    def history_names(self) -> list[str]:
        return self.feature_names

    @property
    def history_segment_count(self) -> int:
        return len(self.crosses.names)

    @property
    def floats_per_row(self) -> int:
        return 3 * len(self.crosses.slot_cross_indices) * len(list_statistic_names(self.spec))

    def list_play_dependent_features(self, column: Column) -> list[str]:
        return format_feature_names(self.crosses.list_names_with_column(column), list_statistic_names(self.spec))

    def compute_sums(self, plays: HistoryUpdateBatch) -> list[Sums]:
        keys = self.crosses.compute_keys(plays.inputs)
        entity_keys = self._compute_entity_keys(plays.inputs) if self.spec.knows_owners else None
        return [Sums.from_plays(keys, plays.summands, entity_keys)]

    def read_history(self, inputs: FeatureInputs) -> tf.Tensor:
        keys = self.crosses.compute_keys(inputs)
        statistics = self.context.history.compute_statistics(Keys(keys))
        features = pool_slots(statistics, keys != MISSING_KEY, self.crosses.slot_cross_indices)
        offsets = self._compute_known_item_offsets()
        return features + tf.sign(features) * offsets if offsets.any() else features

    def compute_history_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        return self.crosses.compute_checksums(inputs)

    def _compute_known_item_offsets(self) -> np.ndarray:
        """Returns the offset that is added to each feature where it is not 0."""
        spec = self.spec
        is_item_rate = np.array(self.feature_names) == f"{spec.schema.item}.rate"
        return is_item_rate * np.float32(spec.known_step)

    def _compute_entity_keys(self, inputs: FeatureInputs) -> np.ndarray:
        """Returns `[B, slots, 2]` keys of the user and the item that each slot's sum describes, or `MISSING_KEY`."""
        shape = (int(inputs.row_count), len(self.crosses.slot_cross_indices), len(ENTITIES))
        entity_keys = np.full(shape, MISSING_KEY, np.int64)
        for index, entity in enumerate(ENTITIES):
            column = self.spec.columns.get_id_column(entity)
            if column is not None:
                is_entity_slot = self.crosses.compute_column_mask(column)
                entity_keys[:, is_entity_slot, index] = inputs.get_id_keys(column).numpy()[:, None]
        return entity_keys
