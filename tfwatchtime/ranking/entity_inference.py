"""Inferring which of a log's columns describe the item, and which the user."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.schema import FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.ranking.dataset_statistics import reduce_to_scalars

#: The maximum change of a column between one id's plays, relative to its change between different ids' plays.
_MAX_VARIATION_RATIO = 0.3
#: If fewer changes than this are expected at random within ids, their absence is not significant.
_MIN_EXPECTED_CHANGES = 8


def infer_feature_entities(schema: InputSchema, features: Sequence[FeatureSpec], rows: PlayBatch) -> dict[str, str]:
    """Returns the entity ("item" or "user") of each feature that has one, by the feature's name.

    The item has the duration, and the user the sequences. Any other column belongs to an id if it hardly changes
    between that id's consecutive plays: a like count to the video, or a subscription to the user. The hour hardly
    changes between any two neighbouring plays, so it belongs to neither. A column that fits both equally belongs to
    the item.
    """
    time_order = np.lexsort([np.random.default_rng(0).permutation(len(rows)), rows.time])
    id_columns = {"item": schema.item, "user": schema.user}
    id_codes = {entity: pd.factorize(rows.features[name])[0] for entity, name in id_columns.items() if name}
    entities = {}
    for feature in features:
        if feature.name == schema.duration:
            entity = "item"
        elif feature.kind == FeatureKind.SEQUENCE:
            entity = "user"
        else:
            ratios = {
                entity: _compute_variation_ratio(feature, rows, codes, time_order) for entity, codes in id_codes.items()
            }
            stable_entities = [entity for entity, ratio in ratios.items() if ratio < _MAX_VARIATION_RATIO]
            entity = min(stable_entities, key=ratios.__getitem__, default="")
        if entity in id_codes:
            entities[feature.name] = entity
    return entities


def _compute_variation_ratio(feature: FeatureSpec, rows: PlayBatch, ids: np.ndarray, time_order: np.ndarray) -> float:
    """Returns the mean change between one id's consecutive plays, divided by that between different ids' plays."""
    values = reduce_to_scalars(feature, rows.features[feature.name])
    is_number = values.dtype.kind == "f"
    levels = pd.Series(values).rank().fillna(0).to_numpy() if is_number else pd.factorize(values)[0]

    def compute_changes(order: np.ndarray, *, within_id: bool) -> np.ndarray:
        differences = np.abs(np.diff(levels[order]))[(np.diff(ids[order]) == 0) == within_id]
        return differences if is_number else differences > 0

    within = compute_changes(time_order[np.argsort(ids[time_order], kind="stable")], within_id=True)
    between = compute_changes(time_order, within_id=False)
    expected_change_count = len(within) * np.count_nonzero(between) / max(len(between), 1)
    return within.mean() / between.mean() if expected_change_count >= _MIN_EXPECTED_CHANGES else np.inf
