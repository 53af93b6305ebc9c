"""Label propagation: the cheapest prediction, and a member of every ensemble."""

import time

import numpy as np
from scipy import sparse

from tfwatchtime.graph.dataset import GraphDataset


def propagate_labels(
    dataset: GraphDataset, labelled_nodes: np.ndarray, deadline: float, max_steps: int = 30
) -> tuple[np.ndarray, int]:
    """Returns `[N, C]` probabilities from the labels of `labelled_nodes`, and the number of steps before `deadline`.

    A node that no label reaches gets the classes' shares.
    """
    adjacency = dataset.symmetric_adjacency
    degree_scaling = sparse.diags_array(np.asarray(adjacency.sum(axis=1).clip(1e-9) ** -0.5, np.float32))
    transition = 0.8 * degree_scaling @ adjacency @ degree_scaling
    one_hot_labels = np.zeros((len(dataset.nodes), len(dataset.classes)), np.float32)
    one_hot_labels[labelled_nodes, dataset.labels[labelled_nodes]] = 1
    scores = one_hot_labels
    step_count = 0
    while step_count < max_steps and time.monotonic() < deadline:
        scores = one_hot_labels + transition @ scores
        step_count += 1
    scores = scores + 1e-12 * one_hot_labels.sum(axis=0)
    return scores / scores.sum(axis=1, keepdims=True), step_count
