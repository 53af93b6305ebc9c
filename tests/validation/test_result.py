"""Tests how check results become the gate's status, report and errors."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tfwatchtime.validation.result import (
    CheckName,
    CheckResult,
    CheckStatus,
    ConflictError,
    GateError,
    ValidationResult,
    add_context,
    format_sentences,
)

PASSED = CheckResult(check=CheckName.NEW_ROWS, status=CheckStatus.PASSED, message="Passed.")
FAILED = CheckResult(check=CheckName.TIME_GAP, status=CheckStatus.FAILED, message="Failed.")
CONFLICT = CheckResult(check=CheckName.HISTORY, status=CheckStatus.CONFLICT, message="Conflict.")


@pytest.mark.parametrize(
    ("checks", "force", "expected"),
    [
        ([PASSED], True, {"result": "passed", "failed": [], "notes": ["Passed."]}),
        ([CONFLICT], False, {"result": "behind", "failed": ["Conflict."], "notes": []}),
        ([CONFLICT, FAILED], False, {"result": "rejected", "failed": ["Failed.", "Conflict."], "notes": []}),
        ([FAILED, PASSED], True, {"result": "forced", "failed": ["Failed."], "notes": ["Passed."]}),
    ],
)
def test_stored_report_is_derived_from_the_results(checks, force, expected):
    stored = ValidationResult(checks).build_report(force=force).to_stored()
    assert stored == expected
    assert type(stored["result"]) is str


@pytest.mark.parametrize(("checks", "error_class"), [([CONFLICT], ConflictError), ([CONFLICT, FAILED], GateError)])
def test_error_is_a_conflict_only_if_no_check_failed(checks, error_class):
    assert type(ValidationResult(checks).build_error(None)) is error_class


def test_error_keeps_its_results_when_pickled():
    error = pickle.loads(pickle.dumps(ValidationResult([PASSED, FAILED]).build_error(Path("rejected"))))
    assert error.checks == (PASSED, FAILED)
    assert str(error) == "Failed. The unpublished model is saved in rejected."


def test_results_with_one_context_form_a_sentence_of_the_first_three():
    results = [FAILED.model_copy(update={"message": message}) for message in "abcd"]
    assert format_sentences([*add_context(results, "Invalid"), FAILED]) == ["Invalid: a; b; c; and 1 more.", "Failed."]


def test_result_with_numpy_values_and_nan_is_valid_json():
    result = CheckResult(
        check=CheckName.ACCURACY, status=CheckStatus.PASSED, observed=np.float32(0.5), threshold=np.nan, message=""
    )
    content = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert content.items() >= {"check": "accuracy", "status": "passed", "observed": 0.5, "threshold": None}.items()
