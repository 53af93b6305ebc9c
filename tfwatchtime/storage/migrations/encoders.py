"""Migrates the `Encoder` of format 2, which kept all its state in a sublayer named `lookups`."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime import features
from tfwatchtime._keras.private.weight_files import pop_deferred_arrays, read_sublayer_arrays
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils import upgrades
from tfwatchtime.data.checksums import ChecksumSample
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features._blocks.floats import NumbersBlock
from tfwatchtime.features._blocks.side import SideBlock
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_store import POINT_IN_TIME_COLUMN, FeatureStore
from tfwatchtime.storage.migrations import encoder_specs
from tfwatchtime.storage.migrations.histories import NamedArrays, convert_means_to_state

_FORMAT_2_HISTORY_COLUMN = "out_of_fold"


@tf.keras.utils.register_keras_serializable("tfwatchtime", "OutOfFoldEncoder")
class Encoder(features.Encoder):
    """The encoder in a user's Functional model of format 2, whose input for the history has another name and type.

    Keras finds a layer's weights by the name of its class.
    """

    replay_columns = MappingProxyType({_FORMAT_2_HISTORY_COLUMN: "int16"})

    def dataset(self, log: Any, part: str = "train", **options: Any) -> tf.data.Dataset:
        def rename_history_column(columns: dict[str, tf.Tensor], *labels: Any) -> tuple[Any, ...]:
            halves = tf.bitcast(columns.pop(POINT_IN_TIME_COLUMN), tf.int16)
            return {**columns, _FORMAT_2_HISTORY_COLUMN: tf.reshape(halves, [-1, 2 * halves.shape[1]])}, *labels

        return super().dataset(log, part, **options).map(disable_autograph(rename_history_column))

    def get_point_in_time_column(self, columns: Mapping[str, Any]) -> Any:
        halves = columns.get(_FORMAT_2_HISTORY_COLUMN)
        if halves is None or halves.shape[-1] == 0:
            return None
        return tf.bitcast(tf.reshape(halves, [tf.shape(halves)[0], -1, 2]), tf.float32)


def migrate_encoder_config(legacy_config: dict[str, Any]) -> dict[str, Any]:
    """Returns the current config for an encoder's config of format 2."""
    config = {name: value for name, value in legacy_config.items() if name != "lookups"}
    lookups = legacy_config["lookups"]
    if not lookups:
        return config
    spec = encoder_specs.migrate_encoder_spec(
        json.loads(lookups["layout"]), lookups["table"], lookups["half_life"], lookups["plan"]
    )
    return {**config, "adapted": encoder_specs.serialize_empty_structure(spec)}


def load_format_2_state(encoder: features.Encoder, legacy_arrays: NamedArrays) -> None:
    """Loads the arrays of `lookups` into `encoder`. They may be named as in an export, a Keras file or a checkpoint.

    A checkpoint of Keras 3 lacked the side tables and the numbers' knots, so the encoder then keeps its own.
    """
    legacy_arrays = {_normalize_array_path(path): array for path, array in legacy_arrays.items()}
    previous_store = encoder.blocks  # `get_feature_store` would run this migration again.
    assert previous_store is not None
    kept_state = {path: arrays for path, arrays in previous_store.get_state().items() if path != "history"}
    contexts, context_keys = _migrate_contexts(previous_store.spec, legacy_arrays.get("baseline/contexts"))
    spec = dataclasses.replace(previous_store.spec, contexts=tuple(contexts), **encoder_specs.LEGACY_SPEC_FIELDS)
    spec = encoder_specs.apply_format_2_feature_order(spec, encoder.options.embedding_size)
    store = encoder.build_feature_store(spec)
    store.load_state(kept_state)
    store.clear_history()
    store.history.load_state(
        convert_means_to_state(_select_by_prefix(legacy_arrays, "history"), optional=len(spec.targets))
    )
    store.clock.store_arrays(time=legacy_arrays["history/time"] * (spec.half_life or np.nan))
    store.vocabulary.load_state(_select_by_prefix(legacy_arrays, "vocabulary"))
    store.sequences.items.load_state(_select_by_prefix(legacy_arrays, "sequences/items"))
    if context_keys is not None:
        store.baseline.load_state({**_select_by_prefix(legacy_arrays, "baseline"), "contexts": context_keys})
    _load_deduplication_index(
        store, json.loads(legacy_arrays["ledger/text"].tobytes()) if "ledger/text" in legacy_arrays else []
    )
    if "floats/0/numbers/knots" in legacy_arrays:
        load_log_column_knots(store, legacy_arrays["floats/0/numbers/knots"])
        if spec.columns.select_by_kind(None, FeatureKind.VECTOR):
            _load_vectors(store.both_numbers, None, _select_by_prefix(legacy_arrays, "floats/0"))
        for block in store.sides:
            table_arrays = _select_by_prefix(legacy_arrays, f"sides/{block.side}")
            float_arrays = _select_by_prefix(legacy_arrays, f"floats/{block.side + 1}")
            _load_side_table(store, block, table_arrays, float_arrays)


def load_log_column_knots(store: FeatureStore, knots: np.ndarray) -> None:
    """Loads the knots of the log's numeric columns, of which formats 1 and 2 stored the duration's first."""
    store.item_duration.numbers.store_arrays(knots=knots[:1])
    if len(knots) > 1:
        store.both_numbers.floats.numbers.store_arrays(knots=knots[1:])


def add_checksums(store: FeatureStore, samples: Sequence[ChecksumSample]) -> None:
    """Adds checksum `samples`, by which the deduplication index recognises a file that was already seen."""
    all_samples = [*store.record.get_seen_plays().checksums, *samples]
    store.record.store_arrays(checksums=np.frombuffer(json.dumps(all_samples).encode(), np.uint8))


@upgrades.register_migration(upgrades.LoadStage.CONFIG, "Encoder")
def _migrate_config(class_and_config: tuple[type, dict[str, Any]]) -> tuple[type, dict[str, Any]]:
    layer_class, config = class_and_config
    if "lookups" not in config:
        return class_and_config
    return Encoder if layer_class is features.Encoder else layer_class, migrate_encoder_config(config)


@upgrades.register_migration(upgrades.LoadStage.WEIGHTS, "Encoder")
def _migrate_weights(store: Any, encoder: features.Encoder) -> Any:
    if legacy_arrays := read_sublayer_arrays(store, "lookups"):
        encoder.get_feature_store()
        load_format_2_state(encoder, legacy_arrays)
        return {}
    return store


@upgrades.register_migration(upgrades.LoadStage.CHECKPOINT, "Encoder")
def _migrate_checkpoint(encoder: features.Encoder) -> None:
    if encoder.blocks is None:
        return
    if legacy_arrays := pop_deferred_arrays(encoder, "lookups"):
        with tf.init_scope():
            load_format_2_state(
                encoder, {path.removeprefix("lookups/"): array for path, array in legacy_arrays.items()}
            )


def _normalize_array_path(path: str) -> str:
    """Returns `path` as a checkpoint spells it. A Keras file and an export number the members of a list differently.

    >>> paths = ["sides/side_table/size", "side_1/size", "floats/floats_2/numbers/knots"]
    >>> [_normalize_array_path(path) for path in paths]
    ['sides/0/size', 'sides/1/size', 'floats/2/numbers/knots']
    """
    path = re.sub(r"\b(sides/side_table|floats/floats|vectors/vectors)/", r"\1_0/", path)
    path = re.sub(r"\b(sides/side_table|side)_(\d+)/", r"sides/\2/", path)
    return re.sub(r"\b(?:floats/|vectors/)?(floats|vectors)_(\d+)/", r"\1/\2/", path)


def _select_by_prefix(arrays: NamedArrays, prefix: str) -> dict[str, np.ndarray]:
    return {path.removeprefix(f"{prefix}/"): array for path, array in arrays.items() if path.startswith(f"{prefix}/")}


def _migrate_contexts(spec: EncoderSpec, legacy_contexts: np.ndarray | None) -> tuple[list[str], np.ndarray | None]:
    """Returns the context columns' names and the residualizer's `contexts`. Format 2 named each by its key slot."""
    if legacy_contexts is None:
        return [], None
    names_by_slot = [column.name for column in spec.columns.categorical for _ in range(column.slots)]
    slots, context_indices = np.unique(legacy_contexts[:, 0], return_inverse=True)
    return [names_by_slot[slot] for slot in slots], np.column_stack([context_indices, legacy_contexts[:, 1]])


def _load_deduplication_index(store: FeatureStore, sketches: list[dict[str, Any]]) -> None:
    """Loads format 2's checksum sample of each log, with its first and last time, which are 0 if it had none."""
    start = min((sketch["start"] for sketch in sketches), default=0.0)
    store.record.store_arrays(start=np.array([start], float))
    samples = [
        ChecksumSample(
            "ids", sketch["checksums"], sketch["share"], (sketch["start"], sketch["end"]) if sketch["end"] else None
        )
        for sketch in sketches
    ]
    add_checksums(store, samples)


def _load_vectors(block: NumbersBlock | SideBlock, side: int | None, legacy_arrays: NamedArrays) -> None:
    numbers = sorted({int(path.split("/")[1]) for path in legacy_arrays if path.startswith("vectors/")})
    for i, number in enumerate(numbers):
        column = block.spec.columns.select_by_kind(side, FeatureKind.VECTOR)[i]
        block.floats.get_vector_layer(column).load_state(_select_by_prefix(legacy_arrays, f"vectors/{number}"))


def _load_side_table(store: FeatureStore, block: SideBlock, table: NamedArrays, floats: NamedArrays) -> None:
    lists = {f"list{i}": column.identifier for i, column in enumerate(store.spec.columns.sequences)}
    renamed_arrays = {re.sub(r"list\d+$", lambda match: lists[match[0]], name): array for name, array in table.items()}
    block.table.load_state(renamed_arrays)
    if len(floats["numbers/knots"]):
        block.floats.numbers.store_arrays(knots=floats["numbers/knots"])
    _load_vectors(block, block.side, floats)
