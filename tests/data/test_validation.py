"""Dropping invalid rows, and checking units."""

import numpy as np
import pytest

import tfwatchtime as wt
from tests.data.support import CLEAN_CSV, TIMED_PLAYS, assert_clean_rows, read_content, summarize_diagnostics
from tfwatchtime.data import read_log
from tfwatchtime.data.diagnostics import DiagnosticCode


def test_few_invalid_rows_are_dropped_and_located(tmp_path):
    log = read_content(tmp_path, CLEAN_CSV + "1,v1,2026-01-01,20,NA\n1,v1,2026-01-01,20,-3\n")
    assert_clean_rows(log)
    diagnostic = log.diagnostics[0]
    assert (diagnostic.code, diagnostic.column) == (DiagnosticCode.INVALID_WATCH_TIME, "watch_time")
    assert diagnostic.row_count == 2
    assert "2 of 62 train rows" in diagnostic.message
    assert "log.csv, row 61" in diagnostic.message


def test_row_without_duration_is_kept(tmp_path):
    log = read_content(tmp_path, CLEAN_CSV + "1,v1,2026-01-01,NA,3\n")
    assert np.isnan(log.arrays("train")[0]["duration"][-1])
    assert summarize_diagnostics(log)[-1] == (DiagnosticCode.UNKNOWN_DURATION, "duration", 1)


def test_log_of_mostly_short_previews_passes_the_unit_checks():
    rng = np.random.default_rng(0)
    previews = np.where(rng.random(900) < 0.95, rng.uniform(1, 15, 900), rng.uniform(0, 3600, 900))
    assert read_log(TIMED_PLAYS.assign(duration=3600, watch_time=previews), unit="s").rows["train"] == 810


def test_unit_check_covers_every_file_and_names_its_override(tmp_path):
    TIMED_PLAYS[:880].to_csv(tmp_path / "a.csv")
    TIMED_PLAYS[880:].eval("watch_time = watch_time * 1000").to_csv(tmp_path / "b.csv")
    with pytest.raises(wt.InputError, match=r"b.csv. Check the units .* skip_checks=True"):
        read_log(tmp_path, unit="s")
    assert sum(read_log(tmp_path, unit="s", skip_checks=True).rows.values()) == 900


def test_row_without_time_is_dropped(tmp_path):
    log = read_content(tmp_path, CLEAN_CSV + "1,v1,,20,3\n")
    assert_clean_rows(log)
    assert summarize_diagnostics(log)[0] == (DiagnosticCode.MISSING_TIME, "when", 1)
