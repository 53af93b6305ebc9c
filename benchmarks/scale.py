"""`train` and `evaluate` on ten times the rows: python benchmarks/scale.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import measure_command, print_table

ROWS_PER_FILE = 1_250_000
WRITE_LOG_PROGRAM = """import sys, tfwatchtime as wt
log = wt.data.simulate(int(sys.argv[2]) * 10, users=100_000, items=10_000)
for i in range(10):
    log[i::10].to_parquet(f"{sys.argv[1]}/{i}.parquet")"""


def measure_cost(*arguments):
    seconds, gigabytes = measure_command(*arguments)
    return {f"{arguments[0]} (s)": seconds, f"{arguments[0]}, peak memory (GB)": gigabytes}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        # In its own process, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", WRITE_LOG_PROGRAM, directory, str(ROWS_PER_FILE)], check=True)
        files, model = sorted(Path(directory).glob("*.parquet")), Path(__file__).parent.parent / "saved_models/example"
        results = pd.DataFrame(
            {
                name: measure_cost("train", *logs, "--unit", "s", "--epochs", "1", "--out", f"{directory}/{name}")
                | measure_cost("evaluate", model, *logs)
                for name, logs in {"1.25M rows": files[:1], "12.5M rows": files}.items()
            }
        )
    print_table(results.assign(ratio=results.iloc[:, 1] / results.iloc[:, 0]).round(2))
