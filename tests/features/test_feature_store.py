"""Updates of the feature store: each play counts once, with a weight that depends on its timestamp."""

import pickle

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.features.support import DAY_MS, PLAYS, START_MS, VIDEOS, adapt_encoder, compute_online_features, count_plays
from tfwatchtime.data import read_log
from tfwatchtime.features import Encoder
from tfwatchtime.features.keys import compute_keys


def add_rows(encoder, rows, **keywords):
    return encoder.update(read_log(rows, like=encoder, valid=False, **keywords))


def build_day_plays(number, user=None):
    """Returns 200 plays of one user on the day `number`."""
    time = START_MS + number * DAY_MS + np.arange(200) * 1001
    return PLAYS[:200][["watch_time"]].assign(duration=30, user_id=number if user is None else user, time_ms=time)


def test_plays_decay_with_age_until_their_keys_and_hashes_are_evicted():
    encoder, _ = adapt_encoder(build_day_plays(0), Encoder(half_life_days=2), valid=False)
    add_rows(encoder, build_day_plays(4))
    np.testing.assert_allclose(count_plays(encoder, "user_id", [0, 4]), [50, 200], rtol=0.01)
    with pytest.raises(wt.InputError, match="jumps 365 days ahead"):
        add_rows(encoder, build_day_plays(369))
    with pytest.raises(wt.InputError, match="jumps 365 days ahead"):
        encoder.count(read_log(build_day_plays(369), like=encoder))
    add_rows(encoder, build_day_plays(30))
    add_rows(encoder, build_day_plays(58))
    assert int(encoder.get_feature_store().history.index.size()) == 1
    assert len(encoder.get_feature_store().get_seen_plays().hashes) == 200
    assert [add_rows(encoder, build_day_plays(number)) for number in (4, 58, 57)] == [200, 200, 0]


def test_outlier_future_times_do_not_advance_the_latest_time():
    encoder, _ = adapt_encoder(PLAYS[:3000])
    add_rows(encoder, PLAYS[3000:4000].eval("time_ms = time_ms + (index % 30 == 0) * 3e10"))
    assert encoder.get_feature_store().latest_time == PLAYS.time_ms[3999] / 1000


def test_days_may_arrive_in_any_order_and_a_lost_day_does_not_lower_the_rates():
    days = [rows for _, rows in PLAYS.groupby(PLAYS.time_ms // DAY_MS)]
    features = []
    for order in ([3, 4, 5], [5, 3, 4], [5]):
        encoder, _ = adapt_encoder(days[:3], valid=False)
        for number in order:
            add_rows(encoder, days[number])
        features.append(compute_online_features(encoder, days[6]))
    np.testing.assert_allclose(features[0], features[1], atol=1e-4)
    assert features[2]["user_id.rate"].mean() == pytest.approx(features[0]["user_id.rate"].mean(), abs=0.01)


@pytest.mark.parametrize("time", [None, False])
def test_plays_of_other_ids_change_no_feature(time):
    encoder, _ = adapt_encoder(PLAYS[:3000], valid=False, time=time)
    before = compute_online_features(encoder, PLAYS[3000:3500])
    add_rows(encoder, PLAYS[:3000].assign(user_id=PLAYS.user_id + 1000, video_id=PLAYS.video_id + 1000))
    np.testing.assert_allclose(compute_online_features(encoder, PLAYS[3000:3500]), before, atol=1e-6)


def test_new_market_in_idle_hours_changes_no_feature():
    hour = PLAYS.time_ms % DAY_MS // 3_600_000
    existing_market, new_market = PLAYS[hour < 8], PLAYS[(hour >= 8) & (PLAYS.index < 7000)]
    encoder, _ = adapt_encoder(existing_market, valid=False)
    before = compute_online_features(encoder, existing_market)
    add_rows(encoder, new_market.assign(user_id=new_market.user_id + 1000, video_id=new_market.video_id + 1000))
    np.testing.assert_allclose(compute_online_features(encoder, existing_market), before, atol=1e-6)


def test_two_anonymous_plays_in_one_second_are_distinct():
    guests = PLAYS[3000:3200].assign(user_id=np.nan, watch_time=PLAYS.watch_time + 1)
    encoder, _ = adapt_encoder(PLAYS[:3000], valid=False)
    assert [add_rows(encoder, rows) for rows in (guests, guests.eval("watch_time = watch_time + 1"), guests)] == [
        0,
        0,
        200,
    ]


def test_rate_is_stable_as_untimed_plays_are_added():
    encoder, _ = adapt_encoder(PLAYS[:3000], valid=False, time=False)
    before = compute_online_features(encoder, PLAYS[:500])["user_id.rate"].mean()
    add_rows(encoder, PLAYS[3000:])
    assert compute_online_features(encoder, PLAYS[:500])["user_id.rate"].mean() == pytest.approx(before, abs=0.02)


def test_missing_targets_do_not_change_the_target_history():
    encoder, _ = adapt_encoder(PLAYS[:3000], Encoder(half_life_days=np.inf), targets="is_like", valid=False)
    before = compute_online_features(encoder, PLAYS[:500])
    add_rows(encoder, PLAYS[3000:].assign(is_like=np.nan))
    np.testing.assert_allclose(
        compute_online_features(encoder, PLAYS[:500])["user_id.p_is_like"], before["user_id.p_is_like"], atol=1e-4
    )


def test_play_is_identified_by_user_item_and_time():
    encoder, _ = adapt_encoder(PLAYS[:3000], valid=False)
    text = pd.to_datetime(PLAYS.time_ms, unit="ms").dt.strftime("%Y-%m-%d %H:%M:%S")
    assert add_rows(encoder, PLAYS.assign(time_ms=text, watch_time=PLAYS.watch_time + 1, duration=50)[:3000:7]) == 429
    clean, _ = adapt_encoder(PLAYS[:3000], valid=False)
    add_rows(clean, PLAYS[3000:4000])
    assert add_rows(encoder, [PLAYS[2999:4000], PLAYS[3500:3600]]) == 1
    np.testing.assert_allclose(
        compute_online_features(encoder, PLAYS[:500]), compute_online_features(clean, PLAYS[:500]), atol=1e-6
    )


def test_plays_with_the_same_date_are_deduplicated_by_count():
    rows = build_day_plays(0, user=1).assign(video_id=np.arange(200) % 2, time_ms=START_MS)
    encoder, _ = adapt_encoder(rows[:100], valid=False)
    assert count_plays(encoder, "user_id", [1]) == pytest.approx(100, rel=0.02)
    assert add_rows(encoder, rows) == 100
    assert add_rows(encoder, rows.assign(time_ms=START_MS + DAY_MS)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["user_id", "video_id"], ["video_id"]])
@pytest.mark.parametrize("decimals", [0, 1, 3])
def test_untimed_duplicates_are_dropped_and_new_rows_are_kept(columns, decimals):
    frame = wt.data.simulate(9000, users=60, items=40)[[*columns, "duration", "watch_time"]].round(decimals)
    encoder, _ = adapt_encoder(frame[:4500], valid=False)
    assert [add_rows(encoder, rows) for rows in (frame[:4500], frame[3000:4500], frame[4500:6000])] == [4500, 1500, 0]
    assert add_rows(encoder, frame[5500:]) == pytest.approx(500, abs=0 if decimals < 3 else 3)


def test_rerun_does_not_restore_an_older_side_table():
    encoder, _ = adapt_encoder(PLAYS[:3000], join=[VIDEOS], valid=False)
    first, second = (VIDEOS.assign(author_id=author) for author in (1, 2))
    add_rows(encoder, PLAYS[3000:4000], join=[first])
    before = compute_online_features(encoder, PLAYS[:50])
    add_rows(encoder, PLAYS[3000:4000], join=[second])
    after = compute_online_features(encoder, PLAYS[:50])
    add_rows(encoder, PLAYS[3000:4000], join=[first])
    assert not np.allclose(after, before)
    assert compute_online_features(encoder, PLAYS[:50]).equals(after)


@pytest.mark.slow
@pytest.mark.parametrize("time", [None, False])
def test_merged_shard_counts_equal_a_single_update(time):
    old = PLAYS[:3000].query("video_id < 40")
    single_pass, sharded = (
        adapt_encoder(old, join=[VIDEOS.query("video_id < 40")], targets="is_like", time=time)[0] for _ in range(2)
    )
    add_rows(single_pass, PLAYS[3000:], join=[VIDEOS])
    shard_logs = [
        read_log(shard, like=sharded, join=[VIDEOS]) for shard in (PLAYS[3000:6000:2], PLAYS[3001:6000:2], PLAYS[6000:])
    ]
    a, b, c = (pickle.loads(pickle.dumps(sharded.count(shard))) for shard in shard_logs)
    with pytest.raises(wt.InputError, match="do not overlap"):
        sharded.update(a + a)
    assert sharded.update(c + a + b) == 0
    assert sharded.update(a) == pytest.approx(1500, abs=0 if time is None else 3)
    np.testing.assert_allclose(
        compute_online_features(sharded, PLAYS[:500]), compute_online_features(single_pass, PLAYS[:500]), atol=1e-4
    )


def test_update_result_reports_new_plays_and_seen_rows():
    encoder, _ = adapt_encoder(PLAYS[:3000], join=[VIDEOS], valid=False)
    store = encoder.get_feature_store()
    log = read_log(PLAYS[2990:3500], like=encoder, valid=False, join=[VIDEOS])

    first, second = store.add_interactions(log), store.add_interactions(log)

    assert (first.seen_row_count, first.has_new_plays, first.has_new_side_rows) == (10, True, True)
    assert (second.seen_row_count, second.has_new_plays, second.has_new_side_rows) == (510, False, False)


def test_update_callbacks_run_before_the_side_rows_and_before_the_plays():
    encoder, _ = adapt_encoder(PLAYS[:3000], join=[VIDEOS], valid=False)
    store = encoder.get_feature_store()
    new_video = VIDEOS[:1].assign(video_id=1000)
    states = []

    def record_state(_):
        has_side_row = np.isin(compute_keys([1000]), store.export_side_table_keys("video_id")[0]).item()
        states.append((has_side_row, len(store.get_seen_plays().hashes)))

    log = read_log(PLAYS[3000:3500], like=encoder, valid=False, join=[new_video])
    store.add_interactions(log, before_update=record_state, before_plays=record_state)
    record_state(None)

    assert states == [(False, 3000), (True, 3000), (True, 3500)]


def test_expanded_rows_equal_the_online_features():
    encoder, log = adapt_encoder(PLAYS[:3000], join=[VIDEOS], sequences="watched")
    store = encoder.get_feature_store()
    columns = log.select_splits("valid").read_rows().features

    actual = store.expand_rows(store.encode_rows(columns))

    np.testing.assert_allclose(actual, compute_online_features(encoder, columns), atol=5e-3)
