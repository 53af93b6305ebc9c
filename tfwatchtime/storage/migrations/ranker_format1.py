"""Migrates the Ranker of format 1."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, read_weight
from tfwatchtime._keras.private.layers import collect_direct_weights
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.features.keys import Keys
from tfwatchtime.features.spec_inference import DEFAULT_HALF_LIFE_DAYS
from tfwatchtime.layers import Head
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.storage.migrations import encoder_specs
from tfwatchtime.storage.migrations.encoders import load_log_column_knots
from tfwatchtime.storage.migrations.histories import build_history_state
from tfwatchtime.storage.migrations.manifests import build_format_1_layout


def migrate_ranker_model(config: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> RankerModel:
    """Returns the model in the current format. `arrays` are named `<layer>.<weight>`, as in `ranker.npz`.

    Format 1 stored no residualizer, so the store fits one on the first plays that the model is updated with.
    """
    settings = Settings(**config["settings"])
    layout = build_format_1_layout(config["schema"])
    spec = encoder_specs.migrate_encoder_spec(
        layout, config["head"]["table"], DEFAULT_HALF_LIFE_DAYS * DAY, config["plan"]
    )
    encoder = settings.encoder()
    spec = encoder_specs.apply_format_1_feature_order(spec, settings.embedding_size)
    _load_feature_store(encoder.build_feature_store(spec), arrays)
    encoder.embedding.set_weights([arrays["network.embeddings"]])
    model = RankerModel(encoder, config["head"]["method"], settings.layers, [])
    for i, layer in enumerate(model.hidden):
        layer.set_weights([arrays[f"network.kernel_{i}"], arrays[f"network.bias_{i}"]])
    for name, weight in _collect_head_weights(model.head).items():
        weight.assign(arrays[name])
    return model


def _load_feature_store(store: FeatureStore, arrays: Mapping[str, np.ndarray]) -> None:
    store.clear_history()
    store.record.store_arrays(start=np.zeros(1))
    store.history.load_state(build_history_state(arrays["encoder.known"], arrays["encoder.sums"]))
    store.vocabulary.store_keys(arrays["encoder.vocabulary"])
    columns = store.spec.columns
    knots = arrays["encoder.knots"]
    log_knots, knots = np.split(knots, [1 + len(columns.select_by_kind(None, FeatureKind.NUMBER))])
    load_log_column_knots(store, log_knots)
    for side in store.sides:
        row_keys, keys, numbers = (arrays[f"side_{side.side}.{name}"] for name in ("known", "keys", "numbers"))
        names = [column.feature.name for column in columns.select_by_kind(side.side, FeatureKind.NUMBER)]
        side_knots, knots = np.split(knots, [len(names)])
        if names:
            side.floats.numbers.store_arrays(knots=side_knots)
        table = {side.key: row_keys, **dict(zip(names, numbers[1:].T, strict=True))}
        side.table.adapt(
            Keys(row_keys), {"keys": keys[1:], **side.encode_floats(table)}, missing=side.build_default_row()
        )


def _collect_head_weights(head: Head) -> dict[str, tf.Variable]:
    layers = (head, head.calibration)
    return {
        f"{layer.name}.{name}": weight for layer in layers for name, weight in collect_direct_weights(layer).items()
    }


class _Arrays(ExactLayer):
    """Holds a layer's stored weights, in their order. Keras finds them by the name of the layer's class."""

    def __init__(self, name: str, *names: str) -> None:
        super().__init__(name=name)
        self._names = names
        self._arrays = _UntrackedValue()
        self.built = True

    def get_named_arrays(self) -> dict[str, np.ndarray]:
        return {f"{self.name}.{name}": array for name, array in zip(self._names, self._arrays.value, strict=True)}

    def load_own_variables(self, store: Any) -> None:
        self._arrays.value = [store[str(i)][...] for i in range(len(self._names))]

    def save_own_variables(self, store: Any) -> None:
        for i, array in enumerate(self._arrays.value):
            store[str(i)] = array


@dataclasses.dataclass
class _UntrackedValue:
    """A value that Keras does not track."""

    value: Any = None


class Inputs(ExactLayer):
    """The stored layer that held the side tables."""

    def __init__(self, sides: int) -> None:
        super().__init__(name="reader")
        self.sides = [SideTable(f"side_{i}", "known", "keys", "numbers") for i in range(sides)]
        self.built = True


class SideTable(_Arrays):
    """A stored side table."""


class Encoder(_Arrays):
    """The stored vocabulary, knots and history."""


class Network(_Arrays):
    """The stored embeddings, dense layers and head."""


@tf.keras.utils.register_keras_serializable("tfwatchtime", "StoredRanker")
class Format1Ranker(tf.keras.Model):
    """A loaded `.keras` file of format 1. It has that file's layers, and predicts through `get_migrated_model`."""

    def __init__(self, layout: str, **options: Any) -> None:
        super().__init__(**{**options, "autocast": False, "dtype": "float32"})
        self.layout = layout
        self._migrated = _UntrackedValue()
        config = json.loads(layout)
        widths = config["settings"]["layers"]
        self.reader = Inputs(len(config["schema"]["sides"]))
        self.encoder = Encoder("encoder", "vocabulary", "knots", "known", "sums")
        dense = (f"{name}_{i}" for i in range(len(widths)) for name in ("kernel", "bias"))
        self.network = Network("network", "embeddings", *dense)
        self.network.built = False
        self.network.head = Head(**config["head"], name="head")
        self.network.head((tf.ones([1]), tf.zeros([1, sum(widths)])))
        self.network.built = self.built = True

    @property
    def head(self) -> Head:
        """The head, with its method and table."""
        return self.network.head

    def get_migrated_model(self) -> RankerModel:
        """Returns the model in the current format, which the first call builds."""
        if self._migrated.value is None:
            with tf.init_scope():
                arrays = {name: read_weight(weight) for name, weight in _collect_head_weights(self.head).items()}
                for layer in (*self.reader.sides, self.encoder, self.network):
                    arrays |= layer.get_named_arrays()
                self._migrated.value = migrate_ranker_model(json.loads(self.layout), arrays)
        return self._migrated.value

    @disable_autograph
    def call(self, columns: Mapping[str, Any], training: bool | None = None) -> tf.Tensor:
        return self.get_migrated_model()(columns, training=training)

    def build_from_config(self, config: Any) -> None:
        """Does nothing: the model is already built, and cannot be called before its weights are loaded."""

    def get_config(self) -> dict[str, Any]:
        return {"layout": self.layout, "name": self.name}
