"""Node classification on public graphs, and a GCN epoch beside PyTorch Geometric's.

python benchmarks/nodes.py ensemble cora citeseer autograph_e [--seeds 1] [--budget 100]
python benchmarks/nodes.py speed cora tolokers      # needs torch and torch_geometric
"""

import argparse
import time

import numpy as np
import pandas as pd
import tensorflow as tf
from common import find_data_directory, measure_time_ratio, print_table

import tfwatchtime as wt


def load_graph(name):
    """Returns the edges, the features or None, the labels, and the indices of the labelled and the test nodes."""
    graph = dict(np.load(find_data_directory("graphs") / f"{name}.npz"))
    if "labels" in graph:
        return (
            graph["edges"],
            graph.get("features"),
            graph["labels"],
            graph["autograph_train"],
            graph["autograph_test"],
        )
    labelled_nodes, test = graph["train_masks"][0] | graph["val_masks"][0], graph["test_masks"][0]
    return (
        graph["edges"],
        graph["node_features"],
        graph["node_labels"],
        np.flatnonzero(labelled_nodes),
        np.flatnonzero(test),
    )


def evaluate_ensemble(name, **options):
    """Returns the test accuracy in percent (AUC for two classes) of the ensemble and its members, and the seconds."""
    edges, features, labels, labelled_nodes, test = load_graph(name)
    label_table = pd.DataFrame(
        {
            "node": np.arange(len(labels)),
            "label": pd.Series(labels[labelled_nodes].astype(str), labelled_nodes).reindex(range(len(labels))),
        }
    )
    table = None if features is None else pd.DataFrame(features).add_prefix("f").rename_axis("node").reset_index()
    start = time.monotonic()
    result = wt.graph.classify_nodes(pd.DataFrame(edges, columns=["source", "target"]), label_table, table, **options)
    seconds = time.monotonic() - start

    def score_probabilities(probabilities):
        if probabilities.shape[1] == 2:
            return 100 * wt.metrics.xauc(labels[test], probabilities.loc[test][1])
        return 100 * np.mean(probabilities.loc[test].idxmax(axis=1) == labels[test])

    return {
        "ensemble": score_probabilities(result.probabilities),
        **{n: score_probabilities(x) for n, x in result.members.items()},
        "seconds": seconds,
    }


def measure_epoch_ratio(name, width=64):
    """Times two GCN layers on dense features: forward, backward and Adam."""
    import torch
    from torch_geometric.nn import GCNConv

    edges, features, labels, labelled_nodes, _ = load_graph(name)
    edges = np.unique(np.vstack([edges, edges[:, ::-1]]), axis=0).astype("int64")
    features, labels, classes = np.float32(features), np.int64(labels), int(labels.max()) + 1
    first = wt.graph.GCN(width)
    second = wt.graph.GCN(classes)
    optimizer = tf.keras.optimizers.Adam(0.01)

    @tf.function
    def run_keras_epoch(x, pairs):
        with tf.GradientTape() as tape:
            logits = tf.gather(second((tf.nn.relu(first((x, pairs))), pairs)), labelled_nodes)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[labelled_nodes], logits))
        weights = first.trainable_weights + second.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    layers = torch.nn.ModuleList([GCNConv(features.shape[1], width, cached=True), GCNConv(width, classes, cached=True)])
    adam = torch.optim.Adam(layers.parameters(), 0.01)
    x, index, y = map(torch.tensor, (features, edges.T.copy(), labels[labelled_nodes]))

    def run_torch_epoch():
        adam.zero_grad()
        torch.nn.functional.cross_entropy(layers[1](layers[0](x, index).relu(), index)[labelled_nodes], y).backward()
        adam.step()

    tensors = tf.constant(features), tf.constant(edges)
    return measure_time_ratio(
        lambda: run_keras_epoch(*tensors), run_torch_epoch, rounds=7, calls=1 + 300_000 // len(edges)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["ensemble", "speed"])
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--budget", type=float, default=100)
    arguments = parser.parse_args()
    rows = {}
    for name in arguments.graphs:
        if arguments.mode == "speed":
            rows[name] = {"our time / PyTorch Geometric's": measure_epoch_ratio(name)}
        else:
            rows[name] = pd.DataFrame(
                [evaluate_ensemble(name, budget=arguments.budget, seed=i) for i in range(arguments.seeds)]
            ).mean()
    print_table(pd.DataFrame(rows).T.astype(float).round(2))


if __name__ == "__main__":
    main()
