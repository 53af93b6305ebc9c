"""Finding and deleting the data that a Ranker stores about users and items."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfwatchtime.features.ids import parse_deletion_keys
from tfwatchtime.ranking.state import RankerState


def parse_entity_keys(state: RankerState, *, users: Iterable[Any], items: Iterable[Any]) -> dict[str, np.ndarray]:
    """Returns the keys of the ids, by entity ("user" and "item")."""
    schema = state.model.encoder.schema
    return {"user": parse_deletion_keys(schema, "user", users), "item": parse_deletion_keys(schema, "item", items)}


def select_stored_keys(state: RankerState, keys_by_entity: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns the keys that `state` stores data about, by entity. An entity with no such key is omitted."""
    encoder = state.model.encoder
    stored_keys = {}
    for entity, keys in keys_by_entity.items():
        if not len(keys):
            continue
        is_stored = (
            encoder.get_feature_store().has_entity_data(entity, keys)
            | state.prediction_sample.contains_keys(entity, keys)
            | state.entity_features.contains_keys(encoder.schema, entity, keys)
        )
        if is_stored.any():
            stored_keys[entity] = keys[is_stored]
    return stored_keys


def delete_entities(state: RankerState, keys_by_entity: Mapping[str, np.ndarray]) -> RankerState:
    """Deletes the keys from `state.model` in place, and returns a state whose other fields lack them too."""
    encoder = state.model.encoder
    entity_features, prediction_sample = state.entity_features, state.prediction_sample
    for entity, keys in keys_by_entity.items():
        encoder.get_feature_store().delete_entities(entity, keys)
        entity_features = entity_features.drop_entities(encoder.schema, entity, keys)
        prediction_sample = prediction_sample.drop_entities(entity, keys)
    return dataclasses.replace(state, entity_features=entity_features, prediction_sample=prediction_sample)
