"""Detecting the time column, and parsing its values."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.data.support import PLAYS, TIMED_PLAYS, TIMES, UNTIMED_PLAYS, read_features, repeat_values
from tfwatchtime.data import Spelling, read_log
from tfwatchtime.data.diagnostics import DiagnosticCode
from tfwatchtime.data.io.arrays import read_columns

STRETCHED_TIMES = pd.Timestamp("2025-12-20") + (TIMES - TIMES.min()) * 3
DAYS = STRETCHED_TIMES.dt.floor("D")


@pytest.mark.parametrize(
    "columns",
    [
        {"timestamp": TIMED_PLAYS.time_ms // 1000},
        {"EventTime": TIMED_PLAYS.time_ms * 1000},
        {"ts": TIMES.astype(str), "date": TIMES.dt.date},
        {"happened": TIMES, "uploaded_at": TIMES.min()},
        {"played_at": TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")},
        {"time": TIMES.dt.strftime("%Y%m%d%H%M%S").astype(int)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_detected_time_column_orders_the_split(columns):
    log = read_log(UNTIMED_PLAYS.assign(**columns).sample(frac=1, random_state=0), unit="s")
    assert log.columns.time == next(iter(columns))
    assert sorted(log.arrays("valid")[1]) == sorted(np.float32(UNTIMED_PLAYS.watch_time[-90:]))


def test_two_time_columns_require_the_time_keyword():
    frame = UNTIMED_PLAYS.assign(start_time=TIMES, end_time=TIMES)
    with pytest.raises(wt.InputError, match=r"'start_time' or 'end_time'. Name it with time="):
        read_log(frame, unit="s")
    diagnostic = read_log(frame, unit="s", time="end_time").diagnostics[0]
    assert (diagnostic.code, diagnostic.column) == (DiagnosticCode.TEMPORAL_SPLIT, "end_time")
    assert read_log(frame, unit="s", time=False).diagnostics[0].code == DiagnosticCode.RANDOM_SPLIT


@pytest.mark.parametrize(
    "name", ["birthday", "user_dob", "uploaded_at", "posted_at", "Join Date", "channel_created_at"]
)
def test_date_of_a_user_or_video_is_not_the_event_time(name):
    assert read_log(UNTIMED_PLAYS.assign(**{name: TIMES.dt.strftime("%d/%m/%Y")}), unit="s").columns.time is False
    assert read_log(UNTIMED_PLAYS.assign(**{name: TIMES}), unit="s", time=name).columns.time == name


def test_ambiguous_column_name_requires_the_time_keyword():
    with pytest.raises(wt.InputError, match="could be 'updated_at'"):
        read_log(UNTIMED_PLAYS.assign(updated_at=TIMES), unit="s")


def test_files_may_use_different_timestamp_units():
    log = read_log([TIMED_PLAYS[:450], TIMED_PLAYS[450:].eval("time_ms = time_ms // 1000")], unit="s")
    assert list(log.arrays("valid")[1]) == list(np.float32(UNTIMED_PLAYS.watch_time[-90:]))


@pytest.mark.parametrize(
    "columns",
    [
        {"year": DAYS.dt.year, "month": DAYS.dt.month, "day": DAYS.dt.day},
        {"date": DAYS, "time": STRETCHED_TIMES.dt.strftime("%H%M"), "day": DAYS.dt.day_name()},
        {"watch_date": DAYS, "start_time": np.arange(900) % 50, "account_created": "2020-01-01"},
        {"server_ts": DAYS.astype("datetime64[s]").astype(int) * np.where(np.arange(900) < 300, 1000, 1)},
        {"timestamp": DAYS.dt.strftime("%a, %d %b %Y 08:00:00 GMT")},
        {"timestamp": DAYS.dt.strftime("%Y-%m-%d 08:00:00 +0530")},
    ],
    ids=range(6),
)
def test_latest_days_are_held_out_despite_other_time_columns(columns):
    valid = read_log(UNTIMED_PLAYS.assign(**columns), unit="s").arrays("valid")[1]
    assert list(valid) == list(np.float32(UNTIMED_PLAYS.watch_time[DAYS.iloc[-90] <= DAYS]))


@pytest.mark.parametrize("pattern", ["%d/%m/%y", "%d%m%Y"])
def test_ambiguous_date_requires_time_format(pattern):
    frame = UNTIMED_PLAYS.assign(date=DAYS.dt.strftime(pattern))
    with pytest.raises(wt.InputError, match="time_format"):
        read_log(frame, unit="s")
    log = read_log(frame, unit="s", spelling=wt.data.Spelling(time_format=pattern))
    assert log.rows["valid"] == (DAYS.iloc[-90] <= DAYS).sum()


def test_history_with_dates_rejects_spreadsheet_day_numbers():
    encoder = wt.features.Encoder()
    encoder.adapt(read_features(PLAYS)[0])
    with pytest.raises(wt.InputError, match="'time_ms' has numbers such as 46023"):
        encoder.update(read_log(PLAYS.assign(time_ms=PLAYS.time_ms / 86_400_000 + 25_569), like=encoder))


@pytest.mark.parametrize("layout", ["%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%d/%m/%Y"])
def test_date_is_parsed_alike_as_time_feature_and_side_column(layout):
    days = pd.Series(pd.Timestamp("2026-01-01") + pd.to_timedelta(PLAYS.video_id, "D"))
    seconds = 1_767_225_600 + 86_400 * PLAYS.video_id
    rows = PLAYS.drop(columns="time_ms").assign(when=days.dt.strftime(layout), since=days.dt.strftime(layout))
    videos = rows[["video_id", "when"]].drop_duplicates().rename(columns={"when": "uploaded"})
    spelling = Spelling(time_format=layout if layout == "%d/%m/%Y" else None)
    log, features = read_features(rows, features="since", join=videos, spelling=spelling)
    assert log.select_splits("train").read_rows().time.tolist() == seconds.tolist()
    np.testing.assert_allclose(features["since"], seconds, rtol=1e-7)
    np.testing.assert_allclose(log.side_tables[0]["uploaded"], np.unique(seconds), rtol=1e-7)
    for numbers in (seconds * 1000, days.dt.strftime("%Y%m%d").astype(int)):
        np.testing.assert_array_equal(
            read_features(rows.assign(since=numbers), like=log)[1]["since"], features["since"]
        )


def test_date_feature_allows_nulls_but_no_ambiguous_format():
    _, features = read_features(PLAYS.assign(x=repeat_values(["2026-01-01", "0000-00-00"])), features="x", numeric="x")
    np.testing.assert_allclose(features["x"][:2], [1_767_225_600, np.nan])
    with pytest.raises(wt.InputError, match="'x' is '01/02/2026', a time whose format"):
        read_features(PLAYS.assign(x="01/02/2026"), features="x")


def test_ambiguous_date_is_detected_as_the_time_under_any_name():
    with pytest.raises(wt.InputError, match="'when' is '01/02/2026 10:00', a time whose format"):
        read_features(PLAYS.drop(columns="time_ms").assign(when="01/02/2026 10:00"))


def test_click_times_keep_their_unit():
    (times,) = read_columns(PLAYS, [("time_ms", "time")])
    assert times.tolist() == PLAYS.time_ms.tolist()
