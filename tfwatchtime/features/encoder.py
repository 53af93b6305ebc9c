"""The layer that composes the others: a log's raw columns in, one dense vector out."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.private.tensors import is_inferring_shapes
from tfwatchtime._keras.private.weight_files import read_pending_weight_entries
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.history_access import HistoryAccess, get_history_access
from tfwatchtime._utils.names import to_name_list
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime._utils.upgrades import LoadStage, apply_migration
from tfwatchtime.data.schema import InputSchema
from tfwatchtime.features.columns import FEATURE_GROUPS
from tfwatchtime.features.counts import Counts
from tfwatchtime.features.dataset import build_dataset
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.feature_store import POINT_IN_TIME_COLUMN, FeatureStore
from tfwatchtime.features.flattened_batch import FlattenedBatch
from tfwatchtime.features.ids import parse_deletion_keys
from tfwatchtime.features.log_inspection import require_log
from tfwatchtime.features.options import ADAPT_SAMPLE_SIZE, EncoderOptions
from tfwatchtime.features.recent_plays import RECENT_PLAYS_DROPOUT_RATE
from tfwatchtime.features.spec_inference import infer_encoder_spec
from tfwatchtime.table import Table

if TYPE_CHECKING:
    from tfwatchtime.data.layout import DatasetLayout
    from tfwatchtime.data.log import Log

#: An entry beside the weights in a Keras file: the layer's name and its `adapted` config, as JSON in UTF-8.
STRUCTURE_KEY = "encoder_outline"


@register_serializable
class Encoder(ExactLayer):
    """Turns a dict of a log's `[B]` raw columns into `[B, width]` features, with its side tables joined.

    It holds the target encoding (the history) of each id and of some pairs of columns, embeddings of frequent values,
    ranks of numbers, and the sequences' match statistics. Only the embeddings train.

    `encoder(columns, group="user")` gives only the user's `feature_groups`, and `group="item"` only the item's. Each
    needs only its own columns, so the two can be the towers of a retrieval model. Lists of rows, as `[B, L]` columns,
    give `[B, L, width]`.

    The history contains labels, so train on `dataset`, where each row carries the history as it was before that row. To
    prevent leaks, a call on raw columns raises an error unless it is within `wt.decoded` or `wt.export`, or passes
    `new_rows=True` to state that the rows are not in the history.

    Args:
        refresh: how often the served history will be updated, such as "1d", "6h" or "30m". The log is cut into periods
            of this length, and a training row sees only the history of earlier periods.
        embedding_size: the width of each categorical column's embedding.
        embedding_rows: an id with fewer plays than this has history, but no embedding of its own.
        half_life_days: the age at which a play counts half. By default 14 days, or the training rows' span if longer.
        duration_buckets, bins, max_ratio: options of the bin table, `table`. By default 10 to 64 buckets, growing with
            the log.
        seed: fixes the sample that `adapt` reads, the initial embeddings and the order of rows.
        adapted: the structure that `adapt` chose, as `get_config` saves it. Keras passes it when loading a model.
    """

    #: The name and the type of the column that only `dataset` fills.
    replay_columns: Mapping[str, str] = {POINT_IN_TIME_COLUMN: "float32"}

    def __init__(
        self,
        *,
        refresh: str = EncoderOptions.refresh,
        embedding_size: int = EncoderOptions.embedding_size,
        embedding_rows: int = EncoderOptions.embedding_rows,
        half_life_days: float | None = None,
        duration_buckets: int | None = None,
        bins: int = EncoderOptions.bins,
        max_ratio: float | None = None,
        seed: int = 0,
        adapted: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.supports_jit = False
        # Weight files store the state under this name. Other code reads it through `get_feature_store`.
        self.blocks: FeatureStore | None = None
        self.options = EncoderOptions(
            refresh=refresh,
            embedding_size=embedding_size,
            embedding_rows=embedding_rows,
            half_life_days=half_life_days,
            duration_buckets=duration_buckets,
            bins=bins,
            max_ratio=max_ratio,
            seed=seed,
        )
        if adapted:
            self._restore_structure(adapted)

    def adapt(self, log: Log, *, known_before: Sequence[str] = (), progress: ProgressCallback = log_progress) -> None:
        """Learns from a log's training rows and side tables. Call it once, before building a model.

        Args:
            log: the result of `read_log`.
            known_before: names of side table lists that were made before the log began. This turns off the leak check
                for them, which rejects a list that seems to contain the log's own plays.
            progress: a function that is called with each progress message, such as `print`.

        Raises:
            InputError: if `log` is not the result of `read_log`, the encoder is adapted already, or a side table's
                list holds the log's own plays.
        """
        self.adapt_without_history(log, progress)
        store = self.get_feature_store()
        try:
            store.validate_no_list_leakage(log.select_splits("train"), to_name_list(known_before))
        except InputError:
            del self.blocks, self.embedding
            self.blocks = None  # The encoder can be adapted again.
            raise
        progress("Building each id's history")
        store.advance_history(log.select_splits("train"), self.options.refresh_seconds)

    def update(self, log: Log | Counts, *, parts: Sequence[str] = ("train", "valid")) -> int:
        """Adds a log's new plays to the history, and its side tables' rows to the side tables. Nothing trains.

        Args:
            log: a log, which is read in the same way as the one given to `adapt`; or the result of `count`.
            parts: the parts to add. After training, `update(log, parts=["valid"])` adds the validation rows.

        Returns:
            The number of rows that were dropped, because the history had already seen them.

        Raises:
            InputError: if the log has other features, or its times jump so far ahead that the whole history would decay
                to almost nothing.
        """
        store = self.get_feature_store()
        if isinstance(log, Counts):
            return store.add_counts(log)
        return store.add_interactions(log, to_name_list(parts)).seen_row_count

    def count(self, log: Log, *, parts: Sequence[str] = ("train", "valid")) -> Counts:
        """Computes what one shard's new plays would add to the history, without changing the encoder.

        Returns:
            A value that can be pickled, and that holds the shard's side tables too. Those of several shards add up
            with `+`, and `update` takes the total.

        Raises:
            InputError: as `update` does.
        """
        return self.get_feature_store().count_shard(log, to_name_list(parts))

    def forget(self, *, users: Iterable[Any] = (), items: Iterable[Any] = ()) -> None:
        """Removes some users' or items' history, side table rows, lists and embeddings, so that they count as new.

        Args:
            users, items: ids. They are compared as text, so 7 and "7" are the same.

        Raises:
            InputError: if an id cannot be valid (such as text where the log's ids are integers), or the history does
                not record each statistic's user and item, as in a model that was first trained before 0.3.0.
        """
        keys_by_entity = {
            "user": parse_deletion_keys(self.schema, "user", users),
            "item": parse_deletion_keys(self.schema, "item", items),
        }
        for entity, keys in keys_by_entity.items():
            if len(keys):
                self.get_feature_store().delete_entities(entity, keys)

    def dataset(
        self,
        log: Log,
        part: str = "train",
        *,
        batch_size: int = 512,
        shuffle: bool | None = None,
        extra_columns: Sequence[str] = (),
    ) -> tf.data.Dataset:
        """Returns batches for `model.fit`, `evaluate` and `predict`. A row sees only the periods before its own.

        Test rows all see one history. For a later log than the one given to `adapt`, rows that the history has already
        seen are dropped, with a warning.

        Args:
            log, part: the log, and which part of it to read.
            batch_size: how many rows a batch has.
            shuffle: whether the rows come in a new random order in each epoch, or in the files' order. By default,
                only training rows are shuffled.
            extra_columns: further columns of the log's files, such as a request's id or a weight. They keep their
                types, and a column of lists is ragged. The encoder ignores them. They are held in memory.

        Returns:
            A dataset of `(columns, watch_time)`. With targets, of `(columns, labels, weights)`, whose last two are
            dicts with the keys "watch_time" and `p_<target>`. A missing target has weight 0.

        Raises:
            InputError: if the log has other features or lacks an extra column. Also if it is a later log than the one
                given to `adapt`, and either `update` has already added all of these rows or they are older than the end
                of the history.
        """
        store = self.get_feature_store()
        return build_dataset(
            store,
            store.align_log_schema(log),
            part,
            self.options,
            batch_size=batch_size,
            is_shuffled=part == "train" if shuffle is None else shuffle,
            extra_columns=to_name_list(extra_columns),
        )

    def inputs(self, group: str | None = None) -> dict[str, Any]:
        """Makes the inputs of a Functional model.

        Args:
            group: "user" or "item", for only the inputs of that group of features.

        Returns:
            A `tf.keras.Input` for each column, and one that only `dataset` fills. `decoded` and `export` leave it out.
        """
        specs = {
            feature.name: (feature.shape, feature.dtype)
            for feature in self.get_feature_store().select_request_inputs(group)
        }
        specs |= {name: ((None,), dtype) for name, dtype in self.replay_columns.items()}  # type: ignore[misc]
        return {
            name: tf.keras.Input(shape, dtype=dtype, name=name.replace("/", "_"))
            for name, (shape, dtype) in specs.items()
        }

    def duration(self, columns: Mapping[str, Any]) -> Any:
        """Finds the durations for the head, in the columns or in a side table.

        Returns:
            `[B]` seconds; 0 where the duration is unknown.
        """
        return self(columns, only_duration=True)

    @property
    def schema(self) -> InputSchema:
        """The columns that it takes, and its side tables."""
        return self.get_feature_store().spec.schema

    @property
    def layout(self) -> DatasetLayout:
        """How the log given to `adapt` was read, for `read_log(like=...)`."""
        return self.get_feature_store().layout

    @property
    def table(self) -> Table:
        """The bin table fitted on the training rows, for the head."""
        return self.get_feature_store().spec.table

    @property
    def width(self) -> int:
        """The width of the output."""
        return len(self.feature_names)

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of the output, such as "user_id.rate" or "video_id.author.embedding_0"."""
        return self.get_feature_store().feature_names

    @property
    def feature_groups(self) -> dict[str, list[str]]:
        """The `feature_names` by what they depend on: the "user" alone, the "item" alone, or "both" and the context."""
        store = self.get_feature_store()
        return {group: store.list_group_feature_names(group) for group in FEATURE_GROUPS}

    @property
    def history_names(self) -> list[str]:
        """The names of the floats that a row of `dataset` carries at the start of its column "replayed_history"."""
        return self.get_feature_store().history_names

    @disable_autograph
    def call(
        self,
        columns: Any,
        training: bool | None = None,
        new_rows: bool = False,
        group: str | None = None,
        only_duration: bool = False,
    ) -> tf.Tensor:
        store = self.get_feature_store()
        batch = FlattenedBatch(
            columns, store.select_request_inputs(group), self.replay_columns, require_all_features=bool(group)
        )
        inputs = store.join_side_tables(batch.columns)
        if is_inferring_shapes():
            width = len(self.feature_groups[group]) if group else self.width
            shape = [inputs.row_count] if only_duration else [inputs.row_count, width]
            return batch.restore_list_shape(tf.zeros(shape))
        if only_duration:  # As a call of this layer, `duration` works on the symbolic inputs of a Functional model.
            return batch.restore_list_shape(inputs.duration)
        features = store.call(inputs, self._select_history_source(inputs, new_rows), group)
        if training and store.recent_feature_names and not group:
            is_dropped = tf.random.uniform([inputs.row_count, 1]) < RECENT_PLAYS_DROPOUT_RATE
            features = tf.where(is_dropped & np.isin(self.feature_names, store.recent_feature_names), 0.0, features)
        return batch.restore_list_shape(features)

    def build(self, input_shape: Any) -> None:
        if self.blocks is None:
            self._restore_structure_from_file()
        self.get_feature_store()

    def get_config(self) -> dict[str, Any]:
        adapted = None if self.blocks is None else self._serialize_structure()
        return {**super().get_config(), **vars(self.options), "adapted": adapted}

    def save_own_variables(self, store: Any) -> None:
        if self.blocks is not None:
            entry = json.dumps([self.name, self._serialize_structure()])
            store[STRUCTURE_KEY] = np.frombuffer(entry.encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        store = apply_migration(LoadStage.WEIGHTS, type(self), store, self)
        if STRUCTURE_KEY in list(store.keys()):
            _, structure = json.loads(store[STRUCTURE_KEY][...].tobytes())
            self._restore_structure(structure)

    def get_feature_store(self) -> FeatureStore:
        """Returns the feature store, or raises `InputError` if the encoder is not adapted."""
        apply_migration(LoadStage.CHECKPOINT, type(self), self)
        if self.blocks is None:
            raise InputError("Call the Encoder's adapt(log) first.")
        return self.blocks

    def adapt_without_history(self, log: Log, progress: ProgressCallback = log_progress) -> None:
        """Runs `adapt`, except that the history stays empty and lists are not checked for leaks."""
        if self.blocks is not None:
            raise InputError("This Encoder is adapted already. Call update to add rows, or make a new one.")
        if any(table is None for table in require_log(log).side_tables):
            raise InputError("A new model needs every side table: give each with ", Option("join"), ".")
        progress("Reading the features")
        sample = log.select_splits("train").sample_rows(ADAPT_SAMPLE_SIZE, seed=self.options.seed).read_rows()
        inferred = infer_encoder_spec(log, sample, self.options)
        self.build_feature_store(inferred.spec).adapt(inferred, log, sample)

    def build_feature_store(self, spec: EncoderSpec) -> FeatureStore:
        """Replaces the feature store with an empty one for `spec`, and returns it. An existing embedding is kept."""
        if self.blocks is None:
            initializer = tf.keras.initializers.RandomNormal(stddev=0.03, seed=self.options.seed + 1)
            shape = spec.vocabulary + 1, self.options.embedding_size
            self.embedding = tf.keras.layers.Embedding(
                *shape, embeddings_initializer=initializer, name="embedding", dtype="float32"
            )
            self.embedding(tf.zeros([1, 1], tf.int32))
        del self.blocks
        self.blocks = FeatureStore(spec, self.embedding)
        self.built = True
        return self.blocks

    def _select_history_source(self, inputs: FeatureInputs, new_rows: bool) -> tf.Tensor | None:
        """Returns the batch's point-in-time column, or None if the batch must read the online history.

        Raises:
            ValueError: if the batch has no such column, and reading the online history could leak labels.
        """
        access = get_history_access()
        column = self.get_point_in_time_column(inputs.columns)
        if column is not None and column.shape[-1] != 0 and access is not HistoryAccess.ALWAYS:
            return column
        if access is HistoryAccess.NEVER and not new_rows and self.history_names:
            raise ValueError(
                "The Encoder's history holds the labels of the rows that it has already seen, so training on raw "
                "columns would leak them. To train, use encoder.dataset(log), and build a Functional model on "
                "encoder.inputs(). To predict, use wt.decoded(model) or wt.export. For rows that are not in the "
                "history, call the Encoder with new_rows=True."
            )
        return None

    def get_point_in_time_column(self, columns: Mapping[str, Any]) -> Any:
        """Returns the point-in-time column of a batch of `dataset`; None for raw columns."""
        return columns.get(POINT_IN_TIME_COLUMN)

    def _serialize_structure(self) -> str:
        """Returns the spec, and the dtype and shape of each state array, as JSON."""
        store = self.get_feature_store()
        arrays = {path: layer.get_array_specs() for path, layer in store.get_state_layers().items()}
        return json.dumps({"plan": store.spec.get_config(), "arrays": arrays})

    def _restore_structure(self, structure: str) -> None:
        """Builds an empty feature store from a result of `_serialize_structure`, unless the spec is unchanged."""
        content = json.loads(structure)
        if self.blocks is not None and json.loads(self._serialize_structure())["plan"] == content["plan"]:
            return
        store = self.build_feature_store(EncoderSpec.from_config(content["plan"]))
        for path, layer in store.get_state_layers().items():
            layer.allocate_arrays(content["arrays"].get(path, {}))

    def _restore_structure_from_file(self) -> None:
        """Restores the structure from the weights file that Keras is loading, if any.

        A subclassed model's config does not describe an encoder that was adapted after `__init__`.
        """
        structures = dict(json.loads(entry.tobytes()) for entry in read_pending_weight_entries(STRUCTURE_KEY))
        if len(structures) > 1 and self.name not in structures:
            raise ValueError("This model has several encoders: give each a name=.")
        if structures:
            with tf.init_scope():
                self._restore_structure(structures.get(self.name) or next(iter(structures.values())))
