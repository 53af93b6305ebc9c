"""Distinguishing duplicate rows from separate plays with equal values."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.data.support import PLAYS, TIMED_PLAYS, TIMES, UNTIMED_PLAYS, read_features, summarize_diagnostics
from tfwatchtime.data import read_log
from tfwatchtime.data.diagnostics import DiagnosticCode


@pytest.mark.parametrize("timed", [True, False])
def test_duplicates_are_counted_and_never_in_two_splits(timed):
    frame = wt.data.simulate(500).drop(columns=[] if timed else ["time_ms"]).query("watch_time > 0")
    log = read_log([frame, frame], unit="s", test=True)
    splits = [set(zip(log.arrays(split)[0]["user_id"], log.arrays(split)[1], strict=True)) for split in log.rows]
    assert sum(map(len, splits)) == len(set.union(*splits)) == len(frame)
    assert sum(log.rows.values()) == len(frame) * (1 if timed else 2)
    code = DiagnosticCode.DUPLICATES_DROPPED if timed else DiagnosticCode.DUPLICATES_KEPT
    assert (code, None, len(frame)) in summarize_diagnostics(log)


@pytest.mark.parametrize("time", [{}, {"date": TIMES.dt.date}], ids=["no time", "days"])
def test_equal_rows_are_separate_plays_without_a_fine_time(time):
    frame = UNTIMED_PLAYS.assign(
        user_id=UNTIMED_PLAYS.user_id % 2, watch_time=UNTIMED_PLAYS.watch_time.round().clip(upper=3), **time
    )
    assert sum(read_log(frame, unit="s", skip_checks=True).rows.values()) == 900
    assert read_log(frame[:600], valid=frame[600:], unit="s").rows == {"train": 600, "valid": 300}


def test_event_in_both_files_is_dropped_from_the_validation_split():
    log = read_log(TIMED_PLAYS[:600], valid=TIMED_PLAYS[550:], unit="s")
    assert log.rows == {"train": 600, "valid": 300}
    assert summarize_diagnostics(log) == [(DiagnosticCode.CROSS_SPLIT_DUPLICATES, None, 50)]


def test_duplicates_that_differ_in_a_target_are_rejected():
    rows = PLAYS.loc[PLAYS.index.repeat(3)].assign(like=[0, 1, 0] * 300)
    with pytest.raises(wt.InputError, match="with a different 'like'"):
        read_features(rows, targets="like")


def test_equal_plays_of_unknown_users_are_all_kept():
    rows = pd.DataFrame({"video_id": [1, 2] * 100, "watch_time": [0, 0, 3, 5] * 50, "timestamp": 1_767_225_601})
    assert read_features(rows)[0].rows == {"train": 200}


def test_exploded_rows_are_one_play_if_the_tag_is_not_a_feature():
    rows = PLAYS.loc[PLAYS.index.repeat(1 + PLAYS.video_id % 4)]
    np.testing.assert_equal(read_features(rows)[0].arrays("train"), read_features(PLAYS)[0].arrays("train"))


def test_few_duplicates_are_kept_in_file_order():
    rows = pd.concat([PLAYS, PLAYS[:5]])
    assert read_features(rows)[1]["user_id"].tolist() == rows.user_id.tolist()


def test_exploded_rows_are_rejected():
    rows = PLAYS.loc[PLAYS.index.repeat(3)].assign(tag=["a", "b", "c"] * 300)
    with pytest.raises(wt.InputError, match="600 of 900 rows repeat another row's play, with a different 'tag'"):
        read_features(rows, features="tag")


def test_exploded_rows_are_rejected_without_a_time():
    rows = PLAYS.loc[PLAYS.index.repeat(3)].assign(tag=["a", "b", "c"] * 300).drop(columns="time_ms")
    with pytest.raises(wt.InputError, match="rows repeat another row's play, with a different 'tag'"):
        read_features(rows, features="tag")


@pytest.mark.parametrize("time", [{}, {"date": "2026-01-01"}], ids=["no time", "dates"])
def test_consecutive_duplicates_are_rejected_without_a_fine_time(time):
    plays = PLAYS.drop(columns="time_ms").assign(watch_time=PLAYS.watch_time.round(), **time)
    rows = plays.loc[plays.index.repeat(1 + plays.video_id % 3)]
    with pytest.raises(wt.InputError, match="rows repeat the play in the row before them"):
        read_features(rows)
    assert read_features(rows, skip_checks=True)[0].rows == {"train": len(rows)}


def test_frequent_rewatches_are_not_duplicates():
    plays = wt.data.simulate(3000, users=5, items=5).drop(columns="time_ms").sort_values(["user_id", "video_id"])
    assert read_features(plays.assign(watch_time=plays.watch_time.round(-1)))[0].rows == {"train": 3000}


@pytest.mark.parametrize("durations", [{}, {"duration": 180.4 + PLAYS.video_id // 2}], ids=["unknown", "fractional"])
def test_repeated_complete_plays_are_not_duplicates(durations):
    plays = PLAYS[["user_id", "video_id"]].assign(watch_time=180 + PLAYS.video_id // 2, **durations)
    assert read_features(plays.loc[plays.index.repeat(2)])[0].rows == {"train": 600}
