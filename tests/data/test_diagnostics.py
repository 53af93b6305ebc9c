"""The records of what the reader dropped or decided."""

import pydantic
import pytest

from tests.data.support import CLEAN_CSV, read_content
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode


@pytest.fixture
def log(tmp_path):
    """A log with one invalid watch time and one unknown duration."""
    return read_content(tmp_path, CLEAN_CSV + "1,v1,2026-01-01,20,NA\n1,v1,2026-01-01,NA,3\n")


def test_notes_are_the_messages_of_the_diagnostics(log):
    assert len(log.notes) == 3
    assert log.notes == [diagnostic.message for diagnostic in log.diagnostics]


def test_only_dropped_data_is_an_exclusion(log):
    assert [(diagnostic.code, diagnostic.is_exclusion) for diagnostic in log.diagnostics] == [
        (DiagnosticCode.INVALID_WATCH_TIME, True),
        (DiagnosticCode.TEMPORAL_SPLIT, False),
        (DiagnosticCode.UNKNOWN_DURATION, False),
    ]


def test_rebuilding_the_validation_split_repeats_no_diagnostic(log):
    assert log.rebuild_validation_split().diagnostics == log.diagnostics


def test_diagnostic_round_trips_through_json(log):
    diagnostic = log.diagnostics[0]
    assert diagnostic.model_dump(mode="json")["code"] == "invalid_watch_time"
    assert Diagnostic.model_validate_json(diagnostic.model_dump_json()) == diagnostic


def test_diagnostic_is_immutable(log):
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        log.diagnostics[0].row_count = 0
