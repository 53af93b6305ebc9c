"""Computes what a play adds to the history: its difference from plays of the same duration and context."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import read_weight
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.features.columns import DURATION_STEP_COUNT
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import FeatureInputs, compute_column_keys
from tfwatchtime.features.state import StateLayer
from tfwatchtime.layers import Labels
from tfwatchtime.table import Table
from tfwatchtime.table.tolerance import add_tolerance

_WATCH_TIME_STATISTICS = ("rank", "wave_2", "wave_3", "wave_4", "skipped", "completed")
_RIDGE_PENALTY = 10.0


def list_residual_names(targets: Sequence[str]) -> list[str]:
    """Returns the names of the values of `Residualizer.compute_residuals`."""
    return [*_WATCH_TIME_STATISTICS, "length", "context", *(f"p_{name}" for name in targets)]


@functools.lru_cache(2)
def _build_rank_labels(table: Table) -> Labels:
    return Labels("duration-quantile", table)


class Residualizer(StateLayer):
    """A ridge regression of a play's statistics on its duration bucket and context.

    It is fitted once and stored, so that the residuals of different days can be summed.

    The statistics are the play's rank in its bucket, three cosines of that rank (which distinguish a user who mostly
    stops half-way from one who skips or finishes), whether it was skipped, whether it was completed, and each
    target.
    """

    def __init__(self, spec: EncoderSpec, **options: Any) -> None:
        super().__init__(**options)
        self._spec = spec

    def adapt(self, plays: PlayBatch, inputs: FeatureInputs) -> None:
        """Fits the regression on a sample of `plays`."""
        contexts = []
        for index, keys in enumerate(self._compute_context_keys(inputs)):
            contexts += [(index, key) for key in np.unique(keys)]
        rates = np.nansum(plays.targets, axis=0) / np.maximum(np.isfinite(plays.targets).sum(axis=0), 1)
        self.store_arrays(
            contexts=np.array(contexts, np.int64).reshape(-1, 2),
            rates=rates.clip(1e-3, 1 - 1e-3),
            usual_length=np.log1p(np.median(plays.duration, keepdims=True)),
        )
        levels, level_count = self._compute_factor_levels(plays, inputs)
        pair_counts = sum(
            np.bincount((levels * level_count + level[:, None]).ravel(), minlength=level_count**2) for level in levels.T
        )
        gram = np.reshape(pair_counts, (level_count, level_count)) + _RIDGE_PENALTY * np.eye(level_count)

        def fit_effects(values: np.ndarray) -> np.ndarray:
            totals = [
                np.bincount(levels.ravel(), np.repeat(column, levels.shape[1]), level_count) for column in values.T
            ]
            return np.linalg.solve(gram, np.transpose(totals))

        statistics = np.nan_to_num(self._compute_statistics(plays))
        means = fit_effects(statistics)
        squares = (statistics[:, :1] - means[levels, :1].sum(axis=1)) ** 2 + 1e-9
        variances = fit_effects(squares / squares.mean() - 1)
        self.store_arrays(effects=np.float32(np.column_stack([variances, means])))

    def compute_residuals(self, plays: PlayBatch, inputs: FeatureInputs) -> tuple[np.ndarray, np.ndarray]:
        """Returns the plays' `[B]` weights and `[B, n]` values. The value of a missing target is NaN.

        A play's weight is the relative variance of the ranks in its context. Where nearly every play is skipped, a skip
        carries little information.
        """
        levels, _ = self._compute_factor_levels(plays, inputs)
        effects = read_weight(self.effects)
        expected = np.add.reduce([effects[level] for level in levels.T])
        weights = (1 + expected[:, 0]).clip(0.05, 3)
        watch_time_residuals, target_residuals = np.hsplit(
            self._compute_statistics(plays) - expected[:, 1:], [len(_WATCH_TIME_STATISTICS)]
        )
        log_duration = np.where(plays.duration > 0, np.log1p(plays.duration) - read_weight(self.usual_length), 0)
        expected_rank = 2 * expected[:, 1]
        return weights, np.column_stack([watch_time_residuals, weights * log_duration, expected_rank, target_residuals])

    def _compute_statistics(self, plays: PlayBatch) -> np.ndarray:
        duration, watch_time = plays.duration, plays.watch_time
        rank = _build_rank_labels(self._spec.table)((tf.constant(duration), tf.constant(watch_time))).numpy()
        waves = np.sqrt(2) * np.cos(np.pi * rank * np.arange(2, 5, dtype=np.float32))
        skipped = 2.0 * (watch_time == 0)
        completed = 2.0 * ((add_tolerance(watch_time) >= duration) & (duration > 0))
        rates = read_weight(self.rates)
        targets = (plays.targets - rates) / np.sqrt(rates * (1 - rates))
        return np.column_stack([np.sqrt(12) * (rank - 0.5), waves, skipped, completed, targets]).astype(np.float32)

    def _compute_context_keys(self, inputs: FeatureInputs) -> list[np.ndarray]:
        return [
            compute_column_keys(self._spec.columns[name], inputs.columns).numpy()[:, 0] for name in self._spec.contexts
        ]

    def _compute_factor_levels(self, plays: PlayBatch, inputs: FeatureInputs) -> tuple[np.ndarray, int]:
        """Returns `[B, factors]` levels and the total level count.

        The factors are the duration bucket, each context, and each context crossed with the duration step.
        """
        contexts = read_weight(self.contexts)
        step = inputs.get_id_keys(self._spec.columns.duration_step).numpy()
        levels = [self._spec.table.bucket(plays.duration).astype(np.int64)]
        level_count = len(self._spec.table.watch_edges)
        for index, keys in enumerate(self._compute_context_keys(inputs)):
            known_keys = contexts[contexts[:, 0] == index, 1]
            value = (np.searchsorted(known_keys, keys) + 1) * np.isin(keys, known_keys)
            context_level = level_count + value * (DURATION_STEP_COUNT + 1)
            levels += [context_level, context_level + step]
            level_count += (len(known_keys) + 1) * (DURATION_STEP_COUNT + 1)
        return np.column_stack(levels), level_count
