"""A training row sees what a request at its time would have seen, and nothing later."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfwatchtime as wt
from tests.features.support import (
    DAY_MS,
    PLAYS,
    START_MS,
    VIDEOS,
    adapt_encoder,
    compute_online_features,
    compute_replayed_features,
)
from tfwatchtime.data import read_log
from tfwatchtime.features import Encoder

FRAME = PLAYS[:7000:5].assign(row=lambda rows: np.arange(len(rows)))
KEYWORDS = {"join": [VIDEOS], "sequences": ["watched", "finished"], "targets": "is_like", "features": "row"}


def replay_by_row(encoder, frame):
    """Returns the point-in-time features of the rows of `frame`, indexed by its column "row"."""
    features, raw = compute_replayed_features(encoder, read_log(frame, like=encoder, valid=False))
    return features.set_axis(raw.row.astype(int)).sort_index()


@pytest.fixture(scope="module")
def encoder_and_features():
    """An encoder, whose table and residualizer then stay fixed, and the features of its training rows."""
    encoder, _ = adapt_encoder(FRAME, Encoder(half_life_days=2), valid=False, **KEYWORDS)
    return encoder, replay_by_row(encoder, FRAME)


@pytest.mark.slow
@settings(max_examples=5)
@given(row=st.integers(100, len(FRAME) - 100), seed=st.integers(0, 1000))
def test_no_change_to_a_rows_label_or_to_a_later_row_changes_its_encoding(encoder_and_features, row, seed):
    encoder, before = encoder_and_features
    rng, changed = np.random.default_rng(seed), FRAME.copy()
    changed.loc[changed.row >= row, "watch_time"] = rng.uniform(0, 50, len(FRAME) - row)
    changed.loc[changed.row >= row, "is_like"] = rng.integers(2, size=len(FRAME) - row)
    for name in ("user_id", "video_id"):
        changed.loc[changed.row > row, name] = rng.integers(60, size=len(FRAME) - row - 1)
    after = replay_by_row(encoder, changed[(changed.row <= row) | (rng.random(len(FRAME)) < 0.5)])
    np.testing.assert_allclose(after.loc[:row], before.loc[:row], rtol=0, atol=1e-6)


@pytest.mark.slow
@settings(max_examples=3)
@given(day=st.integers(1, 6))
def test_a_training_rows_encoding_is_what_the_export_of_its_time_computes(encoder_and_features, day, tmp_path_factory):
    encoder, features = encoder_and_features
    days = (FRAME.time_ms - START_MS) // DAY_MS
    served = Encoder.from_config(encoder.get_config())
    served.embedding.set_weights(encoder.embedding.get_weights())
    served.get_feature_store().load_state(encoder.get_feature_store().copy(with_history=False).get_state())
    for earlier in range(day):
        served.update(read_log(FRAME[days == earlier], like=served, valid=False))
    columns = read_log(FRAME[days == day], like=served, valid=False).arrays("train")[0]
    version = wt.export(lambda rows: served(rows), tmp_path_factory.mktemp("export"), example=columns)
    actual = wt.serving.Exported(version)(columns)["output"]
    np.testing.assert_allclose(actual, features.loc[FRAME.row[days == day]], atol=2e-5)
    assert features.loc[FRAME.row[days == day], "user_id.rank"].abs().mean() > 0.02


@pytest.mark.parametrize(("refresh", "hours"), [("1d", 24), ("6h", 6)])
def test_a_rate_is_the_plays_of_earlier_periods_over_their_days(refresh, hours):
    # One user plays at twenty past each hour, for eight days.
    hour = np.arange(8 * 24)
    frame = pd.DataFrame({"user_id": 1, "row": hour, "time_ms": START_MS + hour * 3_600_000 + 1_200_001})
    frame = frame.assign(duration=30, watch_time=PLAYS.watch_time[: len(hour)] + 1)
    encoder, _ = adapt_encoder(frame, Encoder(refresh=refresh), valid=False, features="row")
    weekly = np.expm1(3 * replay_by_row(encoder, frame)["user_id.rate"])
    assert not weekly[:hours].any()
    np.testing.assert_allclose(weekly[hours:], 7 * 24, rtol=0.25)
    assert weekly.iloc[-1] == pytest.approx(7 * 24, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("time", ["time_ms", "day", "order", "one day", False])
def test_no_row_sees_its_label_or_a_duplicate_of_it(time):
    # Every user plays once, and some plays are logged twice: any history of the user in training would be the label.
    frame = wt.data.simulate(1000).assign(user_id=np.arange(1000), order=np.arange(1000))
    frame = frame.assign(day=pd.to_datetime(frame.time_ms, unit="ms").dt.date, watch_time=frame.watch_time + 0.0005)
    frame["one day"] = frame.day[0]
    encoder, log = adapt_encoder([frame, frame[::10]], time=time, valid=False)
    features, _ = compute_replayed_features(encoder, log)
    assert len(features) == 1100
    assert not features.filter(regex=r"^user_id.*rate").any(axis=None)
    assert (features["video_id.rate"] > 0).mean() > 0.3
    assert compute_online_features(encoder, frame)["user_id.rate"].all()


def test_short_log_gets_shorter_windows():
    encoder, log = adapt_encoder(PLAYS[:500], valid=False)
    assert (compute_replayed_features(encoder, log)[0]["video_id.rate"] == 0).mean() < 0.3


def test_refresh_shorter_than_the_time_resolution_is_rejected():
    with pytest.raises(wt.InputError, match="refresh='1h' needs play times"):
        adapt_encoder(PLAYS[:3000].assign(time_ms=PLAYS.time_ms // DAY_MS * DAY_MS), Encoder(refresh="1h"))
    with pytest.raises(wt.InputError, match="such as 1d"):
        Encoder(refresh="daily")


def test_embedding_does_not_leak_future_popularity():
    frame = wt.data.simulate(6000, users=200, items=400, days=8, lifetime=3)
    encoder, log = adapt_encoder(frame, Encoder(embedding_rows=30), valid=False)
    features, _ = compute_replayed_features(encoder, log)
    has_embedding = features["video_id.embedding_0"] != 0
    assert has_embedding.any()
    assert not has_embedding[features["video_id.rate"] == 0].any()


def test_held_out_rows_keep_their_order_and_features_after_update():
    frame = PLAYS[:6000].sample(frac=1, random_state=0)
    encoder, log = adapt_encoder(frame, test=True)
    before, raw = compute_replayed_features(encoder, log, "valid")
    np.testing.assert_array_equal(raw.user_id, log.arrays("valid")[0]["user_id"])
    encoder.update(log, parts=["valid"])
    np.testing.assert_allclose(compute_replayed_features(encoder, log, "valid")[0], before, atol=1e-5)
    np.testing.assert_allclose(
        compute_replayed_features(encoder, log, "test")[0],
        compute_online_features(encoder, log.arrays("test")[0]),
        atol=1e-6,
    )


def test_validation_rows_do_not_see_training_rows_of_the_same_day():
    frame = PLAYS[:7000].assign(video_id=PLAYS.video_id + 1000 * (PLAYS.time_ms // DAY_MS))
    encoder, log = adapt_encoder(frame)
    features, _ = compute_replayed_features(encoder, log, "valid")
    assert not features["video_id.rate"].any()
    assert features["user_id.rate"].all()


def test_a_validation_day_gets_the_history_that_serving_would_have():
    days = PLAYS.groupby((PLAYS.time_ms - START_MS) // DAY_MS)
    encoder, log = adapt_encoder([days.get_group(day) for day in range(3)], valid=days.get_group(3))
    features, raw = compute_replayed_features(encoder, log, "valid")
    np.testing.assert_allclose(features, compute_online_features(encoder, raw), atol=1e-5)


def test_rows_from_before_the_historys_end_cannot_be_trained_on():
    encoder, _ = adapt_encoder(PLAYS[:2000:2], valid=False)
    encoder.update(read_log(PLAYS[5000:6000], like=encoder))
    with pytest.raises(wt.InputError, match="their own future"):
        encoder.dataset(read_log(PLAYS[3000:4000], like=encoder))


def test_sparse_initial_days_are_replayed_one_day_at_a_time():
    frame = pd.concat([PLAYS[:8000:100], PLAYS[8000:]]).assign(user_id=1)
    encoder, log = adapt_encoder(frame, valid=False)
    assert (compute_replayed_features(encoder, log)[0]["user_id.rate"] == 0).sum() == (
        frame.time_ms < START_MS + DAY_MS
    ).sum()


def test_later_log_is_replayed_before_its_update_and_rejected_after():
    encoder, _ = adapt_encoder(PLAYS[:3000], valid=False)
    later = read_log(PLAYS[3000:3900], like=encoder, valid=False)
    features, raw = compute_replayed_features(encoder, later)
    np.testing.assert_allclose(features, compute_online_features(encoder, raw), atol=1e-6)
    with pytest.warns(UserWarning, match="Dropped 5 rows"):
        assert len(encoder.dataset(read_log(PLAYS[2995:3900], like=encoder, valid=False), batch_size=1)) == 900
    encoder.update(later)
    with pytest.raises(wt.InputError, match=r"before encoder.update"):
        encoder.dataset(later)


def test_leaking_side_list_is_rejected_unless_named_in_known_before():
    plays = wt.data.simulate(12_000, users=400, items=2000)

    def build_list_table(rows, max_length):
        return rows.groupby("user_id").video_id.agg(lambda ids: list(ids[-max_length:])).rename("seen").reset_index()

    adapt_encoder(plays[6000:], join=[build_list_table(plays[:6000], 10)], sequences="seen")
    # The latest plays; a few of the log's plays after many older ones; and the latest in no order.
    unordered = build_list_table(plays, 10).assign(seen=lambda table: table.seen.map(sorted))
    encoder = Encoder()
    for table in (build_list_table(plays, 10), build_list_table(plays[:7500], 100), unordered):
        log = read_log(plays[6000:], unit="s", join=[table], sequences="seen")
        with pytest.raises(wt.InputError, match="'seen' holds the log's own plays"):
            encoder.adapt(log)
    encoder.adapt(log, known_before="seen")
