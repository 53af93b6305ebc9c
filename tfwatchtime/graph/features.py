"""The networks' inputs for each node: its attributes, and features of the graph's structure."""

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.preprocessing import normalize

from tfwatchtime.graph.dataset import GraphDataset

_DEGREE_BUCKET_COUNT = 24
_MAX_RANKED_FEATURE_COUNT = 64


def compute_structural_features(dataset: GraphDataset) -> np.ndarray:
    """Returns standardised logarithms of each node's degrees, its neighbours' mean degree, and its PageRank."""
    adjacency = dataset.symmetric_adjacency
    degree = np.diff(adjacency.indptr)
    weighted_degree = adjacency.sum(axis=1).clip(1e-9)
    page_rank = np.ones(len(degree))
    for _ in range(8):
        page_rank = 0.15 + 0.85 * adjacency @ (page_rank / weighted_degree)
    in_degree = dataset.adjacency.sum(axis=0)
    out_degree = dataset.adjacency.sum(axis=1)
    neighbour_degree = adjacency @ degree / weighted_degree
    return _standardize_columns(np.log1p(np.column_stack([degree, in_degree, out_degree, neighbour_degree, page_rank])))


def build_attribute_features(dataset: GraphDataset) -> sparse.csr_array:
    """Returns the dataset's features, scaled; or, if it has none, a one-hot encoding of the node's id."""
    if dataset.features.size:
        return _scale_features(dataset.features)
    return sparse.eye_array(len(dataset.nodes), format="csr") / 4


def build_node_inputs(dataset: GraphDataset) -> sparse.coo_array:
    """Returns all inputs as one sparse matrix, so that a single kernel also holds the embeddings of ids and degrees."""
    degree = np.diff(dataset.symmetric_adjacency.indptr)
    degree_bucket = np.minimum(2 * np.log2(1 + degree), _DEGREE_BUCKET_COUNT - 1).astype(int)
    blocks = [
        build_attribute_features(dataset),
        sparse.csr_array(compute_structural_features(dataset)) / 8,
        sparse.eye_array(_DEGREE_BUCKET_COUNT, format="csr")[degree_bucket] / 8,
    ]
    return sparse.hstack(blocks, "csr", np.float32).tocoo()


def _scale_features(features: np.ndarray) -> sparse.csr_array:
    """Scales mostly-zero features to sparse rows of length 1. Standardises others, as values and as ranks."""
    is_present = np.isfinite(features)
    zero_filled = np.where(is_present, features, 0)
    if np.count_nonzero(zero_filled) < 0.1 * zero_filled.size:
        max_scaled = sparse.csr_array(zero_filled / abs(zero_filled).max(axis=0).clip(1e-30))
        return sparse.csr_array(normalize(max_scaled), dtype=np.float32)
    mean_filled = np.where(is_present, features, zero_filled.sum(axis=0) / is_present.sum(axis=0).clip(1))
    blocks = [_standardize_columns(mean_filled)]
    if features.shape[1] <= _MAX_RANKED_FEATURE_COUNT:
        blocks.append(_standardize_columns(rankdata(mean_filled, axis=0)))
    return sparse.csr_array(np.hstack(blocks) / np.sqrt(features.shape[1]))


def _standardize_columns(columns: np.ndarray) -> np.ndarray:
    return ((columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)).clip(-5, 5)
