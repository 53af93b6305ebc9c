"""Fitting the blend of the networks, the word model and the trees, on each network's held-out rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from tfwatchtime.matching import trees
from tfwatchtime.matching.model import MatchNetwork
from tfwatchtime.matching.training import MatchTrainer, NetworkWeights
from tfwatchtime.matching.training_data import TrainingData
from tfwatchtime.matching.word_model import WordModel

_TREE_WEIGHT_GRID = (0.0, 0.25, 0.5)
_MIN_NDCG_MARGIN = 0.02


class HeldOutPredictions(NamedTuple):
    """The predictions for the judged rows that one network was not trained on.

    Attributes:
        row_mask: which of the judged rows these are.
        terms: `[rows, 3]`: the network's logit, the word model's score, and 1 for the offset.
    """

    row_mask: np.ndarray
    terms: np.ndarray


def compute_held_out_predictions(
    trainer: MatchTrainer, member_weights: Sequence[NetworkWeights], word_model: WordModel
) -> list[HeldOutPredictions]:
    """Returns each member's held-out predictions. Overwrites the weights of `trainer.network`."""
    word_scores = _predict_judged_rows(trainer.data, word_model)
    predictions = []
    for member_index, weights in enumerate(member_weights):
        trainer.network.set_weights(weights)
        row_mask = trainer.data.compute_held_out_mask(member_index)
        logits = trainer.compute_logits(trainer.data.judged.select_rows(row_mask))
        terms = np.column_stack([logits, word_scores[row_mask], np.ones(len(logits))])
        predictions.append(HeldOutPredictions(row_mask, terms))
    return predictions


def fit_blend_weights(trainer: MatchTrainer, held_out: Sequence[HeldOutPredictions]) -> np.ndarray:
    """Returns the weights of the three `HeldOutPredictions.terms`.

    The two models get equal influence within a query's list, unless the networks alone are clearly better. Fitted
    weights would favour the networks, whose epochs these few rows chose. Only the scale and the offset are fitted.
    """
    row_indices = np.concatenate([np.flatnonzero(member.row_mask) for member in held_out])
    rows = trainer.data.judged.select_rows(row_indices)
    scores = np.vstack([member.terms for member in held_out])[:, :2]
    score_table = pd.DataFrame(scores)
    centred_scores = score_table - score_table.groupby(rows.compute_query_ids()).transform("mean")
    network_std, word_model_std = centred_scores.std(ddof=0).to_numpy()
    network_only_mix = np.array([1.0, 0.0])
    equal_mix = np.array([1.0, network_std / word_model_std if word_model_std > 1e-6 else 0.0])
    network_only_ndcg = trainer.compute_mean_ndcg(rows, scores @ network_only_mix)
    equal_mix_ndcg = trainer.compute_mean_ndcg(rows, scores @ equal_mix)
    mix = network_only_mix if network_only_ndcg - equal_mix_ndcg > _MIN_NDCG_MARGIN else equal_mix

    def compute_loss(scale_and_offset: np.ndarray) -> float:
        scale, offset = scale_and_offset
        logits = scale * scores @ mix + offset
        return (scale_and_offset**2).sum() - log_expit((2 * rows.targets - 1) * logits).sum()

    scale, offset = minimize(compute_loss, [0.5, 0.0], bounds=[(0.01, None), (None, None)]).x
    return np.array([*(scale * mix), offset])


def fit_tree_blend(
    trainer: MatchTrainer,
    pretrained_networks: Sequence[MatchNetwork],
    held_out: Sequence[HeldOutPredictions],
    blend_weights: np.ndarray,
) -> dict[str, Any]:
    """Returns the arguments of `Trees`, fitted on the networks' outputs, with the best `share` on the held-out rows."""
    judged = trainer.data.judged
    seed = trainer.settings.seed
    features = _predict_judged_rows(
        trainer.data, lambda inputs: trees.compute_tree_features(pretrained_networks, *inputs)
    )
    ndcg_by_share = np.zeros(len(_TREE_WEIGHT_GRID))
    for row_mask, terms in held_out:
        base_probabilities = expit(terms @ blend_weights)
        fold_booster = trees.fit_booster(features[~row_mask], judged.targets[~row_mask], seed)
        differences = fold_booster.predict(features[row_mask]) - base_probabilities
        rows = judged.select_rows(row_mask)
        for index, share in enumerate(_TREE_WEIGHT_GRID):
            ndcg_by_share[index] += trainer.compute_mean_ndcg(rows, base_probabilities + share * differences)
    booster = trees.fit_booster(features, judged.targets, seed)
    return {**trees.convert_booster_to_arrays(booster), "share": _TREE_WEIGHT_GRID[ndcg_by_share.argmax()]}


def _predict_judged_rows(data: TrainingData, predict: Callable[[tuple[tf.Tensor, tf.Tensor]], tf.Tensor]) -> np.ndarray:
    """Returns the result of `predict((tokens, regions))` for all judged rows."""
    predictions = [
        predict((tf.constant(chunk.tokens), tf.constant(data.vectors[chunk.items])))
        for chunk in data.judged.split_into_chunks()
    ]
    return np.concatenate(predictions)
