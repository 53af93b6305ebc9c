import errno
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import tfwatchtime as wt
from tests.support import (
    ROOT,
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    call_head,
    convert_to_tensors,
    fit_table,
    run_python,
)
from tfwatchtime._utils import version_directories
from tfwatchtime.registry import custom_models
from tfwatchtime.serving import Exported, ExportError


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model with an id lookup, and its export."""
    inputs = {"duration": tf.keras.Input((), name="duration"), "user": tf.keras.Input((), dtype="string", name="user")}
    user = tf.keras.layers.StringLookup(vocabulary=["ann", "bo"])(inputs["user"])
    model = tf.keras.Model(inputs, build_random_head()((inputs["duration"], tf.keras.layers.Embedding(3, 3)(user))))
    example = {"duration": [10.0, 50.0], "user": ["ann", "bo"], "watch_time": [3.0, 4.0]}
    return model, Exported(wt.export(model, tmp_path_factory.mktemp("model"), example=example, quantiles=[0.9]))


def multiply_duration(features):
    return {"twice": 2 * features["duration"]}


@pytest.mark.parametrize("rows", [1, 3])
def test_outputs_match_keras_for_known_and_unseen_ids(served, rows):
    model, exported = served
    request = {"duration": [20.0, np.nan, 70.0][:rows], "user": ["bo", "ann", "unseen"][:rows]}
    assert list(exported.inputs) == ["duration", "user"]
    assert_same(exported(request), wt.decoded(model, quantiles=[0.9])(convert_to_tensors(request)))
    assert all(values.shape == (rows,) for values in exported(request).values())


def test_candidates_signature_broadcasts_one_user_to_500_rows(served):
    durations = np.linspace(1, 300, 500)
    expected = served[1]({"duration": durations, "user": ["bo"] * 500})
    assert_same(served[1]({"duration": durations, "user": ["bo"]}, "candidates"), expected)


def test_examples_and_regress_fill_in_missing_features(served):
    example = tf.train.Example()
    example.features.feature["user"].bytes_list.value.append(b"bo")
    expected = served[1]({"duration": [0.0], "user": ["bo"]})
    records = [example.SerializeToString()]
    assert_same(served[1]({"examples": records}, "examples"), expected)
    assert_same(served[1]({"inputs": records}, "regress"), {"outputs": expected["seconds"]})
    assert served[1].signatures["regress"].method_name == "tensorflow/serving/regress"


def test_each_signature_has_a_warm_up_request_that_runs(served):
    exported, predictions = served[1], {}
    for record in tf.data.TFRecordDataset(str(exported.path / "assets.extra" / "tf_serving_warmup_requests")):
        log = prediction_log_pb2.PredictionLog.FromString(record.numpy())
        if log.HasField("regress_log"):
            request = log.regress_log.request
            features = {"inputs": [example.SerializeToString() for example in request.input.example_list.examples]}
        else:
            request = log.predict_log.request
            features = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        outputs = exported(features, request.model_spec.signature_name)
        predictions[request.model_spec.signature_name] = outputs.get("seconds", outputs.get("outputs")).tolist()
    assert predictions == dict.fromkeys(exported.describe(), pytest.approx(predictions["serving_default"]))


def test_an_export_keeps_no_row_of_its_example(tmp_path):
    def compute_outputs(rows):
        return tf.strings.length(rows["user"]) + tf.cast(rows["id"], tf.int32)

    version = wt.export(
        compute_outputs, tmp_path, example={"user": ["private-name"] * 600, "id": np.full(600, 0x1234567)}
    )
    stored = b"".join(file.read_bytes() for file in version.rglob("*") if file.is_file())
    assert b"private-name" not in stored
    assert np.int64(0x1234567).tobytes() not in stored


def test_a_model_that_rejects_synthetic_rows_gets_no_warm_up(tmp_path):
    lookup = tf.keras.layers.StringLookup(vocabulary=["ann", "bo"], num_oov_indices=0)
    version = wt.export(lambda rows: tf.gather([1.0, 2.0], lookup(rows["user"])), tmp_path, example={"user": ["bo"]})
    assert not list((version / "assets.extra").glob("*warmup*"))


@pytest.mark.parametrize("url", ["gs://bucket/model", Path("s3://bucket/model")])
def test_a_url_is_rejected(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wt.InputError, match="://bucket/model is a URL"):
        wt.export(multiply_duration, url, example=build_batch()[0])
    with pytest.raises(wt.InputError, match="is a URL"):
        wt.models.predict_file(url, build_batch()[0], "out.csv")
    assert not list(tmp_path.iterdir())


def test_an_export_loads_without_tfwatchtime(served):
    code = """if True:
        import sys, tensorflow as tf
        loaded = tf.saved_model.load(sys.argv[1])
        outputs = loaded.signatures["serving_default"](duration=tf.constant([20.0]), user=tf.constant(["bo"]))
        print(float(outputs["seconds"][0]))
    """
    expected = served[1]({"duration": [20.0], "user": ["bo"]})["seconds"][0]
    assert float(run_python(code, served[1].path)) == pytest.approx(expected)


def test_a_subclassed_model_keeps_non_ascii_names_and_drops_the_label(tmp_path):
    class Model(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.head = build_random_head("regression")

        def call(self, features):
            return {"watch": self.head((features["视频 时长"], features["x"])), "点击 率": features["x"][:, 0]}

    model, (features, watch_time) = Model(), build_batch()
    example = {"视频 时长": features["duration"], "x": features["x"], "label": watch_time}
    exported = Exported(wt.export(model, tmp_path, example=example))
    assert list(exported.inputs) == ["x", "视频 时长"]
    assert_same(
        exported(example), {**model.head.decode(call_head(model.head, features)), "点击 率": features["x"][:, 0]}
    )


def test_the_export_puts_a_duration_on_an_edge_in_keras_bucket(tmp_path):
    model, edges = build_model(build_random_head()), fit_table().duration_edges[1:]
    request = {"duration": np.concatenate([edges, np.nextafter(edges, 0)]), "x": np.zeros((6, 3), "float32")}
    assert_same(
        Exported(wt.export(model, tmp_path, example=build_batch()[0]))(request),
        wt.decoded(model)(convert_to_tensors(request)),
    )


def test_version_numbers_increase_from_the_highest_numeric_entry(tmp_path):
    (tmp_path / "9").mkdir()
    (tmp_path / "notes.txt").touch()
    assert [wt.export(multiply_duration, tmp_path, example=build_batch()[0]).name for _ in range(2)] == ["10", "11"]
    assert version_directories.resolve_latest_version(tmp_path).name == "11"
    with pytest.raises(wt.InputError, match="one version"):
        wt.export(multiply_duration, tmp_path / "11", example=build_batch()[0])


def add_noise(features):
    return features["duration"] + tf.random.normal(tf.shape(features["duration"]))


def sum_durations(features):
    return tf.reduce_sum(features["duration"], keepdims=True)


def call_py_function(features):
    return tf.py_function(abs, [features["duration"]], tf.float32)


def call_numpy_function(features):
    return tf.numpy_function(np.abs, [features["duration"]], tf.float32, stateful=False)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tf.function(multiply_duration, jit_compile=True), "XLA"),
        (add_noise, "differs"),
        (sum_durations, "batch"),
        (call_py_function, "calls Python"),
        (call_numpy_function, "calls Python"),
    ],
)
def test_an_unservable_model_is_rejected_and_writes_nothing(model, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        wt.export(model, tmp_path, example=build_batch()[0])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_full_disk_or_a_kill_leaves_the_earlier_version_newest(tmp_path):
    def raise_disk_full(directory):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = wt.export(multiply_duration, tmp_path, example=build_batch()[0])
    with pytest.raises(OSError, match="No space"):
        wt.export(multiply_duration, tmp_path, example=build_batch()[0], write_extras=raise_disk_full)
    assert list(tmp_path.iterdir()) == [first]
    code = """if True:
        import os, sys, tfwatchtime as wt
        from tests.serving.test_export import multiply_duration
        example = {"duration": [1.0]}
        wt.export(multiply_duration, sys.argv[1], example=example, write_extras=lambda _: os.kill(os.getpid(), 9))
    """
    assert subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT).returncode == -signal.SIGKILL
    assert [entry for entry in tmp_path.iterdir() if entry.name.isdecimal()] == [first]
    assert Exported(tmp_path)({"duration": [4.0]})["twice"] == 8


def test_concurrent_exports_each_get_a_complete_version(tmp_path):
    def validate_during_other_export(*arguments, original=custom_models._validate_export):
        if not concurrent_exports:
            concurrent_exports.append(True)
            wt.export(multiply_duration, tmp_path, example=build_batch()[0])
        return original(*arguments)

    concurrent_exports = []
    with mock.patch.object(custom_models, "_validate_export", validate_during_other_export):
        version = wt.export(multiply_duration, tmp_path, example=build_batch()[0])
    assert version.name == "2"
    assert wt.models.inspect(version)["gate"]["result"] == "not compared"


def test_exactly_one_concurrent_publisher_gets_a_version_number(tmp_path):
    def publish_text(text):
        with version_directories.create_staging_directory(tmp_path) as directory:
            (directory / "content").write_text(text)
            return version_directories.try_publish_version(directory, None)

    with ThreadPoolExecutor(8) as pool:
        assert [version for version in pool.map(publish_text, "abcdefgh") if version] == [tmp_path / "1"]


def raise_if_called(features):
    raise AssertionError("The directory should have been rejected first.")


def test_a_path_with_a_bracket_is_rejected_before_tracing(tmp_path):
    for open_path in (lambda path: wt.export(raise_if_called, path, example=build_batch()[0]), Exported):
        with pytest.raises(wt.InputError, match="has a bracket"):
            open_path(tmp_path / "run[lr=0.1]")


def test_a_mount_that_cannot_rename_a_directory_is_rejected_before_tracing(tmp_path, monkeypatch):
    def raise_gcsfuse_error(source, target):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("os.rename", raise_gcsfuse_error)
    with pytest.raises(wt.InputError, match="cannot rename a directory"):
        wt.export(raise_if_called, tmp_path / "model", example=build_batch()[0])
    assert not list(tmp_path.iterdir())
