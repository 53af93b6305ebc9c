"""The search for feature crosses: products and quotients of features, selected by permutation importance."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tfwatchtime.candidates.network import FeatureCross
from tfwatchtime.candidates.scorers import Scorer, TrainingExamples

_PARENT_FEATURE_COUNT = 5
_MAX_CROSSES_PER_ROUND = 4
_IMPORTANCE_ROW_COUNT = 30_000


def build_feature_names(base_names: Sequence[str], crosses: Sequence[FeatureCross]) -> list[str]:
    """Returns the names of the columns that `append_feature_crosses` returns."""
    names = list(base_names)
    for first, second, divide in crosses:
        names.append(f"({names[first]} {'/' if divide else '*'} {names[second]})")
    return names


def search_feature_crosses(
    train: TrainingExamples,
    valid: TrainingExamples,
    fit_scorer: Callable[[TrainingExamples, TrainingExamples], Scorer],
    loss: Callable[..., float],
    round_count: int,
) -> tuple[list[FeatureCross], Scorer]:
    """Returns the selected crosses, and a scorer fitted with them.

    Each round crosses the most important columns with each other, and keeps the most important results.
    """

    def fit_with_crosses(crosses: list[FeatureCross]) -> Scorer:
        return fit_scorer(dataclasses.replace(train, crosses=crosses), dataclasses.replace(valid, crosses=crosses))

    base_scorer = fit_with_crosses([])
    if not round_count:
        return [], base_scorer
    selected: list[FeatureCross] = []
    importances = _compute_permutation_importances(base_scorer, valid, loss)
    for _ in range(round_count):
        proposed = [cross for cross in _generate_crosses(importances) if cross not in selected]
        trial_crosses = selected + proposed
        trial_importances = _compute_permutation_importances(
            fit_with_crosses(trial_crosses), dataclasses.replace(valid, crosses=trial_crosses), loss
        )
        importances, proposed_importances = np.split(trial_importances, [len(importances)])
        top_indices = np.argsort(-proposed_importances)[:_MAX_CROSSES_PER_ROUND]
        top_indices = top_indices[proposed_importances[top_indices] > 0]
        selected = selected + [proposed[index] for index in top_indices]
        importances = np.append(importances, proposed_importances[top_indices])
    return selected, fit_with_crosses(selected) if selected else base_scorer


def _generate_crosses(importances: np.ndarray) -> list[FeatureCross]:
    """Returns the product and the quotient of each two of the most important columns."""
    parent_columns = sorted(np.argsort(-importances)[:_PARENT_FEATURE_COUNT].tolist())
    column_pairs = itertools.combinations(parent_columns, 2)
    return [(first, second, divide) for first, second in column_pairs for divide in (False, True)]


def _compute_permutation_importances(
    scorer: Scorer, examples: TrainingExamples, loss: Callable[..., float]
) -> np.ndarray:
    """Returns the increase in `loss` when each column of `examples` is shuffled."""
    features = examples.compute_crossed_features(_IMPORTANCE_ROW_COUNT)
    targets = examples.targets[:_IMPORTANCE_ROW_COUNT]
    losses = []
    for column in features.T:
        column[:] = np.roll(column, 1)  # The rows are in random order, so a shift is a shuffle.
        losses.append(float(loss(targets, scorer(features))))
        column[:] = np.roll(column, -1)
    return np.array(losses) - float(loss(targets, scorer(features)))
