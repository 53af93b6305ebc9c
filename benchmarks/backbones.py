"""Other backbones in the Ranker, on KuaiRand with its three targets: python benchmarks/backbones.py

The validation day chooses among them, and the test days are only scored. Each result is a mean of three seeds.
"""

import functools
import tempfile
import time

import keras_rs
import numpy as np
import pandas as pd
import tensorflow as tf
from accuracy import TARGETS, read_public_log
from common import measure_time_ratio, print_table

import tfwatchtime as wt

SEEDS = range(3)
layers = tf.keras.layers


def build_two_layer_backbone():
    return tf.keras.Sequential([layers.Dense(256, "swish"), layers.Dense(128, "swish")])


class CrossNetwork(layers.Layer):
    """DCN-v2 (Wang et al., 2021): two low-rank cross layers, beside a dense one."""

    def __init__(self, **options):
        super().__init__(**options)
        self.crosses = [keras_rs.layers.FeatureCross(projection_dim=32) for _ in range(2)]
        self.dense = layers.Dense(256, "swish")

    def call(self, features):
        crossed = features
        for cross in self.crosses:
            crossed = cross(features, crossed)
        return tf.concat([crossed, self.dense(features)], axis=1)


class MixtureOfExperts(layers.Layer):
    """MMoE (Ma et al., 2018): four experts, with a gate for watch time and each target. All outputs read every mix."""

    def __init__(self, **options):
        super().__init__(**options)
        self.experts = layers.Dense(4 * 64, "swish")
        self.gates = layers.Dense((1 + len(TARGETS)) * 4)

    def call(self, features):
        experts = tf.reshape(self.experts(features), [-1, 4, 64])
        gates = tf.nn.softmax(tf.reshape(self.gates(features), [-1, 1 + len(TARGETS), 4]))
        return tf.reshape(gates @ experts, [-1, (1 + len(TARGETS)) * 64])


def main():
    log = read_public_log("kuairand", targets=True)
    features, watch_time = log.arrays("test")
    request = {name: values[:500] for name, values in features.items()}
    backbones = {
        "The default": None,
        "Two layers": build_two_layer_backbone,
        "DCN-v2": CrossNetwork,
        "MMoE": MixtureOfExperts,
    }
    results, request_functions = {}, {}
    for name, backbone in backbones.items():
        runs = []
        for seed in SEEDS:
            start = time.perf_counter()
            ranker = wt.models.Ranker(backbone=backbone, seed=seed).fit(log)
            seconds = time.perf_counter() - start
            valid = ranker.validation.loc["model"]
            test = wt.metrics.xauc(watch_time, ranker.predict(features).percentile)
            runs.append([valid.xauc, valid.filter(like="auc_").mean(), test, seconds])
        with tempfile.TemporaryDirectory() as directory:
            request_functions[name] = functools.partial(wt.serving.Exported(ranker.export(directory)), request)
        means = np.mean(runs, axis=0)
        results[name] = {
            "Validation XAUC": means[0],
            "Its range over seeds": np.ptp(runs, axis=0)[0],
            "Validation AUC of the targets": means[1],
            "Test XAUC": means[2],
            "Training": means[3],
            "A request": round(
                measure_time_ratio(request_functions[name], request_functions["The default"], calls=20), 2
            ),
        }
    table = pd.DataFrame(results).T
    print_table(table.assign(Training=(table.Training / table.Training.iloc[0]).round(2)).round(4), "Backbone")


if __name__ == "__main__":
    main()
