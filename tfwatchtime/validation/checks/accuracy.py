"""Checks that a candidate is no less accurate than a baseline, in every output that it serves."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import t as student_t

from tfwatchtime._utils.formulas import format_blend_formula
from tfwatchtime.evaluation import paired_intervals
from tfwatchtime.evaluation.formatting import format_metric_name, format_metric_value
from tfwatchtime.layers.blend import Blend, as_blend, extract_length_weight
from tfwatchtime.validation.checks.label_drift import MAX_MEAN_RATIO, MIN_LEAD_FRACTION, compute_min_xauc
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus, add_context

# Two seeds of one model differ by about these margins, which the paired interval does not cover.
_XAUC_MARGIN = 0.002
_AUC_MARGIN = 0.01
_RELATIVE_ERROR_MARGIN = 0.01
_RATIO_MARGIN = 0.1
#: A blend trades one objective against another, so its score may lose this fraction of its lead over 0.5 in each.
_BLEND_LEAD_TOLERANCE = 0.5
#: Per metric: three standard errors, or more for few users. At 2.5%, noise would reject an hourly job once a day.
_FALSE_POSITIVE_RATE = 0.00135
_BOOTSTRAP_RESAMPLES = 100
#: For models that are measured on different rows: the maximum ratio between the predicted and the true total.
_MAX_TOTAL_RATIO = 1.25

#: The value of the keyword `blend`.
BlendOption = Mapping[str, float] | Blend | None


@dataclasses.dataclass(frozen=True)
class GroundTruth:
    """The labels of some plays, and their users if those are known."""

    watch_time: np.ndarray
    targets: Mapping[str, np.ndarray]
    user: np.ndarray | None


def check_blend_change(
    candidate_blend: BlendOption, baseline_blend: BlendOption, baseline_name: str
) -> list[CheckResult]:
    """Returns an informational result if the formula of `score` has changed."""
    candidate_formula, baseline_formula = _format_score_formula(candidate_blend), _format_score_formula(baseline_blend)
    if candidate_formula == baseline_formula:
        return []
    change = CheckResult(
        check=CheckName.BLEND,
        status=CheckStatus.INFO,
        subject="score",
        observed=candidate_formula,
        threshold=baseline_formula,
        message=f"The blend has changed: score was {baseline_formula} in {baseline_name}, and is now "
        f"{candidate_formula}.",
    )
    return [change]


def check_paired_accuracy(
    candidate_outputs: pd.DataFrame,
    baseline_outputs: pd.DataFrame,
    ground_truth: GroundTruth,
    *,
    objectives: Mapping[str, float],
    baseline_name: str,
    plays_description: str,
    relative_tolerance: float = 0.0,
) -> list[CheckResult]:
    """Compares two models' outputs for the same plays. Returns the metrics that failed, or all if none did.

    Args:
        objectives: the metrics of the output `score`, from `select_score_objectives`.
        baseline_name, plays_description: how the messages refer to the baseline and to the plays.
        relative_tolerance: the models count as identical if all outputs are within this tolerance.
    """
    shared_names = candidate_outputs.columns.intersection(baseline_outputs.columns)
    candidate_values, baseline_values = candidate_outputs[shared_names], baseline_outputs[shared_names]
    if np.allclose(candidate_values, baseline_values, rtol=relative_tolerance, atol=0):
        message = (
            f"Accuracy check passed: the new model and {baseline_name} agree on {len(candidate_outputs):,} "
            f"{plays_description}."
        )
        return [CheckResult(check=CheckName.ACCURACY, status=CheckStatus.PASSED, message=message)]

    is_different = (candidate_values.to_numpy() != baseline_values.to_numpy()).any(axis=1)
    users = None if ground_truth.user is None else ground_truth.user[is_different]
    intervals = paired_intervals(
        {"candidate": candidate_outputs[is_different], "baseline": baseline_outputs[is_different]},
        ground_truth.watch_time[is_different],
        user=users,
        targets={name: labels[is_different] for name, labels in ground_truth.targets.items()},
        against=["baseline"],
        resamples=_BOOTSTRAP_RESAMPLES,
    )
    cluster_count = is_different.sum() if users is None else len(np.unique(users))
    results = _check_paired_metrics(intervals, cluster_count, objectives)
    failures = [result for result in results if result.status == CheckStatus.FAILED]
    comparison = f"than {baseline_name} on {is_different.sum():,} {plays_description}"
    if failures:
        return add_context(failures, f"Accuracy check failed: the new model is worse {comparison}")
    return add_context(results, f"The new model is no worse {comparison}")


def check_unpaired_accuracy(
    candidate_metrics: Mapping[str, float],
    baseline_metrics: Mapping[str, float],
    *,
    objectives: Mapping[str, float],
    baseline_name: str,
) -> list[CheckResult]:
    """Compares two models' metrics on different plays, which detects only a large degradation.

    Each mapping has its row count under "rows".
    """
    failures = _check_unpaired_ranking(candidate_metrics, baseline_metrics, objectives)
    failures += _check_unpaired_totals(candidate_metrics, baseline_metrics)
    comparison = f"{baseline_name}, with each measured on its own latest plays because they have too few in common"
    if failures:
        return add_context(failures, f"Accuracy check failed: the new model is far worse than {comparison}")
    results = [
        _build_metric_result(metric, CheckStatus.PASSED, candidate_metrics[metric], baseline_metrics[metric])
        for metric in ("xauc", "ratio")
        if metric in candidate_metrics and metric in baseline_metrics
    ]
    return add_context(results, f"The new model is about as good as {comparison}")


def select_score_objectives(candidate_blend: BlendOption, baseline_blend: BlendOption) -> dict[str, float]:
    """Returns the metrics that `score` is checked on, each with 1 if higher is better and -1 if lower is better.

    These are the AUC of each target in the baseline's blend, and XAUC. XAUC is omitted for the default score, which
    deliberately does not rank by length, and which derives from `seconds`, which is checked anyway.
    """
    candidate, baseline = as_blend(candidate_blend), as_blend(baseline_blend)
    objectives = {}
    for name, weight in baseline.terms if baseline else ():
        objectives[f"score_auc_{name.removeprefix('p_')}"] = math.copysign(1, weight)
    if not candidate or extract_length_weight(candidate) is None:
        objectives["score_xauc"] = 1.0
    return objectives


def _check_paired_metrics(
    intervals: pd.DataFrame, cluster_count: int, objectives: Mapping[str, float]
) -> list[CheckResult]:
    """Returns a result for each checked metric in `intervals`, which is a result of `paired_intervals`."""
    candidate = intervals[intervals.model == "candidate"].set_index("metric")
    baseline = intervals[intervals.model == "baseline"].set_index("metric")
    critical_value = student_t.isf(_FALSE_POSITIVE_RATE, cluster_count - 1)
    results = []
    for metric in candidate.index.intersection(baseline.index):
        value, baseline_value = candidate.value[metric], baseline.value[metric]
        standard_error = (candidate.gap_high[metric] - candidate.gap_low[metric]) / (2 * 1.96)
        limit = _compute_metric_limit(metric, value, baseline_value, critical_value * standard_error, objectives)
        if limit is None:
            continue
        threshold, direction = limit
        status = CheckStatus.FAILED if direction * (value - threshold) < 0 else CheckStatus.PASSED
        results.append(_build_metric_result(metric, status, value, baseline_value, threshold))
    return results


def _compute_metric_limit(
    metric: str, value: float, baseline_value: float, noise: float, objectives: Mapping[str, float]
) -> tuple[float, float] | None:
    """Returns a metric's threshold, with 1 for a minimum or -1 for a maximum. Returns None if it is not checked."""
    if metric in ("mae", "rmse"):
        return (1 + _RELATIVE_ERROR_MARGIN) * baseline_value + noise, -1
    if metric == "ratio":
        max_deviation = abs(baseline_value - 1) + _RATIO_MARGIN + noise
        return (1 + max_deviation, -1) if value > 1 else (1 - max_deviation, 1)
    if metric == "xauc":
        return baseline_value - _XAUC_MARGIN - noise, 1
    if metric.startswith("auc_"):
        return baseline_value - _AUC_MARGIN - noise, 1
    if metric in objectives:
        margin = max(_BLEND_LEAD_TOLERANCE * abs(baseline_value - 0.5), _AUC_MARGIN)
        direction = objectives[metric]
        return baseline_value - direction * (margin + noise), direction
    return None


def _check_unpaired_ranking(
    candidate: Mapping[str, float], baseline: Mapping[str, float], objectives: Mapping[str, float]
) -> list[CheckResult]:
    lead_fractions = {"xauc": MIN_LEAD_FRACTION}
    if "score_xauc" in objectives:
        lead_fractions["score_xauc"] = 1 - _BLEND_LEAD_TOLERANCE
    failures = []
    for metric, lead_fraction in lead_fractions.items():
        if metric not in candidate or metric not in baseline:
            continue
        value, baseline_value = candidate[metric], baseline[metric]
        threshold = compute_min_xauc(baseline_value, baseline["rows"], candidate["rows"], lead_fraction)
        if value < threshold:
            failures.append(_build_metric_result(metric, CheckStatus.FAILED, value, baseline_value, threshold))
    return failures


def _check_unpaired_totals(candidate: Mapping[str, float], baseline: Mapping[str, float]) -> list[CheckResult]:
    """Checks the ratio of the predicted to the true total, and the mean prediction."""
    noise = 3 / math.sqrt(candidate["rows"]) + 3 / math.sqrt(baseline["rows"])
    failures = []
    log_ratio = math.log(candidate["ratio"])
    max_log_ratio = max(math.log(_MAX_TOTAL_RATIO), abs(math.log(baseline["ratio"]))) + noise
    if abs(log_ratio) > max_log_ratio:
        threshold = math.exp(math.copysign(max_log_ratio, log_ratio))
        failures.append(
            _build_metric_result("ratio", CheckStatus.FAILED, candidate["ratio"], baseline["ratio"], threshold)
        )
    if "mean" not in candidate or "mean" not in baseline:
        return failures
    log_mean_ratio = math.log(candidate["mean"] / baseline["mean"])
    max_log_mean_ratio = math.log(MAX_MEAN_RATIO) + noise
    if abs(log_mean_ratio) > max_log_mean_ratio:
        failure = CheckResult(
            check=CheckName.ACCURACY,
            status=CheckStatus.FAILED,
            subject="mean",
            observed=candidate["mean"],
            threshold=baseline["mean"] * math.exp(math.copysign(max_log_mean_ratio, log_mean_ratio)),
            message=f"mean predicted seconds {candidate['mean']:.3g} (was {baseline['mean']:.3g})",
        )
        failures.append(failure)
    return failures


def _build_metric_result(
    metric: str, status: CheckStatus, value: float, baseline_value: float, threshold: float | None = None
) -> CheckResult:
    name = "ratio of predicted to true total" if metric == "ratio" else format_metric_name(metric)
    return CheckResult(
        check=CheckName.ACCURACY,
        status=status,
        subject=metric,
        observed=value,
        threshold=threshold,
        message=f"{name} {format_metric_value(metric, value)} (was {format_metric_value(metric, baseline_value)})",
    )


def _format_score_formula(option: BlendOption) -> str:
    blend = as_blend(option)
    return format_blend_formula(dict(blend.terms), blend.kind) if blend else "seconds"
