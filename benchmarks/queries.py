"""Query-to-item matching: what each component adds to test NDCG@5. python benchmarks/queries.py [parts|default]

Results are means of three seeds. Intervals are 95%, from a paired bootstrap over queries.
"""

import sys
import time

import numpy as np
import pandas as pd
from common import find_data_directory, print_table

from tfwatchtime import matching

MINIMAL_SETTINGS = {
    "members": 1,
    "attention": False,
    "fusions": (),
    "curriculum": [["random"], [], []],
    "shorten": False,
    "fine_tune_epochs": 0,
    "hard_share": 1,
    "word_model": False,
}
DEFAULT_SETTINGS = matching.Settings()
SEEDS = range(3)
#: Each step turns these settings to their defaults, on top of the steps before it.
STEPS = {
    "Mean-pooled two-tower, random negatives": [],
    "+ fine-tuning": ["fine_tune_epochs"],
    "+ the curriculum": ["curriculum"],
    "+ shortened queries": ["shorten"],
    "+ two-way attention and fusions": ["attention", "fusions"],
    "+ distillation": ["hard_share"],
    "+ the word model": ["word_model"],
}


def compute_query_ndcg(directory, **settings):
    """Returns the mean NDCG@5 of each test query's lists."""
    regions = matching.Regions.from_source(directory / "regions.npz")
    test = pd.read_csv(directory / "test.csv")
    matcher = matching.Matcher(**settings).fit(directory / "train_pairs.csv", regions, directory / "valid.csv")
    ndcg = matching.ndcg(test.relevant, matcher.score(test["query"], test.item_id, regions), test.list_id)
    return ndcg.groupby(test.groupby("list_id")["query"].first()).mean()


def format_with_interval(values, sign=""):
    draws = np.random.default_rng(0).choice(values, (2000, len(values))).mean(axis=1)
    return "{:{s}.3f} ({:{s}.3f} to {:{s}.3f})".format(values.mean(), *np.percentile(draws, [2.5, 97.5]), s=sign)


def compute_ndcg_by_seed(directory, **settings):
    """Returns `compute_query_ndcg`, with a column for each seed."""
    return pd.DataFrame({seed: compute_query_ndcg(directory, seed=seed, **settings) for seed in SEEDS})


def run_ablation(directory):
    settings, runs = dict(MINIMAL_SETTINGS), {}
    for name, enabled_settings in STEPS.items():
        settings |= {key: getattr(DEFAULT_SETTINGS, key) for key in enabled_settings}
        runs[name] = compute_ndcg_by_seed(directory, **settings)
    runs["+ three networks: the default"] = compute_ndcg_by_seed(directory)
    runs["+ trees"] = compute_ndcg_by_seed(directory, trees=True)
    means = pd.DataFrame({name: run.mean(axis=1) for name, run in runs.items()})
    table = pd.DataFrame({"NDCG@5": means.apply(format_with_interval)})
    table["Gain"] = means.diff(axis=1).iloc[:, 1:].apply(format_with_interval, sign="+")
    table["Range of the seeds"] = [f"{run.mean().min():.3f} to {run.mean().max():.3f}" for run in runs.values()]
    print_table(table.fillna(""))


def run_default(directory):
    start = time.monotonic()
    run = compute_ndcg_by_seed(directory)
    print(f"{(time.monotonic() - start) / len(SEEDS):.0f} s a run; by seed: {run.mean().round(3).tolist()}")
    print(f"NDCG@5: {format_with_interval(run.mean(axis=1))}")


def main(mode="default"):
    {"parts": run_ablation, "default": run_default}[mode](find_data_directory("matching"))


if __name__ == "__main__":
    main(*sys.argv[1:])
