import dataclasses

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.candidates.support import build_clicks
from tfwatchtime import candidates
from tfwatchtime.candidates import ItemGraph, Recommender, pool


@pytest.fixture(scope="module")
def ring_dataset():
    """Users who step forward around a ring of items. Item 200 has content and no clicks."""
    rng = np.random.default_rng(0)
    walks = (rng.integers(200, size=(900, 1)) + rng.integers(1, 4, (900, 6)).cumsum(axis=1)) % 200
    texts = [f"series{item // 10} part" for item in range(200)] + ["series0 part"]
    return *build_clicks(walks).hold_out_last(), np.arange(201), candidates.text_vectors(texts)


@pytest.fixture(scope="module")
def model(ring_dataset):
    return Recommender.fit(ring_dataset[0], *ring_dataset[2:], cross_rounds=1, pool=30)


def test_training_graph_excludes_the_target_click(monkeypatch):
    # No two users share an item, so only a leak could link a history to its next click, and give a model rows.
    clicks = build_clicks(np.arange(1500).reshape(500, 3))
    assert Recommender.fit(clicks, cross_rounds=0).scorer is None
    build = ItemGraph.build
    monkeypatch.setattr(ItemGraph, "build", lambda earlier, *more: build(clicks, *more))
    assert Recommender.fit(clicks, cross_rounds=0).scorer is not None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "lightgbm"])
def test_the_model_learns_the_direction_that_the_graph_lacks_and_reloads(kind, ring_dataset, model, tmp_path):
    history, targets = ring_dataset[:2]
    model = model if kind == "network" else Recommender.fit(history, model=kind, cross_rounds=0, pool=30)
    lists = model.recommend(history, 3)
    scorer_hit_rate, graph_hit_rate = (
        candidates.ranking_figures(ranked_lists, targets, history)["hit_rate_full"]
        for ranked_lists in (lists, dataclasses.replace(model, scorer=None).recommend(history, 3))
    )
    assert scorer_hit_rate > 0.85
    assert scorer_hit_rate > graph_hit_rate + 0.2
    model.save(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(Recommender.load(tmp_path / "model.npz").recommend(history, 3), lists)


def test_a_candidate_scores_the_maximum_of_its_rows_times_the_boost(model):
    history = build_clicks([[5, 7]])
    model = dataclasses.replace(model, crosses=[], scorer=lambda features: features[:, 0])
    candidate_pool = pool.build_candidate_pool(
        model.graph.link_tensors, next(history.among(model.graph.items).iterate_user_batches())[1], 15, 30
    )
    odds = (
        np.exp(
            pd.Series(candidate_pool.features[:, 0].numpy())
            .groupby(candidate_pool.candidate.numpy()[candidate_pool.pair_indices])
            .max()
        )
        * 0.15
    )
    expected = odds / (1 + odds) * np.where(model.graph.counts[odds.index] <= model.rare_clicks, 3, 1)
    actual = model.recommend(history, 10, boost=3)
    np.testing.assert_allclose(actual.score, expected.sort_values(ascending=False)[:10], rtol=1e-5)


def test_lists_cover_cold_users_and_items_and_exclude_clicked_items(model):
    lists = model.recommend(build_clicks([[3, 4], ["unknown"]]), 150, users=[0, 1, "new"]).groupby("user")
    assert all(group["rank"].tolist() == list(range(1, 151)) and group.item.is_unique for _, group in lists)
    first = lists.get_group("0")
    assert 200 in set(first.item[first.score > 0])
    assert not {3, 4} & set(first.item)
    assert lists.get_group("new").item.iloc[0] == lists.get_group("1").item.iloc[0] == model.graph.counts.argmax()


def test_boost_trades_common_targets_for_rare_ones(model, ring_dataset):
    metrics = candidates.trade_off(model, *ring_dataset[:2], boosts=[1, 30], k=3)
    assert metrics.ndcg_half[30] > metrics.ndcg_half[1]
    assert metrics.ndcg_full[30] < metrics.ndcg_full[1]
    assert candidates.plot_trade_off(metrics).render_png().startswith(b"\x89PNG")


def test_the_layer_gives_the_lists_of_recommend_and_reloads(model, ring_dataset, tmp_path):
    history = tf.keras.Input((None,), dtype="int64", name="history")
    tf.keras.Model(history, model.as_layer(top=4)(history)).save(tmp_path / "layer.keras")
    padded = np.pad(ring_dataset[0].items[ring_dataset[0].item].reshape(-1, 5), [(0, 1), (2, 0)], constant_values=-1)
    actual = tf.keras.models.load_model(tmp_path / "layer.keras")(padded)
    expected = model.recommend(ring_dataset[0], 4)
    assert np.mean(actual["items"][:-1].numpy().ravel() == expected.item) > 0.999
    np.testing.assert_allclose(actual["scores"][:-1].numpy().ravel(), expected.score, rtol=1e-3)
    assert actual["items"][-1].numpy().tolist() == np.argsort(-model.graph.counts, kind="stable")[:4].tolist()


@pytest.mark.slow
def test_command_writes_lists_and_an_export_from_valid_clicks_only(command, run_failing_command, tmp_path):
    (tmp_path / "c.csv").write_text("用户;item id;day\nu1;007;02.03.2026\nu1;7;01.03.2026\nu2;7;01.03.2026\n")
    (tmp_path / "i.csv").write_text("item id,title\n007,red hat\n7,blue shoe\n9,red cap\n")
    arguments = [
        "candidates",
        tmp_path / "c.csv",
        "--user",
        "用户",
        "--item",
        "item id",
        "--order",
        "day",
        "--out",
        tmp_path / "o.csv",
    ]
    command(*arguments, "--items", tmp_path / "i.csv", "--text", "title", "--export", tmp_path / "m", "--top", 2)
    assert wt.serving.Exported(tmp_path / "m")({"history": [["7", "9"]], "history_lengths": [1]})["items"].tolist() == [
        [b"007", b"9"]
    ]
    written = pd.read_csv(tmp_path / "o.csv", dtype=str)
    assert list(written) == ["用户", "item id", "rank", "score"]
    assert written.iloc[:, :3].to_numpy().tolist() == [["u1", "9", "1"], ["u2", "007", "1"], ["u2", "9", "2"]]
    assert "together" in run_failing_command(*arguments, "--text", "title")
    (tmp_path / "c.csv").write_text("用户,item id,day\nu1,7,1\nu1,,2\n")
    assert "row 2: 'item id' has no value" in run_failing_command(*arguments)
