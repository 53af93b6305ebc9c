"""What each of 1, 2 and 4 workers does, and how good their model is: python benchmarks/workers.py [kuairand simulated]

Workers listen on every interface, so run it in a separate network namespace:
unshare --map-root-user --net sh -c 'ip link set lo up && python benchmarks/workers.py'
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import find_data_directory, print_table

SHARD_COUNT = 8
SIMULATE_PROGRAM = """import sys, tfwatchtime as wt
log = wt.data.simulate(5_200_000, users=50_000, items=10_000)
log[5_000_000:].to_parquet(f"{sys.argv[1]}/test.parquet")
log[:5_000_000].to_parquet(f"{sys.argv[1]}/train.parquet")"""
SPLIT_PROGRAM = f"""import sys, pandas as pd
log = pd.read_parquet(sys.argv[1])
edges = [i * len(log) // {SHARD_COUNT} for i in range({SHARD_COUNT} + 1)]
for i in range({SHARD_COUNT}):
    log[edges[i] : edges[i + 1]].to_parquet(f"{{sys.argv[2]}}/{{i}}.parquet")"""


def run_worker(name, data_directory, shard_directory, seed):
    """Prints one worker's measurements. Start-up is over once it has imported the library and found the others."""
    from accuracy import SIDE_TABLES

    import tfwatchtime as wt

    keywords = (
        {"join": [f"{data_directory}/{file}" for file in SIDE_TABLES[name]]} if name == "kuairand" else {"unit": "s"}
    )
    files = wt.data.log_files(shard_directory, **keywords)
    ranker = wt.models.Ranker(seed=int(seed), epochs=4, patience=4)
    start = time.process_time()
    ranker.fit(files)
    measurements = {
        "CPU s": time.process_time() - start,
        "GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }
    sources = ranker.pending_changes.new_rows_logs[0].sources
    measurements["rows read"] = sum(
        source.execute_sql(f"SELECT count(*) FROM {source.view}")[0][0] for source in sources
    )
    features, watch_time = wt.data.read_log(f"{data_directory}/test.parquet", valid=False, like=ranker).arrays("train")
    measurements["test XAUC"] = wt.evaluate(ranker.predict(features), watch_time).set_index("metric").value.xauc
    print(json.dumps(measurements))


def run_cluster(worker_count, *arguments):
    """Returns the maximum of each measurement over the workers."""
    cluster, workers = {"worker": [f"localhost:{23456 + index}" for index in range(worker_count)]}, []
    for index in range(worker_count):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}} if worker_count > 1 else {}
        command = [sys.executable, __file__, "work", *map(str, arguments)]
        environment = {**os.environ, "TF_CONFIG": json.dumps(config)}
        workers.append(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE))
    return pd.DataFrame([json.loads(worker.communicate()[0]) for worker in workers]).max()


def measure_workers(name):
    """Prints a table. Other processes write the files, since a child's peak memory starts from its parent's."""
    with tempfile.TemporaryDirectory() as directory:
        data_directory, shard_directory = (
            find_data_directory(name) if name == "kuairand" else directory,
            Path(directory, "parts"),
        )
        shard_directory.mkdir()
        if name == "simulated":
            subprocess.run([sys.executable, "-c", SIMULATE_PROGRAM, directory], check=True)
        subprocess.run(
            [sys.executable, "-c", SPLIT_PROGRAM, f"{data_directory}/train.parquet", shard_directory], check=True
        )
        runs = [(1, 0), (1, 1), (1, 2), (2, 0), (4, 0)] if name == "kuairand" else [(1, 0), (4, 0)]
        measurements = {
            f"{worker_count}, seed {seed}": run_cluster(worker_count, name, data_directory, shard_directory, seed)
            for worker_count, seed in runs
        }
    print_table(pd.DataFrame(measurements).T.round(4), f"Workers on {name}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        run_worker(*sys.argv[2:])
    else:
        for name in sys.argv[1:] or ("kuairand", "simulated"):
            measure_workers(name)
