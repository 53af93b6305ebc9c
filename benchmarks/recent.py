"""What recent plays are worth on KuaiRand's test days: python benchmarks/recent.py"""

import numpy as np
import pandas as pd
import trees
from accuracy import read_public_log
from common import find_data_directory, print_table

import tfwatchtime as wt

SEEDS = range(3)
TEST = find_data_directory("kuairand") / "test.parquet"
METRICS = ["mae", "ratio", "xauc"]


def format_name(name, recent):
    return f"{name}, with recent plays" if recent else name


def compute_metrics(outputs, watch_time):
    return wt.evaluate(outputs, watch_time).set_index("metric").value[METRICS]


def evaluate_rankers(recent):
    log = read_public_log("kuairand", recent=recent)
    rows, watch_time = log.arrays("test")
    for seed in SEEDS:
        ranker = wt.models.Ranker(seed=seed).fit(log)
        yield format_name("The Ranker", recent), compute_metrics(ranker.predict(rows), watch_time)
        if recent:
            empty = rows | {"recent_lengths": np.zeros(len(watch_time), np.int64)}
            yield "The same, sent empty lists", compute_metrics(ranker.predict(empty), watch_time)
    yield format_name("Updated hourly", recent), run_hourly_backtest(ranker)


def evaluate_lightgbm(recent):
    log, encoder = read_public_log("kuairand", recent=recent), wt.features.Encoder()
    encoder.adapt(log)
    models = trees.fit_models("LightGBM", encoder, log, ["seconds", "median_seconds", "percentile"])
    encoder.update(log, parts=["valid"])
    rows, watch_time = log.arrays("test")
    outputs = {name: model(trees.build_feature_matrix(encoder, rows)) for name, model in models.items()}
    yield format_name("LightGBM", recent), compute_metrics(outputs, watch_time)


def evaluate_full_ranker(recent):
    ranker = wt.models.Ranker(refresh="1h").fit(read_public_log("kuairand", lists=True, recent=recent))
    yield format_name("Three lists, `--refresh 1h`, updated hourly", recent), run_hourly_backtest(ranker)


def run_hourly_backtest(ranker):
    return pd.Series(wt.models.evaluate_file(ranker, TEST, update_every="1h").overall)[METRICS]


if __name__ == "__main__":
    runs = [
        run
        for evaluate in (evaluate_rankers, evaluate_lightgbm, evaluate_full_ranker)
        for recent in (None, 20)
        for run in evaluate(recent)
    ]
    names, metrics = zip(*runs, strict=True)
    print_table(pd.DataFrame(metrics, names).groupby(level=0, sort=False).mean().round(4), "Model")
