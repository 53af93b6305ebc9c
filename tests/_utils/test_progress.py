"""Progress messages go to the logger `tfwatchtime`, and estimates hold their values."""

import itertools
import logging
import pickle
from types import SimpleNamespace

from tfwatchtime._utils import progress


def test_default_callback_logs_the_literal_message_at_info(caplog):
    with caplog.at_level(logging.INFO, "tfwatchtime"):
        progress.log_progress("100%s of {rows}")
    assert caplog.record_tuples == [("tfwatchtime", logging.INFO, "100%s of {rows}")]


def test_estimates_exclude_the_time_of_the_first_item(monkeypatch):
    clock = itertools.count(100, 3)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    estimates = []
    assert list(progress.iterate_with_progress("abcd", 4, "Reading", estimates.append)) == list("abcd")
    assert estimates == ["Reading: 50%, about 0:06 left", "Reading: 75%, about 0:03 left"]
    assert [estimate.remaining_seconds for estimate in estimates] == [6, 3]


def test_pickled_estimate_keeps_its_values():
    estimate = progress.ProgressEstimate("Reading", 0.5, 6)
    assert vars(pickle.loads(pickle.dumps(estimate))) == vars(estimate)
