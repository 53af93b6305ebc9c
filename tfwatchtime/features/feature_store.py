"""`FeatureStore`: the only interface through which other packages read or change an encoder's state."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, read_weight
from tfwatchtime._keras.private.layers import iterate_sublayers
from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.identity import DeduplicationKey, SeenPlays, group_hashes_by_day
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.schema import ENTITIES, FeatureKind, FeatureSpec
from tfwatchtime.data.time_windows import iter_time_windows
from tfwatchtime.features._blocks.base import BlockContext
from tfwatchtime.features._blocks.block_set import BlockSet, TensorsByBlock
from tfwatchtime.features._blocks.recent import RecentBlock
from tfwatchtime.features._blocks.side import SideBlock
from tfwatchtime.features._store import adaptation, list_leakage, lookups, point_in_time, time_validation
from tfwatchtime.features._store.aggregation import PlayAggregator, gather_last_plays
from tfwatchtime.features._store.entity_deletion import EntityDeleter
from tfwatchtime.features._store.history_writer import HistoryWriter
from tfwatchtime.features._store.side_table_writer import SideTableWriter
from tfwatchtime.features.clock import DecayState
from tfwatchtime.features.columns import Column
from tfwatchtime.features.counts import Counts, ShardCounts, select_new_shards
from tfwatchtime.features.deduplication_index import DeduplicationIndex
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.history import History
from tfwatchtime.features.keys import Keys
from tfwatchtime.features.last_plays import LastPlayStore
from tfwatchtime.features.log_inspection import SideTables, require_log, select_nonempty_splits
from tfwatchtime.features.recent_plays import RecentPlays
from tfwatchtime.features.residualizer import Residualizer, list_residual_names
from tfwatchtime.features.sequences import Sequences
from tfwatchtime.features.shards import ColumnArrays
from tfwatchtime.features.spec_inference import InferredSpec
from tfwatchtime.features.state import StateLayer
from tfwatchtime.features.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tfwatchtime.data.layout import DatasetLayout
    from tfwatchtime.data.log import Log
    from tfwatchtime.data.user_plays import UserPlays

#: The arrays of each stateful layer, by layer path.
StateByLayer = Mapping[str, Mapping[str, np.ndarray]]

#: The splits whose plays enter the history by default.
HISTORY_SPLITS = ("train", "valid")
#: The column of a training batch that holds its point-in-time features.
POINT_IN_TIME_COLUMN = "replayed_history"
#: The name prefixes of the trackables that no served graph reads.
TRAINING_STATE_PREFIXES = ("blocks.record.", "blocks.last_plays.", "blocks.history.owners")


@dataclasses.dataclass(frozen=True)
class UpdateResult:
    """What `FeatureStore.add_interactions` did.

    Attributes:
        log: the input log, read with the store's schema.
        new_log: `log` without the rows that the history had already seen.
        has_new_plays: whether any play was added.
        has_new_side_rows: whether any side table was written.
        is_late: whether the log ends well before the history did. If it has new plays, no side row was replaced.
    """

    log: Log
    new_log: Log
    has_new_plays: bool
    has_new_side_rows: bool
    is_late: bool

    @property
    def seen_row_count(self) -> int:
        """The number of rows that were dropped because the history had already seen them."""
        return self.new_log.left_out


class FeatureStore(ExactLayer):
    """Holds an encoder's history, side tables and vocabulary, and computes features from them.

    It delegates to `_blocks`, which computes features, and to the collaborators in `_store`, which change the state.

    The attributes that hold layers, and `sides`, are the paths in stored weight files, so their names are fixed. Only
    `storage.migrations` may read them from outside. Keras also walks properties: no other may return layers.
    """

    def __init__(self, spec: EncoderSpec, embedding: tf.keras.layers.Embedding) -> None:
        super().__init__(name="blocks")
        self._spec = spec
        self.history = History(prior_plays=spec.prior_plays, optional=len(spec.targets), name="history")
        self.vocabulary = Vocabulary(name="vocabulary")
        self.sequences = Sequences(name="sequences")
        self.baseline = Residualizer(spec, name="baseline")
        self.clock = DecayState(spec, name="clock")
        self.record = DeduplicationIndex(name="record")
        self.last_plays: LastPlayStore | None = None
        self.recent: RecentPlays | None = None
        if recent := spec.schema.recent:
            self.last_plays = LastPlayStore(recent.plays, name="last_plays")
            self.recent = RecentPlays(spec.table, recent.plays, recent.delay, recent.targets, name="recent")

        self._context = BlockContext(spec, self.history, self.vocabulary, embedding, self.sequences)
        self._blocks = BlockSet(self._context, self.recent)
        for block in (*self._blocks.feature_blocks, *self._blocks.side_blocks):
            setattr(self, block.name, block)

        self._aggregator = PlayAggregator(self._context, self._blocks, self.baseline, self.clock)
        self._history_writer = HistoryWriter(self._aggregator, self.history, self.clock, self.record, self.last_plays)
        self._side_table_writer = SideTableWriter(self._context, self._blocks.side_blocks, self.record)
        self._entity_deleter = EntityDeleter(self._context, self._blocks.side_blocks, self.last_plays)
        self.built = True

    # Structure

    @property
    def spec(self) -> EncoderSpec:
        """The specification that the store was built from."""
        return self._spec

    @property
    def layout(self) -> DatasetLayout:
        """How the first log was read."""
        from tfwatchtime.data.layout import DatasetLayout  # Deferred, to keep `import tfwatchtime` fast.

        return DatasetLayout.from_config(
            self.spec.layout, lookup_durations=self._lookup_durations, load_last_plays=self._load_last_plays
        )

    @property
    def sides(self) -> list[SideBlock]:
        """The block of each side table. Weight files store some side tables under this name."""
        return self._blocks.side_blocks

    @property
    def feature_names(self) -> list[str]:
        """The name of each output column."""
        return list(self.spec.order or self._blocks.list_feature_names())

    @property
    def history_names(self) -> list[str]:
        """The name of each label-dependent value, in the order of the point-in-time column."""
        return [name for block in self._blocks.feature_blocks for name in block.history_names]

    @property
    def recent_feature_names(self) -> list[str]:
        """The names of the features that are computed from recent plays. All are 0 for an empty list."""
        blocks = [block for block in self._blocks.feature_blocks if isinstance(block, RecentBlock)]
        return [name for block in blocks for name in block.feature_names]

    @property
    def is_ordered_by_group(self) -> bool:
        """Whether the output has the "user" features first, then the "item" features, then the "both" features."""
        return not self.spec.order

    @property
    def max_batch_size(self) -> int:
        """The number of rows to encode at once, so that long lists need no more memory than short ones."""
        return self._blocks.max_batch_size

    def list_group_feature_names(self, group: str) -> list[str]:
        """Returns the names of the features of `group`, which is "user", "item" or "both"."""
        return self._blocks.list_feature_names(group)

    def list_play_dependent_features(self, column: Column) -> list[str]:
        """Returns the names of the features that are 0 where `column` has an id without any play."""
        return [name for block in self._blocks.feature_blocks for name in block.list_play_dependent_features(column)]

    def select_request_inputs(self, group: str | None) -> list[FeatureSpec]:
        """Returns the request columns that the "user" or the "item" group reads, or all of them if `group` is None."""
        if group is None:
            return list(self.spec.schema.request_inputs)
        if group not in ("user", "item"):
            raise InputError(f"group must be 'user' or 'item'; received {group!r}.")
        if not self._blocks.select_blocks(group):
            raise InputError(f"The log has no column about the {group}.")
        return self.spec.select_group_inputs(group)

    # Features

    def split_batch(self, plays: PlayBatch) -> Iterator[PlayBatch]:
        """Yields `plays` in batches of at most `max_batch_size` rows."""
        return self._blocks.split_batch(plays)

    def iterate_batches(self, plays: InteractionQuery) -> Iterator[PlayBatch]:
        """Yields this worker's `plays` in batches of at most `max_batch_size` rows."""
        for batch in plays.iter_local_batches():
            yield from self.split_batch(batch)

    def join_side_tables(self, columns: Mapping[str, Any]) -> FeatureInputs:
        """Returns a batch of the log's columns with the side tables joined."""
        return self._blocks.join_side_tables(columns)

    def call(self, inputs: FeatureInputs, point_in_time_column: Any = None, group: str | None = None) -> tf.Tensor:
        """Returns the features of `group`, or of all groups. They are online features unless the column is given."""
        history = self._read_history(inputs, point_in_time_column, group)
        features = self._blocks.compute_features(inputs, history, group)
        return tf.concat(features, axis=1) if group else self.concatenate_features(features)

    def compute_online_features(self, inputs: FeatureInputs, group: str) -> tf.Tensor:
        """Returns the `[B, n]` features of `group`, from the online history."""
        return self.call(inputs, group=group)

    def compute_online_feature_tensors(self, inputs: FeatureInputs, group: str) -> list[tf.Tensor]:
        """Returns the tensors that `compute_online_features` concatenates, so that a caller can avoid that copy."""
        return self._blocks.compute_features(inputs, self._blocks.read_history(inputs, group), group)

    def concatenate_features(self, features: list[tf.Tensor]) -> tf.Tensor:
        """Returns `[B, width]` features in output order, from the tensors of each group in turn."""
        return self._blocks.concatenate_features(features)

    def build_point_in_time_column(self, columns: Mapping[str, Any]) -> np.ndarray:
        """Returns the `[B, n]` values of `POINT_IN_TIME_COLUMN` for a batch, from the online history."""
        return point_in_time.build_point_in_time_column(self._blocks, self.join_side_tables(columns))

    def encode_rows(self, columns: Mapping[str, Any]) -> ColumnArrays:
        """Returns every value of a batch that does not train, in a compact form that `expand_rows` reads.

        The arrays are "duration" in seconds, "float32" (stored as float16) and "int32" (embedding indices, stored as
        int16). The history is read from `POINT_IN_TIME_COLUMN` if the batch has it, and is the online one otherwise.
        """
        inputs = self.join_side_tables(columns)
        history = self._read_history(inputs, columns.get(POINT_IN_TIME_COLUMN))
        return {"duration": inputs.duration.numpy(), **self._blocks.encode_rows(inputs, history)}

    def expand_rows(self, rows: ColumnArrays) -> tf.Tensor:
        """Returns the `[B, width]` features for a result of `encode_rows`."""
        return self._blocks.expand_rows(rows)

    # Lookups

    @property
    def earliest_time(self) -> float:
        """The time of the earliest play; NaN if there has been none."""
        return self.record.earliest_time

    @property
    def latest_time(self) -> float:
        """The time of the latest play; NaN if no play has had a date."""
        return self.clock.latest_time

    def count_plays(self, column: str, ids: Any) -> tf.Tensor:
        """Returns the decayed play count of each of the `[B]` values of a column that has a history."""
        return lookups.count_plays(self._context, column, ids)

    def has_history(self, column: str, ids: Any) -> np.ndarray:
        """Returns whether the history contains each of the `[B]` values of a column that has a history."""
        return lookups.has_history(self._context, column, ids)

    def is_known_value(self, column: str, values: Any) -> np.ndarray:
        """Returns whether each of `[B]` values has a history or, if `column` keeps none, an embedding."""
        if self.spec.has_history(column):
            return self.has_history(column, values)
        return lookups.has_embedding(self._context, column, values)

    def get_seen_plays(self) -> SeenPlays:
        """Returns the plays that the history has seen."""
        return self.record.get_seen_plays()

    def get_side_table_checksums(self) -> np.ndarray:
        """Returns the int64 checksums of the side tables that have been written, oldest first."""
        return read_weight(self.record.side_tables)

    def count_overlap_by_day(self, other: FeatureStore) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the day, the play count and the count that `other` has also seen, for each run of seen plays.

        The runs are ordered by day. Those that have decayed out of the history of `other` are excluded.
        """
        return self.record.count_overlap_by_day(other.record, other.clock.eviction_time)

    def compute_max_gap_days(self, since: float) -> int:
        """Returns the longest gap between consecutive days of the history that ends after the time `since`."""
        return self.clock.compute_max_gap_days(since)

    def export_side_table_keys(self, column: str) -> list[np.ndarray]:
        """Returns the row keys of each side table that is joined on `column`."""
        return [block.table.index.export_keys().numpy() for block in self.sides if block.key == column]

    def get_duration_knots(self) -> np.ndarray:
        """Returns the knots, in seconds, of the piecewise linear rank of the duration."""
        return read_weight(self._blocks.duration_block.numbers.knots)[0]

    def get_number_knots(self) -> dict[str, np.ndarray]:
        """Returns the knots of the piecewise linear rank of each numeric column of the log, by column name."""
        names = [column.feature.name for column in self.spec.columns.select_by_kind(None, FeatureKind.NUMBER)]
        if not names:
            return {}
        return dict(zip(names, read_weight(self._blocks.numbers_block.floats.numbers.knots), strict=True))

    # Reading and validating logs

    def has_matching_schema(self, log: Log) -> bool:
        """Returns whether `log` has the store's features, types and targets."""
        layout = self.layout
        return require_log(log).schema == layout.schema and log.columns.targets == layout.columns.targets

    def align_log_schema(self, log: Log) -> Log:
        """Returns `log` with the store's features and types. Its files are read again if they were read differently."""
        if self.has_matching_schema(log):
            return log.with_earlier_plays(self._load_last_plays())
        return log.read_as(self.layout)

    def drop_seen_rows(self, log: Log, splits: Sequence[str] = HISTORY_SPLITS) -> Log:
        """Returns `log` with the store's schema, and without the rows of `splits` that the history has seen."""
        log = self.align_log_schema(log)
        nonempty_splits = select_nonempty_splits(log, splits)
        if not nonempty_splits:
            raise InputError(f"This log has the parts {', '.join(log.rows)}, and none of {', '.join(splits)}.")
        time_validation.validate_log_has_dates(log, self.latest_time)
        return log.drop_seen_plays(self.get_seen_plays(), nonempty_splits)

    def validate_time_gap(self, plays: InteractionQuery) -> None:
        """Raises `InputError` if a gap in the times of `plays` would decay nearly the whole history."""
        time_validation.validate_time_gap(plays, self.latest_time, self.spec.half_life)

    def validate_no_list_leakage(self, plays: InteractionQuery, known_before: Collection[str]) -> None:
        """Raises `InputError` if a side table's list contains `plays`, unless `known_before` names it."""
        list_leakage.validate_no_list_leakage(self.spec.columns, self._blocks, plays, known_before)

    # Updates

    def adapt(self, inferred: InferredSpec, log: Log, sample: PlayBatch) -> None:
        """Fills a new store with all state except the history, from `log` and a `sample` of its training rows."""
        self.clear_history()
        self._side_table_writer.upsert_rows(log.side_tables)
        self.vocabulary.adapt(Keys(inferred.frequent_keys), counts=inferred.frequent_counts)
        adaptation.adapt_layers(self._context, self._blocks, self.baseline, log, sample)

    def add_interactions(
        self,
        log: Log,
        splits: Sequence[str] = HISTORY_SPLITS,
        *,
        before_update: Callable[[Log], None] | None = None,
        before_plays: Callable[[InteractionQuery], None] | None = None,
    ) -> UpdateResult:
        """Writes the side tables of `log` and then adds its unseen plays, so a new video's plays count for its author.

        Repeating a call changes nothing.

        Args:
            log: any log that can be read with the store's schema.
            splits: the splits to add. The side tables are written only if they include "train".
            before_update: called with the log of unseen rows, before any state changes.
            before_plays: called with the unseen plays, if there are any, after the side tables are written and before
                the plays are added.
        """
        log = self.align_log_schema(log)
        new_log = self.drop_seen_rows(log, splits)
        if before_update is not None:
            before_update(new_log)
        is_late = "train" in splits and time_validation.is_late_log(log, self.latest_time)
        has_new_side_rows = "train" in splits and self.upsert_side_rows(new_log, splits, is_late=is_late)
        new_splits = select_nonempty_splits(new_log, splits)
        if new_splits:
            plays = new_log.select_splits(*new_splits)
            self.validate_time_gap(plays)
            if before_plays is not None:
                before_plays(plays)
            self._history_writer.add_plays(plays)
            self._history_writer.record_plays(plays)
        return UpdateResult(log, new_log, bool(new_splits), has_new_side_rows, is_late)

    def upsert_side_rows(self, new_log: Log, splits: Sequence[str] = HISTORY_SPLITS, *, is_late: bool = False) -> bool:
        """Writes the side tables of a result of `drop_seen_rows`, and returns whether any table was written.

        The tables of a late log are as old as its plays, so they replace no row. A log with neither a new play nor a
        new table changes nothing.
        """
        writer, tables = self._side_table_writer, new_log.side_tables
        new_splits = select_nonempty_splits(new_log, splits)
        if new_splits:
            self.validate_time_gap(new_log.select_splits(*new_splits))
        elif writer.has_upserted(tables) or (is_late and writer.has_inserted(tables)):
            return False
        self._spec = self.spec.with_default_layout(new_log.layout.get_config())
        if is_late and new_splits:
            writer.insert_missing_rows(tables)
        else:
            writer.upsert_rows(tables)
        return any(tables)

    def upsert_unseen_side_tables(self, tables: SideTables) -> None:
        """Writes `tables`, unless all of them have been written before."""
        if not self._side_table_writer.has_upserted(tables):
            self._side_table_writer.upsert_rows(tables)

    def replay_windows(
        self, plays: InteractionQuery, window_seconds: float, *, should_record_plays: bool = True
    ) -> Iterator[InteractionQuery]:
        """Yields the time windows of `plays` in order, and adds each to the history when the next is requested.

        While the caller holds a window, the history has only earlier windows, as it would for a request at that time.
        Without `should_record_plays`, the plays are not marked as seen, which saves a pass on a temporary copy.
        """
        for window in iter_time_windows(plays, window_seconds, is_first_log=math.isnan(self.earliest_time)):
            yield window
            self._history_writer.add_plays(window)
        if should_record_plays:
            self._history_writer.record_plays(plays)

    def replay_plays(
        self, plays: InteractionQuery, window_seconds: float, splits: Sequence[str]
    ) -> Iterator[tuple[str, PlayBatch]]:
        """Runs `replay_windows`, and yields each window's batches of `splits` with the name of their split."""
        if "train" in splits:
            time_validation.validate_late_row_fraction(plays.filter_by_split("train"), self.latest_time, window_seconds)
        for window in self.replay_windows(plays, window_seconds):
            for split in splits:
                for batch in self.iterate_batches(window.filter_by_split(split)):
                    yield split, batch

    def advance_history(self, plays: InteractionQuery, window_seconds: float) -> None:
        """Leaves the history as `replay_windows` does. Plays with dates need no windows: any order is equivalent."""
        if plays.has_dates:
            self._history_writer.add_plays(plays)
            self._history_writer.record_plays(plays)
            return
        for _ in self.replay_windows(plays, window_seconds):
            pass

    def count_shard(self, log: Log, splits: Sequence[str] = HISTORY_SPLITS) -> Counts:
        """Returns what the unseen plays of `log` would add to the history, without changing the store."""
        new_log = self.drop_seen_rows(log, splits)
        new_splits = select_nonempty_splits(new_log, splits)
        if not new_splits:
            return Counts((), (new_log.side_tables,))
        plays = new_log.select_splits(*new_splits)
        self.validate_time_gap(plays)
        scratch_store = self.copy()
        scratch_store._side_table_writer.upsert_rows(new_log.side_tables)
        elapsed = scratch_store._aggregator.measure_elapsed_time(plays)
        scratch_store.clear_history()
        scratch_store._history_writer.add_plays(plays)
        hashes, runs = group_hashes_by_day(plays)
        shard = ShardCounts(
            elapsed=elapsed,
            sums=scratch_store.history.get_all_sums(),
            hashes=hashes,
            runs=runs,
            start=plays.time_range[0],
            has_time=new_log.identity is DeduplicationKey.TIME,
            last_plays=gather_last_plays(plays),
        )
        return Counts((shard,), (new_log.side_tables,))

    def add_counts(self, counts: Counts) -> int:
        """Adds the unseen shards of `counts`, and returns the number of plays in the other shards."""
        new_shards = select_new_shards(counts, self.get_seen_plays().hashes)
        for tables in counts.side_tables:
            if new_shards or not self._side_table_writer.has_upserted(tables):
                self._side_table_writer.upsert_rows(tables)
        if new_shards:
            self._history_writer.add_shards(new_shards)
        return sum(len(shard.hashes) for shard in counts.shards) - sum(len(shard.hashes) for shard in new_shards)

    def has_entity_data(self, entity: str, keys: np.ndarray) -> np.ndarray:
        """Returns whether anything is stored about each key of `entity`, which is "user" or "item"."""
        return self._entity_deleter.has_entity_data(entity, keys)

    def delete_entities(self, entity: str, keys: np.ndarray) -> None:
        """Deletes the sums, embeddings, side rows, list entries and last plays of some keys of "user" or "item"."""
        self._entity_deleter.delete_entities(entity, keys)

    def clear_history(self) -> None:
        """Resets the store to before the first play. The side tables, and what `adapt` learned, are kept."""
        entity_count = len(ENTITIES) if self.spec.knows_owners else 0
        self.history.clear_state(len(list_residual_names(self.spec.targets)), entity_count)
        self.clock.clear_state()
        self.record.clear_state()
        if self.last_plays is not None:
            self.last_plays.clear_state()

    # State

    def get_state_layers(self) -> dict[str, StateLayer]:
        """Returns the stateful layers, by path."""
        return {path: layer for path, layer in iterate_sublayers(self) if isinstance(layer, StateLayer)}

    def get_trackables(self) -> dict[str, Any]:
        """Returns every variable and hash table except the embedding, by the name under which an export stores it."""
        trackables = {}
        for path, layer in self.get_state_layers().items():
            for name, trackable in layer.get_trackables().items():
                trackables[f"{self.name}.{path}.{name}"] = trackable
        return trackables

    def get_state(self) -> StateByLayer:
        """Returns every array except the embedding."""
        return {path: layer.get_state() for path, layer in self.get_state_layers().items() if layer.is_adapted}

    def load_state(self, state: StateByLayer) -> None:
        """Restores a result of `get_state`."""
        layers = self.get_state_layers()
        for path, arrays in state.items():
            layers[path].load_state(arrays)

    def copy(self, *, with_history: bool = True) -> FeatureStore:
        """Returns a store that has its own state and shares the embedding."""
        store = FeatureStore(self.spec, self._context.embedding)
        store.clear_history()
        history_layers = (self.history, self.clock, self.record, self.last_plays)
        for path, layer in self.get_state_layers().items():
            if with_history or layer not in history_layers:
                store.load_state({path: layer.get_state()})
        return store

    def _read_history(
        self, inputs: FeatureInputs, point_in_time_column: Any, group: str | None = None
    ) -> TensorsByBlock:
        if point_in_time_column is None:
            return self._blocks.read_history(inputs, group)
        return point_in_time.read_point_in_time_features(self._blocks, inputs, point_in_time_column, group)

    def _load_last_plays(self) -> UserPlays | None:
        return None if self.last_plays is None else self.last_plays.load_plays()

    def _lookup_durations(self, ids: Any) -> tf.Tensor:
        """Returns the side table's durations for `[B]` ids, in the log's unit; NaN for an id that has no row."""
        table = self.sides[self.spec.schema.duration_side or 0].table
        return table.gather_column("duration", table.lookup_row_numbers(ids))
