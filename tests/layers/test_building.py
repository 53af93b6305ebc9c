"""Every way of building a model around the head."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    IS_KERAS_2,
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    call_head,
    convert_to_tensors,
    fit_table,
    simulate_plays,
)
from tfwatchtime.serving import Exported


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"])
def mixed_precision(request):
    tf.keras.mixed_precision.set_global_policy(request.param)
    yield
    tf.keras.mixed_precision.set_global_policy("float32")


class TwoArguments(tf.keras.Model):
    def __init__(self):
        super().__init__()
        self.head = build_random_head()

    def call(self, x, duration, training=False):
        return self.head((duration, x))


@pytest.mark.parametrize("method", ["emd", "cqe"])
def test_a_symbolic_decode_shares_the_head_and_reloads(method, tmp_path):
    head, (features, t) = build_random_head(method), build_batch(300)
    trained = build_model(head)
    head.calibrate(call_head(head, features), 2 * t)
    served = tf.keras.Model(trained.input, head.decode(trained.output, quantiles=[0.9]))
    head.calibrate(call_head(head, features), 3 * t)
    expected = head.decode(call_head(head, features), quantiles=[0.9])
    assert len(served.weights) == len(trained.weights)
    assert_same(served.predict(features, verbose=0), expected)
    served.save(tmp_path / "served.keras")
    assert_same(tf.keras.models.load_model(tmp_path / "served.keras")(convert_to_tensors(features)), expected)


def test_a_stock_loss_trains_on_a_decoded_output():
    head, (features, t) = build_random_head(), build_batch(300)
    trained = build_model(head)
    model = tf.keras.Model(trained.input, head.decode(trained.output)["seconds"])
    model.compile("adam", "mse")
    losses = model.fit(features, t, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[2] < losses[0]


def test_mixed_precision_decodes_exactly_and_serves_float32(mixed_precision, tmp_path):
    head, (features, _) = build_random_head(), build_batch(40)
    inputs = build_model(head).input
    hidden = tf.keras.layers.Dense(3)(inputs["x"])
    click = tf.keras.layers.Dense(1, "sigmoid")(hidden)
    model = tf.keras.Model(inputs, {"watch": head((inputs["duration"], hidden)), "click": click})
    packed = model(convert_to_tensors(features))
    expected = {**head.decode(packed["watch"]), "click": tf.cast(packed["click"], tf.float32)}
    assert_same(wt.decoded(model)(convert_to_tensors(features)), expected)
    served = Exported(wt.export(model, tmp_path, example=features))(features)
    assert_same(served, expected, rtol=0.03)
    assert {values.dtype.name for values in served.values()} == {"float32"}


def test_a_mixed_precision_model_can_decode_inside_its_call(mixed_precision):
    head, (features, _) = build_random_head(), build_batch(40)

    class DecodingModel(tf.keras.Model):
        def call(self, rows):
            return head.decode(head((rows["duration"], rows["x"])))

    assert_same(DecodingModel(autocast=False)(convert_to_tensors(features)), head.decode(call_head(head, features)))


def test_a_call_of_several_arguments_takes_features_by_name_or_in_order(tmp_path):
    model, features = TwoArguments(), convert_to_tensors(build_batch()[0])
    expected = model.head.decode(call_head(model.head, features))
    assert_same(wt.decoded(model).predict(features, verbose=0), expected)
    assert_same(wt.decoded(model)(features["x"], features["duration"]), expected)
    assert_same(Exported(wt.export(model, tmp_path, example=features))(features), expected)
    with pytest.raises(wt.InputError, match=r"named 'duration'.*function"):
        wt.export(model, tmp_path, example={"x": features["x"], "length": features["duration"]})


@pytest.mark.parametrize("method", ["emd", "cwm"])
@pytest.mark.parametrize("change", ["load_weights", "calibrate", "adapt"])
def test_a_model_that_has_predicted_sees_new_state(method, change, tmp_path):
    head, (features, t) = build_random_head(method), build_batch(300)
    model = build_model(head)
    scorer = wt.decoded(model)
    before = scorer.predict(features, verbose=0)
    if change == "calibrate":
        head.calibrate(call_head(head, features), 3 * t)
    elif change == "adapt":
        head.adapt(simulate_plays()[0], simulate_plays()[1] / 3, duration_buckets=4)
    else:
        other = build_random_head(method)
        other.calibrate(call_head(other, features), 3 * t)
        build_model(other).save_weights(tmp_path / "other.weights.h5")
        model.load_weights(tmp_path / "other.weights.h5")
    after = scorer.predict(features, verbose=0)
    assert_same(after, head.decode(call_head(head, features)))
    assert any(name not in before or not np.allclose(after[name], before[name], rtol=0.1) for name in after)


def test_a_function_traced_before_is_decoded_and_is_not_frozen_by_an_export(tmp_path):
    head, (features, t) = build_random_head(), build_batch(300)
    specs = {"duration": tf.TensorSpec([None]), "x": tf.TensorSpec([None, 3])}
    model = tf.function(lambda rows: head((rows["duration"], rows["x"])), input_signature=[specs], autograph=False)
    for factor in (1, 3):
        head.calibrate(call_head(head, features), factor * t)
        served = Exported(wt.export(model, tmp_path, example=features))(features)
        assert_same(served, head.decode(call_head(head, features)))


def test_ragged_inputs_raise_an_error_that_names_the_cause():
    with pytest.raises((TypeError, ValueError), match="ragged"):
        wt.layers.Labels("emd", fit_table())((tf.ragged.constant([[9.0], []]), tf.ragged.constant([[1.0], []])))


@pytest.mark.skipif(IS_KERAS_2, reason="keras-rs needs Keras 3")
def test_a_keras_rs_ranking_loss_trains_through_the_decode():
    losses = pytest.importorskip("keras_rs").losses
    head, rng = wt.layers.Head(table=fit_table()), np.random.default_rng(0)
    lists = {"duration": np.full((64, 5), 30, "float32"), "x": rng.normal(size=(64, 5, 3)).astype("float32")}
    t = np.exp(2 + lists["x"][..., 0])
    inputs = {"duration": tf.keras.Input((5,), name="duration"), "x": tf.keras.Input((5, 3), name="x")}
    seconds = head.decode(head((inputs["duration"], inputs["x"])))["seconds"]
    model = tf.keras.Model(inputs, tf.keras.ops.log1p(seconds))
    model.compile(tf.keras.optimizers.Adam(0.02), losses.PairwiseLogisticLoss())
    model.fit(lists, t, epochs=40, verbose=0)
    assert wt.metrics.xauc(t, model.predict(lists, verbose=0)) > 0.95
