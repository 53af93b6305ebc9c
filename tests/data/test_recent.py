"""The contents of each row's list of recent plays."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tfwatchtime.data import read_log

NOON = 1_800_000_007


def read_plays(*plays, **keywords):
    rows = pd.DataFrame(plays, columns=["user_id", "video_id", "time", "watch_time"]).assign(duration=30.0)
    return read_log(rows.assign(time=rows.time + NOON), unit="s", time="time", valid=False, **keywords)


def list_recent_items(log):
    features = log.arrays("train")[0]
    return [
        items[:length].tolist()
        for items, length in zip(features["recent_items"], features["recent_lengths"], strict=True)
    ]


def test_list_has_the_users_plays_that_ended_at_least_the_delay_earlier():
    plays = [
        (1, 10, 0, 100.0),
        (1, 11, 20, 5.0),
        (2, 12, 30, 1.0),
        (1, 13, 84, 1.0),
        (1, 14, 85, 1.0),
        (1, 15, 160, 0.0),
    ]
    assert list_recent_items(read_plays(*plays, recent=3)) == [[], [], [], [], [11], [13, 14, 10]]
    assert list_recent_items(read_plays(*plays, recent=3, recent_delay="10s"))[3] == [11]


def test_list_omits_simultaneous_duplicate_anonymous_and_expired_plays():
    page = [(1, video, 0, 0.0) for video in (10, 11)]
    plays = [
        *page,
        page[0],
        (1, 12, 100, 2.0),
        (None, 13, 200, 1.0),
        (None, 14, 300, 1.0),
        (1, 15, 7 * 86_400 + 50, 1.0),
    ]
    assert list_recent_items(read_plays(*plays, recent=5)) == [[], [], [], [10, 11], [], [], [12]]


@pytest.mark.parametrize("seed", range(3))
def test_lists_match_a_brute_force_search(seed):
    plays = wt.data.simulate(600, users=8, items=50, days=2, seed=seed, mood=1, likes=True).sample(
        frac=1, random_state=0
    )
    plays = plays.assign(video_id="v" + plays.video_id.astype(str), end=plays.time_ms / 1000 + plays.watch_time)
    log = read_log(
        plays.assign(watch_time=plays.watch_time * 1000), unit="s,ms", targets="is_like", valid=False, recent=4
    )
    features = log.arrays("train")[0]
    for i, row in enumerate(plays.itertuples()):
        expected = plays[(plays.user_id == row.user_id) & (plays.end + 60 <= row.time_ms / 1000)].sort_values("end")[
            -4:
        ]
        count = features["recent_lengths"][i]
        assert features["request_time"][i] == row.time_ms // 1000
        assert features["recent_items"][i, :count].tolist() == expected.video_id.tolist()
        assert features["recent_times"][i, :count].tolist() == (expected.time_ms // 1000).tolist()
        assert features["recent_is_like"][i, :count].tolist() == expected.is_like.tolist()
        np.testing.assert_allclose(features["recent_watch_times"][i, :count], expected.watch_time, rtol=1e-6)
        np.testing.assert_allclose(features["recent_durations"][i, :count], expected.duration, rtol=1e-6)


PLAYS = wt.data.simulate(300, users=8)


@pytest.mark.parametrize(
    ("rows", "keywords", "message"),
    [
        (PLAYS.assign(time_ms=PLAYS.time_ms // 3_600_000 * 3_600_000), {}, "steps of an hour"),
        (PLAYS.assign(time_ms=PLAYS.time_ms // 3_600_000 * 3_600_000 + 59_000 * (PLAYS.index > 2)), {}, "of an hour"),
        (PLAYS.assign(time_ms=PLAYS.time_ms // 86_400_000 * 86_400_000), {"recent_delay": "30m"}, "steps of a day"),
        (PLAYS, {"recent_delay": "7d"}, "at most 30m"),
        (PLAYS.assign(time_ms=PLAYS.index), {}, "only gives their order"),
        (PLAYS, {"time": False}, "with time="),
        (PLAYS.drop(columns="user_id"), {}, "with user="),
        (PLAYS, {"recent": 1000}, "up to 200"),
        (PLAYS, {"recent": None, "recent_delay": "1m"}, "needs recent="),
        (PLAYS.assign(recent_items=1), {"features": "recent_items"}, "Rename that column"),
    ],
)
def test_unsuitable_log_or_option_is_rejected(rows, keywords, message):
    with pytest.raises(wt.InputError, match=message):
        read_log(rows, unit="s", **{"recent": 5, **keywords})


def test_list_includes_both_plays_of_one_video_from_the_like_log():
    earlier = read_plays((1, 10, 0, 1.0), (1, 10, 0, 2.0), recent=3)
    assert list_recent_items(read_plays((1, 11, 500, 1.0), like=earlier)) == [[10, 10]]


def test_times_in_minutes_require_a_delay_of_at_least_a_minute():
    rows = PLAYS.assign(time_ms=PLAYS.time_ms // 60_000 * 60_000)
    assert read_log(rows, unit="s", recent=5).schema.recent.delay == 60
    with pytest.raises(wt.InputError, match="exact to 30 s"):
        read_log(rows, unit="s", recent=5, recent_delay="30s")
