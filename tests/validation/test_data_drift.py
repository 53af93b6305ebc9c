"""Tests which new rows and side tables the gate accepts."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.registry.support import DAY_MS, DAYS, VIDEOS, get_version_path, update_ranker
from tests.validation.support import assert_has_result, list_blocking_checks, run_gate
from tfwatchtime.data import read_log
from tfwatchtime.features.log_inspection import compute_max_gap_days
from tfwatchtime.models import Ranker
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.validation.checks.data_drift import DriftValidator, check_time_gap
from tfwatchtime.validation.result import CheckName, ValidationResult

pytestmark = pytest.mark.slow

NEW_DAY = DAYS[3]


@pytest.fixture(scope="module")
def serving():
    return Ranker.load(get_version_path(1))


def check_rows(state, rows, *side_tables):
    """Returns the failures of `side_tables` or else of `rows`, and the state that has accepted them as a reference."""
    validator = DriftValidator(state)
    log = read_log(rows, like=state.model.encoder, join=list(side_tables), valid=False)
    if side_tables:
        results = validator.check_side_tables(log)
    else:
        plays = log.select_splits("train")
        latest_time = state.model.encoder.get_feature_store().latest_time
        results = check_time_gap(state, compute_max_gap_days(plays, latest_time), plays.time_range[1])
        results += validator.check_plays(log, plays)
    metadata = dataclasses.replace(state.metadata, reference_statistics=validator.reference_statistics)
    return ValidationResult(results).failures, dataclasses.replace(state, metadata=metadata)


def list_failures(state, rows, *side_tables):
    failures, _ = check_rows(state, rows, *side_tables)
    return failures


#: By name: the rows, and the check, subject and message text of the expected failure.
INVALID_DAYS = {
    "zeroed": (
        NEW_DAY.eval("watch_time = watch_time * (index % 10 == 0)"),
        CheckName.TOTAL_WATCH_TIME,
        "watch_time",
        "times their total 'watch_time'",
    ),
    "a fifth zeroed": (
        NEW_DAY.eval("watch_time = watch_time * (index % 5 != 0)"),
        CheckName.ZERO_WATCH_TIME,
        "watch_time",
        "'watch_time' is 0 in",
    ),
    "all complete": (
        NEW_DAY.assign(watch_time=NEW_DAY.duration),
        CheckName.TOTAL_WATCH_TIME,
        "watch_time",
        "times their total",
    ),
    "capped": (
        NEW_DAY.assign(watch_time=NEW_DAY.watch_time.clip(upper=10)),
        CheckName.TOTAL_WATCH_TIME,
        "watch_time",
        "times their total",
    ),
    "misaligned": (
        NEW_DAY.assign(watch_time=NEW_DAY.watch_time.to_numpy()[::-1]),
        CheckName.LABEL_RANKING,
        "xauc",
        "XAUC",
    ),
    "one of two days": (
        pd.concat([NEW_DAY.eval("watch_time = watch_time / 1.5"), DAYS[4]]),
        CheckName.TOTAL_WATCH_TIME,
        "watch_time",
        "rows from 2026-01-04T00",
    ),
    "all liked": (NEW_DAY.assign(is_like=1), CheckName.TARGET_RATE, "is_like", "'is_like' is 1 in 100.0%"),
    "none liked": (NEW_DAY.assign(is_like=0), CheckName.TARGET_RATE, "is_like", "'is_like' is 1 in 0.0%"),
    "likes of other rows": (
        NEW_DAY.assign(is_like=NEW_DAY.is_like.to_numpy()[::-1]),
        CheckName.LABEL_RANKING,
        "auc_is_like",
        "ranks their 'is_like' with AUC",
    ),
    "missing users": (
        NEW_DAY.assign(user_id=NEW_DAY.user_id.where(NEW_DAY.index % 5 < 3)),
        CheckName.MISSING_VALUES,
        "user_id",
        "'user_id' is missing in 40%",
    ),
    "renamed users": (
        NEW_DAY.eval("user_id = user_id + 500"),
        CheckName.UNSEEN_VALUES,
        "user_id",
        "'user_id' has a value that is new to the model in 100%",
    ),
    "videos are 0": (
        NEW_DAY.assign(video_id=0),
        CheckName.DOMINANT_VALUE,
        "video_id",
        "'video_id' has the same value in 100%",
    ),
    "half are 0": (
        NEW_DAY.eval("video_id = video_id * (index % 2)"),
        CheckName.DOMINANT_VALUE,
        "video_id",
        "'video_id' has the same value in 5",
    ),
    "constant category": (
        NEW_DAY.assign(surface="home"),
        CheckName.DOMINANT_VALUE,
        "surface",
        "'surface' has the same value in 100%",
    ),
    "renamed category": (
        NEW_DAY.assign(surface=NEW_DAY.surface.str.upper()),
        CheckName.UNSEEN_VALUES,
        "surface",
        "'surface' has a value that is new",
    ),
    "shifted": (NEW_DAY.eval("speed = speed + 40"), CheckName.MEDIAN, "speed", "'speed' has the median 60"),
    "scaled down": (NEW_DAY.eval("speed = speed / 1000"), CheckName.MAGNITUDE, "speed", "'speed' is typically 0.02"),
    "future timestamps": (
        NEW_DAY.eval(f"time_ms = time_ms + {40 * DAY_MS}"),
        CheckName.TIME_GAP,
        "time_ms",
        "'time_ms' jumps ahead to 2026-02-13",
    ),
    "some future timestamps": (
        NEW_DAY.eval(f"time_ms = time_ms + index % 2 * {20 * DAY_MS}"),
        CheckName.TIME_GAP,
        "time_ms",
        "gap of 19 days without",
    ),
}


@pytest.mark.parametrize("name", INVALID_DAYS)
def test_invalid_day_fails_the_expected_check(serving, name):
    rows, *expected = INVALID_DAYS[name]
    assert_has_result(list_failures(serving.get_state(), rows), *expected)


def test_failure_holds_the_observed_value_and_its_threshold(serving):
    (failure,) = list_failures(serving.get_state(), NEW_DAY.assign(speed=NEW_DAY.speed.where(NEW_DAY.index % 2 == 0)))
    assert failure.check == CheckName.MISSING_VALUES
    assert failure.observed == pytest.approx(0.5, abs=0.001)
    assert failure.threshold == pytest.approx(0.3 + 3 / len(NEW_DAY) ** 0.5, abs=0.001)


VALID_ROWS = {
    "a day": NEW_DAY,
    "four days": pd.concat(DAYS[3:]),
    "after three missing days": DAYS[6],
    "one hour": NEW_DAY[NEW_DAY.hour == 0],
    "one row": NEW_DAY[:1],
    "one user's session": NEW_DAY[NEW_DAY.user_id == NEW_DAY.user_id[0]][:15],
    "longer plays": NEW_DAY.eval("watch_time = watch_time * 1.15"),
    "outlier timestamps": NEW_DAY.eval(f"time_ms = time_ms + (index < 3) * {400 * DAY_MS}"),
}


@pytest.mark.parametrize("name", VALID_ROWS)
def test_valid_rows_pass(serving, name):
    assert list_failures(serving.get_state(), VALID_ROWS[name]) == []


@pytest.mark.parametrize(
    "name", ["all complete", "misaligned", "all liked", "missing users", "videos are 0", "shifted"]
)
def test_forced_change_is_accepted_for_as_long_as_it_lasts(serving, name):
    rows, state = INVALID_DAYS[name][0], serving.get_state()
    has_failed = []
    for day in (rows, rows, rows, NEW_DAY, rows):
        failures, state = check_rows(state, day)
        has_failed.append(bool(failures))
    assert has_failed == [True, False, False, False, True]


def test_total_watch_time_may_drift_slowly(serving):
    state = serving.get_state()
    for step in range(1, 5):
        failures, state = check_rows(state, NEW_DAY.eval(f"watch_time = watch_time * {1.2**step}"))
        assert not failures


def test_ranking_may_not_degrade_slowly(serving):
    state = serving.get_state()
    for step in range(1, 5):
        is_unchanged = NEW_DAY.index % 10 >= step
        watch_time = NEW_DAY.watch_time.where(is_unchanged, NEW_DAY.watch_time[::-1].values)
        failures, state = check_rows(state, NEW_DAY.assign(watch_time=watch_time))
        if failures:
            break
    assert_has_result(failures, CheckName.LABEL_RANKING, "xauc", "XAUC")


@pytest.mark.parametrize(
    "table",
    [VIDEOS, VIDEOS.eval("video_id = video_id + 60").assign(megabytes=0.0)],
    ids=["unchanged", "new videos start at 0"],
)
def test_valid_side_table_passes(serving, table):
    assert not list_failures(serving.get_state(), NEW_DAY, table)


@pytest.mark.parametrize(
    ("table", "check", "text"),
    [
        (VIDEOS.eval("megabytes = megabytes * 1024"), CheckName.MAGNITUDE, "'video_id.megabytes' is typically"),
        (VIDEOS.eval("megabytes = megabytes / 60"), CheckName.MAGNITUDE, "'video_id.megabytes' is typically"),
        (VIDEOS.assign(megabytes=np.nan), CheckName.MISSING_VALUES, "'video_id.megabytes' is missing in 100%"),
        (
            VIDEOS.eval("video_id = video_id + 60").eval("megabytes = megabytes * 1024"),
            CheckName.MAGNITUDE,
            "check its unit",
        ),
    ],
    ids=["kilobytes", "smaller", "empty", "new videos in kilobytes"],
)
def test_invalid_side_table_fails_the_expected_check(serving, table, check, text):
    assert_has_result(list_failures(serving.get_state(), NEW_DAY, table), check, "video_id.megabytes", text)


def test_side_table_that_is_passed_with_seen_plays_is_checked():
    ranker = update_ranker(Ranker.load(get_version_path(2)), NEW_DAY, VIDEOS.eval("megabytes = megabytes * 1024"))
    assert_has_result(
        list_blocking_checks(ranker), CheckName.MAGNITUDE, "video_id.megabytes", "'video_id.megabytes' is typically"
    )


def test_seen_rows_do_not_mask_an_invalid_day():
    ranker = update_ranker(Ranker.load(get_version_path(1)), [*DAYS[:3], NEW_DAY.eval("watch_time = watch_time / 2")])
    assert run_gate(ranker).latest_label_statistics["rows"] == len(NEW_DAY)
    assert_has_result(list_blocking_checks(ranker), CheckName.TOTAL_WATCH_TIME, "watch_time", "times their total")


@pytest.mark.parametrize("time", [False, "date"])
def test_invalid_file_is_detected_without_precise_timestamps(time):
    days = [day.assign(date=pd.to_datetime(day.time_ms, unit="ms").dt.date) for day in DAYS]
    state = Ranker(epochs=2, layers=(8,)).fit(read_log(days[:2], unit="s", time=time)).get_state()
    later_days = days[3:5] if time else []
    assert not list_failures(state, [days[2], *later_days])
    assert list_failures(state, [days[2].eval("watch_time = watch_time * 0.6"), *later_days])


def test_ids_that_increase_with_time_are_checked():
    plays = wt.data.simulate(12_000, users=100, items=600, days=12, lifetime=2)
    state = Ranker(epochs=1, layers=(4,)).fit(read_log(plays[:11_000], unit="s")).get_state()
    assert "video_id" in state.metadata.reference_statistics.time_correlated_columns
    assert not list_failures(state, plays[11_000:])
    failures = list_failures(state, plays[11_000:].assign(video_id=0))
    assert_has_result(failures, CheckName.DOMINANT_VALUE, "video_id", "'video_id' has the same value")


def test_model_without_reference_statistics_rejects_constant_ids(serving):
    state = dataclasses.replace(serving.get_state(), metadata=TrainingMetadata())
    assert not list_failures(state, NEW_DAY)
    failures = list_failures(state, NEW_DAY.assign(video_id=0))
    assert_has_result(failures, CheckName.DOMINANT_VALUE, "video_id", "'video_id' has the same")
