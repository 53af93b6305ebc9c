"""A job leaves no private data on disk, modifies no input value, and hashes a value equally on every machine."""

import os
import signal
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import COMMAND, ROOT, list_file_names, run_python
from tfwatchtime._keras import hashing

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "saved_models" / "example"
PLAYS = wt.data.simulate(9000, users=60, items=50)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_file_and_no_traceback(tmp_path, signal_number):
    temporary_directory = tmp_path / "scratch"
    temporary_directory.mkdir()
    PLAYS.to_csv(tmp_path / "log.csv")
    process = subprocess.Popen(
        [COMMAND, "train", tmp_path / "log.csv", "--unit", "s", "--out", tmp_path / "model"],
        env={**os.environ, "TMPDIR": str(temporary_directory)}, stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    next(line for line in process.stderr if "Reading the features" in line)
    assert list(temporary_directory.glob("tfwatchtime-*"))
    process.send_signal(signal_number)
    with process.stderr:
        assert "Traceback" not in process.stderr.read()
    assert process.wait() == 128 + signal_number
    assert not list(temporary_directory.glob("tfwatchtime-*"))


def test_next_run_deletes_only_the_temporary_files_of_killed_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    live = wt.data.read_log(PLAYS, unit="s")
    killed = """import os, pathlib, sys, tfwatchtime as wt
log = wt.data.read_log(wt.data.simulate(100), unit="s")
wt.export(lambda rows: rows["x"], sys.argv[1], example={"x": [1.0]}, write_extras=lambda _: os.kill(os.getpid(), 9))"""
    subprocess.run([sys.executable, "-c", killed, tmp_path / "model"], env={**os.environ, "TMPDIR": str(tmp_path)})
    assert len(list(tmp_path.glob("tfwatchtime-*"))) == 2
    assert len(list_file_names(tmp_path / "model")) == 1
    wt.data.read_log(PLAYS, unit="s")
    wt.export(lambda rows: rows["x"], tmp_path / "model", example={"x": [1.0]})
    assert len(list(tmp_path.glob("tfwatchtime-*"))) == 1
    assert list_file_names(tmp_path / "model") == ["1"]
    assert len(live.arrays("train")[1]) == 8100


def test_empty_column_in_one_file_changes_no_values_of_other_files(tmp_path):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    ids = [2**62 + i for i in range(50)]
    PLAYS[:50].assign(request_id=ids).to_parquet(input_directory / "a.parquet")
    PLAYS[50:60].assign(request_id=np.nan).to_parquet(input_directory / "b.parquet")
    wt.models.predict_file(EXAMPLE, input_directory, tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet", dtype_backend="pyarrow").request_id
    assert written[:50].tolist() == ids
    assert written[50:].isna().all()


def test_the_unit_check_reaches_the_last_rows_in_each_interface(tmp_path, run_failing_command):
    frame = PLAYS.assign(duration=PLAYS.duration * np.where(PLAYS.index < 8000, 1, 1000))
    frame.to_parquet(tmp_path / "in.parquet")
    message = run_failing_command("predict", EXAMPLE, tmp_path / "in.parquet", "--out", tmp_path / "p.csv")
    assert "row 8001 on" in message
    assert "--skip-checks" in message
    ranker = wt.models.Ranker.load(EXAMPLE)
    with pytest.raises(wt.InputError, match="'duration' in s"):
        ranker.predict(frame)
    assert len(ranker.predict(frame, skip_checks=True)) == 9000


def test_an_output_never_becomes_an_input(tmp_path, run_failing_command):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    PLAYS.to_parquet(input_directory / "a.parquet")
    with pytest.raises(wt.InputError, match="in the next run"):
        wt.models.predict_file(EXAMPLE, input_directory, input_directory / "new" / "p.csv")
    assert "in the next run" in run_failing_command(
        "train", input_directory, "--unit", "s", "--out", input_directory / "model"
    )
    wt.models.predict_file(EXAMPLE, input_directory / "a.parquet", input_directory / "p.parquet")
    with pytest.raises(wt.InputError, match=r"p.parquet holds a model's predictions"):
        wt.data.read_log(input_directory, unit="s")


def test_the_machines_time_zone_changes_no_key():
    code = """import pandas as pd, tfwatchtime as wt
plays = wt.data.simulate(50).assign(slot=pd.Timestamp("2026-03-01 12:00", tz="UTC"))
log = wt.data.read_log(plays, unit="s", features="slot", categorical="slot")
print(log.arrays("train")[0]["slot"][0], next(log.batches("train"))[0]["slot"][0], sep="|")"""
    assert run_python(code, env={**os.environ, "TZ": "Asia/Tokyo"}).strip().split("|") == ["2026-03-01 12:00:00+00"] * 2


def test_composed_and_decomposed_text_is_one_key_in_files_and_in_the_graph():
    words = ["Beyoncé", "Việt Nam", "한국어", "がぎ", "Ångström"]
    decomposed = [f" {unicodedata.normalize('NFD', word)}" for word in words]
    log = wt.data.read_log(PLAYS[:50].assign(video_id=decomposed * 10), unit="s", valid=False)
    assert log.arrays("train")[0]["video_id"][:5].tolist() == words
    expected = tf.strings.to_hash_bucket_fast(words, np.iinfo(np.int64).max)
    np.testing.assert_array_equal(tf.function(hashing.hash_values)(tf.constant(decomposed)), expected)


def test_predict_rejects_ids_that_are_mostly_of_another_type():
    with pytest.raises(wt.InputError, match="'user_id' is 'u1', but the model takes integers, and 20 of 20"):
        wt.models.Ranker.load(EXAMPLE).predict(PLAYS[:20].assign(user_id="u1"))
