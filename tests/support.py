"""Data, models and assertions that several test files use."""

import functools
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime import cli

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
COMMAND = str(Path(sys.executable).with_name("tfwatchtime"))
IS_KERAS_2 = not hasattr(tf.keras, "ops")
KERAS_MODE = "keras2" if IS_KERAS_2 else "keras3"
needs_tfrs = pytest.mark.skipif(
    not (IS_KERAS_2 and find_spec("tensorflow_recommenders")), reason="this needs TFRS and TF_USE_LEGACY_KERAS=1"
)
#: Every registered method, so that a new one is tested without being listed.
METHODS = sorted(wt.methods.METHODS_BY_NAME)


@functools.cache
def simulate_plays():
    """Returns simulated durations and watch times."""
    log = wt.data.simulate(5000)
    return log.duration.to_numpy("float32"), log.watch_time.to_numpy("float32")


@functools.cache
def fit_table():
    return wt.Table.fit(*simulate_plays(), duration_buckets=4, bins=12)


@functools.cache
def create_two_device_strategy():
    """Returns one strategy for all tests: a second one would reuse the first's collective keys, and fail."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


def build_batch(rows=12):
    """Returns features and watch times."""
    duration, watch_time = (column[:rows].copy() for column in simulate_plays())
    return {"duration": duration, "x": np.random.default_rng(0).normal(size=(rows, 3)).astype("float32")}, watch_time


def build_random_head(method=None, table=None, **options):
    """Returns a head whose predictions depend clearly on its three hidden units."""
    head = wt.layers.Head(method, table or fit_table(), **options)
    head((tf.ones([1]), tf.ones([1, 3])))
    head.kernel.assign(np.random.default_rng(1).normal(0, 0.4, head.kernel.shape).astype("float32"))
    return head


def build_model(head):
    inputs = {"duration": tf.keras.Input((), name="duration"), "x": tf.keras.Input((3,), name="x")}
    return tf.keras.Model(inputs, head((inputs["duration"], inputs["x"])))


def call_head(head, features):
    return head((tf.constant(features["duration"]), tf.constant(features["x"])))


def convert_to_tensors(features):
    return {name: tf.constant(values) for name, values in features.items()}


def create_metrics():
    return [wt.metrics.MAE(), wt.metrics.RMSE(), wt.metrics.TotalRatio(), wt.metrics.XAUC()]


def assert_same(actual, expected, rtol=1e-4, atol=None):
    """Asserts that two dicts of outputs have the same names and close values."""
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=rtol, atol=atol or rtol / 10, err_msg=name)


def run_python(code, *arguments, **options):
    """Runs a program in a new process, and returns its output."""
    process = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def list_file_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def find_real_data(name):
    if not (directory := os.environ.get("TFWATCHTIME_DATA")) or not Path(directory, name).exists():
        pytest.skip("TFWATCHTIME_DATA does not hold the real data")
    return Path(directory, name)


def run_page(page):
    """Runs a page's Python blocks and `tfwatchtime` commands in order, and returns the commands' exit statuses."""
    names, statuses = {}, []
    for language, block in parse_code_blocks(page):
        if language == "python":
            exec(block, names)
        elif language == "sh":
            statuses += [_run_command(line) for line in block.splitlines() if line.startswith("tfwatchtime ")]
    return statuses


def parse_code_blocks(page):
    """Returns the language and the text of each code block."""
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def _expand_wildcards(word):
    matches = sorted(map(str, Path().glob(word))) if re.search(r"[*\[]", word) else []
    return matches or [word]


def _run_command(command):
    words = [name for word in shlex.split(command, comments=True) for name in _expand_wildcards(word)]
    try:
        return cli.run(words[1:]) or 0
    except SystemExit as exit_error:
        return exit_error.code
