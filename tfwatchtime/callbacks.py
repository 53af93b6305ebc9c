"""Keras callbacks."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.labelled_batches import iterate_labelled_batches
from tfwatchtime._keras.private.layers import iterate_sublayers
from tfwatchtime._utils.errors import InputError
from tfwatchtime.layers.head import Head, record_head_calls
from tfwatchtime.layers.named_outputs import call_model

__all__ = ["Calibrate"]


class Calibrate(tf.keras.callbacks.Callback):
    """Calibrates a model's head after each epoch, so that the final weights are always calibrated.

    It can go anywhere in the list of callbacks, before or after `EarlyStopping`. A `ModelCheckpoint` listed after it
    saves a calibrated head, and one listed before it saves an uncalibrated head.

    Args:
        validation_data: rows that are not used for training, in a form that `fit` takes: `(features, watch_time)` with
            optional weights, or a dataset of such batches. A batch may also be one dict, as in TFRS.
        label: the key of the watch time, if the labels are a dict.
        head: the head to calibrate, if the model has several.
    """

    def __init__(self, validation_data: Any, *, label: str = "watch_time", head: Head | None = None) -> None:
        super().__init__()
        self._validation_data = validation_data
        self._label_key = label
        self._explicit_head = head

    def on_train_begin(self, logs: Any = None) -> None:
        # Reading one batch reports invalid `validation_data` before an epoch is spent.
        next(iterate_labelled_batches(self._validation_data, self._label_key))

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._head.calibration.reset(self._head.table)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._head.calibrate(self._iterate_head_outputs())

    def on_train_end(self, logs: Any = None) -> None:
        # Early stopping or an optimizer's average may have changed the weights.
        self._head.calibrate(self._iterate_head_outputs())

    @property
    def _head(self) -> Head:
        if self._explicit_head is not None:
            return self._explicit_head
        heads = {id(layer): layer for _, layer in iterate_sublayers(self.model) if isinstance(layer, Head)}
        if len(heads) != 1:
            raise InputError(
                f"The model has {len(heads)} heads, and Calibrate needs exactly one. "
                "Pass the one to calibrate as head=."
            )
        return next(iter(heads.values()))

    def _iterate_head_outputs(self) -> Iterator[tuple[Any, ...]]:
        head = self._head
        for batch in iterate_labelled_batches(self._validation_data, self._label_key):
            with record_head_calls() as calls:
                call_model(self.model, batch.features)
            outputs = [output for called_head, output in calls if called_head is head]
            if len(outputs) != 1:
                raise InputError(
                    f"Calibrate needs a model that calls its head once; this one calls it {len(outputs)} times."
                )
            yield outputs[0], batch.watch_time, batch.weights.get(self._label_key)
