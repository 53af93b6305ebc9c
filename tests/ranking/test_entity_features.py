"""The feature values that complete a candidate pair."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(6000, users=200, items=3000, days=3, likes=True)
PLAYS["is_premium"] = (PLAYS.user_id % 50 == 0).astype(int)
PLAYS["video_plays"] = PLAYS.groupby("video_id").cumcount() + PLAYS.video_id % 97
PLAYS["user_plays"] = PLAYS.groupby("user_id").cumcount() + PLAYS.user_id
PLAYS["hour"] = pd.to_datetime(PLAYS.time_ms, unit="ms").dt.hour
PLAYS["surface"] = np.random.default_rng(0).choice(["home", "search"], len(PLAYS), p=[0.9, 0.1])
FEATURES = ["is_premium", "video_plays", "user_plays", "hour", "surface"]
DAYS = PLAYS[:2000], PLAYS[2000:4000], PLAYS[4000:]


def build_video_table(size):
    return pd.DataFrame({"video_id": range(3000 + int(size)), "size": np.linspace(1, 2, 3000 + int(size)) + size})


@pytest.fixture
def ranker():
    return Ranker(epochs=1, layers=(4,)).fit(
        read_log(DAYS[0], unit="s", features=FEATURES, join=[build_video_table(0)])
    )


def test_each_id_gets_its_latest_value_regardless_of_update_order(ranker):
    for day in (DAYS[2], DAYS[1]):
        ranker.update(read_log(day, like=ranker, valid=False))
    pairs = pd.DataFrame({"user_id": PLAYS.user_id.to_numpy()[::-1], "video_id": PLAYS.video_id})
    actual = ranker.entity_features.join_features(ranker.layout.schema, pairs, "user_id", "video_id")
    for key, names in {"user_id": ["is_premium", "user_plays"], "video_id": ["video_plays"]}.items():
        np.testing.assert_array_equal(actual[names], PLAYS.groupby(key)[names].last().loc[pairs[key]])
    assert set(ranker.entity_features.default_values) == {"hour", "surface"}


def test_a_late_days_side_table_only_adds_ids_even_when_it_is_run_again(ranker):
    def read_sizes():
        table = ranker.model.encoder.get_feature_store().sides[0].table
        return table.gather_column("numbers", table.lookup_row_numbers([0, 3000])).numpy()

    ranker.update(read_log(DAYS[2], like=ranker))
    before = read_sizes()
    for _ in range(2):
        ranker.update(read_log(DAYS[1], like=ranker, join=[build_video_table(1)]))
        assert (read_sizes() == before).all(axis=1).tolist() == [True, False]
    ranker.update(read_log(DAYS[2], like=ranker, join=[build_video_table(1)]))
    assert (read_sizes() != before).any(axis=1).all()


def test_unplayed_videos_are_listed_until_they_are_played_or_forgotten(ranker):
    unplayed = sorted(set(range(3000)) - set(PLAYS.video_id))
    ranker.update(read_log(PLAYS, like=ranker)).forget(items=unplayed[:1])
    assert sorted(map(int, ranker.entity_features.unplayed_item_ids)) == unplayed[1:]


def test_small_updates_do_not_reassign_a_column_to_the_item(ranker):
    for start in range(2000, 2400, 40):
        ranker.update(read_log(PLAYS[start : start + 40].assign(video_id=np.arange(40) // 4), like=ranker, valid=False))
    assert set(ranker.entity_features.default_values) == {"hour", "surface"}


def test_unplayed_videos_of_the_latest_update_are_listed_first(ranker):
    ranker.update(read_log(DAYS[1], like=ranker, join=[build_video_table(2)]))
    assert sorted(ranker.entity_features.unplayed_item_ids[:2]) == ["3000", "3001"]


def test_unplayed_video_gets_the_side_table_duration_when_the_log_also_has_durations():
    table = pd.DataFrame({"video_id": range(3001), "duration": np.arange(3001) + 5.0})
    ranker = Ranker(epochs=1, layers=(4,)).fit(read_log(DAYS[0], unit="s", features=FEATURES, join=[table]))
    ranker.update(read_log(DAYS[1], like=ranker))
    pairs = pd.DataFrame({"user_id": 1, "video_id": [3000, PLAYS.video_id[2500]]})
    actual = ranker.entity_features.join_features(ranker.layout.schema, pairs, "user_id", "video_id")
    np.testing.assert_allclose(actual.duration, [3005, PLAYS.duration[2500]])
    assert actual.video_plays.isna().tolist() == [True, False]
