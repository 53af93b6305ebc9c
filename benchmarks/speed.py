"""Speed and memory, each as a ratio to a peer in the same run.

python benchmarks/speed.py [step serving layers table xauc epoch ids]
"""

import functools
import sys
import tempfile
import time
import tracemalloc

import numpy as np
import pandas as pd
import tensorflow as tf
from common import measure_time_ratio, print_table
from scipy.special import softmax
from scipy.stats import kendalltau

import tfwatchtime as wt
from tfwatchtime._utils.progress import discard_progress
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.training import Trainer
from tfwatchtime.ranking.workers import WorkerGroup

ID_COUNT = 10_000
RNG = np.random.default_rng(0)


@functools.cache
def simulate_plays(rows=1_000_000):
    log = wt.data.simulate(rows)
    return log.duration.to_numpy("float32"), log.watch_time.to_numpy("float32")


def build_model(with_head):
    """Returns ten 16-wide embeddings and an MLP 256-128-64 under the default head or Dense(1), and the loss."""
    inputs = {f"id{i}": tf.keras.Input((), dtype="int64", name=f"id{i}") for i in range(10)}
    x = tf.keras.layers.Concatenate()([tf.keras.layers.Embedding(ID_COUNT, 16)(ids) for ids in inputs.values()])
    for width in (256, 128, 64):
        x = tf.keras.layers.Dense(width, "relu")(x)
    if not with_head:
        return tf.keras.Model(inputs, tf.keras.layers.Dense(1)(x)), "mse"
    head = wt.layers.Head(table=wt.Table.fit(*simulate_plays()))
    inputs["duration"] = tf.keras.Input((), name="duration")
    return tf.keras.Model(inputs, head((inputs["duration"], x))), head.loss()


def build_features(model, rows):
    return {
        name: simulate_plays()[0][:rows] if name == "duration" else RNG.integers(ID_COUNT, size=rows)
        for name in model.input
    }


def measure_training_step():
    def build_step_function(with_head, metrics=()):
        model, loss = build_model(with_head)
        model.compile("adam", loss, metrics=list(metrics))
        batches = iter(tf.data.Dataset.from_tensors((build_features(model, 4096), simulate_plays()[1][:4096])).repeat())
        model.make_train_function()
        return lambda: model.train_function(batches)

    peer = build_step_function(False)
    yield "Training step", measure_time_ratio(build_step_function(True), peer, rounds=25, calls=4)
    yield (
        "The same, with MAE and XAUC",
        measure_time_ratio(build_step_function(True, [wt.metrics.MAE(), wt.metrics.XAUC()]), peer, rounds=25, calls=4),
    )


def measure_serving():
    def build_request_function(with_head, directory, outputs=None):
        request = build_features(model := build_model(with_head)[0], 500)
        return functools.partial(
            wt.serving.Exported(wt.export(model, tempfile.mkdtemp(dir=directory), example=request, outputs=outputs)),
            request,
        )

    with tempfile.TemporaryDirectory() as directory:
        peer = build_request_function(False, directory)
        for name, outputs in {"all outputs": None, "seconds alone": ["seconds"]}.items():
            yield (
                f"Serving 500 candidates, {name}",
                measure_time_ratio(build_request_function(True, directory, outputs), peer, rounds=31, calls=30),
            )


def measure_layers():
    table, (duration, watch_time) = wt.Table.fit(*simulate_plays()), (column[:8192] for column in simulate_plays())
    logits = RNG.normal(size=(8192, 50)).astype("float32")
    labels, decode = wt.layers.Labels("emd", table), wt.layers.Decode("emd", table)
    edges, means, ranks, duration_ranks = (
        getattr(decode, f"bin_{name}").numpy() for name in ("edges", "means", "ranks", "duration_ranks")
    )

    def run_with_numpy():
        bucket, p, row = table.bucket(duration), softmax(logits, axis=1), np.arange(len(watch_time))
        row_edges, running = edges[bucket], p.cumsum(axis=1)
        one_hot = np.eye(50, dtype="float32")[(row_edges[:, 1:] < watch_time[:, None]).sum(axis=1)]
        k = (running < 0.5).sum(axis=1)
        median = row_edges[row, k] + (row_edges[row, np.minimum(k + 1, 49)] - row_edges[row, k]) * (
            1 - (running[row, k] - 0.5) / p[row, k]
        )
        return (one_hot, median, *((p * values[bucket]).sum(axis=1) for values in (means, ranks, duration_ranks)))

    tensors = list(map(tf.constant, (duration, watch_time, logits)))
    for name, jit in (("graph", False), ("XLA", True)):
        candidate = tf.function(
            lambda d, watch_time, z: (labels((d, watch_time)), decode((d, z))), jit_compile=jit, autograph=False
        )
        yield (
            f"Labels + Decode, {name}",
            measure_time_ratio(functools.partial(candidate, *tensors), run_with_numpy, calls=10),
        )


def measure_table_fit():
    duration, watch_time = (np.tile(column, 10) for column in simulate_plays())

    def run_with_numpy():
        bucket = np.searchsorted(np.quantile(duration, np.arange(1, 10) / 10), duration, "right")
        return [np.quantile(watch_time[bucket == b], np.arange(50) / 50) for b in range(10)]

    def measure_peak_memory(millions):
        tracemalloc.start()
        wt.Table.fit([simulate_plays()] * millions)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    yield (
        "Table.fit, 10M rows",
        measure_time_ratio(lambda: wt.Table.fit(duration, watch_time), run_with_numpy, rounds=3),
    )
    yield "Its memory at 100M streamed rows, against 10M", measure_peak_memory(100) / measure_peak_memory(10)


def measure_xauc():
    watch_time = np.tile(simulate_plays()[1], 10)
    score = np.float32(np.log1p(watch_time) + RNG.normal(size=len(watch_time)))
    user = RNG.integers(1_000_000, size=len(watch_time))

    def compute_exact_metrics():
        return wt.metrics.xauc(watch_time, score), wt.metrics.xgauc(watch_time, score, user)

    yield (
        "Exact XAUC and XGAUC, 10M rows",
        measure_time_ratio(compute_exact_metrics, lambda: kendalltau(watch_time, score), rounds=1),
    )


def build_trainer(rows, users, **settings):
    with tempfile.TemporaryDirectory() as directory:
        wt.data.simulate(rows, users=users).to_parquet(f"{directory}/log.parquet")
        log = wt.data.read_log(directory, unit="s")
    encoder = wt.features.Encoder()
    encoder.adapt_without_history(log)
    model = RankerModel(encoder, "emd", wt.models.Settings.layers, ())
    return Trainer(model, EncodedLog.from_replay(log, encoder), wt.models.Settings(**settings), WorkerGroup())


def measure_epoch():
    start = time.perf_counter()
    trainer = build_trainer(600_000, 20_000)
    encoding_seconds, shards = time.perf_counter() - start, trainer.encoded_log.train
    in_memory = list(shards.iterate_shuffled(RNG))

    def train_in_memory():
        trainer.train_epoch(in_memory, 1, discard_progress)

    yield (
        "An epoch of train",
        measure_time_ratio(
            lambda: trainer.train_epoch(shards.iterate_shuffled(RNG), 1, discard_progress), train_in_memory, rounds=3
        ),
    )
    start = time.perf_counter()
    train_in_memory()
    yield "Reading and encoding that log once, in epochs", encoding_seconds / (time.perf_counter() - start)


def measure_many_ids():
    def build_step_function(rows, users):
        trainer = build_trainer(rows, users, batch_size=4096)
        block = {
            name: values[:40_960] for name, values in next(trainer.encoded_log.train.iterate_shuffled(RNG)).items()
        }
        return lambda: trainer.train_epoch([block], 1, discard_progress)

    # Uneven activity leaves some of 1.6M users without a play; over a million have one.
    yield (
        "A Ranker step with 1M ids",
        measure_time_ratio(build_step_function(2_600_000, 1_600_000), build_step_function(200_000, 10_000)),
    )


if __name__ == "__main__":
    benchmarks = {
        "step": measure_training_step,
        "serving": measure_serving,
        "layers": measure_layers,
        "table": measure_table_fit,
        "xauc": measure_xauc,
        "epoch": measure_epoch,
        "ids": measure_many_ids,
    }
    ratios = {name: f"{ratio:.2f}" for key in sys.argv[1:] or benchmarks for name, ratio in benchmarks[key]()}
    print_table(pd.Series(ratios).to_frame("ours / the peer's"))
