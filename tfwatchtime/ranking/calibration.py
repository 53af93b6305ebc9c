"""Calibrating a trained Ranker, so that its predicted totals match the true ones over whole days."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from scipy.optimize import minimize
from scipy.special import expit

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.intervals import DAY
from tfwatchtime.features.shards import ColumnArrays
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.model import RankerModel

_MAX_CALIBRATION_ROWS = 1_000_000


def iterate_calibration_rows(encoded_log: EncodedLog) -> Iterator[ColumnArrays]:
    """Yields the validation rows, and the training rows that extend their time range to whole days.

    Watch times differ in the evening, so the last hours of a log must not determine the scale of all others.
    """
    train, valid = encoded_log.log.select_splits("train"), encoded_log.log.select_splits("valid")
    valid_start, valid_end = valid.time_range
    is_temporal_split = valid.has_dates and train.time_range[1] <= valid_start < valid_end
    start_time = valid_end - math.ceil((valid_end - valid_start) / DAY - 0.05) * DAY if is_temporal_split else np.inf
    training_row_count = len(train.filter_after_time(start_time))
    stride = 1 + (training_row_count + len(valid)) // _MAX_CALIBRATION_ROWS
    for rows in encoded_log.valid:
        yield {name: values[::stride] for name, values in rows.items()}
    for rows in encoded_log.train if training_row_count else ():
        indices = np.flatnonzero(rows["time"] > start_time)[::stride]
        yield {name: values[indices] for name, values in rows.items()}


def calibrate_model(model: RankerModel, batches: Iterable[tuple[ColumnArrays, tf.Tensor, tf.Tensor]]) -> None:
    """Calibrates the head and the targets, from batches of labels, the head's output and the targets' logits.

    Each target's logit gets a slope and an intercept, which are folded into its layer's weights.
    """
    logit_batches, label_batches = [], []

    def iterate_head_batches() -> Iterator[tuple[tf.Tensor, np.ndarray]]:
        for rows, output, logits in batches:
            logit_batches.append(logits)
            label_batches.append(rows["targets"])
            yield output, rows["watch_time"]

    model.head.calibrate(iterate_head_batches())
    target_layer = model.reactions
    if target_layer is None:
        return
    target_columns = zip(np.concatenate(logit_batches).T, np.concatenate(label_batches).T, strict=True)
    coefficients = [_fit_platt_scaling(logits, labels) for logits, labels in target_columns]
    slopes, intercepts = np.array(coefficients, np.float32).T
    kernel = read_weight(target_layer.kernel) * slopes
    bias = read_weight(target_layer.bias) * slopes + intercepts
    target_layer.set_weights([kernel, bias])


def _fit_platt_scaling(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the slope and intercept of a logistic regression, regularized toward 1 and 0 in case of few rows."""
    has_label = np.isfinite(labels)
    design = np.column_stack([logits, np.ones(len(logits))])[has_label]
    labels = labels[has_label]

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        scaled_logits = design @ coefficients
        deviation = coefficients - [1, 0]
        loss = (np.logaddexp(0, scaled_logits) - labels * scaled_logits).sum() + deviation @ deviation * 5
        gradient = (expit(scaled_logits) - labels) @ design + 10 * deviation
        return loss, gradient

    return minimize(compute_loss_and_gradient, [1.0, 0.0], jac=True).x
