"""Next items on Amazon Beauty, beside popularity and `implicit`.

python benchmarks/next_items.py [valid|test|parts|scaling]
"""

import dataclasses
import resource
import sys
import time

import numpy as np
import pandas as pd
import tensorflow as tf
from common import find_data_directory, measure_time_ratio, print_table
from scipy import sparse

from tfwatchtime import candidates
from tfwatchtime.candidates import Clicks, ItemGraph, Recommender
from tfwatchtime.candidates.pool import compute_recency_weights
from tfwatchtime.candidates.settings import DEFAULT_NEIGHBOUR_LIMITS


def build_user_item_matrix(history, weights):
    return sparse.csr_matrix(
        (np.float32(weights), (history.user, history.item)), (len(history.users), len(history.items))
    )


def build_top_lists(history, score_items):
    """Returns each user's 50 best unseen items, from a function that scores all items for some users."""
    seen, batches = build_user_item_matrix(history, np.ones(len(history))), []
    for start in range(0, len(history.users), 2000):
        scores = np.where(seen[start : start + 2000].toarray() > 0, -np.inf, score_items(slice(start, start + 2000)))
        best = np.argpartition(-scores, 50)[:, :50]
        batches.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1))
    items = np.concatenate(batches)
    return pd.DataFrame(
        {
            "user": history.users.repeat(50),
            "item": history.items[items.ravel()],
            "rank": np.tile(np.arange(1, 51), len(items)),
        }
    )


def iterate_baselines(history):
    from implicit.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import CosineRecommender

    clicks = build_user_item_matrix(history, np.ones(len(history)))
    recent = build_user_item_matrix(history, compute_recency_weights(history.age))
    knn = CosineRecommender(K=100)
    als = AlternatingLeastSquares(128, regularization=10, alpha=20, random_state=0)
    for model in (knn, als):
        model.fit(clicks, show_progress=False)
    yield "Popularity", build_top_lists(history, lambda users: history.counts())
    yield (
        "`implicit` item-kNN, recent clicks weighted",
        build_top_lists(history, lambda users: (recent[users] @ knn.similarity).toarray()),
    )
    yield "`implicit` ALS", build_top_lists(history, lambda users: als.user_factors[users] @ als.item_factors.T)


def iterate_ablations(model, history, content):
    """Yields the lists of the graph's scores as relations are added, then of the model as components are added."""
    for name, relation_names in (
        ("Click edges", ["click"]),
        ("+ content edges", ["click", "content"]),
        ("+ walks", DEFAULT_NEIGHBOUR_LIMITS),
    ):
        link_scores = model.graph.figures.copy()
        link_scores[:, 0] *= link_scores[:, 1 : 1 + len(relation_names)].any(axis=1)
        links = dataclasses.replace(model.graph, figures=link_scores).relation(
            "click" if len(relation_names) == 1 else "blend"
        )
        recent = build_user_item_matrix(history, compute_recency_weights(history.age))
        yield (
            name,
            build_top_lists(history, lambda users, recent=recent, links=links: (recent[users] @ links).toarray()),
        )
    plain = Recommender.fit(history, *content, cross_rounds=0, rarity=0, beta=1)
    yield "+ item-to-item model", plain.recommend(history, boost=1)
    yield "+ crosses and popularity weights", model.recommend(history, boost=1)


def measure_relations(graph, history, targets):
    """Returns how often each relation links some item of the history to the next click."""
    recent, rows = build_user_item_matrix(history, np.ones(len(history)))[targets.user], {}
    for name in DEFAULT_NEIGHBOUR_LIMITS:
        incoming_links = graph.relation(name).T.tocsr()[targets.item]
        rows[name] = {
            "hit rate": np.mean(incoming_links.multiply(recent).sum(axis=1) > 0),
            "links an item": graph.relation(name).nnz / len(graph.items),
        }
    return pd.DataFrame(rows).T.join(graph.overlap()).astype(float)


def recommend_with_layer(model, history, *, timed):
    """Returns the lists of the Keras layer, for users in batches of similar length."""
    layer, batches = model.as_layer(), []
    ids, times = (
        tf.RaggedTensor.from_value_rowids(x, history.user) for x in (history.items[history.item], history.time)
    )
    for users in np.array_split(np.argsort(ids.row_lengths()), 50):
        results = layer(
            tf.gather(ids, users).to_tensor(-1), time=tf.gather(times, users).to_tensor() if timed else None
        )
        columns = {"user": history.users[users].repeat(50), "item": np.ravel(results["items"])}
        batches.append(pd.DataFrame({**columns, "rank": np.tile(np.arange(1, 51), len(users))}))
    return pd.concat(batches)


def evaluate_by_day(lists, history, targets):
    """Returns the metrics at 10, overall and by whether the next click is on the day of the user's last one."""
    is_same_day = targets.time == history.time[history.age == 0][targets.user]
    groups = {
        "All": targets,
        f"Same day ({is_same_day.mean():.0%})": targets.where(is_same_day),
        "Later": targets.where(~is_same_day),
    }
    results = {
        name: candidates.ranking_figures(lists, group_targets, history, k=10) for name, group_targets in groups.items()
    }
    return pd.DataFrame(results).T[["hit_rate_full", "ndcg_full"]].set_axis(["Recall@10", "NDCG@10"], axis=1)


def measure_scaling(clicks):
    """Times the graph of ten copies of each user, each with a fifth of its items resampled."""
    rng, copy = np.random.default_rng(0), np.arange(10).repeat(len(clicks))
    user, item, age, times = (np.tile(column, 10) for column in (clicks.user, clicks.item, clicks.age, clicks.time))
    larger_clicks = Clicks.of(
        user * 10 + copy, np.where(rng.random(len(item)) < 0.2, rng.permutation(item), item), -age, times
    )
    ratio = measure_time_ratio(lambda: ItemGraph.build(larger_clicks), lambda: ItemGraph.build(clicks), rounds=1)
    print(f"The graph of ten times the clicks takes {ratio:.1f} times as long.")


def main(mode="test"):
    start, directory = time.monotonic(), find_data_directory("beauty")
    clicks = candidates.read_clicks(directory / "interactions.csv.gz", "user_id", "item_id", "position", "timestamp")
    if mode == "scaling":
        measure_scaling(clicks)
        return
    history, targets = (clicks.hold_out_last()[0] if mode == "valid" else clicks).hold_out_last()
    items, titles = candidates.read_items(directory / "items.csv.gz", "item_id", ["title"])
    # Ids are numbered by first appearance, so their order must not break ties.
    order = np.random.default_rng(0).permutation(len(items))
    content = items[order], candidates.text_vectors(titles)[order]
    model = Recommender.fit(history, *content)
    final = model.recommend(history)
    print(f"{time.monotonic() - start:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB\n")
    history, targets = (split.among(model.graph.items) for split in (history, targets))
    lists_by_model = (
        [*iterate_baselines(history), *iterate_ablations(model, history, content)] if mode == "parts" else []
    )
    lists_by_model += [("The default", final), ("Its layer", recommend_with_layer(model, history, timed=True))]
    lists_by_model += [("Its layer, given no times", recommend_with_layer(model, history, timed=False))]
    print_table(evaluate_by_day(final, history, targets).round(3))
    print_table(
        pd.DataFrame(
            {name: candidates.ranking_figures(lists, targets, history) for name, lists in lists_by_model}
        ).T.round(4)
    )
    if mode == "parts":
        print_table(measure_relations(model.graph, history, targets).round(2))


if __name__ == "__main__":
    main(*sys.argv[1:])
