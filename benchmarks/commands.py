"""Every command on a typical log and on ten times as much.

python benchmarks/commands.py [ranker candidates nodes match]

The base size is 200,000 plays of 20,000 users and 10,000 videos; 10,000 nodes; or 5,000 matched items.
"""

import concurrent.futures
import sys
import tempfile

import numpy as np
import pandas as pd
from common import measure_command, print_table

RUNS = {"Base size": (1, False), "Ten times": (10, False), "Ten times, ids as text": (10, True)}
IDS = "--user user_id --item video_id --order time_ms"
COMMANDS = {
    "ranker": {
        "train": "train log.parquet --unit s --features category --targets is_like --epochs 3 --out model",
        "predict": "predict model day.parquet --out predicted.parquet",
        "predict --top": "predict model day.parquet --top 3 --max-per category=2 --out lists.parquet",
        "evaluate": "evaluate model day.parquet --by category --report report.html",
        "update": "update model day.parquet",
        "rollback": "rollback model",
        "forget": "forget model --users deleted.txt",
        "inspect": "inspect model",
        "compare": "compare log.parquet --unit s --methods emd,regression --epochs 1",
    },
    "candidates": {"candidates": f"candidates log.parquet {IDS} --top 20 --out next.parquet --export feed"},
    "nodes": {"classify-nodes": "classify-nodes edges.parquet --labels labels.parquet --budget 60 --out tags.parquet"},
    "match": {
        "match": "match pairs.csv --regions regions.npz --judged judged.csv --members 1 --score pairs.csv --out out.csv"
    },
}


def write_files(directory, scale, as_text):
    import tfwatchtime as wt

    def format_ids(values):
        return np.char.add("id-", np.asarray(values).astype(str)) if as_text else np.asarray(values)

    plays = wt.data.simulate(220_000 * scale, users=20_000 * scale, items=10_000 * scale, days=11, likes=True)
    plays = plays.assign(user_id=format_ids(plays.user_id), video_id=format_ids(plays.video_id))
    plays[: 200_000 * scale].to_parquet(f"{directory}/log.parquet")
    plays[200_000 * scale :].to_parquet(f"{directory}/day.parquet")
    plays.user_id[:100].to_csv(f"{directory}/deleted.txt", index=False, header=False)

    rng, node_count = np.random.default_rng(0), 10_000 * scale
    source = rng.integers(node_count, size=10 * node_count)
    target = (source + 5 * rng.integers(node_count, size=len(source)) + (rng.random(len(source)) < 0.3)) % node_count
    pd.DataFrame({"source": format_ids(source), "target": format_ids(target)}).to_parquet(f"{directory}/edges.parquet")
    labelled_nodes = np.arange(node_count // 3)
    pd.DataFrame({"node": format_ids(labelled_nodes), "label": labelled_nodes % 5}).to_parquet(
        f"{directory}/labels.parquet"
    )

    matching_data = wt.matching.simulate(5000 * scale, width=64)
    regions = np.stack([np.pad(vectors, [(0, 6 - len(vectors)), (0, 0)]) for vectors in matching_data.regions.values()])
    np.savez(f"{directory}/regions.npz", item_ids=format_ids(list(matching_data.regions)), regions=regions)
    for name, rows in {"pairs": matching_data.pairs, "judged": matching_data.judged}.items():
        rows.assign(item_id=format_ids(rows.item_id)).to_csv(f"{directory}/{name}.csv", index=False)


def measure_commands(commands, scale, as_text):
    """Times each command. Another process writes the files, since a child's peak memory starts from its parent's."""
    with tempfile.TemporaryDirectory() as directory:
        with concurrent.futures.ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, directory, scale, as_text).result()
        return {
            name: "{:.0f} s, {:.1f} GB".format(*measure_command(*line.split(), directory=directory))
            for name, line in commands.items()
        }


if __name__ == "__main__":
    for group in sys.argv[1:] or COMMANDS:
        print_table(
            pd.DataFrame({name: measure_commands(COMMANDS[group], *run) for name, run in RUNS.items()}), "Command"
        )
