"""Checks that a model predicts the labels of new rows about as well as in at least one set of reference statistics."""

import math
from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from tfwatchtime.ranking.dataset_statistics import DatasetStatistics, Statistics
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus

# Each threshold applies in addition to an allowance for sampling noise.
_MAX_TOTAL_RATIO = 1.25
_MAX_TARGET_RATE_RATIO = 2.0
_MAX_ZERO_FRACTION_CHANGE = 0.15
#: The maximum ratio between the mean watch times of different rows.
MAX_MEAN_RATIO = 1.5
#: With fewer rows, one long play can dominate the total.
_MIN_ROWS_FOR_TOTAL_CHECK = 30
#: The fraction of XAUC's lead over 0.5 that must remain.
MIN_LEAD_FRACTION = 0.8
#: The same fraction for a stale history, and for a target's AUC.
_RELAXED_MIN_LEAD_FRACTION = 0.5
#: XAUC's standard error, multiplied by the square root of the row count.
XAUC_STANDARD_ERROR_SCALE = 0.35


class LabelValidator:
    """Compares label statistics with a baseline's references, and with a model that predicts every total exactly.

    Each `check_*` method returns only failures.
    """

    def __init__(self, baseline: RankerState, references: list[DatasetStatistics]) -> None:
        bin_counts = np.asarray(baseline.model.head.table.counts)
        ideal = {"ratio": 1.0, "zeros": float(bin_counts[:, 0].sum() / bin_counts.sum())}
        ideal |= {f"ratio_{name}": 1.0 for name in baseline.model.targets}
        self._references = [ideal, *(reference.labels for reference in references)]
        self._label_name = baseline.model.encoder.layout.columns.watch_time or "watch time"

    def check_total_watch_time(
        self, statistics: Statistics, watch_time: np.ndarray, predicted_seconds: np.ndarray
    ) -> list[CheckResult]:
        """Checks the ratio of the predicted to the true total watch time, and the fraction of 0 s plays."""
        if statistics["rows"] < _MIN_ROWS_FOR_TOTAL_CHECK:
            return []
        ratio = statistics["ratio"]
        relative_spread = np.std(watch_time * ratio - predicted_seconds) / predicted_seconds.mean()
        noise = np.clip(relative_spread, 1, 3) / math.sqrt(statistics["rows"])
        max_log_ratio = math.log(_MAX_TOTAL_RATIO) + 3 * noise
        reference_ratios = self._list_reference_values("ratio")
        failures = []
        if all(abs(math.log(ratio / reference)) > max_log_ratio for reference in reference_ratios):
            expected = reference_ratios[-1]
            threshold = _compute_ratio_threshold(ratio, expected, max_log_ratio)
            message = (
                f"the model predicts {ratio:.3g} times their total {self._label_name!r} (expected about {expected:.2f})"
            )
            failures.append(_build_failure(CheckName.TOTAL_WATCH_TIME, self._label_name, ratio, threshold, message))
        return failures + self._check_zero_fraction(statistics)

    def check_mean_watch_time(self, statistics: Statistics) -> list[CheckResult]:
        """Replaces `check_total_watch_time` for rows without predictions, whose mix of videos may differ."""
        if statistics["rows"] < _MIN_ROWS_FOR_TOTAL_CHECK:
            return []
        mean = statistics["mean"]
        max_log_ratio = math.log(MAX_MEAN_RATIO) + 6 / math.sqrt(statistics["rows"])
        reference_means = self._list_reference_values("mean")
        log_ratios = [math.log(max(mean, 1e-9) / reference) for reference in reference_means if reference]
        failures = []
        if reference_means and all(abs(log_ratio) > max_log_ratio for log_ratio in log_ratios):
            expected = reference_means[-1]
            threshold = _compute_ratio_threshold(mean, expected, max_log_ratio)
            message = f"their mean {self._label_name!r} is {mean:.3g} s (expected about {expected:.3g} s)"
            failures.append(_build_failure(CheckName.MEAN_WATCH_TIME, self._label_name, mean, threshold, message))
        return failures + self._check_zero_fraction(statistics)

    def check_ranking(self, statistics: Statistics, *, is_stale: bool) -> list[CheckResult]:
        """Checks XAUC and each target's AUC, with the metric as the subject.

        A stale history covers fewer videos, so it has a lower threshold.
        """
        failures = []
        for metric in _list_ranking_metrics(statistics):
            references = [reference for reference in self._references if metric in reference]
            if not references:
                continue
            lead_fraction = MIN_LEAD_FRACTION if metric == "xauc" and not is_stale else _RELAXED_MIN_LEAD_FRACTION
            count_key = _get_row_count_key(metric)
            threshold = min(
                compute_min_xauc(reference[metric], reference[count_key], statistics[count_key], lead_fraction)
                for reference in references
            )
            observed = statistics[metric]
            if observed < threshold:
                label = self._label_name if metric == "xauc" else metric.removeprefix("auc_")
                metric_name = "XAUC" if metric == "xauc" else "AUC"
                message = (
                    f"the model ranks their {label!r} with {metric_name} {observed:.3f} "
                    f"(expected about {references[0][metric]:.3f}, and at least {threshold:.3f})"
                )
                failures.append(_build_failure(CheckName.LABEL_RANKING, metric, observed, threshold, message))
        return failures

    def check_target_rates(self, targets: Mapping[str, np.ndarray], outputs: pd.DataFrame) -> list[CheckResult]:
        """Checks each target's positive rate against its predicted rate."""
        failures = []
        for name, labels in targets.items():
            is_labeled = np.isfinite(labels)
            positive_count = labels[is_labeled].sum()
            predicted_count = outputs[f"p_{name}"][is_labeled].sum()
            expected_counts = [predicted_count / ratio for ratio in self._list_reference_values(f"ratio_{name}")]
            if all(_is_count_mismatch(positive_count, expected_count) for expected_count in expected_counts):
                row_count = is_labeled.sum()
                rate, predicted_rate = positive_count / row_count, predicted_count / row_count
                threshold = _compute_count_threshold(positive_count, expected_counts[-1]) / row_count
                message = f"{name!r} is 1 in {rate:.1%} of them, but the model predicts {predicted_rate:.1%}"
                failures.append(_build_failure(CheckName.TARGET_RATE, name, rate, threshold, message))
        return failures

    def compute_next_reference(self, statistics: Statistics, failed_metrics: Container[str | None]) -> Statistics:
        """Returns the reference statistics for later rows.

        The reference for XAUC or an AUC decreases only if it is in `failed_metrics`; otherwise it could decrease a
        little each day. It increases to the lower confidence bound of the new value.
        """
        next_reference = dict(statistics)
        for metric in _list_ranking_metrics(statistics):
            reference_values = self._list_reference_values(metric)
            if reference_values and metric not in failed_metrics:
                count_key = _get_row_count_key(metric)
                lower_bound = statistics[metric] - 3 * XAUC_STANDARD_ERROR_SCALE / math.sqrt(statistics[count_key])
                next_reference[metric] = max(min(reference_values), lower_bound)
                next_reference[count_key] = max(self._list_reference_values(count_key))
        return next_reference

    def _check_zero_fraction(self, statistics: Statistics) -> list[CheckResult]:
        fraction = statistics["zeros"]
        max_change = _MAX_ZERO_FRACTION_CHANGE + 1.5 / math.sqrt(statistics["rows"])
        reference_fractions = self._list_reference_values("zeros")
        if not all(abs(fraction - reference) > max_change for reference in reference_fractions):
            return []
        expected = reference_fractions[-1]
        threshold = expected + math.copysign(max_change, fraction - expected)
        message = f"{self._label_name!r} is 0 in {fraction:.0%} of them (expected about {expected:.0%})"
        return [_build_failure(CheckName.ZERO_WATCH_TIME, self._label_name, fraction, threshold, message)]

    def _list_reference_values(self, name: str) -> list[float]:
        return [reference[name] for reference in self._references if name in reference]


def compute_min_xauc(
    reference_xauc: float, reference_row_count: float, row_count: float, lead_fraction: float
) -> float:
    """Returns the lowest accepted XAUC: `lead_fraction` of the reference's lead over 0.5, minus 3 standard errors."""
    standard_error = XAUC_STANDARD_ERROR_SCALE * math.sqrt(1 / row_count + 1 / reference_row_count)
    return 0.5 + lead_fraction * (reference_xauc - 0.5) - 3 * standard_error


def _build_failure(check: CheckName, subject: str, observed: float, threshold: float, message: str) -> CheckResult:
    return CheckResult(
        check=check, status=CheckStatus.FAILED, subject=subject, observed=observed, threshold=threshold, message=message
    )


def _compute_ratio_threshold(observed: float, expected: float, max_log_ratio: float) -> float:
    """Returns the end of the accepted range around `expected` that is on the side of `observed`."""
    return expected * math.exp(math.copysign(max_log_ratio, observed - expected))


def _list_ranking_metrics(statistics: Statistics) -> list[str]:
    return [name for name in statistics if name == "xauc" or name.startswith("auc_")]


def _get_row_count_key(metric: str) -> str:
    return "rows" if metric == "xauc" else f"rows_of_{metric}"


def _is_count_mismatch(observed_count: float, expected_count: float) -> bool:
    smaller, larger = sorted((observed_count, expected_count))
    return larger > _MAX_TARGET_RATE_RATIO * smaller + 5 * math.sqrt(larger)


def _compute_count_threshold(observed_count: float, expected_count: float) -> float:
    """Returns the bound that `observed_count` has crossed in `_is_count_mismatch`."""
    if observed_count > expected_count:
        return _MAX_TARGET_RATE_RATIO * expected_count + 5 * math.sqrt(observed_count)
    return (expected_count - 5 * math.sqrt(expected_count)) / _MAX_TARGET_RATE_RATIO
