"""The feed's default order on KuaiRand, and the cost of a request: python benchmarks/feed.py valid|test|speed

`valid` and `test` score each user's top 10 of 50 candidates, which come from the training days, on those later days.
"""

import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import SIDE_TABLES, read_public_log
from common import find_data_directory, measure_time_ratio, print_table

import tfwatchtime as wt
from tfwatchtime.candidates import Clicks, Recommender, evaluate_feed

CANDIDATE_COUNT, LIST_LENGTH = 50, 10
ORDERS = {
    "The default": {},
    "`--length-weight 0`": {"length_weight": 0},
    "`--length-weight 0.25`": {"length_weight": 0.25},
    "`--length-weight 0.5`": {"length_weight": 0.5},
    "`--length-weight 1`": {"length_weight": 1},
    "`--rank-by seconds`": {"rank_by": "seconds"},
    "`--rank-by percentile`": {"rank_by": "percentile"},
}


def evaluate_orders(split, directory):
    data = find_data_directory("kuairand")
    plays = pd.read_parquet(data / "train.parquet")
    clicks = Clicks.of(plays.user_id, plays.video_id, order=plays.time_ms)
    candidates = Recommender.fit(clicks).recommend(clicks, CANDIDATE_COUNT)
    candidates = candidates.set_axis(["user_id", "video_id", "rank", "score"], axis=1)
    wt.models.Ranker().fit(read_public_log("kuairand")).export(directory / "model")
    metrics_by_order = {}
    for name, keywords in ORDERS.items():
        wt.models.predict_file(
            directory / "model", candidates, directory / "lists.parquet", top=LIST_LENGTH, **keywords
        )
        later, videos = data / f"{split}.parquet", data / SIDE_TABLES["kuairand"][1]
        result = evaluate_feed(directory / "lists.parquet", later, history=data / "train.parquet", join=[videos])
        metrics_by_order[name] = result.metrics["the feed"]
    baseline_metrics = result.metrics.drop(columns="the feed").rename(columns=str.capitalize)
    metrics = pd.concat([pd.DataFrame(metrics_by_order), baseline_metrics], axis=1).T
    baseline = metrics.loc["The candidates' own order"]
    print(f"The candidates' own order has a recall of {baseline.recall:.2%}, and {baseline.watch_time:.1f} s a user.")
    ratios = {
        "Median length, over the log's": metrics.length_ratio,
        "Recall@10": metrics.recall / baseline.recall,
        "NDCG@10": metrics.ndcg / baseline.ndcg,
        "Watch time of the hits": metrics.watch_time / baseline.watch_time,
    }
    print_table(pd.DataFrame(ratios).round(3), "Order")


def build_feed_request(video_count, directory):
    """Returns a function that requests one user's list from a feed of `video_count` videos, each with a play.

    Its graph has short walks, as the default ones take over 13 GB to build on a million videos.
    """
    rng = np.random.default_rng(0)
    plays = wt.data.simulate(2 * video_count, users=video_count // 10, items=video_count)
    plays = plays.assign(video_id=rng.permutation(len(plays)) % video_count)
    plays = plays.assign(duration=plays.groupby("video_id").duration.transform("first"))
    table = pd.DataFrame(
        {"video_id": np.arange(video_count), "author_id": rng.integers(video_count // 20, size=video_count)}
    )
    log = wt.data.read_log(plays, unit="s", join=[table], skip_checks=True)
    ranker = wt.models.Ranker(epochs=1).fit(log)
    clicks = Clicks.of(plays.user_id, plays.video_id, order=plays.time_ms)
    version = Recommender.fit(clicks, cross_rounds=0, window=2, hop=3).export(
        directory, top=CANDIDATE_COUNT, shown=LIST_LENGTH, ranker=ranker, max_per={"author_id": 2}
    )
    request = {"user_id": [0], "history": [rng.integers(video_count, size=20)], "history_lengths": [20]}
    return functools.partial(wt.serving.Exported(version), request)


def measure_request_scaling(directory):
    small, large = build_feed_request(10_000, directory / "small"), build_feed_request(1_000_000, directory / "large")
    print(f"A request with 1,000,000 videos, over one with 10,000: {measure_time_ratio(large, small, calls=20):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (split,) = sys.argv[1:]
        if split == "speed":
            measure_request_scaling(Path(temporary))
        else:
            evaluate_orders(split, Path(temporary))
