import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import assert_same, build_batch, build_model, build_random_head, convert_to_tensors
from tfwatchtime.layers import Blend

SECONDS, LIKE = np.float32([[16, 9], [4, 0]]), np.float32([[0.5, 1], [0.25, 0.1]])


def build_multi_task_model(method=None):
    model = build_model(build_random_head(method))
    return tf.keras.Model(
        model.input, {"watch": model.output, "like": tf.keras.layers.Dense(1, "sigmoid")(model.input["x"])}
    )


@pytest.mark.parametrize(
    ("seconds", "like", "shape"),
    [
        ((4,), (4,), (4,)),
        ((4,), (4, 1), (4,)),
        ((4, 1), (4, 1), (4,)),
        ((2, 2), (2, 2, 1), (2, 2)),
        ((4, 1), (4, 1, 1), (4, 1)),
    ],
)
def test_a_sum_and_a_product_have_one_value_per_row(seconds, like, shape):
    outputs = convert_to_tensors({"seconds": SECONDS.reshape(seconds), "like": LIKE.reshape(like)})
    total, product = Blend({"seconds": 1, "like": 30}), Blend({"seconds": 0.5, "like": -1}, kind="product")
    assert_same({"sum": total(outputs), "product": product(outputs)},
                {"sum": np.reshape([31, 39, 11.5, 3], shape), "product": np.reshape([8, 3, 8, 0], shape)})  # fmt: skip
    assert total(outputs).shape == product(outputs).shape == shape


def test_a_product_of_logits_is_not_a_number():
    assert np.isnan(Blend({"like": 2}, kind="product")({"like": tf.constant([-3.0])})).all()


def test_invalid_blends_raise_errors_that_name_the_cause():
    features = convert_to_tensors(build_batch()[0])
    with pytest.raises(wt.InputError, match="finite weights"):
        Blend({"seconds": np.nan})
    with pytest.raises(ValueError, match="one value of each"):
        Blend({"seconds": 1, "like": 1})({"seconds": tf.ones([4]), "like": tf.ones([4, 4])})
    with pytest.raises(ValueError, match=r"names 'likes', but the outputs are .*like"):
        wt.decoded(build_multi_task_model(), blend={"likes": 1})(features)
    with pytest.raises(ValueError, match="Calibrate the head"):
        wt.decoded(build_multi_task_model("cqe"), blend={"seconds": 1})(features)


def test_decoded_export_regress_and_a_functional_model_give_one_score(tmp_path):
    model, features, weights = build_multi_task_model(), build_batch()[0], {"seconds": 1, "like": 30}
    outputs = wt.decoded(model, blend=weights).predict(features, verbose=0)
    expected = {"score": outputs["seconds"] + 30 * outputs["like"][:, 0]}
    served = wt.serving.Exported(wt.export(model, tmp_path, example=features, blend=weights))
    assert_same(served(features), {**outputs, **expected})

    example = tf.train.Example()
    for name, values in features.items():
        example.features.feature[name].float_list.value.extend(np.ravel(values[0]))
    assert_same(served({"inputs": [example.SerializeToString()]}, "regress"), {"outputs": expected["score"][:1]})

    head = next(layer for layer in model.layers if isinstance(layer, wt.layers.Head))
    score = Blend(weights)({**head.decode(model.output["watch"]), "like": model.output["like"]})
    tf.keras.Model(model.input, {"score": score}).save(tmp_path / "score.keras")
    assert_same(tf.keras.models.load_model(tmp_path / "score.keras")(convert_to_tensors(features)), expected)


def test_lists_of_one_video_keep_their_axis():
    head = build_random_head()
    outputs = wt.decoded(lambda x: head((tf.ones([4, 1]), x)), blend={"seconds": 2})(tf.ones([4, 1, 3]))
    np.testing.assert_array_equal(outputs["score"], 2 * outputs["seconds"])
