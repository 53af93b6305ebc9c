"""The ensemble. It averages each member's runs, and pools the members with weights fitted on validation nodes."""

import collections

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from tfwatchtime.metrics import xauc

BASELINE_MEMBER = "propagation"
_MAX_LOGIT_COUNT = 200_000


def compute_validation_score(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Returns the accuracy or, with two classes, the AUC, which still separates models when one class is rare."""
    if probabilities.shape[1] == 2 and len(set(labels)) == 2:
        return xauc(labels, probabilities[:, 1])
    return float((probabilities.argmax(axis=1) == labels).mean())


class Ensemble:
    """Collects the members' runs. `labels_by_split` has the labels of each split's validation nodes."""

    def __init__(self, labels_by_split: list[np.ndarray]) -> None:
        self._labels_by_split = labels_by_split
        self._probability_sums: dict[str, np.ndarray] = {}
        #: By split index and member name, each run's probabilities for the validation nodes.
        self._validation_runs: dict[int, dict[str, list[np.ndarray]]] = collections.defaultdict(dict)

    def add_run(
        self, name: str, probabilities: np.ndarray, split_index: int, validation_probabilities: np.ndarray | None
    ) -> None:
        """Adds a run's `probabilities` for all nodes, and those for a split's validation nodes without their labels."""
        self._probability_sums[name] = self._probability_sums.get(name, 0) + probabilities
        if validation_probabilities is not None:
            self._validation_runs[split_index].setdefault(name, []).append(validation_probabilities)

    def average_member_probabilities(self) -> dict[str, np.ndarray]:
        """Returns each member's mean probabilities over its runs."""
        return {name: sums / sums.sum(axis=1, keepdims=True) for name, sums in self._probability_sums.items()}

    def predict_probabilities(self) -> np.ndarray:
        """Returns the normalised product of the members' probabilities, each to the power of its weight.

        A confident member therefore dominates.
        """
        probabilities = self.average_member_probabilities()
        weights = self.fit_member_weights()
        logits = sum(weight * _compute_log_probabilities(probabilities[name]) for name, weight in weights.items())
        return softmax(logits, axis=1)

    def fit_member_weights(self) -> dict[str, float]:
        """Returns each member's weight, by logistic regression on the splits that every member has run on.

        Where those are inconclusive, the weights stay near label propagation alone, which has no parameter to overfit.
        """
        names = list(max(self._validation_runs.values(), key=len, default={BASELINE_MEMBER: []}))
        if len(names) == 1:
            return {names[0]: 1.0}
        split_indices = [index for index, runs in self._validation_runs.items() if set(runs) >= set(names)]
        logits = np.array([self._stack_validation_logits(name, split_indices) for name in names])
        labels = np.concatenate([self._labels_by_split[index] for index in split_indices])
        stride = 1 + logits[0].size // _MAX_LOGIT_COUNT
        logits = logits[:, ::stride]
        one_hot_labels = np.eye(logits.shape[2])[labels[::stride]]
        prior_weights = np.where(np.array(names) == BASELINE_MEMBER, 1, 0.1)

        def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_probabilities = log_softmax(np.tensordot(weights, logits, 1), axis=1)
            deviation = weights - prior_weights
            loss = deviation @ deviation - (one_hot_labels * log_probabilities).sum()
            gradient = 2 * deviation + np.tensordot(logits, np.exp(log_probabilities) - one_hot_labels)
            return loss, gradient

        solution = minimize(compute_loss_and_gradient, prior_weights, jac=True, bounds=[(0, None)] * len(names))
        return dict(zip(names, solution.x, strict=True))

    def _stack_validation_logits(self, name: str, split_indices: list[int]) -> np.ndarray:
        mean_probabilities = [np.mean(self._validation_runs[index][name], axis=0) for index in split_indices]
        return _compute_log_probabilities(np.vstack(mean_probabilities))


def _compute_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities + 1e-12)
