"""The ready-made Ranker: training, updating, predicting, exporting and loading."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime import methods
from tfwatchtime._utils import version_directories
from tfwatchtime._utils.errors import CorruptVersionError, InputError, Option
from tfwatchtime._utils.files import to_local_path
from tfwatchtime._utils.names import to_name_list
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime._utils.unset import Unset
from tfwatchtime.data.batch import Features
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.log import Log
from tfwatchtime.data.prediction_input import PredictionInput, extract_typed_features
from tfwatchtime.data.reading import LogFiles
from tfwatchtime.evaluation import blend_trade_offs
from tfwatchtime.features.log_inspection import compute_side_table_checksums, require_log
from tfwatchtime.layers.blend import DEFAULT_LENGTH_WEIGHT, Blend, build_length_blend
from tfwatchtime.models.display import render_ranker_html, render_unfitted_ranker_html
from tfwatchtime.ranking import deletion
from tfwatchtime.ranking.backbone import BackboneLike, resolve_backbone_layer
from tfwatchtime.ranking.entity_features import EntityFeatures
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.pipeline import train_ranker
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.predictor import TraceCache, predict_outputs
from tfwatchtime.ranking.result import RankerResult
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.state import ParentVersion, PendingChanges, RankerChange, RankerState
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.ranking.warm_start import resolve_warm_start_settings
from tfwatchtime.ranking.workers import WorkerGroup
from tfwatchtime.registry import publishing
from tfwatchtime.registry.model_registry import ModelRegistry, PublishResult
from tfwatchtime.registry.retention import KeepVersions
from tfwatchtime.storage import rankers
from tfwatchtime.storage.version_directory import VersionDirectory

_UNSET: Any = Unset()


class NotFittedError(InputError, AttributeError):
    """Raised when a Ranker is used before `fit`. It is an `AttributeError` because properties raise it too."""


class Ranker:
    """A ready-made watch-time model that takes a log's raw columns.

    It consists of a `features.Encoder`, dense layers, a head, and a sigmoid output for each of the log's targets.

    `Settings` describes the keywords from `seed` on. A keyword that you leave unset comes from the earlier model if
    `fit` is given `start_from`, and otherwise has the default of `Settings`.

    Args:
        method: a method or its name. By default, "emd".
        backbone: a Keras layer from `[B, features]` to `[B, hidden]`, or a function that makes one, to use instead of
            the dense layers. The Ranker trains a copy of it, `model.backbone`. If your layer is already built, the copy
            starts from its weights.
        strategy: a distribution strategy. By default, the workers that `TF_CONFIG` names, or one device.

    Attributes:
        last_result: what the last call of `fit`, `update` or `forget` changed; None before the first call.
        last_publish_result: the gate's checks and the removed versions of the last `export`; None before the first.

    Raises:
        InputError: if the method is unknown, a setting is out of range, or the backbone is not a layer.
    """

    def __init__(
        self,
        method: methods.Method | str | None = None,
        *,
        backbone: BackboneLike | None = None,
        strategy: tf.distribute.Strategy | None = None,
        seed: int = Settings.seed,
        epochs: int = Settings.epochs,
        patience: int = Settings.patience,
        batch_size: int | None = Settings.batch_size,
        learning_rate: float | None = Settings.learning_rate,
        weight_decay: float = Settings.weight_decay,
        dropout: float = Settings.dropout,
        embedding_rows: int = Settings.embedding_rows,
        refresh: str = _UNSET,
        layers: tuple[int, ...] = _UNSET,
        embedding_size: int = _UNSET,
        half_life_days: float | None = _UNSET,
        duration_buckets: int | None = _UNSET,
        bins: int = _UNSET,
        max_ratio: float | None = _UNSET,
    ) -> None:
        self.workers = WorkerGroup(strategy)
        self._initial_method = methods.resolve_method(method)
        self._backbone = None if backbone is None else resolve_backbone_layer(backbone)
        if backbone is not None and layers is not _UNSET:
            raise InputError(
                "A backbone replaces the dense layers, so pass backbone= or layers=, not both; received a backbone "
                f"and layers={layers}."
            )
        inheritable_settings = {
            "refresh": refresh,
            "layers": layers,
            "embedding_size": embedding_size,
            "half_life_days": half_life_days,
            "duration_buckets": duration_buckets,
            "bins": bins,
            "max_ratio": max_ratio,
        }
        self._explicit_settings: dict[str, Any] = {
            name: value for name, value in inheritable_settings.items() if value is not _UNSET
        }
        self._initial_settings = Settings(
            seed=seed,
            epochs=epochs,
            patience=patience,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            dropout=dropout,
            embedding_rows=embedding_rows,
            **self._explicit_settings,
        )
        if method is not None:
            self._explicit_settings["method"] = self._initial_method
        self._state: RankerState | None = None
        self._trace_cache = TraceCache()
        self.pending_changes = PendingChanges()
        self.last_result: RankerResult | None = None
        self.last_publish_result: PublishResult | None = None

    @property
    def model(self) -> RankerModel:
        """After `fit`, the Keras model, with its `encoder` and its `head`."""
        return self.get_state().model

    @property
    def method(self) -> methods.Method:
        """The watch-time method. After a warm start, it is the earlier model's."""
        return self._initial_method if self._state is None else self._state.model.head.method

    @property
    def settings(self) -> Settings:
        """The settings. After a warm start, they include those inherited from the earlier model."""
        return self._initial_settings if self._state is None else self._state.settings

    @property
    def metadata(self) -> TrainingMetadata:
        """The training metadata that is stored with each version. It is empty before `fit`."""
        return TrainingMetadata() if self._state is None else self._state.metadata

    @property
    def entity_features(self) -> EntityFeatures:
        """After `fit`, the latest feature values of each user and item."""
        return self.get_state().entity_features

    @property
    def prediction_sample(self) -> PredictionSample:
        """After `fit`, the predictions for a sample of plays, made before those plays joined the history."""
        return self.get_state().prediction_sample

    @property
    def version_directory(self) -> Path | None:
        """The version that this Ranker was loaded from or last exported as, or None if there is none."""
        parent = self.pending_changes.parent
        return None if parent is None else parent.directory

    @property
    def losses(self) -> list[float]:
        """After `fit`, each epoch's validation loss. The model keeps the weights of the epoch with the lowest."""
        return self.metadata.losses

    @property
    def validation(self) -> pd.DataFrame:
        """After `fit`, the metrics on the validation rows, beside those of a constant prediction."""
        return pd.DataFrame(self.metadata.validation).T.rename_axis("validation", axis=1)

    @property
    def layout(self) -> DatasetLayout:
        """The layout with which the training log was read, for `read_log(like=...)`."""
        return self.model.encoder.layout

    def fit(
        self,
        log: Log | LogFiles,
        *,
        start_from: Ranker | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        known_before: Sequence[str] = (),
        progress: ProgressCallback = log_progress,
    ) -> Self:
        """Trains on a log from `data.read_log`, using its validation rows for early stopping and calibration.

        Each row's features use only the history of earlier periods. The row is then added to the history.

        Args:
            log: a `Log`; or the result of `data.log_files`, in which case each worker reads only its share of the
                files.
            start_from: an earlier Ranker to continue from. Its method, bin table, input types and weights carry over,
                and this log extends a copy of its history and side tables. Plays that it has already seen are skipped.
                The earlier Ranker itself does not change.
            checkpoint: an `.npz` file, written after each epoch. Repeating the same call resumes from it.
            known_before: features to exempt from the leak check, because they really are known before the play although
                they predict the label very well.
            progress: a function that is called with each progress message, such as `print`.

        Returns:
            This Ranker, trained.

        Raises:
            InputError: if `log` is not a `Log`, or a feature seems to leak the label; or if `start_from` has different
                features, has already seen all of these rows or later ones, or has a different method, refresh, bin
                table size or layer size from one that was passed to this Ranker.
        """
        with self.workers.propagate_errors():
            log = self._read_training_log(log, start_from, progress)
            settings, earlier_state = self.settings, None
            if start_from is not None:
                earlier_state = start_from.get_state()
                settings = resolve_warm_start_settings(settings, earlier_state, self._explicit_settings, self._backbone)
            state, change = train_ranker(
                log,
                method=self.method,
                settings=settings,
                backbone=self._backbone,
                workers=self.workers,
                start_from=earlier_state,
                checkpoint=Path(checkpoint) if checkpoint else None,
                known_before=to_name_list(known_before),
                progress=progress,
            )
            self.restore_state(state)
            self.pending_changes = PendingChanges() if start_from is None else start_from.pending_changes
            self._record_change(change)
        return self

    def update(self, log: Log, *, progress: ProgressCallback = log_progress) -> Self:
        """Adds a log's new plays to the history, and its side tables' rows to the side tables. Nothing trains.

        Plays that the model has already seen are skipped, so it is safe to repeat a call.

        Args:
            log: from `read_log(..., like=ranker)`. Both its training and its validation rows are added.
            progress: a function, such as `print`, that is called with messages about the rows that were skipped.

        Returns:
            This Ranker. Its `last_result` has the numbers of added and skipped rows.

        Raises:
            InputError: if the Ranker is not trained, the log has other features, or its times jump so far ahead that
                the whole history would decay to almost nothing.
        """

        def prepare_update(new_rows_log: Log) -> None:
            if new_rows_log.left_out:
                progress(f"Adding the plays to the history, except {new_rows_log.left_out:,} already seen")
            else:
                progress("Adding the plays to the history")
            if new_rows_log.parts_in_history or any(new_rows_log.side_tables):
                self.pending_changes = self.pending_changes.copy_shared_parent_model(self.model)

        def extend_prediction_sample(plays: InteractionQuery) -> None:
            sample = self.prediction_sample + PredictionSample.from_unseen_plays(self.model, plays)
            self._replace_state(prediction_sample=sample.trim_to_max_plays())

        feature_store = self.model.encoder.get_feature_store()
        result = feature_store.add_interactions(
            log, before_update=prepare_update, before_plays=extend_prediction_sample
        )
        if result.is_late and result.has_new_side_rows and result.has_new_plays:
            progress("These plays are older than the model's latest, so only new ids were added to the side tables")
        if any(result.new_log.side_tables) and not result.has_new_side_rows:
            progress("The side tables are unchanged: there are no new plays, and these tables were added before")
        if result.has_new_plays or result.has_new_side_rows:
            self._replace_state(entity_features=self.entity_features.merge_log(result.new_log, feature_store))
        self._record_change(RankerChange(result.log, result.new_log, result.has_new_side_rows))
        return self

    def forget(self, *, users: Iterable[Any] = (), items: Iterable[Any] = ()) -> Self:
        """Removes some users' or items' history, side table rows, lists, embeddings and catalogue entries.

        They then get the same predictions as new users or new videos. The network's weights do not change, and their
        plays still count in the history of other ids: a forgotten user's plays stay in each video's averages.

        Args:
            users, items: ids. They are compared as text, so 7 and "7" are the same. Ids that the model does not hold
                are ignored.

        Returns:
            This Ranker. Its `last_result` has the numbers of deleted ids.

        Raises:
            InputError: if an id cannot be valid (such as text where the model's ids are integers), or the history was
                started by a release before 0.3.0.
        """
        requested_keys = deletion.parse_entity_keys(self.get_state(), users=users, items=items)
        stored_keys = deletion.select_stored_keys(self.get_state(), requested_keys)
        if stored_keys:
            self.pending_changes = self.pending_changes.copy_shared_parent_model(self.model)
        self._state = deletion.delete_entities(self.get_state(), stored_keys)
        if any(len(keys) for keys in requested_keys.values()):
            self._replace_state(metadata=self.metadata.with_deletion(requested_keys, has_stored_keys=bool(stored_keys)))
        deleted_id_counts = {f"{entity}s": len(keys) for entity, keys in stored_keys.items()}
        self._record_change(RankerChange(deleted_id_counts=deleted_id_counts))
        return self

    def predict(
        self,
        rows: DataInput,
        *,
        spelling: Spelling | None = None,
        skip_checks: bool = False,
        quantiles: Sequence[float] = (),
        beyond: Sequence[float] = (),
        completion: bool = False,
        blend: Mapping[str, float] | Blend | None = None,
    ) -> pd.DataFrame:
        """Predicts each row's watch time.

        Args:
            rows: a DataFrame, a dict of `[N]` arrays, or files, with the training log's column names and units.
            spelling, skip_checks: as in `read_log`.
            quantiles, beyond, completion: extra outputs, as in `decoded`.
            blend: as in `export`.

        Returns:
            `N` rows in the order given and numbered from 0, with a column for each output: `seconds`,
            `median_seconds` and so on. To join them to a DataFrame, use `set_axis(rows.index)`.

        Raises:
            InputError: if the Ranker is not trained, there are no rows, a column is missing or unreadable, or the
                durations seem to be in another unit.
        """
        encoder = self.model.encoder
        duration_edges = encoder.table.duration_edges
        typed_features = extract_typed_features(rows, encoder.schema, duration_edges)
        if typed_features:
            batches: Iterable[Features] = [typed_features]
        else:
            prediction_input = PredictionInput(rows, encoder.schema, spelling or self.layout.spelling, self.layout)
            if not skip_checks:
                prediction_input.validate_inputs(duration_edges)
            batches = prediction_input.iter_feature_batches()
        return predict_outputs(
            self.model,
            batches,
            trace_cache=self._trace_cache,
            blend=self.resolve_output_options(blend=blend).get("blend"),
            quantiles=quantiles,
            beyond=beyond,
            completion=completion,
        )

    def blend_trade_offs(self) -> pd.DataFrame:
        """Shows the trade-offs of `length_weight` and of each target's weight. `wt.plots.blend_trade_offs` plots them.

        It uses the prediction sample: some of the validation rows and of later updates' plays, with what the model
        predicted for them before it saw their labels.

        Returns:
            The table of `wt.evaluation.blend_trade_offs`.

        Raises:
            InputError: if the Ranker is not trained, has no users, or was saved by an earlier release and not updated
                since.
        """
        model, sample = self.model, self.prediction_sample
        if not sample or not model.encoder.schema.user:
            raise InputError(
                "blend_trade_offs needs a column of users, and a model that has been trained or updated in this "
                "release."
            )
        return blend_trade_offs(
            sample.decode_outputs(model),
            sample.arrays["watch_time"],
            user=sample.arrays["user"],
            duration=sample.arrays["duration"],
            targets=sample.get_targets_by_name(model),
        )

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        quantiles: Sequence[float] | None = None,
        beyond: Sequence[float] | None = None,
        completion: bool | None = None,
        blend: Mapping[str, float] | Blend | None = None,
        length_weight: float | None = None,
        outputs: Sequence[str] | None = None,
        keep_versions: KeepVersions = None,
        force: bool = False,
    ) -> Path:
        """Writes the next version of a SavedModel, as `wt.export` does. `Ranker.load` can read it back.

        The model must first pass the gate, which compares it with its parent (the version that it was loaded from) and
        with the newest version in `path`. The inputs and outputs that clients use must stay the same, new rows must
        resemble earlier ones, and the model must be no less accurate. A model that fails is saved in `<path>/rejected`.

        Args:
            path: the model's directory, as in TF Serving's `base_path`.
            quantiles, beyond, completion: extra outputs, as in `decoded`. None keeps those of the export that this
                model was loaded from or continued training from, since clients may read them.
            blend: defines the output `score`, as in `decoded`, such as `{"seconds": 1, "p_is_like": 30}`. None keeps
                the earlier blend. If there is none, a model with targets gets the `score` of the default
                `length_weight`.
            length_weight: defines `score` instead of a blend, from 0 to 1. At 0, no length of video is favoured. At 1,
                the score is `seconds`, which favours long videos. The default is 0.05.
            outputs: the only outputs to serve, as in `wt.export`. None keeps the earlier choice.
            keep_versions: keep only this many of the newest versions, now and at each later export. "all"
                turns deletion off. None keeps the directory's last setting, which at first is "all".
            force: publish even if the gate's checks fail. From then on, the gate accepts rows like the forced ones.

        Returns:
            The new version's directory. If an `update` or a `forget` changed nothing, or the directory's newest version
            already is its result, no version is added and the newest version is returned.

        Raises:
            InputError: if the Ranker is not trained, or a version cannot be written in `path`.
            GateError: if the gate rejects the model.
            ConflictError: if the newest version has plays that this model lacks, as when two jobs overlap.
            ExportError: if the export does not give the same predictions as the model.
        """
        if length_weight is not None:
            if blend is not None:
                raise InputError("Give ", Option("blend"), " or ", Option("length_weight"), ", not both.")
            blend = build_length_blend(length_weight)
        output_options = self.resolve_output_options(
            quantiles=quantiles, beyond=beyond, completion=completion, blend=blend, outputs=outputs
        )
        candidate_metadata = dataclasses.replace(self.metadata, outputs=output_options)
        candidate = dataclasses.replace(self.get_state(), metadata=candidate_metadata)
        result, published_metadata = publishing.publish_ranker_state(
            candidate, self.pending_changes, to_local_path(path), keep_versions=keep_versions, force=force
        )
        self._replace_state(metadata=published_metadata)
        self.last_publish_result = result
        version = result.path
        parent = ParentVersion(version_directories.resolve_version_path(version), self.get_state(), version.name)
        self.pending_changes = PendingChanges(parent)
        return version

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Ranker:
        """Loads a Ranker that `export` wrote, under either Keras 2 or Keras 3.

        Args:
            path: the model's directory; or a `.keras` file of a Ranker's `model`.

        Returns:
            The trained Ranker of the newest version.

        Raises:
            InputError: if the directory holds no export of a Ranker, or the export is corrupt or was written by a
                newer tfwatchtime.
        """
        if Path(path).suffix == ".keras":
            state, parent = rankers.read_keras_file(Path(path)), None
        else:
            parent = _read_parent_version(path)
            state = parent.state
        ranker = cls(state.model.head.method, **vars(state.settings))
        ranker.restore_state(state)
        ranker.pending_changes = PendingChanges(parent)
        return ranker

    def get_state(self) -> RankerState:
        """Returns everything that an exported version would store.

        Raises:
            InputError: if the Ranker is not trained.
        """
        if self._state is None:
            raise NotFittedError("This Ranker has not been trained: call fit first.")
        return self._state

    def restore_state(self, state: RankerState) -> None:
        """Replaces this Ranker's state with `state`, and discards the functions that were traced for the old model."""
        self._state = state
        self._trace_cache = TraceCache()

    def find_stored_keys(self, *, users: Iterable[Any] = (), items: Iterable[Any] = ()) -> dict[str, np.ndarray]:
        """Returns the keys of the ids that the Ranker stores data about, by entity ("user" or "item")."""
        state = self.get_state()
        return deletion.select_stored_keys(state, deletion.parse_entity_keys(state, users=users, items=items))

    def resolve_output_options(self, **options: Any) -> dict[str, Any]:
        """Returns the last export's output options, overridden by those of `options` that are not None."""
        defaults = {"blend": build_length_blend(DEFAULT_LENGTH_WEIGHT)} if self.model.targets else {}
        overrides = {name: value for name, value in options.items() if value is not None}
        return defaults | self.metadata.outputs | overrides

    def _read_training_log(self, log: Log | LogFiles, start_from: Ranker | None, progress: ProgressCallback) -> Log:
        """Reads `log` if it is not read yet, and validates that all workers have the same inputs."""
        workers = self.workers
        workers.require_same_value((self.settings, repr(self.method)), "settings")
        workers.require_same_value(start_from and _compute_state_fingerprint(start_from.get_state()), "earlier models")
        if isinstance(log, LogFiles):
            workers.require_same_value((log.columns, log.spelling), "options")
            progress("Reading the log")
            log = log.read(start_from.layout if start_from else None, workers)
        log = require_log(log)
        workers.require_same_value((log.rows, compute_side_table_checksums(log.side_tables)), "logs or side tables")
        return log

    def _replace_state(self, **fields: Any) -> None:
        self._state = dataclasses.replace(self.get_state(), **fields)

    def _record_change(self, change: RankerChange) -> None:
        self.pending_changes = self.pending_changes.with_change(change)
        self.last_result = RankerResult.from_change(change)

    def _repr_html_(self) -> str:
        if self._state is None:
            return render_unfitted_ranker_html(self.method)
        return render_ranker_html(self._state, self.validation)


def find_versions_containing_ids(model_directory: Path, *, users: Iterable[Any], items: Iterable[Any]) -> list[Path]:
    """Returns the Ranker versions in `model_directory`, rejected ones included, that store data about any of the ids.

    A corrupt version is included, because its contents are unknown.
    """

    def contains_any_id(version: VersionDirectory) -> bool:
        try:
            if version.read_ranker_manifest() is None:
                return False
            return bool(Ranker.load(version.path).find_stored_keys(users=users, items=items))
        except CorruptVersionError:
            return True

    registry = ModelRegistry(model_directory)
    versions = [*registry.list_versions(), *registry.list_rejected_versions()]
    return [version.path for version in versions if contains_any_id(version)]


def _read_parent_version(path: str | os.PathLike[str]) -> ParentVersion:
    """Reads the version that `path` names, or the newest version if `path` is a model directory."""
    version = version_directories.resolve_latest_version(path)
    newest_version = version
    if version == Path(path):
        model_directory = version_directories.resolve_model_directory(version)
        newest_version = version_directories.find_latest_version(model_directory) or version
    state = rankers.read_ranker_state(version)
    return ParentVersion(version_directories.resolve_version_path(version), state, newest_version.name)


def _compute_state_fingerprint(state: RankerState) -> tuple[str | None, int, int]:
    """Returns a value that distinguishes a model from an older copy of it."""
    play_hashes = state.model.encoder.get_feature_store().get_seen_plays().hashes
    return state.metadata.provenance.get("fingerprint"), len(play_hashes), int(play_hashes.sum())
