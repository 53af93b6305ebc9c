"""Estimates every metric of a set of predictions, each from the output that suits it best."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation.scored_rows import ScoredRows
from tfwatchtime.metrics.exact import compute_xauc_by_group, xauc

#: Predict these quantiles to get CRPS and the coverage of its central intervals.
QUANTILES = (0.01, *(level / 20 for level in range(1, 20)), 0.99)

_COVERAGE_LEVELS = (0.5, 0.8, 0.9)
_MIN_CRPS_LEVEL_COUNT = 9
_GRID_SIZE = 256


@dataclasses.dataclass(frozen=True)
class MetricEstimate:
    """A metric's value, and a function that recomputes it for a bootstrap resample.

    Attributes:
        read_out: the name of the output that the metric uses.
        compute_resampled_value: takes the number of times that each user (or, without users, each row) is drawn.
    """

    metric: str
    read_out: str
    value: float
    compute_resampled_value: Callable[[np.ndarray], float]


def estimate_metrics(scored: ScoredRows, k: int) -> list[MetricEstimate]:
    """Returns the metrics that are defined on `scored`. Watch-time gain uses each user's top `k` rows."""
    if k < 1:
        raise InputError(f"k must be at least 1; received {k}.")
    estimates = [
        *_estimate_error_metrics(scored),
        *_estimate_ranking_metrics(scored, k),
        *_estimate_distribution_metrics(scored),
        *_estimate_target_and_score_aucs(scored),
    ]
    return [estimate for estimate in estimates if np.isfinite(estimate.value)]


def _estimate_error_metrics(scored: ScoredRows) -> Iterator[MetricEstimate]:
    truth = scored.watch_time
    weights = _sum_by_resampling_unit(scored)
    if name := scored.find_first_output("median_seconds", "typical_seconds", "seconds"):
        absolute_errors = _sum_by_resampling_unit(scored, abs(scored.outputs[name] - truth))
        yield _estimate_quotient("mae", name, absolute_errors, weights)
    if name := scored.find_first_output("seconds", "typical_seconds", "median_seconds"):
        squared_errors = _sum_by_resampling_unit(scored, (scored.outputs[name] - truth) ** 2)
        yield _estimate_quotient("rmse", name, squared_errors, weights, power=0.5)
        predicted_totals = _sum_by_resampling_unit(scored, scored.outputs[name])
        yield _estimate_quotient("ratio", name, predicted_totals, _sum_by_resampling_unit(scored, truth))


def _estimate_ranking_metrics(scored: ScoredRows, k: int) -> Iterator[MetricEstimate]:
    name = scored.find_first_output("percentile", "median_seconds", "typical_seconds", "seconds")
    if name:
        yield _estimate_concordance("xauc", scored, scored.watch_time, name)
    if scored.user is None:
        return
    if name:
        yield _estimate_xgauc(scored, name)
    gain_output_name = scored.find_first_output("duration_percentile") or name
    if scored.bucket_names and gain_output_name:
        yield _estimate_top_k_gain(scored, gain_output_name, k)


def _estimate_xgauc(scored: ScoredRows, output: str) -> MetricEstimate:
    """Estimates the mean XAUC within each (user, period) group, weighted by the groups' sizes."""
    assert scored.user is not None
    groups = scored.compute_user_period_codes()
    xaucs, group_sizes = compute_xauc_by_group(scored.watch_time, scored.outputs[output], groups, scored.weights)
    group_users = np.zeros(len(group_sizes), int)
    group_users[groups] = scored.user
    numerators = np.bincount(group_users, np.nan_to_num(xaucs) * group_sizes)
    denominators = np.bincount(group_users, ~np.isnan(xaucs) * group_sizes)
    return _estimate_quotient("xgauc", output, numerators, denominators)


def _estimate_top_k_gain(scored: ScoredRows, output: str, k: int) -> MetricEstimate:
    """Estimates the watch-time gain of each user's top `k` rows by `output`, averaged over users."""
    membership = _compute_top_k_membership(scored, scored.outputs[output], k)
    gain_sums = _sum_by_resampling_unit(scored, _compute_watch_time_gain(scored) * membership)
    user_means = gain_sums / _sum_by_resampling_unit(scored, membership)
    return _estimate_quotient(f"wtg@{k}", output, user_means, np.ones(len(user_means)))


def _compute_watch_time_gain(scored: ScoredRows) -> np.ndarray:
    """Returns each watch time as a z-score within its duration bucket."""
    bucket_weights = np.bincount(scored.bucket, scored.apply_weights())[scored.bucket]

    def compute_bucket_means(values: np.ndarray) -> np.ndarray:
        return np.bincount(scored.bucket, scored.apply_weights(values))[scored.bucket] / bucket_weights

    deviation = scored.watch_time - compute_bucket_means(scored.watch_time)
    standard_deviation = np.sqrt(compute_bucket_means(deviation**2))
    return deviation / np.where(standard_deviation > 1e-9, standard_deviation, np.inf)


def _compute_top_k_membership(scored: ScoredRows, score: np.ndarray, k: int) -> np.ndarray:
    """Returns the fraction of each row that is in its user's top `k`.

    Tied rows share the remaining positions equally, so that their order does not matter.
    """
    ties = pd.Series(scored.apply_weights()).groupby([scored.compute_user_period_codes(), -score])
    sizes = ties.sum()
    higher_ranked_weight = sizes.groupby(level=0).cumsum() - sizes
    return ((k - higher_ranked_weight) / sizes).clip(0, 1).to_numpy()[ties.ngroup()]


def _estimate_distribution_metrics(scored: ScoredRows) -> Iterator[MetricEstimate]:
    truth = scored.watch_time
    quantiles = {level: scored.outputs[name] for level, name in scored.find_quantile_outputs().items()}
    levels = np.array(list(quantiles))
    if len(levels) >= _MIN_CRPS_LEVEL_COUNT:
        # CRPS is twice the pinball loss, integrated over all levels.
        level_widths = np.diff([0, *(levels[1:] + levels[:-1]) / 2, 1])
        pinball_losses = [(level - (truth < quantile)) * (truth - quantile) for level, quantile in quantiles.items()]
        crps_sums = _sum_by_resampling_unit(scored, 2 * level_widths @ pinball_losses)
        yield _estimate_quotient("crps", "quantiles", crps_sums, _sum_by_resampling_unit(scored))
    for coverage in _COVERAGE_LEVELS:
        low, high = round((1 - coverage) / 2, 8), round((1 + coverage) / 2, 8)
        if low in quantiles and high in quantiles:
            covered = _sum_by_resampling_unit(scored, (quantiles[low] <= truth) & (truth <= quantiles[high]))
            metric = f"coverage_{coverage * 100:.0f}"
            yield _estimate_quotient(metric, "quantiles", covered, _sum_by_resampling_unit(scored))


def _estimate_target_and_score_aucs(scored: ScoredRows) -> Iterator[MetricEstimate]:
    for name, labels in scored.targets.items():
        if f"p_{name}" in scored.outputs:
            yield _estimate_concordance(f"auc_{name}", scored, labels, f"p_{name}")
    if "score" in scored.outputs:
        yield _estimate_concordance("score_xauc", scored, scored.watch_time, "score")
        for name, labels in scored.targets.items():
            yield _estimate_concordance(f"score_auc_{name}", scored, labels, "score")


def _sum_by_resampling_unit(scored: ScoredRows, values: np.ndarray | None = None) -> np.ndarray:
    """Returns the weighted sum of `values`, or the total weight, for each user or, without users, each row."""
    units = np.arange(len(scored.watch_time)) if scored.user is None else scored.user
    return np.bincount(units, scored.apply_weights(values))


def _estimate_quotient(
    metric: str, read_out: str, numerators: np.ndarray, denominators: np.ndarray, power: float = 1
) -> MetricEstimate:
    """Estimates `(sum(numerators) / sum(denominators)) ** power`, from one term for each resampling unit."""

    def compute_value(counts: np.ndarray) -> float:
        denominator = counts @ denominators
        return float(counts @ numerators / denominator) ** power if denominator else float("nan")

    return MetricEstimate(metric, read_out, compute_value(np.ones(len(numerators))), compute_value)


def _estimate_concordance(metric: str, scored: ScoredRows, truth: np.ndarray, output: str) -> MetricEstimate:
    """Estimates the XAUC of `output` if `truth` is the watch time, or its AUC if `truth` is a target.

    The value is exact. Its change under reweighting is measured on a grid of quantiles, which needs no sort.
    """
    is_known = np.isfinite(truth)
    if not is_known.any():
        return MetricEstimate(metric, output, np.nan, lambda counts: np.nan)
    exact_value = xauc(truth, scored.outputs[output], sample_weight=scored.weights)

    @functools.cache
    def compute_grid_indices() -> np.ndarray:
        return _quantize_to_grid(np.where(is_known, truth, 0)) * _GRID_SIZE + _quantize_to_grid(scored.outputs[output])

    def compute_grid_concordance(row_counts: np.ndarray | None) -> float:
        """Returns the concordance minus 0.5, on a grid whose rows are the truth and whose columns are the output."""
        sums = np.bincount(compute_grid_indices(), scored.apply_weights(row_counts) * is_known)
        grid = np.pad(sums, (0, -len(sums) % _GRID_SIZE)).reshape(-1, _GRID_SIZE)
        lower_truth_weights = grid.cumsum(axis=0) - grid
        cumulative_weights = grid.cumsum(axis=1)
        pair_weight = lower_truth_weights.sum(axis=1) @ cumulative_weights[:, -1]
        if not pair_weight:
            return float("nan")
        higher_minus_lower_output = cumulative_weights[:, -1:] - 2 * cumulative_weights + grid
        return (lower_truth_weights * higher_minus_lower_output).sum() / (2 * pair_weight)

    @functools.cache
    def compute_offset() -> float:
        return exact_value - compute_grid_concordance(None)

    def compute_resampled_value(counts: np.ndarray) -> float:
        return compute_offset() + compute_grid_concordance(counts if scored.user is None else counts[scored.user])

    return MetricEstimate(metric, output, exact_value, compute_resampled_value)


def _quantize_to_grid(values: np.ndarray) -> np.ndarray:
    """Returns order-preserving integer codes below `_GRID_SIZE`. A binary target's codes are 0 and 1."""
    edges = np.quantile(values, np.arange(_GRID_SIZE - 1) / (_GRID_SIZE - 1))
    return np.searchsorted(np.unique(edges), values)
