"""The Ranker under updates and a changing catalogue.

python benchmarks/living_feed.py [seeds|hourly|renamed|promoted]...

All but the last run on KuaiRand. With no argument, all run.
"""

import sys

import numpy as np
import pandas as pd
from accuracy import SIDE_TABLES
from common import find_data_directory, print_table

import tfwatchtime as wt

SEEDS = range(3)
HOUR_MS = 3_600_000


def load_kuairand():
    """Returns the three splits, and the users' and the videos' side tables."""
    directory = find_data_directory("kuairand")
    splits = [pd.read_parquet(directory / f"{split}.parquet") for split in ("train", "valid", "test")]
    return *splits, *(pd.read_csv(directory / name) for name in SIDE_TABLES["kuairand"])


def compute_metrics(outputs, rows):
    results = wt.evaluate(outputs, rows.play_time_ms / 1000).set_index("metric").value
    return results[["mae", "rmse", "ratio", "xauc"]]


def evaluate_over_seeds(log, test):
    return pd.DataFrame(
        [compute_metrics(wt.models.Ranker(seed=seed).fit(log).predict(test), test) for seed in SEEDS]
    ).mean()


def run_backtest(ranker, test, period):
    """Predicts each period's rows, and then adds them."""
    outputs = []
    for _, rows in test.groupby(period):
        outputs.append(ranker.predict(rows).set_axis(rows.index))
        ranker.update(wt.data.read_log(rows, like=ranker, valid=False, skip_checks=True))
    return compute_metrics(pd.concat(outputs).sort_index(), test)


def run_default():
    train, valid, test, *side_tables = load_kuairand()
    return {
        "The default, mean of three seeds": evaluate_over_seeds(
            wt.data.read_log(train, valid=valid, join=side_tables), test
        )
    }


def run_hourly_updates():
    train, valid, test, *side_tables = load_kuairand()
    log = wt.data.read_log(train, valid=valid, join=side_tables)
    return {
        f"Updated hourly, trained with refresh={refresh}": run_backtest(
            wt.models.Ranker(refresh=refresh).fit(log), test, test.time_ms // HOUR_MS
        )
        for refresh in ("1d", "1h")
    }


def run_renamed_videos():
    """Each video gets a new id every day, and keeps its side row. The peer has the side row's columns, but no id."""
    *splits, users, videos = load_kuairand()
    splits = [
        split.assign(old_id=split.video_id, video_id=split.video_id * 10**4 + split.date % 10**4) for split in splits
    ]
    ids = pd.concat(splits)[["video_id", "old_id"]].drop_duplicates()
    videos = ids.merge(videos.rename(columns={"video_id": "old_id"})).drop(columns="old_id")
    log = wt.data.read_log(splits[0], valid=splits[1], join=[users, videos])
    splits_without_id = [split.merge(videos, how="left").drop(columns="video_id") for split in splits]
    kinds = {feature.name: feature.kind for feature in log.schema.sides[1].features}
    categorical = [name for name, kind in kinds.items() if kind in ("id", "text")]
    log_without_id = wt.data.read_log(
        splits_without_id[0], valid=splits_without_id[1], join=[users], features=list(kinds), categorical=categorical
    )
    return {
        "Every video renamed each day": evaluate_over_seeds(log, splits[2]),
        "The same columns without a video id": evaluate_over_seeds(log_without_id, splits_without_id[2]),
    }


def run_promoting_feed():
    """Evaluates on the last day of the simulator's feed. The ratios are to the true expected totals."""
    results = []
    for seed in SEEDS:
        plays = wt.data.simulate(240_000, users=3000, items=9000, days=12, lifetime=4, seed=seed)
        is_last = plays.time_ms >= plays.time_ms.max() // (24 * HOUR_MS) * 24 * HOUR_MS
        earlier, last = plays[~is_last], plays[is_last]
        outputs = wt.models.Ranker().fit(wt.data.read_log(earlier, unit="s")).predict(last, quantiles=[0.1, 0.9])
        last = last.reset_index().join(outputs)
        last["is_inside"] = last.watch_time.between(last.p10_seconds, last.p90_seconds)
        by_age = last.groupby(np.where(last.video_id.isin(earlier.video_id), "Known videos", "New videos"))
        ratio = by_age.seconds.sum() / by_age.expected_seconds.sum()
        results.append(pd.DataFrame({"ratio": ratio, "in the 80% interval": by_age.is_inside.mean()}))
    return dict((sum(results) / len(results)).iterrows())


if __name__ == "__main__":
    runs = {
        "seeds": run_default,
        "hourly": run_hourly_updates,
        "renamed": run_renamed_videos,
        "promoted": run_promoting_feed,
    }
    for name in sys.argv[1:] or runs:
        print_table(pd.DataFrame(runs[name]()).T.round(4), "Run")
