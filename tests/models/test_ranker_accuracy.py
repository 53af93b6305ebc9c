"""The Ranker's accuracy against the simulator's ground truth."""

import numpy as np
import pytest

import tfwatchtime as wt
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker

pytestmark = pytest.mark.slow


def compute_squared_error(ranker, rows):
    return np.mean((ranker.predict(rows).seconds.to_numpy() - rows.expected_seconds) ** 2)


def compute_total_ratio(ranker, rows):
    return ranker.predict(rows).seconds.sum() / rows.expected_seconds.sum()


def test_sequences_reduce_the_error_for_users_with_few_plays():
    plays = wt.data.simulate(24_000, users=8000, items=200, lists=30)
    train, test, lists = plays[:16_000], plays[16_000:], ["watched", "finished"]
    without_lists, in_log, joined = (
        compute_squared_error(Ranker().fit(read_log(rows, unit="s", **keywords)), test)
        for rows, keywords in [
            (train, {}),
            (train, {"sequences": lists}),
            (train.drop(columns=lists), {"sequences": lists, "join": [plays[["user_id", *lists]]]}),
        ]
    )
    assert max(in_log, joined) < 0.75 * without_lists


def test_a_target_is_calibrated_and_blended(tmp_path):
    plays = wt.data.simulate(45_000, users=300, items=200, likes=True)
    ranker, test = Ranker().fit(read_log(plays[:30_000], unit="s", targets="is_like")), plays[30_000:]
    ranker.export(tmp_path, blend={"seconds": 1, "p_is_like": 30})
    served = wt.serving.Exported(Ranker.load(tmp_path).export(tmp_path))(dict(test))
    assert np.corrcoef(served["p_is_like"], test.expected_like)[0, 1] > 0.85
    assert served["p_is_like"].mean() == pytest.approx(test.expected_like.mean(), rel=0.12)
    np.testing.assert_allclose(served["score"], served["seconds"] + 30 * served["p_is_like"], rtol=1e-5)


def test_updates_keep_the_error_low_under_drift():
    plays = wt.data.simulate(160_000, users=600, items=300, days=80, drift=0.02)
    ranker, test = Ranker().fit(read_log(plays[:20_000], unit="s")), plays[-4000:]
    fresh, stale = compute_squared_error(ranker, plays[20_000:24_000]), compute_squared_error(ranker, test)
    for start in range(20_000, 156_000, 17_000):
        ranker.update(read_log(plays[start : start + 17_000], like=ranker))
    assert compute_squared_error(ranker, test) < min(stale / 2, 1.5 * fresh)
    assert compute_total_ratio(ranker, test) == pytest.approx(1, abs=0.05)


def test_totals_of_new_videos_are_calibrated_under_popularity_bias():
    plays = wt.data.simulate(120_000, users=2000, items=5000, days=10, lifetime=4, seed=5)
    is_last = plays.time_ms >= plays.time_ms.max() // 86_400_000 * 86_400_000
    earlier, last = plays[~is_last], plays[is_last]
    ranker, is_new = Ranker().fit(read_log(earlier, unit="s")), ~last.video_id.isin(earlier.video_id)
    share_watched = (last.expected_seconds / last.duration)[last.duration > 0].groupby(is_new).mean()
    assert share_watched[True] < 0.85 * share_watched[False]
    assert [compute_total_ratio(ranker, last[chosen]) for chosen in (is_new, ~is_new)] == pytest.approx([1, 1], abs=0.1)


def test_quantile_coverage_is_80_percent_for_unseen_ids():
    rng = np.random.default_rng(3)
    plays = wt.data.simulate(20_000, users=150, items=120, days=5)
    level = rng.normal(0, 0.5, 150)[plays.user_id] + rng.normal(0, 0.5, 120)[plays.video_id]
    plays = plays.assign(duration=60, watch_time=10 * np.exp(level + rng.normal(0, 0.3, len(plays))))
    ranker, later = Ranker().fit(read_log(plays[:16_000], unit="s")), plays[16_000:].reset_index()
    for rows in (later, later.assign(user_id=-1), later.assign(video_id=-1)):
        predictions = ranker.predict(rows, quantiles=[0.1, 0.9])
        assert later.watch_time.between(predictions.p10_seconds, predictions.p90_seconds).mean() == pytest.approx(
            0.8, abs=0.09
        )


def test_a_one_day_log_is_not_scaled_by_its_evening():
    plays = wt.data.simulate(60_000, users=600, items=400, days=2, seed=3)
    plays.loc[plays.time_ms % 86_400_000 > 72_000_000, ["watch_time", "expected_seconds"]] *= 1.3
    assert compute_total_ratio(Ranker().fit(read_log(plays[:30_000], unit="s")), plays[30_000:]) == pytest.approx(
        1, abs=0.05
    )


def test_live_stream_outliers_do_not_bias_the_totals_of_long_clips():
    plays = wt.data.simulate(90_000, users=600, items=400, seed=3)
    live = plays.video_id.isin([3, 7])
    plays.loc[live, ["duration", "expected_seconds"]] = 10_800, 900
    plays.loc[live, "watch_time"] = np.random.default_rng(1).exponential(900, live.sum())
    ranker, test = Ranker().fit(read_log(plays[:60_000], unit="s")), plays[60_000:]
    assert compute_total_ratio(ranker, test.query("100 < duration < 1000")) == pytest.approx(1, abs=0.1)
