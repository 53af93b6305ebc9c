import numpy as np
import pytest
from scipy import sparse

from tests.candidates.support import build_clicks
from tfwatchtime.candidates import ItemGraph, Settings


def test_a_click_edge_follows_its_formula():
    clicks = build_clicks(["abc", "ab"], time=[0, 0, 10, 5, 5])
    actual = ItemGraph.build(clicks, settings=Settings(gamma=0.5, time_scale=10)).relation("click").toarray()
    ab = (1 / np.log(4) + 1 / np.log(3)) / 2
    late = np.exp(-1) / np.log(4) / np.sqrt(2)
    np.testing.assert_allclose(actual, [[0, ab, 0.9 * late], [ab, 0, late], [0.9 * late, late, 0]], rtol=1e-6)


def test_a_clicks_weight_scales_its_edges():
    actual = ItemGraph.build(build_clicks(["ab", "ac"], weight=[1, 9, 1, 1])).relation("click")
    assert actual[0, 1] / actual[0, 2] == pytest.approx(3)


def test_overlap_is_the_share_of_a_relations_links_in_another():
    content = sparse.csr_array(np.float32([[0, 0.9, 0], [0, 0, 0], [0, 0, 0]]))
    graph = ItemGraph.build(build_clicks(["abc"]), content)
    assert graph.overlap().loc["content", "click"] == 1
    assert graph.overlap().loc["click", "content"] == pytest.approx(1 / 6)


def test_cuts_limit_the_links_of_each_item():
    assert ItemGraph.build(build_clicks(["abc"]), settings=Settings(cuts={"click": 1})).relation("click").nnz == 3
