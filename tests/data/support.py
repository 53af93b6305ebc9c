"""Small logs and helper functions that the tests of `tfwatchtime.data` share."""

import itertools

import numpy as np
import pandas as pd

import tfwatchtime as wt
from tfwatchtime.data import read_log

HEADER = "user_id,video_id,when,duration,watch_time"
LINES = [f"{i % 7},v{i % 5},2026-03-{1 + i // 4:02} 10:{i:02}:00,{20 + i % 5}.5,{i % 11}.25" for i in range(60)]
CLEAN_CSV = "\n".join([HEADER, *LINES]) + "\n"
TIMED_PLAYS = wt.data.simulate(1000, users=40, items=30).query("duration > 0")[:900].drop(columns="expected_seconds")
TIMES = pd.to_datetime(TIMED_PLAYS.time_ms, unit="ms")
UNTIMED_PLAYS = TIMED_PLAYS.drop(columns="time_ms")
PLAYS = wt.data.simulate(300, users=20, items=30).drop(columns="expected_seconds")
ROW_NUMBERS = np.arange(600_000)
LARGE_FRAME = pd.DataFrame({"user": np.char.add("u", ROW_NUMBERS.astype(str)), "age": ROW_NUMBERS.astype(str)})


def read_content(tmp_path, content, name="log.csv", **options):
    """Writes `content` to a file, and reads it as a log."""
    file = tmp_path / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(file, **{"unit": "s", "time": "when", **options})


def assert_clean_rows(log):
    """Asserts that `log` has exactly the rows of `CLEAN_CSV`."""
    features, watch_time = log.arrays("train")
    duration, user, video = features.values()
    assert log.rows == {"train": 54, "valid": 6}
    assert watch_time.tolist() == [i % 11 + 0.25 for i in range(54)]
    assert duration.tolist() == [20.5 + i % 5 for i in range(54)]
    assert (user.tolist(), video.tolist()) == ([i % 7 for i in range(54)], [f"v{i % 5}" for i in range(54)])


def read_seconds(log):
    """Returns `[2, N]`: the durations and the watch times of all splits."""
    return np.concatenate([np.array(batch) for split in log.rows for batch in log.plays(split)], axis=1)


def read_features(data, **keywords):
    """Reads `data` without a validation split, and returns the log and its features."""
    log = read_log(data, **{"unit": "s", "valid": False, **keywords})
    return log, log.arrays("train")[0]


def repeat_values(values):
    """Repeats `values` to the length of `PLAYS`."""
    return list(itertools.islice(itertools.cycle(values), len(PLAYS)))


def summarize_diagnostics(log):
    """Returns the code, column and row count of each diagnostic."""
    return [(diagnostic.code, diagnostic.column, diagnostic.row_count) for diagnostic in log.diagnostics]
