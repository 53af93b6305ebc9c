"""Writes the requests that TF Serving replays before it serves a new version.

Serving optimises a signature's graph at its first request, which takes seconds, so each signature gets one.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime.serving.session import Exported

WARMUP_FILE = "tf_serving_warmup_requests"

WarmupInputs = dict[str, np.ndarray]


def write_warmup_requests(output_directory: Path, exported: Exported, shapes: Mapping[str, tf.TensorShape]) -> None:
    """Writes a request of one synthetic row, with the dimensions in `shapes`, for each signature.

    A failed warm-up request fails Serving's load, so a signature that rejects the synthetic rows gets none.
    """
    rows = [_build_synthetic_row(exported, shapes, number, text) for number, text in ((1, "1"), (0, ""))]
    logs = []
    for signature in exported.describe():
        requests = [_build_request(signature, row) for row in rows]
        accepted = next((request for request in requests if _can_run_request(exported, signature, request)), None)
        if accepted is not None:
            logs.append(_build_prediction_log(signature, accepted))
    if logs:
        with tf.io.TFRecordWriter(str(output_directory / WARMUP_FILE)) as writer:
            for log in logs:
                writer.write(log.SerializeToString())


def _build_synthetic_row(
    exported: Exported, shapes: Mapping[str, tf.TensorShape], number: int, text: str
) -> WarmupInputs:
    return {
        name: np.full([1, *shapes[name][1:]], text if dtype == tf.string else number, dtype.as_numpy_dtype)
        for name, dtype in exported.inputs.items()
    }


def _build_request(signature: str, row: WarmupInputs) -> WarmupInputs:
    """Returns `row` in the format that `signature` takes."""
    name = {"examples": "examples", "regress": "inputs"}.get(signature)
    return row if name is None else {name: np.array([_to_tf_example(row).SerializeToString()], object)}


def _to_tf_example(row: WarmupInputs) -> tf.train.Example:
    example = tf.train.Example()
    for name, values in row.items():
        feature = example.features.feature[name]
        if values.dtype.kind == "O":
            feature.bytes_list.value.extend(text.encode() for text in values.flat)
        elif values.dtype.kind == "f":
            feature.float_list.value.extend(values.flat)
        else:
            feature.int64_list.value.extend(map(int, values.flat))
    return example


def _can_run_request(exported: Exported, signature: str, request: WarmupInputs) -> bool:
    try:
        exported(request, signature)
    except tf.errors.OpError:
        return False
    return True


def _build_prediction_log(signature: str, inputs: WarmupInputs) -> Any:
    from tensorflow_serving.apis import prediction_log_pb2  # Here, to keep `import tfwatchtime` light.

    log = prediction_log_pb2.PredictionLog()
    if signature == "regress":
        request = log.regress_log.request
        request.input.example_list.examples.add().ParseFromString(inputs["inputs"][0])
    else:
        request = log.predict_log.request
        for name, values in inputs.items():
            request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
    request.model_spec.signature_name = signature
    return log
