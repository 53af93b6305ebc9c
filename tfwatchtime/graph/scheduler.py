"""The hyperparameter search and the training of the ensemble's members, against a deadline."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from enum import StrEnum

import numpy as np

from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.graph import search
from tfwatchtime.graph.dataset import GraphDataset
from tfwatchtime.graph.ensemble import BASELINE_MEMBER, Ensemble, compute_validation_score
from tfwatchtime.graph.features import build_node_inputs
from tfwatchtime.graph.linear import RidgeHyperparameters, RidgeNodeClassifier
from tfwatchtime.graph.network import GraphNetwork, NetworkConfig
from tfwatchtime.graph.propagation import propagate_labels

LINEAR_MEMBER = "linear"
_SPLIT_COUNT = 8
_SEED_COUNT = 2
_MAX_EPOCHS = 400
#: The initial estimate of the time to trace a network. Each measurement replaces it.
_ESTIMATED_TRACING_SECONDS = 4.0


class _Stage(StrEnum):
    SEARCH = "search"
    TRAIN = "train"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One training run of a network with one learning rate."""

    member_name: str
    network: GraphNetwork
    learning_rate: float
    result: search.TrainingResult
    epoch_seconds: float


@dataclasses.dataclass(frozen=True)
class _LinearMember:
    """The linear model, its selected hyperparameters, and its probabilities from all known labels."""

    classifier: RidgeNodeClassifier
    hyperparameters: RidgeHyperparameters
    probabilities: np.ndarray


class TrainingScheduler:
    """Runs the search and the training until `deadline`, a value of `time.monotonic`.

    Attributes:
        ensemble: the best predictions so far, after any step.
        trial_records: the rows of `NodeResult.record`.
        embeddings: the last hidden layer of the best network; None until one is trained.
    """

    def __init__(
        self, dataset: GraphDataset, deadline: float, rng: np.random.Generator, progress: ProgressCallback
    ) -> None:
        self._dataset = dataset
        self._deadline = deadline
        self._rng = rng
        self._progress = progress
        self._labelled_nodes = np.flatnonzero(dataset.labels >= 0)
        self._splits = search.build_stratified_splits(dataset.labels, _SPLIT_COUNT, rng)
        self.ensemble = Ensemble([dataset.labels[split.valid] for split in self._splits])
        self.trial_records: list[dict[str, object]] = []
        self.embeddings: np.ndarray | None = None
        self._best_score = -np.inf
        start_time = time.monotonic()
        self._baseline_probabilities, self._propagation_steps = propagate_labels(
            dataset, self._labelled_nodes, deadline
        )
        self._propagation_seconds = time.monotonic() - start_time
        self._started_splits: set[int] = set()
        self._linear_member: _LinearMember | None = None
        self._add_baseline_runs(0)

    def fit_linear_model(self) -> None:
        """Selects the linear member's hyperparameters in about a tenth of the remaining time, and adds its first run.

        Raises:
            TimeoutError: if the deadline passes.
        """
        if not self._splits or self._get_remaining_seconds() <= 4 * self._propagation_seconds:
            return
        classifier = RidgeNodeClassifier(self._dataset, self._deadline, self._rng)
        search_deadline = time.monotonic() + self._get_remaining_seconds() / 10
        hyperparameters = classifier.select_hyperparameters(self._splits, search_deadline)
        probabilities = classifier.predict_probabilities(self._labelled_nodes, hyperparameters)
        self._linear_member = _LinearMember(classifier, hyperparameters, probabilities)
        self._add_linear_run(0)

    def search_hyperparameters(self, network_names: Sequence[str]) -> list[Trial]:
        """Returns each network's best trial of a few epochs, best first. Takes about a third of the remaining time."""
        # An epoch costs roughly as much as propagating a hundred classes for a few steps.
        estimated_epoch_seconds = 100 * self._propagation_seconds / max(len(self._dataset.classes), 8)
        setup_seconds = _ESTIMATED_TRACING_SECONDS + estimated_epoch_seconds
        if not self._splits or not network_names or self._get_remaining_seconds() < setup_seconds:
            return []
        node_inputs = build_node_inputs(self._dataset)
        initial_record_count = len(self.trial_records)
        search_deadline = time.monotonic() + self._get_remaining_seconds() / 3
        best_trials: dict[str, Trial] = {}
        for name, config in self._interleave_configs(network_names):
            remaining_seconds = self._get_remaining_seconds()
            if remaining_seconds < 0:
                break
            if best_trials and (remaining_seconds < 2 * setup_seconds or time.monotonic() > search_deadline):
                break
            start_time = time.monotonic()
            network = GraphNetwork(self._dataset, node_inputs, config)
            # One epoch traces the network, so that the trials measure training alone.
            search.train_network(network, self._dataset, self._splits[0], 1, self._deadline)
            setup_seconds = time.monotonic() - start_time
            for learning_rate in search.LEARNING_RATES:
                trial = self._run_trial(_Stage.SEARCH, name, network, learning_rate, 0, search.SEARCH_EPOCHS)
                if trial is None:
                    break
                if name not in best_trials or trial.result.brier_score < best_trials[name].result.brier_score:
                    best_trials[name] = trial
                if trial.epoch_seconds * search.SEARCH_EPOCHS > (search_deadline - time.monotonic()) / 8:
                    break
        trial_count = len(self.trial_records) - initial_record_count
        self._progress(f"Searched {trial_count} settings of {', '.join(best_trials) or 'no network'}")
        return sorted(best_trials.values(), key=lambda trial: trial.result.brier_score)

    def train_networks(self, best_trials: list[Trial]) -> None:
        """Trains the network of each of `best_trials` on one split after another, while time remains."""
        if not best_trials:
            for split_index in range(len(self._splits)):
                if self._get_remaining_seconds() > 2 * self._propagation_seconds:
                    self._add_baseline_runs(split_index)
        trained_count = 0
        for _, split_index, best in itertools.product(range(_SEED_COUNT), range(len(self._splits)), best_trials):
            min_epoch_count = 80 if trained_count else 20
            if self._get_remaining_seconds() <= 2 * self._propagation_seconds + min_epoch_count * best.epoch_seconds:
                continue
            self._add_baseline_runs(split_index)
            trial = self._run_trial(
                _Stage.TRAIN, best.member_name, best.network, best.learning_rate, split_index, _MAX_EPOCHS
            )
            if trial:
                self._add_network_run(trial, split_index)
                trained_count += 1
        if best_trials and not trained_count:
            self._add_network_run(best_trials[0], 0)
        self._progress(f"Trained {trained_count} networks")

    def _get_remaining_seconds(self) -> float:
        return self._deadline - time.monotonic()

    def _interleave_configs(self, network_names: Sequence[str]) -> Iterator[tuple[str, NetworkConfig]]:
        """Yields every network's first config before any network's second."""
        search_spaces = [search.build_search_space(name, self._dataset.statistics) for name in network_names]
        for configs in itertools.zip_longest(*search_spaces):
            for name, config in zip(network_names, configs, strict=True):
                if config is not None:
                    yield name, config

    def _run_trial(
        self, stage: _Stage, name: str, network: GraphNetwork, learning_rate: float, split_index: int, max_epochs: int
    ) -> Trial | None:
        """Trains `network` from new weights, and records the trial. Returns None after the deadline or divergence."""
        start_time = time.monotonic()
        network.reset_weights(learning_rate, self._rng.spawn(1)[0])
        if self._get_remaining_seconds() < 0:
            return None
        result = search.train_network(network, self._dataset, self._splits[split_index], max_epochs, self._deadline)
        if result is None:
            return None
        seconds = time.monotonic() - start_time
        self.trial_records.append(
            {
                "stage": stage.value,
                "network": name,
                "split": split_index,
                "width": network.config.width,
                "depth": network.config.depth,
                "direction": network.config.direction.value,
                **network.config.layer_options,
                "learning_rate": learning_rate,
                "epochs": result.epoch_count,
                "score": self._score_split(result.validation_probabilities, split_index),
                "seconds": seconds,
            }
        )
        return Trial(name, network, learning_rate, result, seconds / result.epoch_count)

    def _score_split(self, validation_probabilities: np.ndarray | None, split_index: int) -> float:
        if validation_probabilities is None:
            return np.nan
        return compute_validation_score(validation_probabilities, self._dataset.labels[self._splits[split_index].valid])

    def _add_network_run(self, trial: Trial, split_index: int) -> None:
        result = trial.result
        self.ensemble.add_run(trial.member_name, result.probabilities, split_index, result.validation_probabilities)
        score = self._score_split(result.validation_probabilities, split_index)
        if score > self._best_score:
            self._best_score = score
            self.embeddings = result.embeddings

    def _add_baseline_runs(self, split_index: int) -> None:
        """Adds the runs of label propagation and of the linear member on a split, once.

        Propagation is scored only if it ran as many steps on the split as it did for the predictions.
        """
        if split_index in self._started_splits:
            return
        self._started_splits.add(split_index)
        validation_probabilities = None
        if self._splits:
            split = self._splits[split_index]
            probabilities, step_count = propagate_labels(
                self._dataset, split.train, self._deadline, self._propagation_steps
            )
            if step_count == self._propagation_steps:
                validation_probabilities = probabilities[split.valid]
        self._record_member_run(BASELINE_MEMBER, self._baseline_probabilities, split_index, validation_probabilities)
        with contextlib.suppress(TimeoutError):
            self._add_linear_run(split_index)

    def _add_linear_run(self, split_index: int) -> None:
        member = self._linear_member
        if member is None:
            return
        split = self._splits[split_index]
        split_probabilities = member.classifier.predict_probabilities(split.train, member.hyperparameters)
        self._record_member_run(
            LINEAR_MEMBER,
            member.probabilities,
            split_index,
            split_probabilities[split.valid],
            **member.hyperparameters.to_record_columns(),
        )

    def _record_member_run(
        self,
        name: str,
        probabilities: np.ndarray,
        split_index: int,
        validation_probabilities: np.ndarray | None,
        **hyperparameters: float,
    ) -> None:
        self.ensemble.add_run(name, probabilities, split_index, validation_probabilities)
        score = self._score_split(validation_probabilities, split_index)
        self.trial_records.append(
            {"stage": _Stage.TRAIN.value, "network": name, "split": split_index, **hyperparameters, "score": score}
        )
