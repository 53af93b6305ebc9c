"""Migrates Rankers of formats 1 and 2, whether exports or `.keras` files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils import upgrades
from tfwatchtime.data.checksums import ChecksumSample
from tfwatchtime.ranking.model import RankerModel

# Importing `heads` and `neighbours` registers their migration steps.
from tfwatchtime.storage.migrations import encoders, heads, neighbours, ranker_format1  # noqa: F401

_LOOKUPS_PREFIX = "encoder.lookups."


def load_legacy_export(version_directory: Path) -> RankerModel:
    """Returns the model of an export of format 1 or 2, converted to the current format."""
    content = json.loads((version_directory / "assets.extra" / "ranker.json").read_text())
    if content["format"] == 1:
        with np.load(version_directory / "assets.extra" / "ranker.npz") as arrays:
            model = ranker_format1.migrate_ranker_model(content["layout"], arrays)
    else:
        model = _build_format_2_model(content["model"], _read_checkpoint_arrays(version_directory))
    # Format 1 kept the checksums of some training rows, and format 2 passed them on.
    if sketch := content["record"]["sketch"]:
        sampled_fraction = len(sketch) / float(np.asarray(model.head.table.counts).sum())
        encoders.add_checksums(
            model.encoder.get_feature_store(), [ChecksumSample("cells", sketch, min(sampled_fraction, 1.0))]
        )
    return model


def unwrap_legacy_model(model: Any) -> Any:
    """Returns the migrated model if `model` was loaded from a `.keras` file of format 1, and otherwise `model`."""
    return model.get_migrated_model() if isinstance(model, ranker_format1.Format1Ranker) else model


@upgrades.register_migration(upgrades.LoadStage.CONFIG, "RankerModel")
def _migrate_config(class_and_config: tuple[type, dict[str, Any]]) -> tuple[type, dict[str, Any]]:
    model_class, config = class_and_config
    if "layout" in config:
        return ranker_format1.Format1Ranker, config
    if "lookups" in config["encoder"]:
        return model_class, {**config, "encoder": encoders.migrate_encoder_config(config["encoder"])}
    return class_and_config


def _build_format_2_model(config: dict[str, Any], arrays: dict[str, np.ndarray]) -> RankerModel:
    model = RankerModel.from_config(config)
    for name, weight in model.get_network_weights().items():
        weight.assign(arrays[name])
    lookup_arrays = {
        name.removeprefix(_LOOKUPS_PREFIX): array for name, array in arrays.items() if name.startswith(_LOOKUPS_PREFIX)
    }
    encoders.load_format_2_state(
        model.encoder, {name.replace(".", "/"): array for name, array in lookup_arrays.items()}
    )
    return model


def _read_checkpoint_arrays(version_directory: Path) -> dict[str, np.ndarray]:
    """Returns the model's variables and keys, by names such as "head.kernel". A checkpoint doubles each dot."""
    reader = tf.train.load_checkpoint(str(version_directory / "variables" / "variables"))
    keys = [key for key in reader.get_variable_to_shape_map() if key.startswith("kept/")]
    return {key.split("/")[1].replace("..", ".").removeprefix("ranker."): reader.get_tensor(key) for key in keys}
