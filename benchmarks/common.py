"""Data lookup, timing and printing for the benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def find_data_directory(name):
    """Returns the directory of a data set under TFWATCHTIME_DATA. docs/benchmarks.md describes the layout."""
    if not (directory := Path(os.environ.get("TFWATCHTIME_DATA", ""), name)).is_dir():
        sys.exit(f"Set TFWATCHTIME_DATA to the directory that holds {name}/.")
    return directory


def print_table(frame, index=""):
    """Prints a DataFrame as Markdown."""
    lines = [[index, *frame.columns], ["---"] * (1 + frame.shape[1]), *frame.itertuples()]
    print("\n".join(f"| {' | '.join(str(cell).strip() for cell in line)} |" for line in lines), end="\n\n", flush=True)


def measure_command(*arguments, directory=None):
    """Returns the seconds and the peak gigabytes of one `tfwatchtime` command."""
    start, command = time.monotonic(), [Path(sys.executable).with_name("tfwatchtime"), *arguments]
    process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.monotonic() - start, usage.ru_maxrss / 1e6


def measure_time_ratio(candidate, peer, rounds=15, calls=1):
    """Returns the median ratio of the two functions' times. They alternate, which cancels the machine's drift."""

    def measure_seconds(function):
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return time.perf_counter() - start

    candidate(), peer()
    return float(np.median([measure_seconds(candidate) / measure_seconds(peer) for _ in range(rounds)]))
