"""Writes a Ranker's state to a version, and reads it back.

`assets.extra/ranker.json` describes the Ranker, and the SavedModel's variables hold the state that requests read. The
remaining state, which TF Serving should not load, is in `assets.extra/unserved.npz` and `assets.extra/scorecard.npz`.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.version_directories import wrap_read_errors
from tfwatchtime.data.schema import ENTITIES
from tfwatchtime.features import Encoder
from tfwatchtime.features.feature_store import TRAINING_STATE_PREFIXES
from tfwatchtime.layers import Blend
from tfwatchtime.ranking.backbone import finalize_layer_state
from tfwatchtime.ranking.entity_features import EntityFeatures
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.storage import training_metadata
from tfwatchtime.storage.migrations import rankers as migrations
from tfwatchtime.storage.ranker_manifest import RANKER_FORMAT_VERSION, DefaultFeatureValues, RankerManifest
from tfwatchtime.storage.version_directory import VersionDirectory

#: Variables and lookup tables, by their stored names.
Trackables = dict[str, Any]


def collect_serving_trackables(model: RankerModel) -> Trackables:
    """Returns the variables and lookup tables that the SavedModel stores."""
    return _select_serving_trackables(_collect_model_trackables(model))


def write_ranker_state(version: VersionDirectory, state: RankerState) -> None:
    """Writes the state that is not part of the SavedModel to a staged version."""
    model = state.model
    manifest = RankerManifest(
        format_version=RANKER_FORMAT_VERSION,
        layout=model.encoder.get_feature_store().spec.layout,
        method=model.head.method.get_config(),
        duration_edges=model.encoder.table.duration_edges.tolist(),
        settings=training_metadata.serialize_settings(state.settings),
        metadata=training_metadata.serialize_metadata(state.metadata),
        keras_config=model.get_config(),
    )
    version.write_ranker_manifest(manifest)
    trackables = _collect_model_trackables(model)
    training_names = [name for name in trackables if name.startswith(TRAINING_STATE_PREFIXES)]
    _write_arrays(version.training_state_path, {name: read_weight(trackables[name]) for name in training_names})
    _write_arrays(version.prediction_sample_path, state.prediction_sample.arrays)
    _write_entity_features(version, state.entity_features)


def read_ranker_state(version_path: Path) -> RankerState:
    """Reads the Ranker in a version directory.

    Raises:
        InputError: if the version is not a Ranker.
        CorruptVersionError: if one of its files cannot be read.
    """
    version = VersionDirectory(version_path)
    version_manifest = version.verify_integrity()
    manifest = version.read_ranker_manifest()
    if manifest is None:
        raise InputError(
            f"{version_path} was not exported by a Ranker. Pass a directory that train or Ranker.export wrote."
        )
    settings = training_metadata.deserialize_settings(manifest.settings)
    with wrap_read_errors(version_path):
        model = _load_model(version, manifest)
        metadata = training_metadata.deserialize_metadata(manifest)
        # A later `forget` that found nothing to remove is recorded only in the version manifest.
        metadata = dataclasses.replace(metadata, deletions=metadata.deletions | version_manifest.deletions)
        entity_features = read_entity_features(version_path)
        return RankerState(model, settings, metadata, entity_features, _read_prediction_sample(version))


def read_encoder(version_path: Path) -> Encoder:
    """Reads a Ranker's encoder, with its side tables and history. A backbone's classes need not be importable."""
    version = VersionDirectory(version_path)
    manifest = version.read_ranker_manifest()
    if manifest is None or not manifest.backbone_config:
        return read_ranker_state(version_path).model.encoder
    with wrap_read_errors(version_path):
        encoder = Encoder.from_config(manifest.keras_config["encoder"])
        _restore_trackables(version, encoder.get_feature_store().get_trackables())
    return encoder


def read_keras_file(path: Path) -> RankerState:
    """Reads a Ranker from a `.keras` file of its model, which holds no training metadata and no entity features."""
    model = migrations.unwrap_legacy_model(tf.keras.models.load_model(path))
    if not isinstance(model, RankerModel):
        raise InputError(f"{path} is not a Ranker's model. Load other models with tf.keras.models.load_model.")
    settings = Settings(**vars(model.encoder.options), layers=model.widths)
    return RankerState(model, settings)


def read_entity_features(version_path: Path) -> EntityFeatures:
    """Reads a version's entity features, which are empty if it stores none."""
    version = VersionDirectory(version_path)
    default_values = version.read_default_values()
    if default_values is None:
        return EntityFeatures()
    tables = _read_existing_tables({entity: version.get_entity_values_path(entity) for entity in ENTITIES})
    value_times = _read_existing_tables({entity: version.get_entity_times_path(entity) for entity in ENTITIES})
    unplayed_item_ids = np.zeros(0, object)
    if version.unplayed_items_path.exists():
        unplayed_item_ids = pd.read_parquet(version.unplayed_items_path).id.to_numpy(object)
    return EntityFeatures(tables, default_values.root, value_times, unplayed_item_ids)


def build_blend_from_manifest(manifest: RankerManifest) -> Blend | None:
    """Returns the layer that computes a Ranker's `score`, or None if it has no blend."""
    return training_metadata.deserialize_blend(manifest.blend)


def _write_entity_features(version: VersionDirectory, entity_features: EntityFeatures) -> None:
    version.write_default_values(DefaultFeatureValues(entity_features.default_values))
    for entity, table in entity_features.tables.items():
        table.to_parquet(version.get_entity_values_path(entity))
    for entity, table in entity_features.value_times.items():
        table.to_parquet(version.get_entity_times_path(entity))
    if len(entity_features.unplayed_item_ids):
        pd.DataFrame({"id": entity_features.unplayed_item_ids}).to_parquet(version.unplayed_items_path)


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)


def _read_existing_tables(paths: dict[str, Path]) -> dict[str, pd.DataFrame]:
    return {entity: pd.read_parquet(path) for entity, path in paths.items() if path.exists()}


def _read_prediction_sample(version: VersionDirectory) -> PredictionSample:
    if not version.prediction_sample_path.exists():
        return PredictionSample()
    with version.prediction_sample_path.open("rb") as file, np.load(file) as arrays:
        return PredictionSample(dict(arrays))


def _load_model(version: VersionDirectory, manifest: RankerManifest) -> RankerModel:
    if manifest.format_version != RANKER_FORMAT_VERSION:
        return migrations.load_legacy_export(version.path)
    model = RankerModel.from_config(manifest.keras_config)
    _restore_trackables(version, _collect_model_trackables(model))
    finalize_layer_state(model.backbone)
    return model


def _restore_trackables(version: VersionDirectory, trackables: Trackables) -> None:
    checkpoint = tf.train.Checkpoint(kept=_select_serving_trackables(trackables))
    load_status = checkpoint.read(str(version.checkpoint_prefix))
    load_status.expect_partial().assert_existing_objects_matched()
    with version.training_state_path.open("rb") as file, np.load(file) as arrays:
        for name, array in arrays.items():
            trackables[name].assign(array)


def _select_serving_trackables(trackables: Trackables) -> Trackables:
    return {name: trackable for name, trackable in trackables.items() if not name.startswith(TRAINING_STATE_PREFIXES)}


def _collect_model_trackables(model: RankerModel) -> Trackables:
    return model.get_network_weights() | model.encoder.get_feature_store().get_trackables()
