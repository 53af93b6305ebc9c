"""The search space for each kind of graph, the validation splits, and the training of one network."""

import dataclasses
import time
import warnings
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.model_selection import StratifiedKFold

from tfwatchtime.graph.dataset import GraphDataset
from tfwatchtime.graph.layers import GAT, GCN, GraphSAGE, TAGConv
from tfwatchtime.graph.network import EdgeDirection, GraphNetwork, NetworkConfig

NETWORK_NAMES = ("gcn", "sage", "tagconv", "gat")
LEARNING_RATES = (0.005, 0.015, 0.04)
SEARCH_EPOCHS = 16
_VALIDATION_INTERVAL_EPOCHS = 4
_EARLY_STOPPING_EPOCHS = 40


def build_search_space(network_name: str, statistics: dict[str, Any]) -> list[NetworkConfig]:
    """Returns the configs to try for a graph with these `GraphDataset.statistics`.

    They are shallow and narrow on a dense graph, where two hops reach most nodes and each hop is expensive.
    """
    is_dense = statistics["dense"]
    has_many_features = statistics["features"] > 100
    if has_many_features:
        dropout = 0.5
        weight_decay = 4e-4
    else:
        dropout = 0.2
        weight_decay = 2e-5 if statistics["labelled"] > 5000 else 2e-4

    if network_name == "gcn":
        width = 32 if is_dense else 64
        depths = (2,) if is_dense else (2, 3)
        return [NetworkConfig(GCN, width, depth, dropout, weight_decay) for depth in depths]
    if network_name == "tagconv":
        if has_many_features:
            weight_decay *= 3
        hop_counts = (3,) if is_dense else (3, 6)
        return [NetworkConfig(TAGConv, 32, 1, dropout, weight_decay, {"hops": hops}) for hops in hop_counts]
    if network_name == "sage":
        directions = list(EdgeDirection) if statistics["directed"] else [EdgeDirection.BOTH]
        return [
            NetworkConfig(GraphSAGE, 64, 2, dropout, weight_decay, {"samples": 20}, direction)
            for direction in directions
        ]
    width = 32 if is_dense or statistics["features"] > 1000 else 64
    layer_options = {"heads": 2, "samples": 20} if is_dense else {"heads": 4}
    return [NetworkConfig(GAT, width, 2, dropout, weight_decay, layer_options)]


@dataclasses.dataclass(frozen=True)
class NodeSplit:
    """The indices of the labelled nodes that train, and of those that validate."""

    train: np.ndarray
    valid: np.ndarray


def build_stratified_splits(labels: np.ndarray, split_count: int, rng: np.random.Generator) -> list[NodeSplit]:
    """Returns up to `split_count` folds that keep the classes' shares. A class's only example always trains."""
    labelled_nodes = np.flatnonzero(labels >= 0)
    class_sizes = np.bincount(labels[labelled_nodes])[labels[labelled_nodes]]
    splittable_nodes = labelled_nodes[class_sizes > 1]
    singleton_nodes = labelled_nodes[class_sizes == 1]
    if not len(splittable_nodes):
        return []
    folds = StratifiedKFold(min(split_count, class_sizes.max()), shuffle=True, random_state=rng.integers(2**31))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [
            NodeSplit(np.append(splittable_nodes[train], singleton_nodes), splittable_nodes[valid])
            for train, valid in folds.split(splittable_nodes, labels[splittable_nodes])
        ]


def compute_brier_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean squared error of `probabilities`, which varies less on few nodes than accuracy."""
    return float(((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1).mean())


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """A network at its best epoch.

    Attributes:
        brier_score: the Brier score on the validation nodes.
        validation_probabilities: those nodes' probabilities.
        probabilities, embeddings: the outputs for all nodes, with every known label as input.
        epoch_count: the number of epochs that were run.
    """

    brier_score: float
    validation_probabilities: np.ndarray
    probabilities: np.ndarray
    embeddings: np.ndarray
    epoch_count: int


def train_network(
    network: GraphNetwork, dataset: GraphDataset, split: NodeSplit, max_epochs: int, deadline: float
) -> TrainingResult | None:
    """Trains with early stopping, and stops before an epoch that might end after `deadline`.

    Returns:
        The result at the best epoch, or None if training diverged.
    """
    train_mask = tf.constant(np.isin(np.arange(len(dataset.nodes)), split.train), tf.float32)
    labelled_mask = tf.constant(dataset.labels >= 0, tf.float32)
    best_result: TrainingResult | None = None
    best_score = np.inf
    best_epoch = 0
    min_epoch_seconds = np.inf

    def is_near_deadline() -> bool:
        return time.monotonic() + 4 * min_epoch_seconds > deadline

    for epoch in range(1, max_epochs + 1):
        start_time = time.monotonic()
        network.train_epoch(train_mask)
        min_epoch_seconds = min(min_epoch_seconds, time.monotonic() - start_time)
        should_stop = epoch == max_epochs or epoch - best_epoch > _EARLY_STOPPING_EPOCHS or is_near_deadline()
        if not should_stop and epoch % _VALIDATION_INTERVAL_EPOCHS:
            continue
        validation_probabilities = network.predict(train_mask)[0].numpy()[split.valid]
        score = compute_brier_score(validation_probabilities, dataset.labels[split.valid])
        if score < best_score:
            probabilities, embeddings = network.predict(labelled_mask)
            best_result = TrainingResult(
                score, validation_probabilities, probabilities.numpy(), embeddings.numpy(), epoch
            )
            best_score = score
            best_epoch = epoch
        elif should_stop:
            break
        if is_near_deadline():
            break
    return None if best_result is None else dataclasses.replace(best_result, epoch_count=epoch)
