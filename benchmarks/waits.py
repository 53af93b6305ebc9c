"""The Ranker's requests and commands on KuaiRand, each as a ratio to a peer in the same run.

python benchmarks/waits.py [requests start train predict update]

One peer is release 0.2.0, which is taken from git. Another is `lleaves`; see `compiled_trees.py`.
LightGBM gets two threads, or as many as TF_NUM_INTRAOP_THREADS gives TensorFlow.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import trees
from accuracy import SIDE_TABLES, read_public_log
from common import find_data_directory, measure_time_ratio, print_table
from compiled_trees import compile_trees

import tfwatchtime as wt

RELEASE = "89c6ee1"
DATA, WORK_DIRECTORY = find_data_directory("kuairand"), tempfile.TemporaryDirectory()
THREADS = int(os.environ.get("TF_NUM_INTRAOP_THREADS", 2))
JOINS = [word for name in SIDE_TABLES["kuairand"] for word in ("--join", DATA / name)]


def time_command(*arguments, released=False, code="from tfwatchtime_launcher import main; main()"):
    """Returns the seconds that a command takes, in a process of its own."""
    if released and not Path(WORK_DIRECTORY.name, "released").exists():
        archive = subprocess.run(["git", "archive", "--prefix=released/", RELEASE], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", WORK_DIRECTORY.name], input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{WORK_DIRECTORY.name}/released"], check=True)
    environment = dict(os.environ)
    if released:
        environment["PYTHONPATH"] = f"{WORK_DIRECTORY.name}/released"
    start_time = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=WORK_DIRECTORY.name,
        env=environment,
        capture_output=True,
    )
    assert not done.returncode or "--no-such" in arguments, done.stderr
    return time.perf_counter() - start_time


@functools.cache
def train_model(released):
    """Returns the seconds that `train` takes, and its export."""
    out = f"{WORK_DIRECTORY.name}/model_{released}"
    return time_command(
        "train", DATA / "train.parquet", "--valid", DATA / "valid.parquet", *JOINS, "--out", out, released=released
    ), out


def build_recent_request(request):
    """Returns a function that sends the request, with a full list of recent plays, to a model that takes one."""
    log = read_public_log("kuairand", recent=20)
    export = wt.models.Ranker(epochs=1).fit(log).export(f"{WORK_DIRECTORY.name}/recent")
    rows = log.arrays("test")[0]
    longest_list_rows = [rows["recent_lengths"].argmax()]
    lists = {feature.name: rows[feature.name][longest_list_rows] for feature in log.schema.recent_inputs}
    return functools.partial(wt.serving.Exported(export), request | lists, "candidates")


def measure_requests():
    rows = pd.read_parquet(DATA / "test.parquet").drop_duplicates("video_id")[:500]
    rows = rows.assign(**rows.iloc[0][["user_id", "tab", "hourmin"]].astype(int))
    columns = {
        name: rows[name].to_numpy("int64" if name.endswith(("id", "tab")) else "float32")
        for name in ("user_id", "tab", "hourmin", "video_id", "duration_ms")
    }
    request = {name: x if name in ("video_id", "duration_ms") else x[:1] for name, x in columns.items()}
    full = (
        wt.models.Ranker(epochs=1)
        .fit(read_public_log("kuairand", lists=True, targets=True))
        .export(f"{WORK_DIRECTORY.name}/full")
    )
    current, released, with_all = (
        functools.partial(wt.serving.Exported(path), request, "candidates")
        for path in (train_model(False)[1], train_model(True)[1], full)
    )
    (encoder := wt.features.Encoder()).adapt(log := read_public_log("kuairand"))
    booster = trees.fit_models("LightGBM", encoder, log, ["percentile"])["percentile"].__self__
    predict_compiled = compile_trees(booster, Path(WORK_DIRECTORY.name))
    matrix = trees.build_feature_matrix(encoder, columns)
    predict_with_lightgbm = functools.partial(booster.predict, matrix, num_threads=THREADS)
    predict_with_lleaves = functools.partial(predict_compiled, matrix.astype(float))
    np.testing.assert_allclose(predict_with_lleaves(), predict_with_lightgbm(), rtol=1e-6)
    ranker = wt.models.Ranker.load(train_model(False)[1])
    yield (
        "One user and 500 videos / LightGBM on ready-made features",
        measure_time_ratio(current, predict_with_lightgbm, calls=20),
    )
    yield (
        "The same / those trees in lleaves, on one thread",
        measure_time_ratio(current, predict_with_lleaves, calls=20),
    )
    yield "The same / release 0.2.0", measure_time_ratio(current, released, calls=20)
    yield "With three sequences and three targets / without", measure_time_ratio(with_all, current, calls=20)
    yield "With 20 recent plays / without", measure_time_ratio(build_recent_request(request), current, calls=20)
    yield (
        "Ranker.predict on those rows / the export",
        measure_time_ratio(lambda: ranker.predict(rows), current, calls=20),
    )


def measure_startup():
    tensorflow = min(time_command(code="import tensorflow") for _ in range(2))
    for name, arguments in {
        "--help": ["--help"],
        "A usage mistake": ["train", "--no-such"],
        "inspect": ["inspect", train_model(False)[1]],
    }.items():
        yield f"{name} / import tensorflow", time_command(*arguments) / tensorflow


def measure_training():
    yield "train / release 0.2.0", train_model(False)[0] / train_model(True)[0]
    pd.read_parquet(DATA / "test.parquet").query("date == date.min()").to_parquet(
        day := f"{WORK_DIRECTORY.name}/day.parquet"
    )
    subprocess.run(["cp", "-r", train_model(False)[1], f"{WORK_DIRECTORY.name}/a"], check=True)
    subprocess.run(["cp", "-r", train_model(False)[1], f"{WORK_DIRECTORY.name}/b"], check=True)
    yield (
        "update with one day / train --from",
        time_command("update", "a", day) / time_command("train", day, "--from", "b", "--out", "b"),
    )


def measure_prediction():
    duckdb.sql(f"COPY (SELECT t.* FROM range(90), '{DATA}/test.parquet' t) TO '{WORK_DIRECTORY.name}/rows.parquet'")
    current, released = (
        time_command("predict", train_model(old)[1], "rows.parquet", "--out", "out.parquet", released=old)
        for old in (False, True)
    )
    yield "predict on 4M rows / release 0.2.0", current / released


def measure_update():
    """Adds the same hour to two models. The larger one has seen more users, each once."""
    plays = wt.data.simulate(60_000, users=20_000, items=2000, days=4)
    is_last_hour = plays.time_ms > plays.time_ms.max() - 3_600_000
    plays[is_last_hour].to_parquet(f"{WORK_DIRECTORY.name}/hour.parquet")
    seconds = []
    for keys in (100_000, 1_000_000):
        others = plays[~is_last_hour].sample(max(keys - 130_000, 0) // 3, replace=True, random_state=0)
        others = others.assign(user_id=np.arange(len(others)) + 10**6)
        recent_plays = plays[~is_last_hour].tail(45_000)
        ranker = wt.models.Ranker(epochs=1).fit(wt.data.read_log(pd.concat([recent_plays, others]), unit="s"))
        ranker.export(f"{WORK_DIRECTORY.name}/{keys}")
        print(f"A model of {int(ranker.model.encoder.get_feature_store().history.index.size()):,} keys")
        seconds.append(time_command("update", keys, "hour.parquet", "--force"))
    yield "An hour's update, with 1M keys / with 100,000", seconds[1] / seconds[0]


if __name__ == "__main__":
    benchmarks = {
        "train": measure_training,
        "start": measure_startup,
        "requests": measure_requests,
        "predict": measure_prediction,
        "update": measure_update,
    }
    ratios = {name: f"{ratio:.2f}" for key in sys.argv[1:] or benchmarks for name, ratio in benchmarks[key]()}
    print_table(pd.Series(ratios).to_frame("ratio"))
