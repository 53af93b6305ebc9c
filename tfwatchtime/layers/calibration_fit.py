"""Fits a non-decreasing curve from a score to seconds, with a factor for each duration bucket."""

from typing import NamedTuple

import numpy as np

KNOT_COUNT = 16
_ROWS_PER_KNOT = 200
_ITERATION_COUNT = 8


class CalibrationSample(NamedTuple):
    """`[N]` values for each row. A weight is a number of plays."""

    score: np.ndarray
    watch_time: np.ndarray
    bucket: np.ndarray
    weight: np.ndarray


def fit_curve(sample: CalibrationSample, bucket_count: int) -> tuple[np.ndarray, ...]:
    """Returns `KNOT_COUNT` scores, the seconds at each, and a factor for each bucket.

    The curve and the factors are fitted in turn, since long videos have both higher scores and longer tails.
    """
    from scipy.optimize import isotonic_regression  # Here, to keep `import tfwatchtime` light.

    score, watch_time, bucket, weight = sample
    group_count = int(np.clip(weight.sum() // _ROWS_PER_KNOT, 1, KNOT_COUNT - 1))
    order = np.argsort(score)
    group_edges = score[
        order[np.searchsorted(np.cumsum(weight[order]), np.arange(1, group_count) / group_count * weight.sum())]
    ]
    group = np.unique(np.searchsorted(group_edges, score), return_inverse=True)[1]
    knots = np.bincount(group, score * weight) / np.bincount(group, weight)
    factors = np.ones(bucket_count)
    for _ in range(_ITERATION_COUNT):
        exposure = np.bincount(group, factors[bucket] * weight)
        values = isotonic_regression(np.bincount(group, watch_time * weight) / exposure, weights=exposure).x
        curve = _extend_curve(knots, values, score.max())
        factors = _estimate_bucket_factors(sample._replace(score=np.interp(score, *curve)), bucket_count)
    return *(np.pad(values, (0, KNOT_COUNT - len(values)), "edge") for values in curve), factors


def fit_factors(sample: CalibrationSample, bucket_count: int) -> tuple[np.ndarray, ...]:
    """Returns the same arrays as `fit_curve` for a line, whose slope is shrunk toward 1 as far as noise explains it."""
    score, watch_time, _, weight = sample
    total = max(weight @ score, 1e-12)
    overall_ratio = weight @ watch_time / total
    noise_variance = weight @ (watch_time - overall_ratio * score) ** 2 / total**2
    slope = 1 + (overall_ratio - 1) * max(0, 1 - noise_variance / max((overall_ratio - 1) ** 2, 1e-12))
    line = np.pad([0, 2.0**30], (0, KNOT_COUNT - 2), "edge")
    return line, line, _estimate_bucket_factors(sample, bucket_count) * slope / max(overall_ratio, 1e-12)


def _extend_curve(knots: np.ndarray, values: np.ndarray, max_score: float) -> tuple[np.ndarray, np.ndarray]:
    """Adds a knot at the maximum score, so that the highest-scoring rows are not tied. The slope never increases."""
    slope = values[-1] / knots[-1] if knots[-1] > 0 else 0.0
    if len(knots) > 1:
        slope = min(slope, (values[-1] - values[-2]) / (knots[-1] - knots[-2]))
    return np.append(knots, max_score), np.append(values, values[-1] + slope * (max_score - knots[-1]))


def _estimate_bucket_factors(sample: CalibrationSample, bucket_count: int) -> np.ndarray:
    """Returns each bucket's ratio of true to fitted total, shrunk toward the overall ratio as far as noise explains."""
    fitted, watch_time, bucket, weight = sample

    def sum_by_bucket(values: np.ndarray | float) -> np.ndarray:
        return np.bincount(bucket, values * weight, bucket_count)

    totals = sum_by_bucket(fitted)
    has_rows = totals > 0
    if not has_rows.any():
        return np.ones(bucket_count)
    overall_ratio = weight @ watch_time / totals.sum()
    ratio_deviations = sum_by_bucket(watch_time)[has_rows] / totals[has_rows] - overall_ratio
    # Noise is at least the pooled rate's, or a bucket of three similar rows would look certain.
    squared_errors = sum_by_bucket((watch_time - overall_ratio * fitted) ** 2)
    pooled_variance = squared_errors.sum() / totals.sum() ** 2 * weight.sum() / sum_by_bucket(1.0)[has_rows]
    noise_variance = np.maximum(squared_errors[has_rows] / totals[has_rows] ** 2, pooled_variance / 2) + 1e-12
    between_bucket_variance = max(np.average(ratio_deviations**2 - noise_variance, weights=totals[has_rows]), 0)
    factors = np.full(bucket_count, overall_ratio)
    factors[has_rows] += ratio_deviations * between_bucket_variance / (between_bucket_variance + noise_variance)
    return factors * (weight @ watch_time) / max(factors @ totals, 1e-12) + 1e-12
