"""The served function, with its feature caches, predicts the same as the trained model."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime.data import read_log
from tfwatchtime.layers.named_outputs import compute_named_outputs
from tfwatchtime.models import Ranker
from tfwatchtime.ranking import feature_cache
from tfwatchtime.ranking.serving_ranker import ServingRanker

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(4000, users=100, items=120, days=4, likes=True)
PLAYS["watched"] = (PLAYS.video_id.shift(7, fill_value=0) % 5).astype(str) + ",9"
VIDEOS = PLAYS.groupby("video_id", as_index=False).duration.first().eval("author_id = video_id % 7")
USERS = pd.DataFrame({"user_id": range(80), "age": np.arange(80) % 50, "seen": PLAYS.watched[:80]})
AS_TEXT = {"user_id": "u" + PLAYS.user_id.astype(str), "video_id": "v" + PLAYS.video_id.astype(str)}
LOGS = {
    "lists": lambda: read_log(
        PLAYS, unit="s", features=["category", "watched"], sequences="watched", targets="is_like"
    ),
    "durations in a side table": lambda: read_log(PLAYS.drop(columns="duration"), unit="s", join=[VIDEOS]),
    "users in a side table": lambda: read_log(PLAYS, unit="s", join=[USERS], sequences="seen"),
    "ids as text": lambda: read_log(PLAYS.assign(**AS_TEXT), unit="s"),
    "no user": lambda: read_log(PLAYS.drop(columns="user_id"), unit="s"),
    "no video": lambda: read_log(PLAYS.drop(columns=["video_id", "duration"]), unit="s"),
}


def build_edge_case_rows(log):
    """Returns rows with known videos, some with another duration; and new or missing ids."""
    features = log.arrays("valid")[0]
    for start, name in enumerate(features):
        values = features[name] = features[name].copy()
        values[start::9] = {"f": 7.5, "i": 10**6, "O": "new"}[values.dtype.kind]
        values[start::13] = {"f": np.nan, "i": -(2**63), "O": ""}[values.dtype.kind]
    return features


@pytest.mark.parametrize("kind", LOGS)
def test_outputs_equal_the_models_for_any_users_and_videos(kind):
    log = LOGS[kind]()
    backbone = tf.keras.layers.Dense(8) if kind == "ids as text" else None
    ranker = Ranker(epochs=1, **({"backbone": backbone} if backbone else {"layers": (8, 4)})).fit(log)
    function = ServingRanker(ranker.model, ranker.entity_features)
    for rows in (slice(None), slice(20, 21), slice(0)):
        features = {
            name: tf.constant(x[rows], tf.string if x.dtype == object else None)
            for name, x in build_edge_case_rows(log).items()
        }
        actual, expected = compute_named_outputs(function, features), compute_named_outputs(ranker.model, features)
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-4)


@pytest.mark.each_mode
def test_the_cache_is_bounded_is_used_and_follows_an_update(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "MAX_CACHED_FLOATS", 2000)
    ranker = Ranker(epochs=1, layers=(8,)).fit(read_log(PLAYS[:3000], unit="s"))
    ranker.export(tmp_path)
    ranker.update(read_log(PLAYS[3000:], like=ranker)).export(tmp_path)
    actual = wt.serving.Exported(tmp_path)(dict(PLAYS))["seconds"]
    np.testing.assert_allclose(actual, ranker.predict(PLAYS).seconds, rtol=1e-4)

    function = ServingRanker(ranker.model, ranker.entity_features)
    cache = function.get_trackables()["item_features.features"]
    assert cache.numpy()[1:].size <= 2000
    cache.assign(tf.zeros_like(cache))
    rows = {
        feature.name: tf.constant(PLAYS[feature.name].to_numpy(feature.dtype))
        for feature in ranker.layout.schema.inputs
    }
    is_cached = pd.Series(~np.isclose(compute_named_outputs(function, rows)["seconds"], actual, rtol=1e-4))
    assert PLAYS.video_id[is_cached].nunique() == len(cache.numpy()) - 1
    assert is_cached[PLAYS.video_id == PLAYS.video_id.mode()[0]].all()
