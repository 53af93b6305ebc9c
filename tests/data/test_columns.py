"""Resolving the roles and units of a log's columns."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.data.support import PLAYS, TIMED_PLAYS, UNTIMED_PLAYS, read_seconds, summarize_diagnostics
from tfwatchtime.data import read_log
from tfwatchtime.data.diagnostics import DiagnosticCode


def test_unit_is_required_and_applies_to_each_column():
    frame = wt.data.simulate(200)
    with pytest.raises(wt.InputError, match="with unit="):
        read_log(frame)
    log = read_log(frame.assign(duration=frame.duration * 1000), unit="ms,s")
    np.testing.assert_allclose(next(iter(log.plays())), [frame.duration[:180], frame.watch_time[:180]], rtol=1e-6)


def test_only_named_columns_become_features_and_never_the_label():
    frame = wt.data.simulate(200).rename(columns={"category": '类别 "a"; DROP'})
    assert [feature.name for feature in read_log(frame, unit="s").schema.inputs] == ["duration", "user_id", "video_id"]
    assert read_log(frame, unit="s", features=['类别 "a"; DROP']).schema.features[-1].kind == "number"
    with pytest.raises(wt.InputError, match="is the label"):
        read_log(frame, unit="s", features=["watch_time"])


def format_clock_times(values):
    return pd.to_datetime(values, unit="s").dt.strftime("%H:%M:%S.%f")


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
@pytest.mark.parametrize(
    ("changes", "unit"),
    [
        ({"watch_time": UNTIMED_PLAYS.watch_time / UNTIMED_PLAYS.duration}, "s,ratio"),
        (
            {
                "watch_time": 100 * UNTIMED_PLAYS.watch_time / UNTIMED_PLAYS.duration,
                "duration": UNTIMED_PLAYS.duration * 1000,
            },
            "ms,percent",
        ),
        ({"watch_time": (100 * UNTIMED_PLAYS.watch_time / UNTIMED_PLAYS.duration).astype(str) + "%"}, "s,percent"),
        (
            {
                "watch_time": format_clock_times(UNTIMED_PLAYS.watch_time),
                "duration": format_clock_times(UNTIMED_PLAYS.duration),
            },
            None,
        ),
        ({name: pd.to_timedelta(UNTIMED_PLAYS[name], "s") for name in ("watch_time", "duration")}, None),
        (
            {"duration": pd.to_timedelta(UNTIMED_PLAYS.duration, "s"), "watch_time": UNTIMED_PLAYS.watch_time * 1000},
            "s,ms",
        ),
    ],
    ids=range(6),
)
def test_ratios_clock_times_and_intervals_are_converted_to_seconds(tmp_path, file, changes, unit):
    frame = TIMED_PLAYS.assign(**changes)
    (frame.to_csv if file == "log.csv" else frame.to_parquet)(tmp_path / file, index=False)
    np.testing.assert_allclose(
        read_seconds(read_log(tmp_path, unit=unit)), [UNTIMED_PLAYS.duration, UNTIMED_PLAYS.watch_time], atol=1e-3
    )


def test_label_may_have_the_default_name_of_another_role():
    log = read_log(
        TIMED_PLAYS.rename(columns={"duration": "length", "watch_time": "Duration"}), watch_time="Duration", unit="s"
    )
    assert log.schema.duration is None
    assert summarize_diagnostics(log)[-1] == (DiagnosticCode.NO_DURATION_COLUMN, None, 900)
    assert "every duration is unknown" in log.summary()[-1]
    np.testing.assert_allclose(read_seconds(log)[1], UNTIMED_PLAYS.watch_time, rtol=1e-6)


def test_keywords_extend_the_columns_of_an_earlier_log():
    earlier = read_log(TIMED_PLAYS.assign(a=1), unit="s", features="a").columns
    log = read_log(TIMED_PLAYS.assign(a=1), columns=earlier, features="category", categorical="category", time=False)
    assert [(feature.name, feature.kind) for feature in log.schema.features[2:]] == [
        ("a", "number"),
        ("category", "id"),
    ]
    assert log.columns.time is False


@pytest.mark.slow
@pytest.mark.parametrize("in_side_table", [True, False])
def test_request_needs_no_duration_if_the_log_has_none(tmp_path, in_side_table):
    frame = TIMED_PLAYS.assign(duration=(TIMED_PLAYS.video_id + 1.0) * 10)
    videos = [frame[["video_id", "duration"]]] if in_side_table else []
    log = read_log(frame.drop(columns="duration"), unit="s", join=videos)
    np.testing.assert_array_equal(read_seconds(log)[0], frame.duration if in_side_table else np.nan)
    exported = wt.serving.Exported(wt.models.Ranker(epochs=1).fit(log).export(tmp_path, completion=True))
    completion = exported({"user_id": [1, 1], "video_id": [frame.video_id.min(), 999]})["completion"]
    assert sorted(exported.inputs) == ["user_id", "video_id"]
    assert list(completion > 0) == [in_side_table, False]


def test_first_file_with_fewer_columns_is_rejected():
    with pytest.raises(wt.InputError, match="has no column 'duration'"):
        read_log([TIMED_PLAYS[:10][["video_id", "watch_time"]], TIMED_PLAYS[10:]], unit="s")


def test_iso_8601_durations_are_converted_to_seconds():
    frame = TIMED_PLAYS[:30].assign(duration="P0DT0H1M30.5S", watch_time=["PT7S", "P0D"] * 15)
    assert read_seconds(read_log(frame))[:, :2].tolist() == [[90.5, 90.5], [7, 0]]


def test_unparsable_watch_time_is_quoted_in_the_error():
    with pytest.raises(wt.InputError, match="has cells such as '00:05/00:22'"):
        read_log(PLAYS.assign(watch_time="00:05/00:22"))


def test_invalid_unit_is_quoted_in_the_error():
    with pytest.raises(wt.InputError, match="received 'minutes'"):
        read_log(PLAYS, unit="minutes")
