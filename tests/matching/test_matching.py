import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

import tfwatchtime as wt
from tfwatchtime import matching
from tfwatchtime.matching import Matcher, Negatives, Regions, trees
from tfwatchtime.matching.word_keys import compute_word_keys
from tfwatchtime.matching.word_model import WordModel

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 3, 4)).astype("float32")
FAST_SETTINGS = {"members": 1, "units": 16, "epochs": 3, "fine_tune_epochs": 1, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def dataset():
    return matching.simulate()


@pytest.fixture(scope="module")
def matcher(dataset):
    return Matcher(**FAST_SETTINGS, trees=True).fit(dataset.pairs, dataset.regions, dataset.judged)


@pytest.mark.parametrize("sampler", ["random", "tag", "cluster", "last-word"])
def test_a_sampler_never_returns_a_known_positive(sampler):
    queries = ["red hat", "Red  HAT", "blue hat", "red shoe", "red hat", "tall boot"]
    items = [1, 2, 2, 3, 4, 5]
    negatives = Negatives(queries, items, list("aaabac"), (["red hat"], [5]))
    negative_items = np.take(items, [negatives.draw(sampler, RNG) for _ in range(50)])
    assert set(negative_items[:, [0, 1, 4]].flat) == {3}
    assert (negative_items != items).all()


def test_each_sampler_stays_in_its_group(dataset):
    pairs = dataset.pairs
    negatives = Negatives(pairs["query"], pairs.item_id, pairs["query"].str.split().str[0])
    words = np.array(pairs["query"].str.split().tolist())
    shared = {
        name: (words[negatives.draw(name, RNG)] == words).mean(axis=0)
        for stage in matching.CURRICULUM
        for name in stage
    }
    assert shared["tag"][0] == shared["last-word"][2] == 1
    assert shared["cluster"].sum() > shared["random"].sum() + 0.7
    with pytest.raises(wt.InputError, match="no negative"):
        Negatives(["a", "a"], [1, 2]).draw("random", RNG)


def test_gated_projection_and_fusions_match_their_formulas():
    gated = matching.GatedProjection(2)
    kronecker = matching.KroneckerFusion(2)
    attention = matching.SelfAttentionFusion(2)
    pair = [tf.constant(A), tf.constant(B)]
    actual = gated(pair[0]), kronecker(pair), attention(pair), matching.ConcatenationFusion()(pair)
    h = A @ gated.kernel.numpy()
    q, k, v = np.split(np.stack([A, B], axis=1) @ attention.kernel.numpy(), 3, axis=2)
    expected = (
        h * expit(h @ gated.gate.numpy()),
        list(map(np.kron, A @ kronecker.left.numpy(), B @ kronecker.right.numpy(), strict=True)),
        (softmax(q @ k.transpose(0, 2, 1) / np.sqrt(2), axis=2) @ v).reshape(3, 4),
        np.hstack([A, B]),
    )
    for output, expected_output in zip(actual, expected, strict=True):
        np.testing.assert_allclose(output, expected_output, atol=1e-5)


def test_attention_runs_both_ways_and_ignores_padding():
    words, regions = (np.vstack([x, np.full((2, 4), 50, "float32")])[None] for x in (A, B))
    mask = np.arange(5)[None] < 3
    actual = matching.TwoWayAttention()(list(map(tf.constant, (words, mask, regions, mask))))
    for output, (queries, keys) in zip(actual, [(A, B), (B, A)], strict=True):
        np.testing.assert_allclose(
            output[0], (queries * (softmax(queries @ keys.T / 2, axis=1) @ keys)).mean(axis=0), atol=1e-5
        )


def test_word_keys_ignore_case_and_punctuation_and_share_stems():
    actual = compute_word_keys(tf.constant(["Men's T-Shirts!", "mens tshirt", "红色 帽"])).numpy()
    assert (actual[0] == actual[1]).tolist() == [[True, True], [False, True], [True, True]]
    assert actual[2].all()


def test_ndcg_matches_a_manual_calculation_with_ties():
    actual = matching.ndcg([1, 0, 1, 0, 0, 1, 0], [0.1, 0.9, 0.5, 3, 3, 3, 1], list("aaabbbc"), k=2)
    second = 1 / np.log2(3)
    assert actual.to_dict() == pytest.approx({"a": second / (1 + second), "b": (1 + second) / 3})


def test_exported_trees_predict_as_lightgbm_does():
    features = RNG.normal(size=(300, 5)).astype("float32")
    booster = trees.fit_booster(features, features[:, 0] + features[:, 4] ** 2 > 1, seed=0)
    np.testing.assert_allclose(
        trees.Trees(**trees.convert_booster_to_arrays(booster), share=1)(features), booster.predict(features), atol=1e-5
    )


def test_the_word_model_is_ridge_regression_on_each_pair():
    vectors = RNG.normal(size=(30, 1, 2)).astype("float32")
    items = RNG.integers(30, size=80)
    tokens = RNG.integers(4, size=(80, 2, 2))
    model = WordModel(vocabulary=3, width=2, stems=2)
    model.fit(np.array([3, 1]), tokens, items, vectors)
    x = np.hstack([vectors[items, 0] * scale for scale in (1, 0.5, 0.5)])
    x, has_stem = x - x.mean(axis=0), (tokens[..., 1] == 3).any(axis=1)
    probability = x @ np.linalg.solve(x.T @ x + 0.15 * (x**2).sum() / 80 * np.eye(6), x.T @ has_stem) + has_stem.mean()
    # Token 2 is not among the stems, and the second vector is padding: neither counts.
    inputs = tf.constant([[[0, 3], [0, 2]]] * 80), tf.pad(vectors[items], [[0, 0], [0, 1], [0, 0]])
    np.testing.assert_allclose(
        model(inputs), np.log((probability.clip(0, 1) + 0.03) / (has_stem.mean() + 0.03)), atol=1e-4
    )


def test_matcher_orders_lists_of_unseen_items(dataset, matcher):
    scores = matcher.score(dataset.test["query"], dataset.test.item_id, dataset.regions)
    assert matching.ndcg(dataset.test.relevant, scores, dataset.test.list_id).mean() > 0.9


@pytest.mark.slow
@pytest.mark.each_mode
def test_the_export_takes_any_query_and_any_number_of_regions(dataset, matcher, tmp_path):
    exported = wt.serving.Exported(matcher.export(tmp_path))
    queries = ["sunny pets", "never seen", ""]
    for vectors in (dataset.regions[7], dataset.regions[7][:1], np.tile(dataset.regions[7], (9, 1))):
        expected = matcher.score(queries, [7] * 3, {7: vectors, 8: np.ones((60, 16))})
        np.testing.assert_allclose(exported({"query": queries, "regions": [vectors] * 3})["score"], expected, rtol=1e-4)
        np.testing.assert_allclose(exported({"query": [""], "regions": [vectors]})["score"], expected[2], rtol=1e-4)
    matcher.model.save(tmp_path / "model.keras")
    inputs = {"query": tf.constant(queries), "regions": tf.constant(np.array([vectors] * 3))}
    np.testing.assert_allclose(
        tf.keras.models.load_model(tmp_path / "model.keras")(inputs)["score"], expected, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ({1: np.ones((2, 16))}, "Item 7 has no vectors"),
        ({1: np.ones((2, 16)), 7: []}, "Item 7 has only vectors of zeros"),
        ({7: np.full((2, 16), np.nan)}, "Item 7 has a vector that is not finite"),
        ({7: np.ones((2, 9))}, "Item 7 has vectors 9 wide"),
        ({1: np.ones((1, 16)), 2: np.ones((1, 16)), 7: np.ones((2, 9))}, r"Item 7 has vectors of shape \(2, 9\)"),
    ],
)
def test_error_names_the_item_with_unusable_vectors(matcher, regions, message):
    with pytest.raises(wt.InputError, match=message):
        matcher.score(["pets"], [7], regions)


@pytest.mark.slow
def test_command_appends_scores_from_a_valid_region_file(command, run_failing_command, tmp_path):
    dataset = matching.simulate(100)
    regions = Regions.from_source(dataset.regions)
    np.savez(tmp_path / "r.npz", item_ids=regions.items, regions=regions.vectors)
    for name in ("pairs", "judged", "test"):
        getattr(dataset, name).to_csv(tmp_path / f"{name}.csv", index=False)
    arguments = [
        "match",
        tmp_path / "pairs.csv",
        "--judged",
        tmp_path / "judged.csv",
        "--score",
        tmp_path / "test.csv",
        "--out",
        tmp_path / "o.csv",
    ]
    command(*arguments, "--regions", tmp_path / "r.npz", "--members", 1)
    written = pd.read_csv(tmp_path / "o.csv")
    pd.testing.assert_frame_equal(written.drop(columns="score"), dataset.test)
    assert written.score.between(0, 1).all()
    assert "item_ids and regions" in run_failing_command(*arguments, "--regions", tmp_path / "test.csv")


def test_queries_with_the_same_tokens_share_their_positives():
    negatives = wt.matching.Negatives(["t-shirt", "TShirt", "shoe"], [1, 2, 3])
    assert {negatives.draw("random", np.random.default_rng(seed))[i] for seed in range(9) for i in (0, 1)} == {2}


def test_unfitted_matcher_has_no_model_and_cannot_be_exported(tmp_path):
    unfitted_matcher = Matcher()
    assert unfitted_matcher.model is None
    with pytest.raises(wt.InputError, match="has not been trained"):
        unfitted_matcher.export(tmp_path)
