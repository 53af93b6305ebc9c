"""Real worker processes give the results of one."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import assert_same, build_batch, build_random_head, create_metrics
from tfwatchtime import cli
from tfwatchtime.ranking.workers import WorkerGroup

pytestmark = pytest.mark.slow


def run_one_step(workers):
    """Returns the head's weights, the loss and the metrics after one step of the task."""
    features, watch_time = build_batch(16)
    watch_time[:3] = np.nan
    with workers.strategy.scope():
        head, metrics, optimizer = build_random_head(), create_metrics(), tf.keras.optimizers.SGD(0.1)
        task = wt.tasks.WatchTime(head, metrics)
        optimizer.build(head.trainable_weights)

    def train_step(rows):
        rows = workers.select_replica_rows(rows)
        with tf.GradientTape() as tape:
            loss = task(rows["t"], head((rows["duration"], rows["x"])))
        optimizer.apply_gradients(zip(tape.gradient(loss, head.trainable_weights), head.trainable_weights, strict=True))
        return loss * workers.replica_count

    local_rows = {
        name: np.split(np.asarray(x), workers.worker_count)[workers.worker_index]
        for name, x in {**features, "t": watch_time}.items()
    }
    loss = tf.function(workers.run_step)(train_step, local_rows)
    return {"loss": float(loss), "kernel": head.kernel.numpy().tolist(), **{m.name: float(m.result()) for m in metrics}}


def run_train_command(directory, name):
    """Retrains, so that the gate compares the chief's model with the published one."""
    Path(directory, f"{name}.json").write_text(json.dumps(run_one_step(WorkerGroup())))
    cli.run(["train", f"{directory}/log", "--unit", "s", "--epochs", "2", "--out", f"{directory}/{name}"])


def fit_ranker(directory, name):
    """Trains a Ranker. If the file "kill" exists, the last worker is killed after the second epoch."""
    ranker, lines = wt.models.Ranker(epochs=4, patience=4, layers=(16,)), []

    def record_progress(line):
        lines.append(line)
        if name == "worker3" and line.startswith("Epoch 2: validation") and Path(directory, "kill").exists():
            os.kill(os.getpid(), signal.SIGKILL)

    log = wt.data.log_files(f"{directory}/log", unit="s")
    ranker.fit(log, checkpoint=f"{directory}/{name}.npz", progress=record_progress)
    seconds = ranker.predict(f"{directory}/log/0.csv").seconds.tolist()
    Path(directory, f"{name}.json").write_text(
        json.dumps({"lines": lines, "losses": ranker.losses, "seconds": seconds})
    )


def launch_workers(function_name, directory, worker_count):
    """Runs a function of this module in each worker process, and prints their exit statuses."""
    cluster, workers = {"worker": [f"localhost:{23456 + index}" for index in range(int(worker_count))]}, []
    for index in range(int(worker_count)):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        code = f"from tests.ranking.test_workers import *; {function_name}({directory!r}, 'worker{index}')"
        workers.append(
            subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "TF_CONFIG": config}, stdout=2)
        )
    try:
        print([worker.wait(240) for worker in workers])
    finally:
        for worker in workers:
            worker.kill()


LAUNCH_SCRIPT = "import sys; from tests.ranking.test_workers import launch_workers; launch_workers(*sys.argv[1:])"


def write_log_files(plays, directory, sizes):
    directory.mkdir(exist_ok=True)
    for i, (end, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        plays[end - size : end].to_csv(directory / f"{i}.csv", index=False)


@pytest.mark.each_mode
def test_the_task_and_train_match_one_device_and_only_the_chief_exports(run_in_network_namespace, tmp_path):
    plays = wt.data.simulate(8000, users=200, items=200)
    older = wt.models.Ranker(epochs=1).fit(wt.data.read_log(plays[:6000], unit="s"))
    older.export(tmp_path / "worker0")
    write_log_files(plays, tmp_path / "log", [5000, 2000, 1000])
    assert json.loads(run_in_network_namespace(LAUNCH_SCRIPT, "run_train_command", tmp_path, 2)) == [0, 0]
    run_train_command(tmp_path, "alone")
    for name in ("worker0", "worker1"):
        assert_same(*(json.loads((tmp_path / f"{n}.json").read_text()) for n in (name, "alone")))
    distributed, single_worker = (wt.models.Ranker.load(tmp_path / name) for name in ("worker0", "alone"))
    # The rows come in another order, as they do with another seed.
    assert min(distributed.losses) == pytest.approx(min(single_worker.losses), rel=0.01)
    assert distributed.validation.xauc.model == pytest.approx(single_worker.validation.xauc.model, abs=0.01)
    actual, expected = (wt.models.inspect(tmp_path / name) for name in ("worker0", "alone"))
    assert actual["gate"]["result"] == "passed"
    assert actual["sources"] == expected["sources"]
    assert not (tmp_path / "worker1").exists()


def test_four_workers_of_which_some_have_no_rows_resume_after_one_is_killed(run_in_network_namespace, tmp_path):
    plays = wt.data.simulate(3000, users=100, items=100)
    write_log_files(plays.assign(user_id=plays.user_id % 3), tmp_path / "log", [2500, 500])
    (tmp_path / "kill").touch()
    assert 0 not in json.loads(run_in_network_namespace(LAUNCH_SCRIPT, "fit_ranker", tmp_path, 4))
    (tmp_path / "kill").unlink()
    assert json.loads(run_in_network_namespace(LAUNCH_SCRIPT, "fit_ranker", tmp_path, 4)) == [0] * 4
    fit_ranker(tmp_path, "alone")
    chief, last, single_worker = (
        json.loads((tmp_path / f"{n}.json").read_text()) for n in ("worker0", "worker3", "alone")
    )
    assert "Resuming after epoch 2" in last["lines"]
    assert chief["seconds"] == last["seconds"]
    assert min(chief["losses"]) == pytest.approx(min(single_worker["losses"]), rel=0.02)
