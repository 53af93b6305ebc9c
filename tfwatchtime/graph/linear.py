"""Ridge regression on features propagated along the edges. It is fast, and competitive where labels are few."""

import dataclasses
import itertools
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import softmax

from tfwatchtime.graph.dataset import GraphDataset
from tfwatchtime.graph.features import build_attribute_features
from tfwatchtime.graph.search import NodeSplit, compute_brier_score

#: Pairs of `restart_weight` and `penalty`.
_HYPERPARAMETER_GRID = tuple(itertools.product((0.2, 0.1, 0.5), (3.0, 1.0, 10.0)))
_INVERSE_TEMPERATURES = np.geomspace(2, 30, 20)
_PROPAGATION_STEPS = 8
_RANDOM_PROJECTION_WIDTH = 64


@dataclasses.dataclass(frozen=True)
class RidgeHyperparameters:
    """The hyperparameters of `RidgeNodeClassifier`.

    Attributes:
        restart_weight: the weight of a node's initial features in each propagation step.
        penalty: the ridge penalty.
        inverse_temperature: the factor that converts the regression's scores to logits.
    """

    restart_weight: float
    penalty: float
    inverse_temperature: float

    def to_record_columns(self) -> dict[str, float]:
        """Returns the values under their column names in `NodeResult.record`."""
        return {"kept": self.restart_weight, "penalty": self.penalty, "sharpness": self.inverse_temperature}


class RidgeNodeClassifier:
    """Classifies nodes without storing the propagated features, which would be dense.

    Every method raises `TimeoutError` after `deadline`.
    """

    def __init__(self, dataset: GraphDataset, deadline: float, rng: np.random.Generator) -> None:
        self._dataset = dataset
        self._deadline = deadline
        self._rng = rng
        self._features = build_attribute_features(dataset).astype(np.float32)
        adjacency_with_loops = dataset.symmetric_adjacency + sparse.eye_array(len(dataset.nodes))
        degree_scaling = sparse.diags_array(adjacency_with_loops.sum(axis=1) ** -0.5)
        self._normalized_adjacency = (degree_scaling @ adjacency_with_loops @ degree_scaling).astype(np.float32)
        self._row_scale_cache: dict[float, np.ndarray] = {}

    def select_hyperparameters(self, splits: list[NodeSplit], search_deadline: float) -> RidgeHyperparameters:
        """Returns the best hyperparameters that were tried before `search_deadline`, on as many splits as fit."""
        start_time = time.monotonic()
        self._compute_class_scores(splits[0].train, *_HYPERPARAMETER_GRID[0])
        affordable_fit_count = (search_deadline - start_time) / (time.monotonic() - start_time + 1e-9)
        splits = splits[: max(int(affordable_fit_count / len(_HYPERPARAMETER_GRID)), 1)]
        labels = np.concatenate([self._dataset.labels[split.valid] for split in splits])
        brier_scores: dict[RidgeHyperparameters, float] = {}
        for restart_weight, penalty in _HYPERPARAMETER_GRID:
            scores = np.concatenate(
                [self._compute_class_scores(split.train, restart_weight, penalty)[split.valid] for split in splits]
            )
            for inverse_temperature in _INVERSE_TEMPERATURES:
                hyperparameters = RidgeHyperparameters(restart_weight, penalty, inverse_temperature)
                probabilities = softmax(inverse_temperature * scores, axis=1)
                brier_scores[hyperparameters] = compute_brier_score(probabilities, labels)
            if time.monotonic() > search_deadline:
                break
        return min(brier_scores, key=brier_scores.__getitem__)

    def predict_probabilities(self, labelled_nodes: np.ndarray, hyperparameters: RidgeHyperparameters) -> np.ndarray:
        """Returns `[N, C]` probabilities from the labels of `labelled_nodes`."""
        scores = self._compute_class_scores(labelled_nodes, hyperparameters.restart_weight, hyperparameters.penalty)
        return softmax(hyperparameters.inverse_temperature * scores, axis=1)

    def _compute_class_scores(self, labelled_nodes: np.ndarray, restart_weight: float, penalty: float) -> np.ndarray:
        """Returns `[N, C]` scores. Solves the dual problem, with weights for each label, by conjugate gradients."""
        class_count = len(self._dataset.classes)
        row_scales = self._compute_row_scales(restart_weight)
        targets = np.eye(class_count, dtype=np.float32)[self._dataset.labels[labelled_nodes]]
        target_means = targets.mean(axis=0)

        def apply_kernel(dual_weights: np.ndarray) -> np.ndarray:
            node_weights = np.zeros((len(row_scales), class_count), np.float32)
            node_weights[labelled_nodes] = dual_weights.reshape(targets.shape)
            feature_weights = self._features.T @ self._propagate_values(row_scales * node_weights, restart_weight)
            return row_scales * self._propagate_values(self._features @ feature_weights, restart_weight)

        def apply_penalized_kernel(dual_weights: np.ndarray) -> np.ndarray:
            return apply_kernel(dual_weights)[labelled_nodes].ravel() + penalty * dual_weights

        system = LinearOperator((targets.size, targets.size), apply_penalized_kernel, dtype=np.float32)
        solution, _ = cg(system, (targets - target_means).ravel(), rtol=0.02, maxiter=30)
        return apply_kernel(solution) + target_means

    def _compute_row_scales(self, restart_weight: float) -> np.ndarray:
        """Returns factors that bring the propagated rows half-way to length 1, as estimated by a random projection."""
        if restart_weight not in self._row_scale_cache:
            projection = self._rng.standard_normal((self._features.shape[1], _RANDOM_PROJECTION_WIDTH), np.float32)
            projected_rows = self._propagate_values(self._features @ projection, restart_weight)
            lengths = np.sqrt((projected_rows**2).mean(axis=1, keepdims=True)) + 1e-6
            self._row_scale_cache[restart_weight] = (lengths * lengths.mean()) ** -0.5
        return self._row_scale_cache[restart_weight]

    def _propagate_values(self, values: np.ndarray, restart_weight: float) -> np.ndarray:
        result = values
        for _ in range(_PROPAGATION_STEPS):
            if time.monotonic() > self._deadline:
                raise TimeoutError
            result = restart_weight * values + (1 - restart_weight) * (self._normalized_adjacency @ result)
        return result
