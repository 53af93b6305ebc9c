"""Lists from candidates, as `predict_file` writes them and as an exported feed serves them."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import run_page
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker, predict_file

pytestmark = pytest.mark.slow

ALL_PLAYS = wt.data.simulate(12_000, users=150, items=300, days=6, likes=True).eval("weight = 1 + 5 * is_like")
EARLIER_PLAYS = ALL_PLAYS[:9000]
LATER_PLAYS = ALL_PLAYS[9000:]
VIDEOS = ALL_PLAYS.groupby("video_id", as_index=False).duration.first()
VIDEOS = pd.concat([VIDEOS, pd.DataFrame({"video_id": range(1000, 1030), "duration": np.arange(20.0, 50)})]).eval(
    "author_id = video_id % 7"
)
RULES = {"max_per": {"author_id": 2}, "new_share": 0.1, "exclude": [EARLIER_PLAYS.video_id.mode()[0]]}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("feed")
    log = read_log(
        EARLIER_PLAYS.drop(columns="duration"), unit="s", join=[VIDEOS], features="category", targets="is_like"
    )
    Ranker(epochs=4, layers=(16,)).fit(log).export(directory / "model")
    return directory


@pytest.fixture(scope="module")
def candidates(directory):
    clicks = wt.candidates.Clicks.of(
        EARLIER_PLAYS.user_id,
        EARLIER_PLAYS.video_id,
        EARLIER_PLAYS.time_ms,
        EARLIER_PLAYS.time_ms,
        EARLIER_PLAYS.weight,
    )
    model = wt.candidates.Recommender.fit(clicks, cross_rounds=0, pool=60)
    model.recommend(clicks, 40).set_axis(["user_id", "video_id", "rank", "score"], axis=1).to_csv(
        directory / "c.csv", index=False
    )
    return model


@pytest.fixture(scope="module")
def feed(directory, candidates):
    return candidates.export(
        directory / "feed", top=40, shown=10, ranker=Ranker.load(directory / "model"), takes_exclude=True, **RULES
    )


def predict_lists(directory, rows, **keywords):
    predict_file(directory / "model", rows, directory / "lists.csv", **{"top": 10, **keywords})
    return pd.read_csv(directory / "lists.csv")


def build_request():
    by_user = EARLIER_PLAYS.groupby("user_id")
    ragged = {name: tf.ragged.constant(by_user[name].agg(list).tolist(), tf.float64) for name in ("weight", "time_ms")}
    history = tf.ragged.constant(by_user.video_id.agg(list).tolist(), tf.int64)
    click_inputs = {"history_weights": ragged["weight"].to_tensor(), "history_times": ragged["time_ms"].to_tensor()}
    return {"user_id": list(by_user.groups), "history": history, "exclude": history[:, :0], **click_inputs}


def test_length_weight_moves_the_order_from_length_neutral_to_seconds(directory, candidates):
    lists_by_weight = [predict_lists(directory, directory / "c.csv", length_weight=weight) for weight in (None, 0.5, 1)]
    lengths = [lists.merge(VIDEOS).duration.median() / EARLIER_PLAYS.duration.median() for lists in lists_by_weight]
    assert 0.8 < lengths[0] < 1.2 < lengths[1] < lengths[2]
    pairs = pd.read_csv(directory / "c.csv")[["user_id", "video_id"]]
    assert predict_lists(directory, pairs, length_weight=1).video_id.equals(
        predict_lists(directory, pairs, rank_by="seconds").video_id
    )
    unranked = predict_lists(directory, pairs)
    np.testing.assert_allclose(unranked.feed_score, unranked.score, rtol=1e-4)


def test_a_rank_needs_no_score_and_a_users_candidates_may_be_one_row(directory, candidates):
    pairs = pd.read_csv(directory / "c.csv").query("user_id < 20")
    ranked = pairs.drop(columns="score").rename(columns={"video_id": "clips"})
    ranked.groupby("user_id", sort=False).agg(list).to_csv(directory / "by_user.csv")
    assert predict_lists(directory, directory / "by_user.csv", item="clips").clips.equals(
        predict_lists(directory, pairs).video_id
    )
    lists_from_log = predict_lists(directory, LATER_PLAYS.assign(rank=LATER_PLAYS.index % 5))
    np.testing.assert_allclose(lists_from_log.feed_score, lists_from_log.score, rtol=1e-4)


def test_candidates_are_weighted_by_their_rank_and_merged_files_show_each_video_once(directory, candidates):
    pairs = pd.read_csv(directory / "c.csv").query("user_id < 20")
    reversed_pairs = pairs.assign(rank=41 - pairs["rank"]).rename(columns={"user_id": "viewer", "video_id": "clip"})
    lists = predict_lists(directory, [pairs, reversed_pairs])
    np.testing.assert_allclose(lists.feed_score, lists.score / (lists.log_rank + 2), rtol=1e-4)
    assert not lists.duplicated(["user_id", "video_id"]).any()
    assert lists["rank"].tolist() == list(range(1, 11)) * 20
    assert (lists.log_rank <= 20).all()


@pytest.mark.each_mode
def test_the_export_and_the_file_give_the_same_lists_within_the_rules(directory, feed):
    lists = predict_lists(directory, directory / "c.csv", **RULES)
    response = wt.serving.Exported(feed)(build_request())
    expected = lists.sort_values(["user_id", "rank"])
    assert (response["lengths"] == 10).all()
    assert response["items"].ravel().tolist() == expected.video_id.tolist()
    np.testing.assert_allclose(response["feed_score"].ravel(), expected.feed_score, rtol=1e-4)
    assert lists.groupby(["user_id", lists.video_id % 7]).size().max() == 2
    assert RULES["exclude"][0] not in set(lists.video_id)
    assert (lists.groupby("user_id").is_new_video.sum() >= 1).all()
    assert (lists.is_new_video == ~lists.video_id.isin(EARLIER_PLAYS.video_id)).all()
    assert lists.query("video_id >= 1000").video_id.nunique() > 3


def test_new_videos_get_the_context_of_the_candidates(tmp_path):
    plays = EARLIER_PLAYS.assign(
        surface=np.random.default_rng(0).choice(["home", "search"], len(EARLIER_PLAYS), p=[0.8, 0.2])
    )
    log = read_log(plays.drop(columns="duration"), unit="s", join=[VIDEOS], features="surface")
    Ranker(epochs=1, layers=(4,)).fit(log).export(tmp_path / "model")
    pairs = pd.DataFrame({"user_id": 1, "video_id": [1, 2, 3], "rank": [1, 2, 3], "score": 1.0, "surface": "search"})
    lists = predict_lists(tmp_path, pairs, new_share=0.2)
    assert (lists.video_id >= 1000).any()
    assert (lists.surface == "search").all()


def test_short_lists_are_reported_in_a_progress_message(directory, candidates):
    messages = []
    lists = predict_lists(directory, directory / "c.csv", max_per={"author_id": 1}, progress=messages.append)
    assert lists.groupby("user_id").size().max() == 7
    assert "150 of 150 lists are short" in messages[-1]


def test_request_ignores_padding_and_applies_exclusions(feed):
    served = wt.serving.Exported(feed)
    single_request = {"user_id": [3], "history": [[5, 9]], "history_weights": [[9.0, 1]], "history_times": [[0.0, 1e6]]}
    single_request |= {"history_lengths": [2], "exclude": [[0]], "exclude_lengths": [0]}
    unpadded_items = served(single_request)["items"][0].tolist()
    padded = dict(single_request)
    for name in ("history", "history_weights", "history_times"):
        (values,) = single_request[name]
        padded[name] = [values + values[:1] * 9]
    assert served(padded)["items"][0].tolist() == unpadded_items
    assert not set(
        served({**single_request, "exclude": [unpadded_items[:4]], "exclude_lengths": [4]})["items"][0]
    ) & set(unpadded_items[:4])
    assert served({**single_request, "history": [[-5]], "history_lengths": [0]})["lengths"].tolist() == [10]


def test_saved_graph_holds_no_item_ids(feed, candidates):
    assert candidates.graph.items[:20].tobytes() not in (feed / "saved_model.pb").read_bytes()


def test_file_and_export_metrics_match_a_manual_calculation(directory, feed, command, tmp_path):
    lists = predict_lists(directory, directory / "c.csv", **RULES)
    logs = {"later": LATER_PLAYS.drop(columns="duration"), "earlier": EARLIER_PLAYS.drop(columns="duration")}
    for name, frame in {**logs, "videos": VIDEOS}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = tmp_path / "later.csv", "--history", tmp_path / "earlier.csv", "--json", "--report", tmp_path / "r.html"
    file_result = json.loads(
        command("evaluate", directory / "lists.csv", *arguments, "--unit", "s", "--join", tmp_path / "videos.csv")
    )
    export_result = json.loads(command("evaluate", feed, *arguments))
    played = LATER_PLAYS.groupby(["user_id", "video_id"], as_index=False).watch_time.sum()
    pairs = pd.read_csv(directory / "c.csv").query("rank <= 10")
    for name, rows in {"the feed": lists, "the candidates' own order": pairs}.items():
        hits = played.merge(rows, how="left").assign(is_hit=lambda x: x["rank"].notna())
        shown = rows[rows.user_id.isin(LATER_PLAYS.user_id)].merge(VIDEOS).query("duration > 0")
        expected = {
            "recall": hits.groupby("user_id").is_hit.mean().mean(),
            "watch_time": hits.watch_time[hits.is_hit].sum() / LATER_PLAYS.user_id.nunique(),
            "median_length": shown.duration.median(),
        }
        for result in (file_result, export_result):
            assert {metric: result["lists"][name][metric] for metric in expected} == pytest.approx(expected, rel=1e-4)
    assert export_result["overall"] == pytest.approx(file_result["overall"], rel=0.02)
    assert file_result["overall"]["most_of_one_author"] == 2
    with pytest.raises(wt.InputError, match="has already seen all"):
        wt.candidates.evaluate_feed(feed, EARLIER_PLAYS[4000:], history=EARLIER_PLAYS[:4000])
    assert "only what the old feed showed" in (tmp_path / "r.html").read_text()
    assert wt.candidates.evaluate_feed(feed, ALL_PLAYS).metrics["the feed"].recall == pytest.approx(
        export_result["overall"]["recall"]
    )


@pytest.mark.each_mode
def test_after_an_update_one_command_publishes_the_feed_with_the_new_videos(directory, feed, command):
    videos = pd.DataFrame({"video_id": range(2000, 2100), "duration": 20.0, "author_id": range(100, 200)})
    ranker = Ranker.load(directory / "model")
    ranker.update(read_log(LATER_PLAYS, like=ranker, join=[videos])).export(directory / "model")
    assert command("feed", feed.parent).strip().endswith("2")
    items = wt.serving.Exported(feed.parent)(build_request())["items"]
    assert items.shape == (150, 10)
    assert (items >= 2000).any()
    assert RULES["exclude"][0] not in items
    most_shown = pd.Series(items[items < 1000]).mode()[0]
    ranker.forget(items=[most_shown]).export(directory / "model")
    for _ in range(2):
        assert most_shown not in wt.serving.Exported(wt.candidates.republish(feed.parent))(build_request())["items"]


def test_blend_trade_offs_match_the_top_pick_at_each_weight(directory):
    ranker = Ranker.load(directory / "model" / "1")
    validation_trade_offs = ranker.blend_trade_offs().pivot(index=["term", "weight"], columns="measure", values="value")
    assert validation_trade_offs.duration["length_weight"].is_monotonic_increasing
    assert validation_trade_offs.loc["length_weight", 1].equals(validation_trade_offs.loc["p_is_like", 0])

    rows = LATER_PLAYS[LATER_PLAYS.groupby("user_id").user_id.transform("size") >= 5].reset_index(drop=True)
    outputs = ranker.predict(rows)
    trade_offs = wt.evaluation.blend_trade_offs(outputs, rows.watch_time, user=rows.user_id, targets=rows[["is_like"]])
    for weight, metrics in trade_offs.query("term == 'p_is_like'").groupby("weight"):
        score = outputs.seconds.astype(float) + weight * outputs.p_is_like
        expected = rows[score == score.groupby(rows.user_id).transform("max")].groupby("user_id").mean().mean()
        np.testing.assert_allclose(metrics.value, expected[metrics.measure], rtol=1e-5)
    assert trade_offs.weight.nunique() >= 6
    assert len(wt.plots.blend_trade_offs(ranker.blend_trade_offs()).axes) == 2


def test_documented_examples_write_lists_within_the_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page("docs/feed.md") == [0] * 9
    lists = pd.read_csv("lists.csv").merge(pd.read_csv("videos.csv"), on="video_id", suffixes=("", "_true"))
    np.testing.assert_allclose(lists.duration.fillna(0), lists.duration_true, rtol=1e-6)
    assert lists.groupby(["user_id", "author_id"]).size().max() == 2
    assert lists.is_new_video.mean() >= 0.1
