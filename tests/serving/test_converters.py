"""An export converts with the standard LiteRT converter and with tf2onnx, and matches Keras's outputs."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import METHODS, assert_same, build_batch, build_random_head, call_head, convert_to_tensors, fit_table

pytestmark = [pytest.mark.slow, pytest.mark.each_mode]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """One model with two heads of each method, as published and calibrated by default; a request; Keras's outputs."""
    (features, watch_time), published = build_batch(300), [name for name in METHODS if name != "egmn"]
    heads = {name: build_random_head(name, name=name) for name in METHODS}
    for head in heads.values():
        head.calibrate(call_head(head, features), watch_time)
    heads |= {
        f"published-{name}": build_random_head(wt.methods.METHODS_BY_NAME[name](as_published=True))
        for name in published
    }

    def compute_outputs(rows):
        outputs = {}
        for name, head in heads.items():
            has_extra_outputs = head.method.has_distribution and not head.method.as_published
            output_options = (
                {"quantiles": [0.1, 0.9], "beyond": [0, 10], "completion": True} if has_extra_outputs else {}
            )
            decoded = head.decode(head((rows["duration"], rows["x"])), **output_options)
            outputs |= {f"{name.replace('-', '_')}_{key}": value for key, value in decoded.items()}
        return outputs

    blend = wt.layers.Blend({"emd_seconds": 0.5, "cread_beyond_10s": 2}, kind="product")
    version = wt.export(compute_outputs, tmp_path_factory.mktemp("model"), example=features, blend=blend)
    request = {name: values[:40].copy() for name, values in features.items()}
    request["duration"][:8] = 0, np.nan, np.inf, 1e4, *fit_table().duration_edges
    return version, request, wt.decoded(compute_outputs, blend=blend)(convert_to_tensors(request))


def test_litert_matches_keras_with_only_built_in_operations(exported):
    version, request, expected = exported
    converter = tf.lite.TFLiteConverter.from_saved_model(str(version), signature_keys=["serving_default"])
    assert converter.target_spec.supported_ops == {tf.lite.OpsSet.TFLITE_BUILTINS}
    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    assert_same(
        runtime.Interpreter(model_content=converter.convert()).get_signature_runner()(**request), expected, atol=1e-4
    )


def test_onnx_matches_keras(exported, tmp_path):
    version, request, expected = exported
    runtime, _ = pytest.importorskip("onnxruntime"), pytest.importorskip("tf2onnx")
    command = ["-m", "tf2onnx.convert", "--saved-model", version, "--signature_def", "serving_default"]
    subprocess.run([sys.executable, *command, "--output", tmp_path / "model.onnx"], check=True)
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    assert_same(dict(zip(names, session.run(names, request), strict=True)), expected, atol=1e-4)
