import types

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tfwatchtime.graph import classify_nodes, scheduler


def test_a_score_is_absent_if_the_budget_ends_before_it_is_measured(monkeypatch):
    ticks = iter(range(1000))
    clock = types.SimpleNamespace(monotonic=lambda: np.inf if next(ticks) > 30 else -np.inf)
    monkeypatch.setattr("tfwatchtime.graph.propagation.time", clock)
    ring = {"source": np.arange(90), "target": (np.arange(90) + 3) % 90}
    result = classify_nodes(ring, {"node": np.arange(45), "label": np.arange(45) % 3}, budget=600, members=[])
    assert (result.labels.label == result.labels.node % 3).all()
    assert result.record.score.isna().all()


def test_the_seed_fixes_dropout_and_sampling(short_schedule):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(40, size=(1500, 2)), columns=["source", "target"])
    labels = {"node": np.arange(30), "label": np.arange(30) % 2}
    first, second = (
        classify_nodes(
            pd.concat([edges, edges.set_axis(["target", "source"], axis=1)]), labels, budget=6000, members=["sage"]
        )
        for _ in range(2)
    )
    np.testing.assert_allclose(first.members["sage"], second.members["sage"], atol=1e-5)


@pytest.fixture
def short_schedule(monkeypatch):
    monkeypatch.setattr(scheduler, "_SPLIT_COUNT", 2)
    monkeypatch.setattr(scheduler, "_SEED_COUNT", 1)


@pytest.mark.slow
def test_networks_learn_from_features_where_propagation_cannot(short_schedule):
    rng = np.random.default_rng(0)
    label = np.append(np.arange(299) % 2, 2)
    edges = pd.DataFrame(rng.integers(280, size=(600, 2)), columns=["source", "target"])
    features = {"node": np.arange(300), "a": label + rng.normal(0, 0.1, 300), "gaps": np.where(label, np.nan, 1)}
    result = classify_nodes(
        edges, {"node": np.arange(150, 300), "label": label[150:]}, features, budget=600, members=["gcn", "gat"]
    )
    assert sorted(result.labels.node) == list(range(150))
    assert np.mean(result.labels.label == label[result.labels.node]) > 0.95
    np.testing.assert_allclose(result.probabilities.sum(axis=1), 1, rtol=1e-5)
    assert set(result.record.network) == {"propagation", "gcn", "gat"}
    assert set(result.record.stage) == {"search", "train"}
    videos = result.embeddings.rename(columns={"node": "video_id"})
    assert (
        len(wt.data.read_log(wt.data.simulate(200), unit="s", join=[videos]).schema.sides[0].features)
        == videos.shape[1] - 1
    )


def test_the_linear_member_reads_a_nodes_neighbours():
    # Only the even nodes show their class, and only the odd ones, each tied to an even one, are labelled or scored.
    label = np.arange(200) // 2 % 3
    edges = {"source": np.arange(0, 200, 2), "target": np.arange(1, 200, 2)}
    features = (
        pd.DataFrame(np.eye(3)[label] * (1 - np.arange(200) % 2)[:, None]).add_prefix("f").assign(node=range(200))
    )
    labels = {"node": np.arange(1, 100, 2), "label": label[1:100:2]}
    result = classify_nodes(edges, labels, features, budget=600, members=["linear"])
    assert (result.labels.label == label[result.labels.node]).all()
    assert result.record.query("network == 'linear'").score.tolist() == [1] * 8


@pytest.mark.each_mode
@pytest.mark.slow
def test_networks_classify_a_directed_graph_without_features(short_schedule):
    ring = pd.DataFrame({"source": np.arange(120), "target": (np.arange(120) + 3) % 120}).map("n{}".format)
    labels = {"node": ring.source[::2], "label": np.arange(120)[::2] % 3}
    result = classify_nodes(ring, labels, budget=600, members=["tagconv", "sage"])
    assert (result.labels.label == result.labels.node.str[1:].astype(int) % 3).all()
    assert result.profile["directed"]


def test_command_predicts_without_networks_on_a_small_budget(command, tmp_path):
    (tmp_path / "e.csv").write_text("Source,Target\n1,2\n3,007\n")
    (tmp_path / "l.csv").write_text("node,label\n1,cats\n3,dogs\n4,dogs\n5,\n")
    output = command(
        "classify-nodes", tmp_path / "e.csv", "--labels", tmp_path / "l.csv", "--budget", 3, "--out", tmp_path / "o.csv"
    )
    written = pd.read_csv(tmp_path / "o.csv", dtype={"node": str}).set_index("node")
    assert written.label.to_dict() == {"2": "cats", "007": "dogs", "5": "dogs"}
    assert "gcn" not in output
    propagated_labels = classify_nodes(tmp_path / "e.csv", tmp_path / "l.csv", budget=60, members=[]).labels
    assert propagated_labels.set_index("node").probability["5"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edges": {"from": [1], "to": [2]}}, "no column 'source'"),
        ({"edges": {"source": [1, 2], "target": [2, None]}}, "row 2: 'target' has no value"),
        ({"edges": {"source": [1], "target": [2], "weight": [-1]}}, "edge 1 has -1"),
        ({"labels": {"node": [1, 2, 1], "label": list("abb")}}, "Node 1 has two"),
        ({"labels": {"node": [1, 2], "label": list("aa")}}, "1 classes"),
        ({"labels": {"node": ["01", "02"], "label": list("ab")}}, "No node of the labels"),
        ({"features": {"node": [1, 1], "a": [1, 2]}}, "listed twice"),
        ({"features": {"node": [1, 2], "a": ["1", "tall"]}}, "row 2: 'a' is 'tall'"),
    ],
)
def test_invalid_tables_raise_an_input_error(changes, message):
    tables = {"edges": {"source": [1], "target": [2]}, "labels": {"node": [1, 2], "label": list("ab")}}
    with pytest.raises(wt.InputError, match=message):
        classify_nodes(**tables | changes, budget=1)
