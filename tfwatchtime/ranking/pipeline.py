"""The Ranker's training pipeline, from a log to a `RankerState`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.data.log import Log
from tfwatchtime.methods import Method
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.label_leakage import validate_no_label_leakage
from tfwatchtime.ranking.model import build_ranker_model
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.state import RankerChange, RankerState
from tfwatchtime.ranking.training import Trainer
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.ranking.validation_predictions import MAX_CHECKED_ROWS, ValidationPredictions
from tfwatchtime.ranking.warm_start import select_warm_start_rows
from tfwatchtime.ranking.workers import WorkerGroup


def train_ranker(
    log: Log,
    *,
    method: Method,
    settings: Settings,
    backbone: tf.keras.layers.Layer | None,
    workers: WorkerGroup,
    start_from: RankerState | None,
    checkpoint: Path | None,
    known_before: Sequence[str],
    progress: ProgressCallback,
) -> tuple[RankerState, RankerChange]:
    """Trains a new model, or a copy of `start_from`'s model, on `log`. `Ranker.fit` describes the arguments.

    Every worker must call this function. `method` and `backbone` are used only if `start_from` is None.

    Returns:
        The trained state, and the change that the gate validates before the state is published.
    """
    if start_from is None:
        encoder = settings.encoder()
        encoder.adapt_without_history(log, progress)
        model = build_ranker_model(encoder, method, settings, backbone)
        initial_state = RankerState(model, settings, TrainingMetadata(started_at=log.read_at))
        new_rows_log = log
    else:
        model = start_from.model.copy()
        model.head.calibration.reset(model.head.table)
        initial_state = dataclasses.replace(start_from, model=model, settings=settings)
        progress("Reading the features")
        feature_store = model.encoder.get_feature_store()
        log = feature_store.align_log_schema(log)
        new_rows_log = select_warm_start_rows(model, log)
        feature_store.upsert_side_rows(new_rows_log)

    state = _train_state(initial_state, new_rows_log, workers, checkpoint, known_before, progress)

    # The gate runs only on the chief, so it needs samples that can be read without the other workers.
    play_hashes = state.prediction_sample.play_hashes
    new_rows_sample = new_rows_log.gather_sample(MAX_CHECKED_ROWS, play_hashes)
    input_sample = new_rows_sample if log is new_rows_log else log.gather_sample(MAX_CHECKED_ROWS, play_hashes)
    change = RankerChange(input_sample, new_rows_sample, has_side_tables=any(new_rows_log.side_tables), is_trained=True)
    return state, change


def _train_state(
    state: RankerState,
    log: Log,
    workers: WorkerGroup,
    checkpoint: Path | None,
    known_before: Sequence[str],
    progress: ProgressCallback,
) -> RankerState:
    """Trains `state.model` in place on `log`, whose rows it has not seen, and returns the updated state."""
    model = state.model
    feature_store = model.encoder.get_feature_store()
    exempt_columns = [*state.metadata.known_before, *known_before]
    validate_no_label_leakage(feature_store, log, exempt_columns)
    encoded_log = EncodedLog.from_replay(log.shard_rows(workers), model.encoder, progress)
    losses = Trainer(model, encoded_log, state.settings, workers).fit(progress, checkpoint)
    validation = ValidationPredictions.from_encoded_log(model, encoded_log)
    metadata = dataclasses.replace(
        state.metadata,
        losses=losses,
        validation=validation.compute_metrics(),
        validation_rows=len(validation.rows),
        reference_statistics=state.metadata.reference_statistics.merge_training_statistics(feature_store, validation),
        known_before=exempt_columns,
    )
    return dataclasses.replace(
        state,
        metadata=metadata,
        entity_features=state.entity_features.merge_log(log, feature_store),
        prediction_sample=PredictionSample.from_encoded_log(model, encoded_log),
    )
