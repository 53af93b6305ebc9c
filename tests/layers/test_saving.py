"""Every way of saving a model that has a head."""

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


@tf.keras.utils.register_keras_serializable("tests")
class AdaptedLater(tf.keras.Model):
    def __init__(self, heads=("watch",), **options):
        super().__init__(**options)
        self.names = tuple(heads)
        self.heads = [wt.layers.Head(name=name if len(heads) > 1 else None) for name in heads]
        self.click = tf.keras.layers.Dense(1, "sigmoid")

    def call(self, rows):
        outputs = {name: head((rows["duration"], rows["x"])) for name, head in zip(self.names, self.heads, strict=True)}
        return {**outputs, "click": self.click(rows["x"])}

    def get_config(self):
        return {"heads": list(self.names)}


def build_calibrated_model(method="emd"):
    head, (features, t) = build_random_head(method), build_batch(300)
    head.calibrate(call_head(head, features), 2 * t)
    return build_model(head), convert_to_tensors(features)


def build_model_with_ids():
    inputs = {"duration": tf.keras.Input((), name="duration"), "video": tf.keras.Input((), dtype="int64", name="video")}
    head = build_random_head()
    return tf.keras.Model(inputs, head((inputs["duration"], tf.keras.layers.Embedding(9, 3)(inputs["video"])))), head


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_whole_model_reloads(suffix, tmp_path):
    model, features = build_calibrated_model()
    model.save(tmp_path / f"model{suffix}")
    loaded = tf.keras.models.load_model(tmp_path / f"model{suffix}")
    assert_same(wt.decoded(loaded)(features), wt.decoded(model)(features))


@pytest.mark.parametrize("form", ["model.weights.h5", "checkpoint", *["model.h5", "tf-format"] * IS_KERAS_2])
def test_weights_restore_the_table_and_the_calibration(form, tmp_path):
    (model, features), path = build_calibrated_model("cqe"), str(tmp_path / form)
    other = build_model(build_random_head("cqe", wt.Table.fit([5, 5], [1, 2], bins=12)))
    if form == "checkpoint":
        tf.train.Checkpoint(model=other).restore(tf.train.Checkpoint(model=model).save(path)).assert_consumed()
    else:
        model.save_weights(path)
        other.load_weights(path)
    assert_same(wt.decoded(other)(features), wt.decoded(model)(features))


@pytest.mark.parametrize("sizes", [{"watch": (50, 10)}, {"watch": (8, 14)}, {"feed": (6, 3), "search": (9, 12)}])
def test_a_subclassed_model_adapted_after_init_reloads_and_continues_training(sizes, tmp_path):
    model, (features, t) = AdaptedLater(list(sizes)), build_batch(64)
    for head, (bins, buckets) in zip(model.heads, sizes.values(), strict=True):
        head.adapt(*simulate_plays(), bins=bins, duration_buckets=buckets)
    labels = {**dict.fromkeys(sizes, t), "click": np.float32(t > 9)}
    losses = {name: head.loss() for name, head in zip(sizes, model.heads, strict=True)}
    model.compile("adam", {**losses, "click": "binary_crossentropy"})
    model.fit(features, labels, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = tf.keras.models.load_model(tmp_path / "model.keras")
    assert [head.table for head in loaded.heads] == [head.table for head in model.heads]
    for trained_model in (model, loaded):
        trained_model.fit(features, labels, shuffle=False, verbose=0)
    assert_same(wt.decoded(loaded)(convert_to_tensors(features)), wt.decoded(model)(convert_to_tensors(features)))


def test_a_decoded_model_reloads_with_its_blend(tmp_path):
    model, features = build_calibrated_model()
    scorer = wt.decoded(model, beyond=[5], blend={"seconds": 1, "beyond_5s": 9})
    expected = scorer(features)
    scorer.save(tmp_path / "scorer.keras")
    assert_same(tf.keras.models.load_model(tmp_path / "scorer.keras")(features), expected)


@pytest.mark.parametrize("variant", ["decoded", "decoded and called", "symbolic"])
def test_keras_export_gives_named_typed_inputs_and_seconds(variant, tmp_path):
    (model, head), rows = (
        build_model_with_ids(),
        {"duration": tf.constant([20.0, 70.0]), "video": tf.constant([1, 8], tf.int64)},
    )
    if variant == "symbolic" and IS_KERAS_2:
        model = tf.keras.Model(list(model.input.values()), model.output)  # Its own export takes no dict.
    scorer = tf.keras.Model(model.input, head.decode(model.output)) if variant == "symbolic" else wt.decoded(model)
    if variant == "decoded and called":
        scorer(rows)
    scorer.export(str(tmp_path))
    served = wt.serving.Exported(tmp_path)
    assert served.inputs == {"duration": tf.float32, "video": tf.int64}
    assert_same(served(rows), wt.decoded(model)(rows))


def test_keras_export_of_a_decoded_subclass_keeps_the_types_of_its_last_call(tmp_path):
    model, features = AdaptedLater(), convert_to_tensors(build_batch()[0])
    model.heads[0].adapt(*simulate_plays())
    scorer = wt.decoded(model)
    with pytest.raises(ValueError, match="Call this model once"):
        scorer.export(str(tmp_path))
    expected = scorer(features)
    scorer.export(str(tmp_path))
    assert_same(wt.serving.Exported(tmp_path)(features), expected)


@pytest.mark.parametrize("kind", ["functional", "subclassed"])
def test_keras_export_rejects_the_packed_output(kind, tmp_path):
    features = convert_to_tensors(build_batch()[0])
    if kind == "functional":
        inputs = [tf.keras.Input((), name="duration"), tf.keras.Input((3,), name="x")]
        model = tf.keras.Model(inputs, wt.layers.Head(table=fit_table())(inputs))
    else:
        model = AdaptedLater()
        model.heads[0].adapt(*simulate_plays())
        model(features)
    with pytest.raises(ValueError, match=r"wt\.decoded\(model\)\.export"):
        model.export(str(tmp_path))
    assert not (tmp_path / "saved_model.pb").exists()


def test_keras_export_accepts_a_model_that_decodes_the_output_of_an_inner_model(tmp_path):
    head, features = build_random_head(), convert_to_tensors(build_batch()[0])
    inner_model = build_model(head)
    inputs = [tf.keras.Input((), name="duration"), tf.keras.Input((3,), name="x")]
    packed_output = inner_model({"duration": inputs[0], "x": inputs[1]})
    tf.keras.Model(inputs, head.decode(packed_output)).export(str(tmp_path))
    assert_same(wt.serving.Exported(tmp_path)(features), head.decode(call_head(head, features)))


def test_a_model_still_predicts_after_its_keras_export_is_rejected(tmp_path):
    inputs = [tf.keras.Input((), name="duration"), tf.keras.Input((3,), name="x")]
    model = tf.keras.Model(inputs, wt.layers.Head(table=fit_table())(inputs))
    with pytest.raises(ValueError, match="packed output"):
        model.export(str(tmp_path))
    features, _ = build_batch()
    assert len(model.predict([features["duration"], features["x"]], verbose=0)) == 12


def test_loading_the_weights_of_a_variant_replaces_the_method_without_mutating_it(tmp_path):
    path = tmp_path / "model.weights.h5"
    variant = wt.methods.ZILN(as_published="format-1")
    build_model(build_random_head(variant)).save_weights(path)
    head = build_random_head(wt.methods.ZILN(as_published=True))
    original_method = head.method
    loss = head.loss()
    build_model(head).load_weights(path)
    assert original_method.as_published is True
    assert head.method == variant
    assert loss.method == variant


@pytest.mark.skipif(not IS_KERAS_2, reason="Keras 3's export requires a lookup table to be an attribute")
def test_keras_export_saves_a_lookup_table_that_the_model_only_captures(tmp_path):
    head, (features, _) = build_random_head(), build_batch(3)
    initializer = tf.lookup.KeyValueTensorInitializer(["a"], [2.0])
    scale_table = tf.lookup.StaticHashTable(initializer, default_value=1.0)

    def call_model(inputs):
        return head((inputs["duration"], inputs["x"] * scale_table.lookup(inputs["key"])[:, None]))

    inputs = convert_to_tensors({**features, "key": ["a", "b", "a"]})
    model = wt.decoded(call_model)
    expected = model(inputs)
    model.export(tmp_path)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same(loaded.serve(inputs), expected)
