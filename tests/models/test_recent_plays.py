"""A model that reads the user's latest plays from the request."""

import functools

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime.candidates.feed import evaluation, replay
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker
from tfwatchtime.serving.warmup import _to_tf_example

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(30_000, users=300, items=200, days=6, mood=1.2, likes=True)
PAST, LATER = PLAYS[:24_000], PLAYS[24_000:].reset_index(drop=True)
VIDEOS = PLAYS.groupby("video_id", as_index=False).category.first()
VIDEOS["look"] = list(np.eye(8)[VIDEOS.category % 8] + 0.1)
OPTIONS = {"unit": "s", "join": [VIDEOS], "categorical": "category", "targets": "is_like"}


@pytest.fixture(scope="module")
def ranker():
    return Ranker(epochs=6, layers=(32,)).fit(read_log(PAST, recent=8, **OPTIONS))


@pytest.fixture(scope="module")
def model_directory(ranker, tmp_path_factory):
    return ranker.export(tmp_path_factory.mktemp("model")).parent


@pytest.fixture(scope="module")
def rows(ranker):
    return read_log(LATER, like=ranker, valid=False).arrays("train")[0]


def compute_xauc(outputs):
    return wt.metrics.xauc(LATER.watch_time, outputs["percentile"])


def test_recent_plays_improve_xauc_and_empty_lists_do_not_reduce_it(ranker, rows):
    baseline_xauc = compute_xauc(Ranker(epochs=6, layers=(32,)).fit(read_log(PAST, **OPTIONS)).predict(LATER))
    assert compute_xauc(ranker.predict(LATER)) > baseline_xauc + 0.03
    without = ranker.predict({**rows, "recent_lengths": 0 * rows["recent_lengths"]})
    assert compute_xauc(without) > baseline_xauc - 0.003
    assert without.seconds.sum() == pytest.approx(LATER.expected_seconds.sum(), rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_a_watch_time_changes_no_prediction_from_before_that_play_had_ended(ranker, seed):
    rng = np.random.default_rng(seed)
    changed = LATER.sample(frac=1, random_state=seed).drop_duplicates("user_id")
    new_times = rng.permutation(changed.watch_time)
    other = LATER.copy()
    other.loc[changed.index, "watch_time"] = new_times
    ends = changed.time_ms + 1000 * np.minimum(changed.watch_time, new_times)
    is_before = LATER.time_ms < LATER.user_id.map(ends.set_axis(changed.user_id)) + 60_000
    before, after = ranker.predict(LATER), ranker.predict(other)
    assert before[is_before].equals(after[is_before])
    assert (before.seconds != after.seconds)[~is_before].mean() > 0.2


def test_the_file_the_export_and_evaluate_agree(ranker, model_directory, rows, tmp_path):
    expected = ranker.predict(rows)
    shuffled = LATER.sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "later.csv", index=False)
    wt.models.predict_file(model_directory, tmp_path / "later.csv", tmp_path / "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").seconds, expected.seconds[shuffled.index], rtol=1e-4)
    np.testing.assert_allclose(wt.serving.Exported(model_directory)(rows)["seconds"], expected.seconds, rtol=1e-4)
    result = wt.models.evaluate_file(model_directory, tmp_path / "later.csv", importance=True)
    assert result.overall["xauc"] == pytest.approx(compute_xauc(expected), abs=1e-5)
    assert "recent plays" in result.importance.feature[:6].tolist()


def test_evaluate_ranks_a_users_plays_only_as_one_request_could_have(ranker, rows):
    pages = LATER.assign(time_ms=LATER.time_ms // 600_000 * 600_000 + LATER.user_id * 1000)
    pages = pages.drop_duplicates(["user_id", "video_id", "time_ms"])[lambda rows: rows.time_ms > PAST.time_ms.max()]
    result = wt.models.evaluate_file(ranker, pages)
    requests = pages.groupby(["user_id", "time_ms"]).ngroup()
    expected = wt.metrics.xgauc(result.watch_time, result.predictions["model"].percentile, requests)
    assert result.overall["xgauc"] == pytest.approx(expected, abs=1e-9)

    result = wt.models.evaluate_file(ranker, LATER)
    assert "xgauc" not in result.overall
    plays = LATER.assign(seconds=ranker.predict({**rows, "recent_lengths": 0 * rows["recent_lengths"]}).seconds)
    by_user = plays[plays.groupby("user_id").seconds.transform("size") >= 5].groupby("user_id")
    picked = plays.loc[by_user.seconds.idxmax()].set_index("user_id").video_id
    expected = plays[plays.video_id == plays.user_id.map(picked)].groupby("user_id").watch_time.mean().mean()
    picks = result.picks.set_index(["ranked_by", "measure"]).value
    assert picks["seconds", "watch_time"] == pytest.approx(expected, rel=1e-4)


def test_rows_without_labels_get_the_plays_that_the_model_last_saw(model_directory, tmp_path):
    ranker = Ranker.load(model_directory).update(read_log(LATER[:3000], like=Ranker.load(model_directory)))
    first = LATER[3000:].drop_duplicates("user_id")
    lists = read_log(PLAYS, recent=8, valid=False, **OPTIONS).arrays("train")[0]
    expected = ranker.predict({name: values[24_000 + first.index] for name, values in lists.items()}).seconds
    actual = ranker.predict(first.drop(columns=["watch_time", "is_like"])).seconds
    assert np.isclose(actual, expected, rtol=1e-4).mean() > 0.97  # For a few, one of the last eight was still going on.
    pairs_without_labels = first[["user_id", "video_id", "duration"]]
    at_the_end = pairs_without_labels.assign(time_ms=(LATER.time_ms + 1000 * LATER.watch_time)[:3000].max() + 60_000)
    np.testing.assert_allclose(
        ranker.predict(pairs_without_labels).seconds, ranker.predict(at_the_end).seconds, rtol=1e-2
    )


def test_outlier_watch_time_does_not_empty_other_users_lists(model_directory):
    ranker, pairs_without_labels = Ranker.load(model_directory), LATER[["user_id", "video_id", "duration"]][:200]
    before = ranker.predict(pairs_without_labels).seconds
    ranker.update(read_log(PAST[-1:].assign(user_id=9999, watch_time=900_000.0), like=ranker, valid=False))
    np.testing.assert_allclose(ranker.predict(pairs_without_labels).seconds, before, rtol=0.1)


def test_log_read_without_like_gets_the_models_last_plays(ranker, rows):
    feature_store = ranker.model.encoder.get_feature_store()
    log = feature_store.align_log_schema(read_log(LATER, recent=8, valid=False, **OPTIONS))
    np.testing.assert_array_equal(log.arrays("train")[0]["recent_items"], rows["recent_items"])


def test_encoder_accepts_listwise_batches_and_rejects_mismatched_lists(ranker, rows):
    encode = functools.partial(ranker.model.encoder, new_rows=True)
    for length, plays in ((2, 8), (2, 0), (1, 8)):
        flat = {name: x[:6, :plays] if x.ndim == 2 else x[:6] for name, x in rows.items()}
        lists = {name: x.reshape(6 // length, length, *x.shape[1:]) for name, x in flat.items()}
        np.testing.assert_allclose(np.reshape(encode(lists), (6, -1)), encode(flat), atol=1e-5)
    with pytest.raises(wt.InputError, match="recent_items needs a list of the same length for each of 6000 rows"):
        ranker.predict({**rows, "recent_items": rows["recent_items"][:1]})


def test_deleted_id_is_removed_from_the_last_plays(model_directory):
    ranker, last = Ranker.load(model_directory), PAST.iloc[-1]
    ranker.forget(users=[int(last.user_id)], items=[int(last.video_id)])
    lists = read_log(LATER.drop_duplicates("user_id"), like=ranker, valid=False).arrays("train")[0]
    assert last.video_id not in lists["recent_items"]
    assert lists["recent_lengths"][lists["user_id"] == last.user_id].tolist() == [0]
    assert np.median(lists["recent_lengths"]) == 8


def build_request(rows):
    i = int(np.argmax((rows["recent_lengths"] == 8) & (rows["request_time"] - rows["recent_times"][:, 0] < 1200)))
    return {name: x[:30] if name in ("video_id", "duration") else x[i : i + 1] for name, x in rows.items()}


def test_candidates_share_one_list_in_any_order_without_invalid_plays(model_directory, rows):
    served, request = wt.serving.Exported(model_directory), build_request(rows)
    expected = served({name: np.resize(x, (30, *x.shape[1:])) for name, x in request.items()})["seconds"]
    lists = {name: x for name, x in request.items() if x.ndim == 2}
    now = request["request_time"][0]
    bad = {"recent_watch_times": [np.nan, -1, 1000, 5, 5, 5], "recent_times": [now - 90] * 3 + [now + 99, 0, now - 90]}
    longer = {
        name: np.append(x[0, ::-1], np.array(bad.get(name, x[0, :6]), x.dtype))[None] for name, x in lists.items()
    }
    for each in (request, {**request, **longer, "recent_lengths": [13]}):
        np.testing.assert_allclose(served(each, "candidates")["seconds"], expected, rtol=1e-4)

    none = served({**request, "recent_lengths": [0]}, "candidates")["seconds"]
    empty = served({**request, **{name: x[:, :0] for name, x in lists.items()}}, "candidates")["seconds"]
    assert np.array_equal(none, empty)
    assert not np.allclose(none, expected, rtol=0.01)

    row = {name: x[:1] for name, x in request.items() if name != "recent_lengths"}
    examples = [_to_tf_example(row), _to_tf_example({name: x for name, x in row.items() if name not in lists})]
    actual = served({"examples": [each.SerializeToString() for each in examples]}, "examples")["seconds"]
    np.testing.assert_allclose(actual, [expected[0], none[0]], rtol=1e-4)


class RecordingExported(wt.serving.Exported):
    def __init__(self, path, requests):
        super().__init__(path)
        self.requests = requests

    def __call__(self, features):
        self.requests.append(features)
        return super().__call__(features)


def test_an_exported_feed_takes_each_users_list_once(ranker, rows, tmp_path, monkeypatch):
    clicks = wt.candidates.Clicks.of(PAST.user_id[:600], PAST.video_id[:600], order=PAST.time_ms[:600])
    wt.candidates.Recommender.fit(clicks).export(tmp_path, top=5, ranker=ranker)
    users = {name: x[-3:] for name, x in rows.items()}
    feed = wt.serving.Exported(tmp_path)({**users, "history": [[1, 2]] * 3, "history_lengths": [2] * 3})
    durations = PAST.groupby("video_id").duration.first()
    pairs = {name: np.repeat(x, 5, axis=0) for name, x in users.items()}
    pairs |= {"video_id": feed["items"].ravel(), "duration": durations[feed["items"].ravel()].to_numpy()}
    np.testing.assert_allclose(feed["seconds"].ravel(), ranker.predict(pairs).seconds, rtol=1e-4)

    requests = []
    monkeypatch.setattr(replay, "Exported", lambda path: RecordingExported(path, requests))
    evaluation.evaluate_feed(tmp_path, LATER, history=PAST)
    assert np.median(requests[0]["recent_lengths"]) == 8


@pytest.mark.each_mode
def test_custom_model_trains_saves_and_exports_with_text_ids(tmp_path):
    log = read_log(PAST[:3000].assign(video_id="v" + PAST.video_id.astype(str)), unit="s", recent=4)
    encoder = wt.features.Encoder()
    encoder.adapt(log)
    inputs, head = encoder.inputs(), wt.layers.Head(table=encoder.table)
    features = tf.keras.layers.Concatenate()([encoder(inputs), wt.features.RecentPlays(encoder.table, 2)(inputs)])
    model = tf.keras.Model(inputs, head((encoder.duration(inputs), features)))
    model.compile("adam", head.loss())
    model.fit(encoder.dataset(log), verbose=0)
    model.save(tmp_path / "model.keras")
    rows = log.arrays("valid")[0]
    export = wt.export(tf.keras.models.load_model(tmp_path / "model.keras"), tmp_path / "export", example=rows)
    expected = wt.decoded(model)(tf.nest.map_structure(tf.constant, rows))["seconds"]
    np.testing.assert_allclose(wt.serving.Exported(export)(rows)["seconds"], expected, rtol=1e-4)
