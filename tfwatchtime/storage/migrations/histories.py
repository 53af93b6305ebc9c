"""Migrates the `History` of format 2, which stored means, and scaled its counts to their first total."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.private.weight_files import pop_deferred_arrays
from tfwatchtime._utils import upgrades
from tfwatchtime.features import History
from tfwatchtime.features.history import MEAN_SCALE, MIN_KEY_CAPACITY, PRIOR_PLAYS, RATE_SCALE, RATE_WINDOW_DAYS

NamedArrays = Mapping[str, np.ndarray]


def build_history_state(
    keys: np.ndarray, sums: np.ndarray, growth: float = 1.0, optional: int = 0
) -> dict[str, np.ndarray]:
    """Returns the state whose rates are `count / growth`. The first row of `sums` is that of unseen keys."""
    return {
        "index": keys,
        "size": np.array([len(keys)], np.int64),
        "sums": np.pad(sums, [(0, 0), (0, optional)]).astype(np.float32),
        "owners": np.zeros((len(sums), 0), np.int64),
        "room": np.array([len(sums)], np.int64),
        "scale": np.ones(1, np.float32),
        "days": np.array([RATE_WINDOW_DAYS * growth]),
        "plays": np.array([sums[:, 0].sum(dtype=np.float64)]),
        "limit": np.array([1.5 * max(MIN_KEY_CAPACITY, len(keys))]),
    }


def convert_means_to_state(legacy_arrays: NamedArrays, optional: int = 0) -> dict[str, np.ndarray]:
    """Returns the current state for the arrays "index", "means" and "totals" of format 2."""
    first_total, total = legacy_arrays["totals"]
    growth = float(total / first_total) if first_total and total else 1.0
    counts = np.expm1(legacy_arrays["means"][:, :1].astype(float) / RATE_SCALE) * growth
    sums = legacy_arrays["means"][:, 1:] * (counts + PRIOR_PLAYS) / MEAN_SCALE
    return build_history_state(legacy_arrays["index"], np.hstack([counts, sums]), growth, optional)


@upgrades.register_migration(upgrades.LoadStage.CONFIG, "History")
def _migrate_config(class_and_config: tuple[type, dict[str, Any]]) -> tuple[type, dict[str, Any]]:
    layer_class, config = class_and_config
    if "means" not in config.get("arrays", {}):
        return class_and_config
    state = build_history_state(np.zeros(0, np.int64), np.zeros((0, config["arrays"]["means"][1])))
    arrays = {name: [array.dtype.name, *array.shape[1:]] for name, array in state.items() if name != "index"}
    return layer_class, {**config, "arrays": arrays}


@upgrades.register_migration(upgrades.LoadStage.WEIGHTS, "History")
def _migrate_weights(store: Any, layer: History) -> Any:
    names = list(store.keys())
    return convert_means_to_state({name: store[name][...] for name in names}) if "means" in names else store


@upgrades.register_migration(upgrades.LoadStage.CHECKPOINT, "History")
def _migrate_checkpoint(layer: History) -> None:
    legacy_arrays = pop_deferred_arrays(layer, "means") | pop_deferred_arrays(layer, "totals")
    if legacy_arrays:
        with tf.init_scope():
            layer.load_state(convert_means_to_state({**legacy_arrays, "index": layer.index.export_keys().numpy()}))
