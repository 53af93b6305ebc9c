import numpy as np
import pandas as pd

from tests.candidates.support import build_clicks
from tfwatchtime.candidates import ItemGraph, pool


def test_pool_features_match_a_manual_calculation():
    graph = ItemGraph.build(build_clicks(["ac", "bc", "bd", "ab"]))
    a, b, c, d = (list(graph.items).index(name) for name in "abcd")
    history = build_clicks(["ab"], time=[3, 10], weight=[1, 7]).among(graph.items)
    _, click_tensors = next(history.iterate_user_batches())
    candidate_pool = pool.build_candidate_pool(graph.link_tensors, click_tensors, 15, 9)
    blend = graph.relation("blend").toarray()
    graph_scores = 0.7 * 0.25**0.5 * blend[a] + 1.75**0.5 * blend[b]
    assert sorted(candidate_pool.candidate.numpy()) == sorted([c, d])
    np.testing.assert_allclose(candidate_pool.graph_scores, graph_scores[candidate_pool.candidate], rtol=1e-5)
    rows = pd.DataFrame(candidate_pool.features.numpy(), columns=pool.FEATURE_NAMES)[
        candidate_pool.candidate.numpy()[candidate_pool.pair_indices] == c
    ]
    expected = {
        "blend": blend[[a, b], c],
        "blend of the last click": blend[b, c],
        "blend of recent clicks": graph_scores[c],
    }
    expected |= {
        "source's clicks": [2, 3],
        "candidate's clicks": 2,
        "click distance": [1, 0],
        "time gap": [7, 0],
        "links": 2,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(rows[name], values, rtol=1e-5, err_msg=name)
