"""The inputs of an export, and the requests that it accepts."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    IS_KERAS_2,
    METHODS,
    ROOT,
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    convert_to_tensors,
    fit_table,
)
from tfwatchtime.serving import Exported, ExportError

VECTORS = tf.constant(np.random.default_rng(2).normal(size=(60, 3)), tf.float32)


def serialize_example(**features):
    """Returns a serialised tf.Example, in which each feature has the type of its first value."""
    example = tf.train.Example()
    for name, values in features.items():
        kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def build_history_model(pool):
    head = build_random_head()
    return lambda rows: head((rows["duration"], pool(rows["history"])))


def test_a_ragged_history_is_served_padded_with_its_lengths(tmp_path):
    model = build_history_model(lambda history: tf.reduce_sum(tf.gather(VECTORS, history), 1))
    example = {"duration": [9.0, 30.0], "history": tf.ragged.constant([[1, 2], [3]])}
    served = Exported(wt.export(model, tmp_path, example=example))
    rows = {"duration": tf.constant([20.0, 70.0, 5.0]), "history": tf.ragged.constant([[0, 4, 5, 9], [], [7]])}
    expected = wt.decoded(model)(rows)
    padded = {"history": [[0, 4, 5, 9], [-1] * 4, [7, 99, 99, 99]], "history_lengths": [4, 0, 1]}
    assert_same(served({**rows, **padded}), expected)
    assert_same(served(rows), expected)
    records = [
        serialize_example(duration=[20.0], history=[0, 4, 5, 9]),
        serialize_example(duration=[70.0]),
        serialize_example(duration=[5.0], history=[7]),
    ]
    assert_same(served({"examples": records}, "examples"), expected)
    one_user = served({"duration": [5.0, 5.0], "history": [[7]], "history_lengths": [1]}, "candidates")
    np.testing.assert_allclose(one_user["seconds"], [expected["seconds"][2]] * 2, rtol=1e-4)


def test_a_sparse_input_is_served_with_indices_and_lengths(tmp_path):
    inputs = {"duration": tf.keras.Input((), name="duration"), "tags": tf.keras.Input((6,), sparse=True, name="tags")}
    model = tf.keras.Model(inputs, build_random_head()((inputs["duration"], tf.keras.layers.Dense(3)(inputs["tags"]))))
    example = {"duration": [9.0], "tags": tf.sparse.from_dense([[1.0, 0, 0, 0, 0, 2]])}
    served = Exported(wt.export(model, tmp_path, example=example))
    rows = {"duration": tf.constant([20.0, 70.0]), "tags": tf.sparse.from_dense([[0, 3.0, 0, 0, 2, 0], [0] * 6])}
    expected = wt.decoded(model)(rows)
    request = {"tags": [[2.0, 3.0], [9.0, 9.0]], "tags_indices": [[4, 1], [0, 0]], "tags_lengths": [2, 0]}
    assert_same(served({**rows, **request}), expected)
    records = [serialize_example(duration=[20], tags=[3, 2], tags_indices=[1, 4]), serialize_example(duration=[70.0])]
    assert_same(served({"inputs": records}, "regress"), {"outputs": expected["seconds"]})


def test_sparse_ids_need_no_indices_in_a_tf_example(tmp_path):
    model = build_history_model(lambda history: tf.nn.safe_embedding_lookup_sparse(VECTORS, history))
    rows = {"duration": tf.constant([9.0, 30.0]), "history": tf.ragged.constant([[1, 2], [3]], tf.int64).to_sparse()}
    served = Exported(wt.export(model, tmp_path, example=rows))
    records = [serialize_example(duration=[9.0], history=[1, 2]), serialize_example(duration=[30.0], history=[3])]
    assert_same(served({"examples": records}, "examples"), wt.decoded(model)(rows))


@pytest.mark.skipif(not IS_KERAS_2, reason="Keras 3's stock layers take no ragged input")
def test_a_functional_model_with_a_ragged_input_needs_wt_export(tmp_path):
    inputs = {"duration": tf.keras.Input(()), "history": tf.keras.Input((None,), dtype="int64", ragged=True)}
    pooled = tf.keras.layers.GlobalAveragePooling1D()(tf.keras.layers.Embedding(9, 3)(inputs["history"]))
    model = tf.keras.Model(inputs, build_random_head()((inputs["duration"], pooled)))
    rows = {"duration": tf.constant([9.0, 30.0]), "history": tf.ragged.constant([[1, 2], [3]], tf.int64)}
    assert_same(Exported(wt.export(model, tmp_path, example=rows))(rows), wt.decoded(model)(rows))
    with pytest.raises(ValueError, match=r"ragged or sparse inputs. Export it with wt.export"):
        wt.decoded(model).export(str(tmp_path / "stock"))


@pytest.mark.parametrize(
    ("history", "message"), [([[1, 2], [3]], "as a ragged tensor"), (tf.ragged.constant([[[1], []], [[2]]]), "pad it")]
)
def test_lists_that_a_request_cannot_represent_are_rejected(history, message, tmp_path):
    with pytest.raises(wt.InputError, match=message):
        wt.export(lambda rows: rows["history"], tmp_path, example={"history": history})


def test_a_dataframe_may_hold_lists_and_columns_that_no_tensor_could(tmp_path):
    head, features = build_random_head(), build_batch()[0]
    frame = pd.DataFrame(
        {"duration": features["duration"], "x": list(features["x"]), "day": pd.Timestamp(0), "note": None}
    )
    served = Exported(wt.export(lambda rows: head((rows["duration"], rows["x"])), tmp_path, example=frame))
    assert_same(served(features), wt.decoded(build_model(head))(convert_to_tensors(features)))


def test_float64_is_kept_only_where_the_model_computes_with_it(tmp_path):
    head = build_random_head()

    def compute_outputs(rows):
        return head((rows["duration"], tf.gather(VECTORS, tf.cast(rows["clock"] % 60, tf.int32)) + rows["x"]))

    rows = {"duration": np.full(60, 30.0), "clock": 1.7e9 + np.arange(60), "x": np.zeros((60, 3))}
    expected = head.decode(head((tf.fill([60], 30.0), tf.roll(VECTORS, -20, 0))))  # 1.7e9 % 60 is 20.
    served = Exported(wt.export(compute_outputs, tmp_path, example=rows))
    assert served.inputs == {"duration": tf.float32, "clock": tf.float64, "x": tf.float32}
    assert_same(served(rows), expected)
    response = served({"examples": [serialize_example(duration=[30.0], clock=[1_700_000_001])]}, "examples")
    assert_same(response, {name: values[1:2] for name, values in expected.items()})


def test_a_float64_column_that_the_model_only_rounds_is_served_as_float32(tmp_path):
    head = build_random_head()
    rows = {name: values.astype(float) for name, values in build_batch()[0].items()}
    served = Exported(
        wt.export(lambda features: head((features["duration"][:, None], features["x"])), tmp_path, example=rows)
    )
    assert set(served.inputs.values()) == {tf.float32}


@pytest.mark.parametrize("name", METHODS)
def test_no_candidates_give_no_rows(name):
    head = build_random_head(name)
    output_options = {"quantiles": [0.9], "completion": True} if head.method.has_distribution else {}
    outputs = head.decode(head((tf.zeros([0]), tf.zeros([0, 3]))), **output_options)
    assert {tuple(values.shape) for values in outputs.values()} == {(0,)}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return Exported(
        wt.export(build_model(build_random_head()), tmp_path_factory.mktemp("model"), example=build_batch()[0])
    )


def test_one_user_with_no_candidates_gives_empty_outputs(served):
    outputs = served({"x": np.ones((1, 3)), "duration": []}, "candidates")
    assert {values.shape for values in outputs.values()} == {(0,)}


def test_regress_accepts_integers_for_floats(served):
    expected = served({"duration": [25.0, 25.5, 0.0, 40.0], "x": [[1, 2, 3], [1, 2, 3], [0, 0, 0], [1, 2, 3]]})
    context = serialize_example(x=[1, 2, 3])  # Serving joins a request's context and each example as bytes.
    records = [
        serialize_example(duration=[25], x=[1.0, 2.0, 3.0]),
        serialize_example(duration=[25.5], x=[1, 2, 3], other=[b"a"]),
        b"",
    ]
    records.append(context + serialize_example(duration=[40]))
    assert_same(served({"inputs": records}, "regress"), {"outputs": expected["seconds"]})
    assert served({"inputs": np.array([], object)}, "regress")["outputs"].shape == (0,)


def test_a_duration_in_milliseconds_gets_one_bucket_everywhere(tmp_path):
    seconds = np.float32([15, 30, 60, 180]).repeat(200)
    head = build_random_head(None, wt.Table.fit(seconds, seconds * np.linspace(0, 1, 800), bins=8))
    rows = {"ms": seconds[::200] * 1000, "x": np.zeros((4, 3), "float32")}
    version = wt.export(lambda features: head((features["ms"] / 1000, features["x"])), tmp_path, example=rows)
    assert_same(Exported(version)(rows), head.decode(head((tf.constant(seconds[::200]), tf.zeros([4, 3])))))


def test_verification_covers_round_durations_that_the_example_lacks(tmp_path):
    head = build_random_head(None, fit_table())

    def compute_outputs(rows):
        seconds = rows["ms"] / 1000
        return head((seconds, tf.cast(seconds > 15, tf.float32)[:, None] * tf.ones([3])))

    with pytest.raises(ExportError, match="round lengths"):
        wt.export(compute_outputs, tmp_path, example=convert_to_tensors({"ms": np.float32([7321, 91234])}))


@pytest.mark.parametrize(
    ("features", "signature", "message"),
    [
        ({"video_id": [11.9]}, "serving_default", "'video_id' as integers; received 11.9"),
        ({"video_id": [1, 2], "duration": [9.0, 20.0]}, "serving_default", "use the signature 'candidates'"),
        ({}, "candidate", "no signature 'candidate'. It has candidates,"),
    ],
)
def test_a_malformed_request_raises_input_error(features, signature, message):
    request = {"user_id": [3], "video_id": [7], "category": [2], "duration": [25.0]}
    with pytest.raises(wt.InputError, match=message):
        wt.serving.Exported(ROOT / "saved_models/example")(request | features, signature)
