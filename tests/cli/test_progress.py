"""Progress messages on standard error, with and without a terminal."""

import logging
import re
import sys

import pytest

from tfwatchtime._utils.progress import LOGGER, ProgressEstimate, log_progress
from tfwatchtime.cli.progress import show_progress

MARKUP_TEXT = "[/bold] 100% [red]:smile:"


@pytest.fixture
def report_progress(capsys):
    """Returns a function that logs a message, an estimate and another message, and returns standard error."""

    def log_messages():
        with show_progress():
            log_progress(MARKUP_TEXT)
            log_progress(ProgressEstimate(MARKUP_TEXT, 0.25, 75))
            log_progress("Exporting")
        return capsys.readouterr().err

    return log_messages


def test_plain_output_has_timestamps_and_omits_an_early_estimate(report_progress):
    lines = [re.fullmatch(r"\[0:\d\d\] (.*)", line)[1] for line in report_progress().splitlines()]
    assert lines == [MARKUP_TEXT, "Exporting"]


def test_terminal_shows_a_bar_with_the_literal_label_and_the_remaining_time(report_progress, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    output = report_progress()
    assert re.search(rf"{re.escape(MARKUP_TEXT)} .*25%.*about 1:15 left", output)
    assert output.endswith("] Exporting\n")


def test_logger_is_restored_after_the_block(report_progress):
    report_progress()
    assert (LOGGER.handlers, LOGGER.level, LOGGER.propagate) == ([], logging.NOTSET, True)
