"""Training the network: weight averaging, early stopping, and a checkpoint after each epoch."""

import hashlib
import itertools
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._keras.private.layers import iterate_sublayers
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import replace_file_atomically
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress
from tfwatchtime.features.shards import ColumnArrays, concatenate_batches, iterate_chunks
from tfwatchtime.ranking.backbone import use_random_seed
from tfwatchtime.ranking.calibration import calibrate_model, iterate_calibration_rows
from tfwatchtime.ranking.encoded_log import INPUT_ARRAY_NAMES, LABEL_ARRAY_NAMES, EncodedLog
from tfwatchtime.ranking.id_dropout import IdDropout
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.predictor import get_eager_batch_size
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.workers import WorkerGroup

#: Keras's default epsilon would slow the embeddings of rare values, whose gradients are about that small.
_ADAM_EPSILON = 2e-9
#: The weight of the targets' mean log loss, relative to the watch time's loss.
TARGET_LOSS_WEIGHT = 0.5
_MIN_RELATIVE_IMPROVEMENT = 3e-4
_MAX_WORKER_BATCH_SIZE = 4096
#: An epoch of fewer steps than this gets a higher learning rate.
_REFERENCE_STEPS_PER_EPOCH = 256
_TRAINING_ARRAY_NAMES = (*INPUT_ARRAY_NAMES, *LABEL_ARRAY_NAMES)


class Trainer:
    """Trains a copy of the model, and keeps in the model the running mean of that copy's weights.

    It has its own loop because Keras 3's `fit` fails on several workers.
    """

    def __init__(self, model: RankerModel, encoded_log: EncodedLog, settings: Settings, workers: WorkerGroup) -> None:
        self.model = model
        self.encoded_log = encoded_log
        self.settings = settings
        self.workers = workers
        row_count = encoded_log.log.rows["train"]
        requested_batch_size = settings.batch_size or _compute_default_batch_size(row_count, workers.worker_count)
        batch_size = max(min(requested_batch_size, row_count) // workers.replica_count, 1) * workers.replica_count
        self._steps_per_epoch = row_count // batch_size
        # A worker's fraction of a batch equals its fraction of the rows, so that all workers take the same number of
        # steps and each row has the same weight.
        replica_batch_size = math.ceil(batch_size * len(encoded_log.train) / row_count / workers.local_replica_count)
        self._local_batch_size = replica_batch_size * workers.local_replica_count
        self._global_batch_size = workers.sum_across_workers(self._local_batch_size)
        self._row_sample = self._sample_rows()
        self._id_dropout = IdDropout(model.encoder.get_feature_store(), self._row_sample, row_count)
        with workers.strategy.scope(), use_random_seed(settings.seed):
            self._training_model = model.copy(with_state=False)
            learning_rate = settings.learning_rate or _compute_default_learning_rate(self._steps_per_epoch)
            self._optimizer = tf.keras.optimizers.AdamW(
                learning_rate, weight_decay=settings.weight_decay, epsilon=_ADAM_EPSILON
            )
            self._optimizer.build(self._training_model.trainable_weights)
        # Collective ops cannot be compiled, so several replicas compile only their gradients.
        use_xla = _is_xla_compatible(model)
        self._gradient_function = tf.function(self._compute_gradients, jit_compile=use_xla, autograph=False)
        self.train_step_function = tf.function(
            self._run_train_step, jit_compile=use_xla and workers.replica_count == 1, autograph=False
        )
        input_specs = {
            name: tf.TensorSpec([None, *self._row_sample[name].shape[1:]], self._row_sample[name].dtype)
            for name in INPUT_ARRAY_NAMES
        }
        self._forward_function = tf.function(
            lambda rows: model.compute_output_and_logits(rows), [input_specs], autograph=False
        )

    def fit(self, progress: ProgressCallback, checkpoint: Path | None = None) -> list[float]:
        """Trains, restores the best epoch's weights and calibrates the model. Returns each epoch's validation loss."""
        fingerprint = self._compute_run_fingerprint() if checkpoint else ""
        losses, best_weights = self._restore_checkpoint(checkpoint, fingerprint)
        if losses:
            progress(f"Resuming after epoch {len(losses)}")
        while len(losses) < self.settings.epochs and _count_epochs_without_improvement(losses) < self.settings.patience:
            epoch = len(losses) + 1
            shards = self.encoded_log.train.iterate_shuffled(np.random.default_rng([self.settings.seed, epoch]))
            self.train_epoch(shards, epoch, progress)
            losses.append(self._compute_validation_loss())
            if not math.isfinite(losses[-1]):
                raise InputError(f"The validation loss is {losses[-1]} after epoch {epoch}: lower the learning rate.")
            if losses[-1] == min(losses):
                best_weights = list(map(read_weight, _list_trained_weights(self.model)))
            if checkpoint and self.workers.is_chief:
                self._write_checkpoint(checkpoint, fingerprint, losses, best_weights)
            progress(f"Epoch {epoch}: validation loss {losses[-1]:.4f}")
        _assign_weights(_list_trained_weights(self.model), best_weights)
        calibration_batches = self._iterate_batch_outputs(iterate_calibration_rows(self.encoded_log))
        calibrate_model(self.model, self.workers.interleave_items(calibration_batches))
        return losses

    def train_epoch(self, shards: Iterable[ColumnArrays], epoch: int, progress: ProgressCallback) -> None:
        """Trains for one pass over `shards` of encoded rows."""
        # One dropout mask suffices for an epoch, whose rows are shuffled. A mask per step would double the step time.
        rng = np.random.default_rng([epoch, self.settings.seed, 1 + self.workers.worker_index])
        batch_size = self._local_batch_size or self.workers.local_replica_count
        keep_rate = 1 - self.settings.dropout
        is_kept = rng.random((batch_size, self.model.get_head_kernel().shape[0])) < keep_rate
        masks = {
            "masks": tf.constant(is_kept / keep_rate, tf.float32),
            "feature_masks": tf.constant(self._id_dropout.sample_feature_masks(batch_size, rng)),
        }
        if self.workers.worker_count > 1:
            # A worker that runs out of rows continues with the sample. If it has none, it drops those gradients.
            shards = itertools.chain(shards, itertools.repeat(self._row_sample))
        batches = _iterate_full_batches(shards, batch_size)
        steps = iterate_with_progress(
            itertools.islice(batches, self._steps_per_epoch),
            self._steps_per_epoch,
            f"Epoch {epoch}",
            progress,
            lambda _: 1,
        )
        for i, batch in enumerate(steps):
            self.train_step_function({**batch, **masks}, np.int32((epoch - 1) * self._steps_per_epoch + i))

    def _sample_rows(self) -> ColumnArrays:
        """Returns random training rows, which are the same on every worker."""
        local_row_count = math.ceil(get_eager_batch_size(self.model) / self.workers.worker_count)
        shards = self.encoded_log.train.iterate_shuffled(np.random.default_rng(0))
        local_samples = [next(iterate_chunks(shard, local_row_count)) for shard in itertools.islice(shards, 1)]
        return concatenate_batches(self.workers.sum_across_workers(local_samples))

    def _compute_loss_sum(self, batch: ColumnArrays, output: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Returns the loss, summed over the rows."""
        total = self.model.head.loss(reduction="sum")(batch["watch_time"], output)
        labels = batch["targets"]
        if not self.model.targets:
            return total
        losses = tf.nn.sigmoid_cross_entropy_with_logits(tf.where(labels > 0, 1.0, 0.0), logits)
        return total + TARGET_LOSS_WEIGHT / len(self.model.targets) * tf.reduce_sum(tf.where(labels >= 0, losses, 0.0))

    def _compute_gradients(self, batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            output, logits = self._training_model.compute_output_and_logits(
                batch, batch["feature_masks"], batch["masks"], training=True
            )
            # A worker without rows runs the step on the sample, with a weight of 0.
            row_weight = 1 / self._global_batch_size if self._local_batch_size else 0.0
            loss = self._compute_loss_sum(batch, output, logits) * row_weight
            if self._training_model.backbone is not None:
                loss += sum(self._training_model.backbone.losses) / self.workers.replica_count
        gradients = tape.gradient(loss, self._training_model.trainable_weights)
        return list(map(tf.convert_to_tensor, gradients))

    def _run_train_step(self, batch: dict[str, tf.Tensor], step: tf.Tensor) -> None:
        def update_replica() -> None:
            gradients = self._gradient_function(self.workers.select_replica_rows(batch))
            self._optimizer.apply_gradients(zip(gradients, self._training_model.trainable_weights, strict=True))

        self.workers.strategy.run(update_replica)
        # The moving average spans about one epoch, or less at the start.
        averaging_rate = tf.maximum(4 / (tf.cast(step, tf.float32) + 4), 1 / min(self._steps_per_epoch, 1000))
        for mean, weight in zip(
            _list_trained_weights(self.model), _list_trained_weights(self._training_model), strict=True
        ):
            mean.assign_add(averaging_rate * (tf.convert_to_tensor(weight) - mean))

    def _iterate_batch_outputs(
        self, shards: Iterable[ColumnArrays]
    ) -> Iterator[tuple[ColumnArrays, tf.Tensor, tf.Tensor]]:
        """Yields batches of the rows' labels, each with the head's output and the targets' logits."""
        for shard in shards:
            for rows in iterate_chunks(shard, get_eager_batch_size(self.model)):
                output, logits = self._forward_function({name: rows[name] for name in INPUT_ARRAY_NAMES})
                yield {name: rows[name] for name in LABEL_ARRAY_NAMES}, output, logits

    def _compute_validation_loss(self) -> float:
        local_loss_sum = sum(
            float(self._compute_loss_sum(*batch)) for batch in self._iterate_batch_outputs(self.encoded_log.valid)
        )
        return self.workers.sum_across_workers(local_loss_sum) / self.encoded_log.log.rows["valid"]

    def _list_checkpoint_variables(self) -> list[tf.Variable]:
        return [
            *_list_trained_weights(self._training_model),
            *self._optimizer.variables,
            *_list_trained_weights(self.model),
        ]

    def _compute_run_fingerprint(self) -> str:
        """Returns a hash of the run's inputs. The encoded rows represent the log, the side tables and the history."""
        digest = hashlib.sha256(f"{self.settings}{self.model.head.method}{self.model.backbone_config}".encode())
        shards = itertools.chain(self.encoded_log.train, self.encoded_log.valid)
        arrays = (rows[name] for rows in shards for name in _TRAINING_ARRAY_NAMES)
        for array in itertools.chain(map(read_weight, self.model.trainable_weights), arrays):
            digest.update(zlib.crc32(array.tobytes()).to_bytes(4, "big"))
        return self.workers.sum_across_workers(digest.hexdigest())

    def _write_checkpoint(
        self, path: Path, fingerprint: str, losses: list[float], best_weights: list[np.ndarray]
    ) -> None:
        variable_values = [read_weight(variable) for variable in self._list_checkpoint_variables()]
        with replace_file_atomically(path) as staging_path:
            np.savez(staging_path, *variable_values, *best_weights, key=fingerprint, losses=json.dumps(losses))

    def _restore_checkpoint(self, path: Path | None, fingerprint: str) -> tuple[list[float], list[np.ndarray]]:
        """Restores the variables if the chief has a checkpoint of this run. Returns its losses and best weights."""
        local_arrays = {}
        if self.workers.is_chief and path and path.exists():
            with np.load(path) as archive:
                local_arrays = dict(archive)
        saved = max(self.workers.gather_values(local_arrays), key=len)
        arrays = [saved[f"arr_{i}"] for i in range(len(saved) - 2)]  # The other two entries are "key" and "losses".
        variables = self._list_checkpoint_variables()
        expected_array_count = len(variables) + len(_list_trained_weights(self.model))
        if saved.get("key") != fingerprint or len(arrays) != expected_array_count:
            return [], []
        _assign_weights(variables, arrays[: len(variables)])
        return json.loads(str(saved["losses"])), arrays[len(variables) :]


def _compute_default_batch_size(row_count: int, worker_count: int) -> int:
    """Returns a global batch size that grows with the log.

    A step's communication cost does not depend on its size, so for a large log each worker gets a full batch.
    """
    if row_count > _REFERENCE_STEPS_PER_EPOCH * _MAX_WORKER_BATCH_SIZE:
        return _MAX_WORKER_BATCH_SIZE * min(
            worker_count, row_count // (_REFERENCE_STEPS_PER_EPOCH * _MAX_WORKER_BATCH_SIZE)
        )
    return int(np.clip(2 ** round(math.log2(row_count / 64)), 64, _MAX_WORKER_BATCH_SIZE))


def _compute_default_learning_rate(steps_per_epoch: int) -> float:
    """Returns 0.002, or up to four times that if an epoch has few steps."""
    return 2e-3 * float(np.clip(_REFERENCE_STEPS_PER_EPOCH / steps_per_epoch, 1, 4))


def _list_trained_weights(model: RankerModel) -> list[tf.Variable]:
    """Returns the trainable weights, and the statistics that a backbone updates, as batch normalization does."""
    moving_statistics = [
        weight for weight in model.get_backbone_weights() if not weight.trainable and "float" in str(weight.dtype)
    ]
    return [*model.trainable_weights, *moving_statistics]


def _is_xla_compatible(model: RankerModel) -> bool:
    if model.backbone is None:
        return True
    layers = [model.backbone, *(layer for _, layer in iterate_sublayers(model.backbone))]
    return all(getattr(layer, "supports_jit", True) for layer in layers)


def _assign_weights(weights: list[tf.Variable], values: Iterable[np.ndarray]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.assign(value)


def _count_epochs_without_improvement(losses: list[float]) -> int:
    """Returns the number of epochs since the first whose loss was within `_MIN_RELATIVE_IMPROVEMENT` of the best."""
    if not losses:
        return 0
    threshold = min(losses) + _MIN_RELATIVE_IMPROVEMENT * abs(min(losses))
    return len(losses) - 1 - int(np.argmax(np.less_equal(losses, threshold)))


def _iterate_full_batches(shards: Iterable[ColumnArrays], batch_size: int) -> Iterator[ColumnArrays]:
    """Yields only full batches, so that the step compiles once. The dropped remainder differs in each epoch."""
    remainder: list[ColumnArrays] = []
    for shard in shards:
        rows = {name: shard[name] for name in _TRAINING_ARRAY_NAMES}
        rows = concatenate_batches([*remainder, rows]) if remainder else rows
        full_row_count = len(rows["watch_time"]) // batch_size * batch_size
        for start in range(0, full_row_count, batch_size):
            yield {name: values[start : start + batch_size] for name, values in rows.items()}
        remainder = [{name: values[full_row_count:] for name, values in rows.items()}]
