"""The watch-time task for TensorFlow Recommenders."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime.layers import Head
from tfwatchtime.metrics.base import prepare_metric_inputs

__all__ = ["WatchTime"]
_METRIC_KINDS = ("metrics", "prediction_metrics", "label_metrics", "loss_metrics")


@register_serializable
class WatchTime(ExactLayer):
    """A TFRS task to use in place of `tfrs.tasks.Ranking`. Labels are seconds, and predictions are a head's output.

    Under a distribution strategy the loss is already this replica's share of the global mean.

    Args:
        loss: `head.loss()`, or the head itself.
        metrics: metrics of labels and predictions, such as `metrics.XAUC()`.
        prediction_metrics: metrics that take only the predicted seconds.
        label_metrics: metrics that take only the valid watch times.
        loss_metrics: metrics of the loss.
    """

    def __init__(
        self,
        loss: tf.keras.losses.Loss | Head,
        metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        prediction_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        label_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        loss_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.task_loss = loss.loss() if isinstance(loss, Head) else loss
        metric_groups = (metrics, prediction_metrics, label_metrics, loss_metrics)
        self.task_metrics = {kind: list(group or ()) for kind, group in zip(_METRIC_KINDS, metric_groups, strict=True)}

    @disable_autograph
    def call(
        self,
        labels: tf.Tensor,
        predictions: tf.Tensor,
        sample_weight: tf.Tensor | None = None,
        training: bool = False,
        compute_metrics: bool = True,
    ) -> tf.Tensor:
        loss = self.task_loss(labels, predictions, sample_weight)
        if not compute_metrics:
            return loss
        for metric in self.task_metrics["metrics"]:
            metric.update_state(labels, predictions, sample_weight)
        watch_time, seconds, weights = prepare_metric_inputs(labels, predictions, sample_weight, "mean")
        for kind, values in (("prediction_metrics", seconds), ("label_metrics", watch_time)):
            for metric in self.task_metrics[kind]:
                metric.update_state(values, sample_weight=weights)
        for metric in self.task_metrics["loss_metrics"]:
            metric.update_state(loss * tf.distribute.get_strategy().num_replicas_in_sync)
        return loss

    def get_config(self) -> dict[str, Any]:
        serialize = tf.keras.utils.serialize_keras_object
        metrics = {kind: [serialize(metric) for metric in group] for kind, group in self.task_metrics.items()}
        return {**super().get_config(), "loss": serialize(self.task_loss), **metrics}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> WatchTime:
        deserialize = tf.keras.utils.deserialize_keras_object
        metrics = {kind: [deserialize(metric) for metric in config[kind]] for kind in _METRIC_KINDS}
        return cls(**{**config, "loss": deserialize(config["loss"]), **metrics})
