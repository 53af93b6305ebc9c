"""The watch-time head."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime import packed
from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import has_frozen_weights, register_serializable
from tfwatchtime._keras.private.keras_export import install_export_hook, register_export_callback
from tfwatchtime._keras.private.tensors import is_inferring_shapes, is_symbolic_tensor
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.padding import compute_flat_weights
from tfwatchtime.layers.calibration import Calibration
from tfwatchtime.layers.calibration_fingerprint import CalibrationFingerprint
from tfwatchtime.layers.table_layer import CALIBRATION_FINGERPRINT_KEY, TableLayer
from tfwatchtime.losses import HeadLoss
from tfwatchtime.methods.base import MethodLike
from tfwatchtime.methods.outputs import ExtraOutputs, compute_standard_outputs, has_seconds
from tfwatchtime.table import Table
from tfwatchtime.table.bin_lookup import BinLookup
from tfwatchtime.table.units import validate_time_units

type HeadCalls = list[tuple[Head, tf.Tensor]]

_recorded_head_calls: contextvars.ContextVar[HeadCalls | None] = contextvars.ContextVar("head_calls", default=None)


class _CalibrationColumns(NamedTuple):
    """`[N]` values for each validation row. `capped_watch_time` is NaN where the watch time is invalid."""

    duration: np.ndarray
    score: np.ndarray
    watch_time: np.ndarray
    capped_watch_time: np.ndarray
    weight: np.ndarray


@contextlib.contextmanager
def record_head_calls() -> Iterator[HeadCalls]:
    """Yields a list that receives each head that is called and its output. Nested contexts share one list."""
    calls = _recorded_head_calls.get()
    if calls is None:
        calls = []
    token = _recorded_head_calls.set(calls)
    try:
        yield calls
    finally:
        _recorded_head_calls.reset(token)


def _raise_packed_export_error() -> None:
    raise ValueError(
        "This model returns a Head's packed output, which is for training and has no named outputs such as seconds. "
        "Export it with wt.export(model, path, example=...), or with wt.decoded(model).export(path)."
    )


def _get_uncalibrated_seconds(outputs: dict[str, tf.Tensor]) -> tf.Tensor:
    return outputs.get("typical_seconds", outputs.get("seconds"))


def _select_packed_output(outputs: Any) -> Any:
    """Returns the only packed tensor in a multi-task model's dict, or `outputs` itself if it is not a dict."""
    if not isinstance(outputs, Mapping):
        return outputs
    packed_names = [name for name, value in outputs.items() if packed.is_packed(value)]
    if len(packed_names) != 1:
        raise InputError(
            f"Cannot tell which output is this head's: `output` contains {len(packed_names)} packed tensors. "
            f"Pass only this head's output, which is one of {', '.join(outputs)}."
        )
    return outputs[packed_names[0]]


def _collect_calibration_columns(batches: Iterable[Sequence[Any]], mask: ArrayLike | None) -> _CalibrationColumns:
    """Concatenates batches of `(output, watch_time)` or `(output, watch_time, sample_weight)`."""
    columns, labels = [], []
    for output, watch_time, *optional_weight in batches:
        packed_output = packed.PackedOutput(_select_packed_output(output))
        seconds = shapes.flatten_to_column(shapes.to_seconds_tensor(watch_time, "watch time"), packed_output.shape)
        capped_seconds = tf.minimum(seconds, packed_output.get_row_scalar("cap"))
        columns.append(
            [
                packed_output.get_row_scalar("duration")[:, 0],
                packed_output.get_prediction("decode"),
                tf.where(shapes.is_valid_watch_time(seconds), capped_seconds, np.nan)[:, 0],
                packed_output.get_row_scalar("kept")[:, 0],
            ]
        )
        labels.append((np.reshape(watch_time, packed_output.shape), optional_weight[0] if optional_weight else None))
    duration, score, capped_watch_time, keras_mask = np.concatenate(columns, axis=1)
    if mask is None and not keras_mask.all():
        mask = True  # The Keras mask already identifies the padding.
    batch_weights = []
    for watch_time, sample_weight in labels:
        weights = compute_flat_weights(watch_time, mask, sample_weight)
        batch_weights.append(np.ones(watch_time.size) if weights is None else weights)
    return _CalibrationColumns(
        duration=duration,
        score=score,
        watch_time=np.concatenate([watch_time.ravel() for watch_time, _ in labels]),
        capped_watch_time=capped_watch_time,
        weight=keras_mask * np.concatenate(batch_weights),
    )


@register_serializable
class Head(TableLayer):
    """The last layer of a watch-time model: call it on `(duration, hidden)` and train it on raw seconds.

    `duration` is seconds, `[B]`, `[B, 1]` or `[B, L]`; `hidden` is `[B, H]` or `[B, L, H]`, and may carry a
    Keras mask. The output is one packed tensor for `loss()` and the metrics to read; `decode` or `decoded` turns it
    into named outputs. An untrained head predicts roughly the watch-time distribution of the video's duration bucket.

    Args:
        method: a method or its name. The default is "emd", which was chosen by benchmark.
        table: a `Table`. Without one, call `adapt` first.

    >>> head = Head("emd", Table.fit([10.0] * 400, [2.0, 4.0, 6.0, 8.0] * 100, bins=5))
    >>> outputs = head.decode(head((tf.constant([10.0]), tf.zeros([1, 8]))))
    >>> sorted(outputs), round(float(outputs["seconds"][0]), 1)
    (['duration_percentile', 'median_seconds', 'percentile', 'seconds'], 5.0)
    """

    def __init__(self, method: MethodLike = None, table: Table | dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(method, table, **options)
        self.kernel: tf.Variable | None = None
        self.bias: tf.Variable | None = None
        self._calibration_fingerprint = CalibrationFingerprint()
        install_export_hook()

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        if isinstance(input_shape, dict) or len(input_shape) != 2 or len(np.shape(input_shape[1])) != 1:
            raise TypeError(f"Call Head on (duration, hidden); received shapes {input_shape}.")
        if len(input_shape[1]) < 2:
            raise ValueError(f"Call Head on (duration, hidden), in that order; received shapes {input_shape}.")
        width = self.method.width(self.bins)
        initializer = tf.keras.initializers.VarianceScaling(0.01)
        self.kernel = self.add_weight(name="kernel", shape=(input_shape[1][-1], width), initializer=initializer)
        self.bias = self.add_weight(name="bias", shape=(width,), initializer="zeros")

    @disable_autograph
    def call(self, inputs: Any, mask: Any = None, decoding: dict[str, Any] | None = None) -> tf.Tensor:
        if decoding is not None:
            return self._decode_packed_output(inputs, **decoding["asked"])[decoding["name"]]
        self._update_fingerprint()
        duration, hidden = self.unpack_input_pair(inputs, "hidden")
        shape = tf.shape(hidden)[:-1]
        if duration.shape.num_elements() == 1 and (hidden.shape[:-1].num_elements() or 1) > 1:
            raise ValueError(
                f"`duration` must have one value for each row of {hidden.shape}; received {duration.shape}."
            )
        # Not reshaped by `shape`, so that the table's rows can be fetched while `hidden` is being computed.
        rows = self.rows(tf.reshape(duration, [-1, 1]))
        flat_hidden = tf.cast(
            hidden if len(hidden.shape) == 2 else tf.reshape(hidden, [-1, hidden.shape[-1]]), tf.float32
        )
        logits = self.method.start(rows, tf.nn.bias_add(flat_hidden @ self.kernel, self.bias))
        outputs = compute_standard_outputs(self.method, rows, tf.stop_gradient(logits))
        outputs |= {
            "decode": _get_uncalibrated_seconds(outputs),
            "seconds": self._compute_calibrated_seconds(rows, outputs),
        }
        row_mask = shapes.broadcast_to_column(1.0 if mask is None or mask[1] is None else mask[1], shape)
        output = packed.pack_outputs(self.method, rows, logits, outputs, row_mask, shape)
        calls = _recorded_head_calls.get()
        if calls is not None:
            calls.append((self, output))
        register_export_callback(output, _raise_packed_export_error)
        return output

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Returns None, because the packed output contains the mask."""

    def loss(self, *, reduction: str | None = "sum_over_batch_size", name: str | None = None) -> HeadLoss:
        """Creates the method's full loss, which is about the size of a binary logloss unless `as_published`.

        Args:
            reduction: as in Keras: "sum_over_batch_size", "mean_with_sample_weight", "sum" or "none".
            name: the loss's name.

        Returns:
            A Keras loss of watch time in seconds and this head's output, for `compile`.

        Raises:
            ValueError: if the head has no bin table.
        """
        self._require_table()
        return HeadLoss(self._method_reference, self.bins, reduction=reduction, name=name)

    @disable_autograph
    def decode(
        self, output: Any, *, quantiles: Sequence[float] = (), beyond: Sequence[float] = (), completion: bool = False
    ) -> dict[str, tf.Tensor]:
        """Converts this head's output to named outputs. Gradients flow through them, so a ranking loss can use them.

        Args:
            output: a tensor, an array from `predict`, or a symbolic tensor of a Functional model.
            quantiles, beyond, completion: extra outputs, as in `decoded`.

        Returns:
            The named outputs, each `[B]` or `[B, L]`. A method that does not predict a mean has `seconds` only once the
            head is calibrated.

        Raises:
            InputError: if the method cannot compute an extra output.
        """
        # The keys of these dicts are stored in the configs of Functional models.
        decode_options: dict[str, Any] = {
            "quantiles": list(map(float, quantiles)),
            "beyond": list(map(float, beyond)),
            "completion": completion,
            "seconds": self._has_seconds,
        }
        if not is_symbolic_tensor(output):
            return self._decode_packed_output(output, **decode_options)
        # A symbolic decode consists of further calls of this layer, so it shares the weights in every saved format.
        # Keras 3 requires each call of a layer to have as many outputs as the first, so each call returns one.
        names = self._decode_packed_output(tf.zeros([0, *output.shape[-2:]]), **decode_options)
        return {name: self(output, decoding={"name": name, "asked": decode_options}) for name in names}

    @disable_autograph
    def decode_logits(self, duration: ArrayLike, logits: ArrayLike, **extra_outputs: Any) -> dict[str, tf.Tensor]:
        """Returns the outputs of `decode` from `[N]` durations in seconds and `[N, width]` logits."""
        rows = self.rows(tf.reshape(tf.cast(duration, tf.float32), [-1, 1]))
        return self._compute_named_outputs(rows, tf.cast(logits, tf.float32), self._has_seconds, extra_outputs)

    def calibrate(
        self,
        output: Any,
        watch_time: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        """Corrects `seconds` so that predicted totals match true totals.

        Call it after training: `head.calibrate(model.predict(features), watch_time)`. If the method already predicts a
        mean, the prediction is only scaled, and only by the part of the gap that noise cannot explain. After any
        further training, `decoded` and `export` reject the model until it is calibrated again. `callbacks.Calibrate`
        does that for you.

        Args:
            output: the head's output on validation rows. Without `watch_time`, an iterable of
                `(output, watch_time)` or `(output, watch_time, sample_weight)`.
            watch_time: `[B]` or `[B, L]` seconds.
            mask, sample_weight: as in `Table.fit`. Rows that have a false Keras mask are already excluded.

        Raises:
            InputError: if no row is valid, lists may be padded and have no mask, or the durations or the watch times
                seem to be in another unit than the bin table's.
        """
        has_mask_array = mask is not None and mask is not True
        if watch_time is None and (has_mask_array or sample_weight is not None):
            raise InputError(
                "`mask` and `sample_weight` require `watch_time`. With an iterable of batches, put the mask or weights "
                "in the batches: (output, watch_time, sample_weight)."
            )
        batches = output if watch_time is None else [(output, watch_time, sample_weight)]
        columns = _collect_calibration_columns(batches, mask)
        has_weight = columns.weight > 0
        validate_time_units(self.table, columns.duration[has_weight], columns.watch_time[has_weight])
        is_mean = self.method.is_mean and not self.method.as_published
        self.calibration.adapt(
            columns.duration,
            columns.score,
            columns.capped_watch_time,
            proportional=is_mean,
            sample_weight=columns.weight,
        )
        self._calibration_fingerprint.record_checksums(self.calibration.weights, self._projection_weights)

    def require_fresh_calibration(self) -> None:
        """Raises if the model has trained since it was calibrated. Its `seconds` would then be corrected twice."""
        self._update_fingerprint()
        if self._is_calibrated and not self._calibration_fingerprint.is_up_to_date(self._projection_weights):
            raise InputError(
                f"The head {self.name!r} has trained since it was calibrated, so its totals would be wrong. "
                "Calibrate it again with head.calibrate, or train with the callback wt.callbacks.Calibrate."
            )

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._update_fingerprint()
        if self._is_calibrated:
            checksums = self._calibration_fingerprint.serialize_checksums(self._projection_weights)
            store[CALIBRATION_FINGERPRINT_KEY] = np.array(checksums, np.int64)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        checksums = []
        if CALIBRATION_FINGERPRINT_KEY in list(store.keys()):
            checksums = store[CALIBRATION_FINGERPRINT_KEY][...].tolist()
        self._calibration_fingerprint = CalibrationFingerprint(*checksums)

    def _update_fingerprint(self) -> None:
        """Tracks the weights upstream of the head, and records the weights' checksums for a new calibration."""
        if not is_inferring_shapes():
            self._calibration_fingerprint.track_graph_variables()
        if self._is_calibrated:
            self._calibration_fingerprint.record_checksums_if_new(self.calibration.weights, self._projection_weights)

    @property
    def _is_calibrated(self) -> bool:
        return self.bias is not None and not is_inferring_shapes() and self.calibration.is_fitted

    @property
    def _projection_weights(self) -> list[Any]:
        return [] if self.bias is None else [self.kernel, self.bias]

    @property
    def _has_seconds(self) -> bool:
        return has_seconds(self.method) or self.calibration.is_fitted

    def _decode_packed_output(self, output: Any, *, seconds: bool, **extra_outputs: Any) -> dict[str, tf.Tensor]:
        packed_output = packed.PackedOutput(output)
        rows = (
            packed_output.source.rows if packed_output.source else self.rows(packed_output.get_row_scalar("duration"))
        )
        outputs = self._compute_named_outputs(
            rows, packed_output.get_logits(self.method, self.bins), seconds, extra_outputs
        )
        return {name: tf.reshape(value, packed_output.shape) for name, value in outputs.items()}

    def _compute_named_outputs(
        self, rows: BinLookup, logits: tf.Tensor, include_seconds: bool, extra_outputs: dict[str, Any]
    ) -> dict[str, tf.Tensor]:
        outputs = compute_standard_outputs(self.method, rows, logits)
        outputs |= ExtraOutputs(**extra_outputs).compute_outputs(self.method, rows, logits)
        if include_seconds:
            outputs["seconds"] = self._compute_calibrated_seconds(rows, outputs)
        return outputs

    def _compute_calibrated_seconds(self, rows: BinLookup, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        if has_frozen_weights() and not self.calibration.is_fitted:
            return _get_uncalibrated_seconds(outputs)
        return self.method.capped(rows, self.calibration((rows.duration, _get_uncalibrated_seconds(outputs))))

    def _store_table(self, table: Table) -> None:
        is_first_table = not self.bins
        super()._store_table(table)
        if is_first_table:
            self.calibration = Calibration(table, name="calibration")
            self.calibration.build(None)
        else:
            self.calibration.reset(table)
