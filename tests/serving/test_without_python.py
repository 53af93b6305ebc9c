"""Exports in TensorFlow's C loader, which is TF Serving's, and in Serving itself where it is installed."""

import json
import os
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    METHODS,
    ROOT,
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    call_head,
    convert_to_tensors,
    needs_tfrs,
)

pytestmark = [pytest.mark.slow, pytest.mark.each_mode]
EXAMPLE = ROOT / "saved_models" / "example"
REQUEST = {"user_id": [3, 2**62], "video_id": [7, -1], "category": [2, 99], "duration": [25.0, 0.0]}


def build_libtensorflow_flags():
    """Returns the compiler flags for the C library under `TFWATCHTIME_LIBTENSORFLOW`, or else for the wheel's."""
    if prefix := os.environ.get("TFWATCHTIME_LIBTENSORFLOW"):
        return [f"-I{prefix}/include", f"-Wl,-rpath,{prefix}/lib", f"{prefix}/lib/libtensorflow.so.2"]
    directory = Path(tf.sysconfig.get_lib())
    libraries = [directory / "libtensorflow_cc.so.2", directory / "libtensorflow_framework.so.2"]
    return [f"-I{tf.sysconfig.get_include()}", f"-Wl,-rpath,{directory}", *libraries]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    program = tmp_path_factory.mktemp("c") / "serve"
    # Leaving the libraries' own symbols unchecked cuts the link from twenty seconds to a few.
    flags = [*build_libtensorflow_flags(), "-Wl,--allow-shlib-undefined"]
    subprocess.run(["cc", ROOT / "tests" / "serving" / "serve.c", *flags, "-o", program], check=True)

    def run(version, features):
        signature = wt.serving.Exported(version).signatures["serving_default"]
        arguments = [program, version, len(next(iter(features.values())))]
        for name, info in signature.inputs.items():
            values = np.asarray(features[name])
            kind = {tf.float32: "f", tf.int64: "i", tf.string: "s"}[tf.as_dtype(info.dtype)]
            arguments += [kind, info.name, sum(values.shape[1:]), *values.reshape(-1)]
        outputs = dict(signature.outputs)
        arguments += [word for info in outputs.values() for word in ("o", info.name)]
        lines = subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True).stdout
        return {name: np.float32(line.split()) for name, line in zip(outputs, lines.splitlines(), strict=True)}

    return run


@pytest.mark.parametrize("name", METHODS)
def test_every_method_matches_keras_in_the_c_loader(name, serve, tmp_path):
    head, (features, watch_time) = build_random_head(name), build_batch(300)
    head.calibrate(call_head(head, features), watch_time)
    extra_outputs = {"quantiles": [0.9], "beyond": [10], "completion": True} if head.method.has_distribution else {}
    version = wt.export(build_model(head), tmp_path, example=features, **extra_outputs)
    request = {"duration": np.float32([0, np.nan, 12, 300]), "x": features["x"][:4]}
    assert_same(serve(version, request), head.decode(call_head(head, request), **extra_outputs))


@needs_tfrs
def test_a_tfrs_model_with_lookups_runs_in_the_c_loader(serve, tmp_path):
    from tests.tfrs_model import train_model

    model, rows, _ = train_model()
    request = {"duration": [20.0, 0.0], "user": ["3", "unseen"], "video": ["5", "unseen"]}
    expected = {name: np.reshape(values, -1) for name, values in wt.decoded(model)(convert_to_tensors(request)).items()}
    assert_same(serve(wt.export(model, tmp_path, example=rows), request), expected)


def test_a_newly_exported_ranker_runs_in_the_c_loader(serve, tmp_path):
    plays = wt.data.simulate(1000, users=20, items=20, likes=True, lists=3)
    plays["tags"] = [f"t{category}|all" for category in plays.category]
    log = wt.data.read_log(plays, unit="s", features=["tags"], sequences=["watched"], targets=["is_like"])
    ranker = wt.models.Ranker(epochs=1, layers=(4,), bins=4).fit(log)
    request = {"user_id": [3, 99], "video_id": [7, 99], "duration": [25.0, 0.0]}
    request |= {"tags": ["t1|all", "other"], "watched": ["1,2", "3"]}
    assert_same(serve(ranker.export(tmp_path), request), dict(ranker.predict(request)))


def test_the_example_ranker_runs_in_the_c_loader(serve):
    assert_same(serve(EXAMPLE / "1", REQUEST), dict(wt.models.Ranker.load(EXAMPLE).predict(REQUEST)))


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on the PATH")
def test_tensorflow_model_server_matches_predict(run_in_network_namespace):
    # Its REST port listens on every interface, so it runs where loopback is the only one.
    code = "from tests.serving.test_without_python import query_model_server; query_model_server()"
    response = json.loads(run_in_network_namespace(code))
    assert_same(response["outputs"], dict(wt.models.Ranker.load(EXAMPLE).predict(REQUEST)))


def query_model_server():
    options = ["--port=8500", "--rest_api_port=8501", "--model_name=example", f"--model_base_path={EXAMPLE}"]
    request = urllib.request.Request(
        "http://127.0.0.1:8501/v1/models/example:predict", json.dumps({"inputs": REQUEST}).encode()
    )
    with subprocess.Popen(["tensorflow_model_server", *options], stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(60):
                try:
                    return print(
                        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
                    )
                except OSError:
                    time.sleep(1)
        finally:
            server.kill()
    raise TimeoutError("The server did not respond.")
