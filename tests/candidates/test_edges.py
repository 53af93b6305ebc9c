import numpy as np
import pytest
from scipy import sparse

from tfwatchtime.candidates import edges


@pytest.mark.parametrize(("paths", "expected"), [("sum", 2 * 5 + 3 * 7), ("mean", (2 * 5 + 3 * 7) / 2)])
def test_two_hop_edges_multiply_along_paths_and_exclude_direct_edges(paths, expected):
    hop = sparse.csr_array(np.float32([[0, 2, 3, 0], [2, 0, 1, 5], [0, 0, 0, 7], [0, 0, 0, 0]]))
    assert edges.compute_two_hop_edges(hop, hop, hop, 10, paths).toarray()[0].tolist() == [0, 0, 0, expected]


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_content_edges_are_the_nearest_by_cosine(kind, monkeypatch):
    monkeypatch.setattr(edges, "_MAX_BLOCK_ENTRIES", 100)
    vectors = np.random.default_rng(0).random((30, 5), "float32")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T * (1 - np.eye(30))
    expected = cosines * (cosines >= np.sort(cosines)[:, [-3]])
    np.testing.assert_allclose(edges.compute_content_edges(kind(vectors), 3).toarray(), expected, rtol=1e-5)
