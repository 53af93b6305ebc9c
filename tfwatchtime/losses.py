"""Keras losses: one for the head's packed output, and standalone ones for labels and logits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfwatchtime import methods
from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import register_serializable
from tfwatchtime._keras.private.tensors import get_keras_mask
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.methods.base import Method, MethodLike
from tfwatchtime.methods.reference import MethodReference
from tfwatchtime.packed import PackedOutput
from tfwatchtime.table.bin_lookup import BinLookup

__all__ = [
    "DistillEMDLoss", "EMDLogloss", "LabelLoss", "QuantileLogloss", "SoftmaxCrossEntropy", "SquaredEMD",
    "ThresholdLogloss", "WeightedLogloss",
]  # fmt: skip

_REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)


class _BatchLosses(NamedTuple):
    """`[N]` losses, `[N]` flags of the valid rows, the shape before flattening, and a function for the labels."""

    losses: tf.Tensor
    valid_mask: tf.Tensor
    shape: tf.Tensor
    compute_labels: Callable[[], tf.Tensor]


class _Loss(tf.keras.losses.Loss):
    """Weights and reduces a method's losses for each row.

    The reductions are Keras's, over the rows of all replicas together. A row that is masked or has an invalid
    label does not count toward the batch size; a row of weight 0 does.
    """

    def __init__(
        self,
        method: MethodLike | MethodReference,
        *,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = None,
    ) -> None:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(map(repr, _REDUCTIONS))}; received {reduction!r}.")
        # Keras sees a sum, so that it adds no scaling of its own under a distribution strategy.
        super().__init__(reduction="sum", name=name)
        if not isinstance(method, MethodReference):
            method = MethodReference(methods.resolve_method(method))
        self._method_reference = method
        self._reduction_mode = reduction or "none"

    @property
    def method(self) -> Method:
        """The method whose loss is computed."""
        return self._method_reference.method

    def _compute_batch_losses(self, y_true: Any, y_pred: Any) -> _BatchLosses:
        raise NotImplementedError

    def _rescale_losses(self, losses: tf.Tensor, logits: tf.Tensor, rows: BinLookup | None = None) -> tf.Tensor:
        return losses if self.method.as_published else self.method.rescale(losses, logits.shape[1], rows)

    @disable_autograph
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        batch = self._compute_batch_losses(y_true, y_pred)
        row_mask = shapes.compute_row_weights(batch.valid_mask, batch.shape, get_keras_mask(y_pred))
        weights = shapes.compute_row_weights(row_mask, batch.shape, sample_weight)
        losses = tf.math.multiply_no_nan(batch.losses, weights)
        if self._reduction_mode == "none":
            return tf.reshape(losses, batch.shape)
        denominator_weights = weights if self._reduction_mode == "mean_with_sample_weight" else row_mask
        if self.method.averages_groups:
            group_flag = batch.compute_labels()[:, -1]
            groups = tf.stack([group_flag, 1 - group_flag], axis=1)
            group_shares = _sum_across_replicas(denominator_weights[:, None] * groups) / tf.maximum(
                _sum_across_replicas(denominator_weights), 1e-30
            )
            losses = tf.math.divide_no_nan(losses, tf.linalg.matvec(groups, group_shares))
        if self._reduction_mode == "sum":
            return tf.reduce_sum(losses)
        return tf.math.divide_no_nan(tf.reduce_sum(losses), _sum_across_replicas(denominator_weights))

    @disable_autograph
    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        batch = self._compute_batch_losses(y_true, y_pred)
        return tf.reshape(tf.where(batch.valid_mask, batch.losses, 0.0), batch.shape)

    def get_config(self) -> dict[str, Any]:
        return {"reduction": self._reduction_mode, "name": self.name, "method": self.method.get_config()}


def _sum_across_replicas(values: tf.Tensor) -> tf.Tensor:
    """Returns the sum over the rows of all replicas."""
    total = tf.reduce_sum(values, axis=0)
    replica = tf.distribute.get_replica_context()
    return replica.all_reduce("SUM", total) if replica and replica.num_replicas_in_sync > 1 else total


@register_serializable
class HeadLoss(_Loss):
    """A method's full loss, from watch time in seconds and a head's output. `head.loss()` creates it."""

    def __init__(self, method: MethodLike | MethodReference, bins: int, **options: Any) -> None:
        super().__init__(method, **options)
        self.bins = bins

    def _compute_batch_losses(self, y_true: Any, y_pred: Any) -> _BatchLosses:
        packed = PackedOutput(y_pred)
        rows = packed.get_bin_lookup(self.method, self.bins)
        logits = packed.get_logits(self.method, self.bins)
        watch_time = shapes.flatten_to_column(shapes.to_seconds_tensor(y_true, "watch time"), packed.shape)
        is_valid = shapes.is_valid_watch_time(watch_time) & (packed.get_row_scalar("kept") > 0)
        watch_time = tf.minimum(tf.where(is_valid, watch_time, 0.0), rows.cap)
        losses = self._rescale_losses(self.method.head_loss(rows, watch_time, logits), logits, rows)
        return _BatchLosses(losses, is_valid[:, 0], packed.shape, lambda: self.method.label(rows, watch_time))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "bins": self.bins}


@register_serializable
class LabelLoss(_Loss):
    """Any method's loss, from the output of `Labels` and your own logits, `[B, width]` or `[B, L, width]`.

    Unlike `head.loss()`, it omits the terms that need the bin table: CREAD's restoration error, TPM's error and
    spread terms, and the rescaling of the losses whose labels are raw seconds (regression, weighted logloss and CWM).

    Args:
        method: a method or its name.
        reduction: as in Keras: "sum_over_batch_size", "mean_with_sample_weight", "sum" or "none".
        name: the loss's name.

    >>> round(float(LabelLoss("regression")([3.0, float("nan")], [[1.0], [9.0]])), 4)
    4.0
    """

    def _compute_batch_losses(self, y_true: Any, y_pred: Any) -> _BatchLosses:
        logits, labels = tf.cast(y_pred, tf.float32), shapes.to_seconds_tensor(y_true, "label")
        if len(logits.shape) == 1:
            logits = logits[:, None]
        if len(labels.shape) < len(logits.shape):
            labels = labels[..., None]
        shape = tf.shape(logits)[:-1]
        labels = tf.reshape(labels, [tf.reduce_prod(shape), labels.shape[-1]])
        is_valid = tf.reduce_all(shapes.is_valid_watch_time(labels), axis=1)
        labels = tf.where(is_valid[:, None], labels, 0.0)
        logits = tf.reshape(logits, [-1, logits.shape[-1]])
        losses = self._rescale_losses(self.method.loss(labels, logits), logits)
        return _BatchLosses(losses, is_valid, shape, lambda: labels)


class _NamedLoss(LabelLoss):
    """The loss of one method, on labels and logits as `LabelLoss` takes them."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> _NamedLoss:
        loss = cls.__new__(cls)
        LabelLoss.__init__(loss, **config)  # A config holds the whole method, instead of its options.
        return loss


@register_serializable
class WeightedLogloss(_NamedLoss):
    """`-t log p - log(1 - p)`, divided by `1 + t` if `normalize=True`.

    >>> round(float(WeightedLogloss()([3.0], [[0.0]])), 4)  # 4 log 2
    2.7726
    """

    def __init__(self, *, normalize: bool = False, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.WeightedLogloss(normalize=normalize, as_published=as_published), **options)


@register_serializable
class QuantileLogloss(_NamedLoss):
    """The duration-quantile method's logloss on a play's rank. `objective=` chooses another loss."""

    def __init__(self, *, objective: str = "logloss", as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.DurationQuantile(objective=objective, as_published=as_published), **options)


@register_serializable
class ThresholdLogloss(_NamedLoss):
    """CREAD's logloss, averaged over the bin edges.

    With `as_published=True` it is summed instead. `order_weight=` adds CREAD's order term.
    """

    def __init__(self, *, order_weight: float = 0.0, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.CREAD(order_weight=order_weight, as_published=as_published), **options)


@register_serializable
class EMDLogloss(_NamedLoss):
    """Logloss between the cumulative sums of the label and of the softmax, averaged over the inner bin edges.

    With `as_published=True` it is summed instead.

    >>> round(float(EMDLogloss()([[0.0, 1.0, 0.0]], [[0.0, 0.0, 0.0]])), 4)  # -log(2/3)
    0.4055
    """

    def __init__(self, *, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.EMD(as_published=as_published), **options)


@register_serializable
class SquaredEMD(_NamedLoss):
    """Squared differences between the cumulative sums of the label and of the softmax.

    The loss is three times their mean. With `as_published=True` it is their sum.
    """

    def __init__(self, *, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.EMD(squared=True, as_published=as_published), **options)


@register_serializable
class SoftmaxCrossEntropy(_NamedLoss):
    """Distill softmax's cross-entropy, divided by `log2(bins)` unless `as_published`."""

    def __init__(self, *, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.DistillSoftmax(as_published=as_published), **options)


@register_serializable
class DistillEMDLoss(_NamedLoss):
    """Cross-entropy plus the summed EMD logloss, divided by `log2(bins) + bins - 1` unless `as_published`."""

    def __init__(self, *, as_published: bool = False, **options: Any) -> None:
        super().__init__(methods.DistillEMD(as_published=as_published), **options)
