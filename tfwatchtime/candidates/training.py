"""Training the item-to-item model on each user's last click."""

import numpy as np

from tfwatchtime.candidates import crosses
from tfwatchtime.candidates.clicks import Clicks
from tfwatchtime.candidates.item_graph import ItemGraph
from tfwatchtime.candidates.loss import PopularityWeightedLogloss
from tfwatchtime.candidates.network import NEGATIVE_SAMPLING_RATE, FeatureCross
from tfwatchtime.candidates.pool import build_candidate_pool
from tfwatchtime.candidates.scorers import SCORER_CLASSES, Scorer, TrainingExamples
from tfwatchtime.candidates.settings import Settings

_MAX_USERS = 60_000
_MIN_POSITIVES = 300


def compute_median_click_count(graph: ItemGraph, last_clicks: Clicks) -> float:
    """Returns the median click count of the items that users clicked last."""
    return float(max(1, np.median(graph.counts[last_clicks.item]))) if len(last_clicks) else 1.0


def build_training_examples(
    graph: ItemGraph, earlier_clicks: Clicks, last_clicks: Clicks, settings: Settings
) -> tuple[TrainingExamples, TrainingExamples]:
    """Returns shuffled training and validation rows, of different users: all positives, and a sample of negatives."""
    rng = np.random.default_rng(settings.seed)
    sampled_clicks = rng.permutation(len(last_clicks))[:_MAX_USERS]
    next_item_by_user = np.full(len(earlier_clicks.users), -1)
    next_item_by_user[last_clicks.user[sampled_clicks]] = last_clicks.item[sampled_clicks]
    histories = earlier_clicks.where(next_item_by_user[earlier_clicks.user] >= 0)
    batches = []
    for user_indices, clicks in histories.iterate_user_batches():
        pool = build_candidate_pool(graph.link_tensors, clicks, settings.history, settings.pool)
        users = user_indices[pool.user.numpy()[pool.pair_indices]]
        candidates = pool.candidate.numpy()[pool.pair_indices]
        labels = candidates == next_item_by_user[users]
        is_sampled = labels | (rng.random(len(labels)) < NEGATIVE_SAMPLING_RATE)
        targets = np.array([labels, graph.counts[candidates]], np.float32).T
        batches.append((pool.features.numpy()[is_sampled], targets[is_sampled], users[is_sampled]))
    features, targets, users = map(np.concatenate, zip(*batches, strict=True))
    batches.clear()  # Frees a copy of the rows before the next one is made.
    row_order = rng.permutation(len(users))
    is_validation = users[row_order] % 10 == 0
    train_rows = row_order[~is_validation]
    valid_rows = row_order[is_validation]
    train = TrainingExamples(features[train_rows], targets[train_rows])
    valid = TrainingExamples(features[valid_rows], targets[valid_rows])
    return train, valid


def train_scorer(
    graph: ItemGraph, earlier_clicks: Clicks, last_clicks: Clicks, settings: Settings
) -> tuple[list[FeatureCross], Scorer | None]:
    """Returns the feature crosses and the scorer. The scorer is None if `graph` finds too few of `last_clicks`."""
    if not len(last_clicks):
        return [], None
    train, valid = build_training_examples(graph, earlier_clicks, last_clicks, settings)
    if train.targets[:, 0].sum() < _MIN_POSITIVES or not valid.targets[:, 0].any():
        return [], None
    loss = PopularityWeightedLogloss(compute_median_click_count(graph, last_clicks), settings.beta, settings.rarity)

    def fit_scorer(train: TrainingExamples, valid: TrainingExamples) -> Scorer:
        return SCORER_CLASSES[settings.model].fit(train, valid, loss, settings.seed)

    return crosses.search_feature_crosses(train, valid, fit_scorer, loss, settings.cross_rounds)
