"""Checks that a column's new statistics are close to at least one set of reference statistics.

Each threshold widens as the row count falls, so that an hour with little traffic passes.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tfwatchtime.ranking.dataset_statistics import DatasetStatistics, Statistics
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus

#: The maximum increase in the fraction of rows that have no value, or that have the most common value.
_MAX_FRACTION_INCREASE = 0.3
#: A column that is not an id may be skewed on one day, so it fails only if it has also become nearly constant.
_NEAR_CONSTANT_FRACTION = 0.98
_MAX_MEDIAN_SHIFT_STDDEVS = 2.0
#: The ratio between typical magnitudes that indicates another unit. A table of a few new videos needs a larger one.
_UNIT_CHANGE_FACTOR = 8.0
_PARTIAL_TABLE_UNIT_FACTOR = 50.0
_MAX_UNSEEN_FRACTION = 0.9
_MAX_REFERENCE_UNSEEN_FRACTION = 0.5
#: Fewer rows may all belong to one session.
_MIN_ROWS_FOR_ID_CHECKS = 100
#: The reference for a model that did not store this statistic. Very few logs have one id in more of their rows.
_DEFAULT_TOP_ID_FRACTION = 0.5


class _Violation(NamedTuple):
    """A statistic that has crossed its threshold. `description` is a predicate that follows the column's name."""

    check: CheckName
    observed: float
    threshold: float
    description: str


#: Compares a column's new statistics with its reference statistics.
_DriftRule = Callable[[Statistics, Statistics], _Violation | None]


def check_columns(
    baseline: RankerState, references: list[DatasetStatistics], columns: Mapping[str, Statistics]
) -> list[CheckResult]:
    """Returns a failure for each of `columns` that has drifted from all `references`."""
    schema = baseline.model.encoder.schema
    failures = []
    for name, statistics in columns.items():
        rules: dict[str, _DriftRule] = {"missing": _detect_missing_rate_increase}
        column_references = _list_column_references(name, references)
        if name in (schema.user, schema.item):
            rules |= {"top": _detect_dominant_id, "unseen": _detect_unseen_values}
            if not any("top" in reference for reference in column_references):
                column_references.append({"top": _DEFAULT_TOP_ID_FRACTION})
        elif (
            name not in baseline.metadata.reference_statistics.time_correlated_columns
            and name not in baseline.model.targets
        ):
            rules |= {
                "top": _detect_constant_column,
                "size": _detect_unit_change,
                "median": _detect_median_shift,
                "unseen": _detect_unseen_values,
            }
        failures += _apply_drift_rules(name, statistics, column_references, rules)
    return failures


def check_partial_table_columns(
    baseline: RankerState, references: list[DatasetStatistics], columns: Mapping[str, Statistics]
) -> list[CheckResult]:
    """Checks the magnitudes in a side table of a few ids. New videos have small counts, but normal durations."""
    schema = baseline.model.encoder.schema
    duration_columns = [f"{side.key}.{schema.duration}" for side in schema.sides]
    failures = []
    for name, statistics in columns.items():
        rule = _detect_unit_change if name in duration_columns else _detect_magnitude_increase
        failures += _apply_drift_rules(name, statistics, _list_column_references(name, references), {"size": rule})
    return failures


def _list_column_references(name: str, references: list[DatasetStatistics]) -> list[Statistics]:
    return [reference.columns[name] for reference in references if name in reference.columns]


def _apply_drift_rules(
    name: str, statistics: Statistics, references: list[Statistics], rules: Mapping[str, _DriftRule]
) -> list[CheckResult]:
    """Returns a failure for the first rule that is violated against every reference with that rule's statistic."""
    for statistic_name, rule in rules.items():
        if statistic_name not in statistics:
            continue
        violations = [rule(statistics, reference) for reference in references if statistic_name in reference]
        latest_violation = violations[-1] if violations else None
        if latest_violation and all(violations):
            failure = CheckResult(
                check=latest_violation.check,
                status=CheckStatus.FAILED,
                subject=name,
                observed=latest_violation.observed,
                threshold=latest_violation.threshold,
                message=f"{name!r} {latest_violation.description}",
            )
            return [failure]
    return []


def _detect_missing_rate_increase(statistics: Statistics, reference: Statistics) -> _Violation | None:
    observed, expected = statistics["missing"], reference["missing"]
    threshold = _compute_max_fraction(expected, statistics["rows"])
    if observed > threshold:
        description = f"is missing in {observed:.0%} of the rows (expected about {expected:.0%})"
        return _Violation(CheckName.MISSING_VALUES, observed, threshold, description)
    return None


def _detect_dominant_value(statistics: Statistics, reference: Statistics) -> _Violation | None:
    observed, expected = statistics["top"], reference["top"]
    threshold = _compute_max_fraction(expected, statistics["rows"])
    if observed > threshold:
        description = f"has the same value in {observed:.0%} of the rows (expected about {expected:.0%})"
        return _Violation(CheckName.DOMINANT_VALUE, observed, threshold, description)
    return None


def _compute_max_fraction(reference_fraction: float, row_count: float) -> float:
    return reference_fraction + _MAX_FRACTION_INCREASE + 3 / math.sqrt(row_count)


def _detect_dominant_id(statistics: Statistics, reference: Statistics) -> _Violation | None:
    if statistics["rows"] < _MIN_ROWS_FOR_ID_CHECKS:
        return None
    return _detect_dominant_value(statistics, reference)


def _detect_constant_column(statistics: Statistics, reference: Statistics) -> _Violation | None:
    is_near_constant = statistics["top"] >= _NEAR_CONSTANT_FRACTION * (1 - statistics["missing"])
    return _detect_dominant_value(statistics, reference) if is_near_constant else None


def _detect_unit_change(
    statistics: Statistics, reference: Statistics, factor: float = _UNIT_CHANGE_FACTOR
) -> _Violation | None:
    noise = reference["size_spread"] * math.sqrt(1 / statistics["nonzero"] + 1 / reference["nonzero"])
    max_log_shift = math.log(factor) + 4 * noise
    log_shift = statistics["size"] - reference["size"]
    if abs(log_shift) > max_log_shift:
        observed, expected = math.exp(statistics["size"]), math.exp(reference["size"])
        threshold = math.exp(reference["size"] + math.copysign(max_log_shift, log_shift))
        description = f"is typically {observed:.3g} (expected about {expected:.3g}), so check its unit"
        return _Violation(CheckName.MAGNITUDE, observed, threshold, description)
    return None


def _detect_magnitude_increase(statistics: Statistics, reference: Statistics) -> _Violation | None:
    has_increased = statistics["size"] > reference["size"]
    return _detect_unit_change(statistics, reference, _PARTIAL_TABLE_UNIT_FACTOR) if has_increased else None


def _detect_median_shift(statistics: Statistics, reference: Statistics) -> _Violation | None:
    observed, expected = statistics["median"], reference["median"]
    shift = observed - expected
    value_count = statistics["rows"] * (1 - statistics["missing"])
    max_shift = reference["spread"] * (_MAX_MEDIAN_SHIFT_STDDEVS + 20 / math.sqrt(value_count))
    if abs(shift) <= max_shift:
        return None
    distance = ""
    if reference["spread"]:
        distance = f", which is {abs(shift) / reference['spread']:.3g} standard deviations away"
    description = f"has the median {observed:.3g} (expected about {expected:.3g}{distance})"
    return _Violation(CheckName.MEDIAN, observed, expected + math.copysign(max_shift, shift), description)


def _detect_unseen_values(statistics: Statistics, reference: Statistics) -> _Violation | None:
    observed, expected = statistics["unseen"], reference["unseen"]
    has_enough_rows = statistics["rows"] >= _MIN_ROWS_FOR_ID_CHECKS
    if has_enough_rows and observed > _MAX_UNSEEN_FRACTION and expected < _MAX_REFERENCE_UNSEEN_FRACTION:
        description = (
            f"has a value that is new to the model in {observed:.0%} of the rows (expected about {expected:.0%})"
        )
        return _Violation(CheckName.UNSEEN_VALUES, observed, _MAX_UNSEEN_FRACTION, description)
    return None
