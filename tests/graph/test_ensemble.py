import numpy as np
import pytest
from scipy.special import softmax

from tfwatchtime.graph.ensemble import Ensemble


def test_the_ensemble_finds_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    logits = dict(zip(["propagation", "gcn", "sage"], rng.normal(size=(3, 20_000, 3)), strict=True))
    labels = (2 * logits["propagation"] + 0.5 * logits["gcn"] + rng.gumbel(size=(20_000, 3))).argmax(axis=1)
    ensemble = Ensemble([labels, labels[::-1]])
    for name, values in logits.items():
        ensemble.add_run(name, softmax(values, axis=1), 0, softmax(values, axis=1))
    # Only one member ran on this split, so it must not count.
    ensemble.add_run("propagation", softmax(logits["propagation"], axis=1), 1, np.full((20_000, 3), 1 / 3))
    assert ensemble.fit_member_weights() == pytest.approx({"propagation": 2, "gcn": 0.5, "sage": 0}, abs=0.06)


def test_members_that_tie_a_perfect_baseline_decide_only_where_it_is_uncertain():
    ensemble = Ensemble([np.array([0, 1])])
    perfect = np.eye(2)
    ensemble.add_run("propagation", np.array([[1, 0], [0.5, 0.5]]), 0, perfect)
    for name in ("gcn", "sage"):
        ensemble.add_run(name, np.array([[0.01, 0.99]] * 2), 0, perfect * 0.98 + 0.01)
    assert ensemble.predict_probabilities().argmax(axis=1).tolist() == [0, 1]
