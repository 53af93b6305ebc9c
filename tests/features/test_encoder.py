"""The encoder in a user's own model."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.features.support import (
    PLAYS,
    VIDEOS,
    Subclassed,
    adapt_encoder,
    build_functional_model,
    compute_online_features,
)
from tests.support import IS_KERAS_2, assert_same, convert_to_tensors, create_two_device_strategy, needs_tfrs
from tfwatchtime.data import read_log
from tfwatchtime.features import Encoder


class FunctionalSubclass(tf.keras.Model):
    def __init__(self, encoder):
        model = build_functional_model(encoder)
        super().__init__(model.input, model.output)


@tf.keras.utils.register_keras_serializable("tests")
class EncoderAdaptedLater(tf.keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.encoder = Encoder()
        self.dense = tf.keras.layers.Dense(4, "swish")
        self.head = wt.layers.Head()

    def call(self, columns):
        return self.head((self.encoder.duration(columns), self.dense(self.encoder(columns))))


@pytest.fixture(scope="module")
def encoder_and_log():
    return adapt_encoder(
        PLAYS[:3000],
        join=[VIDEOS],
        sequences=["watched", "finished"],
        features="category",
        targets="is_like",
        test=True,
    )


def test_group_features_depend_only_on_the_group_inputs(encoder_and_log):
    encoder, log = encoder_and_log
    groups, columns = encoder.feature_groups, log.arrays("valid")[0]
    assert len(set(encoder.feature_names)) == encoder.width
    assert [name for names in groups.values() for name in names] == encoder.feature_names
    before = compute_online_features(encoder, columns)
    for group, input_names in {"user": ["user_id", "watched", "finished"], "item": ["video_id", "duration"]}.items():
        after = compute_online_features(
            encoder, {name: x if name in input_names else x[::-1] for name, x in columns.items()}
        )
        np.testing.assert_allclose(after[groups[group]], before[groups[group]], atol=1e-6)
        assert not np.allclose(after[groups["both"]], before[groups["both"]])
    assert np.corrcoef(before["category.rank"], columns["category"])[0, 1] > 0.98


def test_replaced_id_in_a_dataset_batch_gets_the_features_of_an_unseen_id(encoder_and_log):
    encoder, log = encoder_and_log
    batch, *_ = next(iter(encoder.dataset(log, "test")))  # Test rows carry the online history.
    for name, values in {"user_id": batch["user_id"] + 1000, "video_id": batch["video_id"] + 1000}.items():
        changed = {**batch, name: values}
        np.testing.assert_allclose(encoder(changed), compute_online_features(encoder, changed), atol=1e-5)
        assert not np.allclose(encoder(changed), encoder(batch))
    np.testing.assert_allclose(encoder.duration({**batch, "duration": batch["duration"] * 2}), batch["duration"] * 2)
    bfloat16_batch = {**batch, "replayed_history": tf.cast(batch["replayed_history"], tf.bfloat16)}
    np.testing.assert_allclose(encoder(bfloat16_batch), encoder(batch), rtol=0.01, atol=1e-6)


def test_raw_columns_are_rejected_without_online_history_access(encoder_and_log):
    encoder, log = encoder_and_log
    columns = convert_to_tensors(log.arrays("valid")[0])
    for leaking_call in (
        lambda: encoder(columns, training=False),
        lambda: tf.data.Dataset.from_tensors(columns).map(encoder),
    ):
        with pytest.raises(ValueError, match="would leak"):
            leaking_call()


def test_empty_value_has_features_and_unseen_value_has_none():
    frame = PLAYS[:3000].assign(surface=np.resize(["home", "search", None], 3000))
    encoder, _ = adapt_encoder(frame, features="surface")
    rows = frame[:3].assign(surface=["home", "", "shorts"], user_id=frame.user_id.mode()[0])
    features = compute_online_features(encoder, rows).filter(regex=r"^surface\.|^user_id\*surface")
    assert features.any(axis=1).tolist() == [True, True, False]
    assert features["user_id*surface.rate"][1] > 0


@pytest.mark.slow
@pytest.mark.each_mode
@pytest.mark.parametrize("build_model", [build_functional_model, FunctionalSubclass, Subclassed])
def test_a_users_model_trains_updates_and_exports_raw_columns(build_model, tmp_path):
    lists = ["watched", "finished"] if build_model is build_functional_model else []
    encoder, log = adapt_encoder(PLAYS[:6000], join=[VIDEOS], sequences=lists)
    model, (columns, watch_time) = build_model(encoder), log.arrays("valid")
    model.compile(tf.keras.optimizers.Adam(0.01), wt.layers.Head(table=encoder.table).loss())
    model.fit(encoder.dataset(log), validation_data=encoder.dataset(log, "valid"), epochs=3, verbose=0)
    decoded_model = wt.decoded(model)
    before = decoded_model.predict(convert_to_tensors(columns), batch_size=600, verbose=0)
    assert np.corrcoef(before["seconds"], PLAYS.expected_seconds[5400:6000])[0, 1] > 0.8

    encoder.update(read_log(PLAYS[6000:], like=encoder))
    after = decoded_model.predict(convert_to_tensors(columns), batch_size=600, verbose=0)
    assert abs(after["seconds"] - before["seconds"]).mean() > 0.1
    example, _ = next(iter(encoder.dataset(log, "valid")))
    exported = wt.serving.Exported(wt.export(model, tmp_path, example=example))
    assert sorted(exported.inputs) == sorted(["duration", "user_id", "video_id", *lists])
    assert_same(exported(columns), after)
    if build_model is build_functional_model:
        model.save(tmp_path / "m.keras")
        assert_same(wt.decoded(tf.keras.models.load_model(tmp_path / "m.keras"))(convert_to_tensors(columns)), after)
    elif build_model is Subclassed:
        with pytest.raises(ValueError, match=r"encoder.dataset"):
            model.fit(convert_to_tensors(columns), watch_time, verbose=0)


# Keras forbids a slash in an input's name, and warns that the name then differs from the column's.
@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict:UserWarning")
def test_weights_and_checkpoints_restore_the_saved_history(tmp_path):
    encoder, log = adapt_encoder(PLAYS[:2000].assign(**{"clicks/day": 1}), features="clicks/day", join=[VIDEOS])
    later = read_log(PLAYS[2000:4000].assign(**{"clicks/day": 1}), like=encoder, join=[VIDEOS.assign(author_id=1)])
    model, columns = build_functional_model(encoder), convert_to_tensors(log.arrays("valid")[0])
    expected, files = wt.decoded(model)(columns), [str(tmp_path / "m.weights.h5"), str(tmp_path / "checkpoint")]
    model.save_weights(files[0])
    checkpoint = tf.train.Checkpoint(model=model)
    checkpoint.write(files[1])
    for load, file in zip((model.load_weights, checkpoint.read), files, strict=True):
        assert encoder.update(later) == 0
        load(file)
        assert_same(wt.decoded(model)(columns), expected)
    if IS_KERAS_2:
        model.save_weights(tmp_path / "old.h5")
        encoder.update(later)
        with pytest.raises(ValueError, match="lack the keys of history"):
            model.load_weights(tmp_path / "old.h5")


def test_a_missing_target_has_no_weight():
    frame = PLAYS[:1000].assign(is_like=[1, 0, np.nan, 0] * 250)
    encoder, log = adapt_encoder(frame, targets="is_like")
    _, labels, weights = next(iter(encoder.dataset(log, "valid")))
    assert (list(labels["p_is_like"][:4]), list(weights["p_is_like"][:4])) == ([1, 0, 0, 0], [1, 1, 0, 1])


def test_subclassed_model_adapted_after_init_reloads_with_its_state(tmp_path):
    log, model = read_log(PLAYS[:2000], unit="s", join=[VIDEOS], sequences="watched"), EncoderAdaptedLater()
    model.encoder.adapt(log)
    model.head.adapt(log.plays())
    model.compile("adam", model.head.loss())
    model.fit(model.encoder.dataset(log), verbose=0)
    model.save(tmp_path / "m.keras")
    loaded, columns = tf.keras.models.load_model(tmp_path / "m.keras"), convert_to_tensors(log.arrays("valid")[0])
    assert_same(wt.decoded(loaded)(columns), wt.decoded(model)(columns))
    assert loaded.encoder.update(log) == log.rows["train"]


def test_keras_exports_a_decoded_model(tmp_path):
    encoder, log = adapt_encoder(PLAYS[:1000])
    model, columns = wt.decoded(build_functional_model(encoder)), convert_to_tensors(log.arrays("valid")[0])
    model.export(str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same(loaded.serve(columns), model(columns))


@needs_tfrs
def test_a_tfrs_model_trains_on_the_dataset_alone_and_exports_raw_columns(tmp_path):
    import tensorflow_recommenders as tfrs

    class Model(Subclassed, tfrs.Model):
        def call(self, columns, training=False):
            return super().call(columns)

        def compute_loss(self, batch, training=False):
            return self.head.loss()(batch[1], self(batch[0]))

    encoder, log = adapt_encoder(PLAYS[:1000])
    leaking, model = Model(encoder), Model(encoder)
    leaking.compile("adam")
    model.compile("adam")
    with pytest.raises(ValueError, match="would leak"):
        leaking.fit(tf.data.Dataset.from_tensors(log.arrays("train")), verbose=0)
    model.fit(encoder.dataset(log), verbose=0)
    version = wt.export(model, tmp_path, example=next(iter(encoder.dataset(log)))[0])
    assert sorted(wt.serving.Exported(version).inputs) == ["duration", "user_id", "video_id"]


@pytest.mark.skipif(IS_KERAS_2, reason="only Keras 3 turns XLA on by itself")
def test_a_gpu_does_not_turn_xla_on(encoder_and_log):
    model = build_functional_model(encoder_and_log[0])
    with mock.patch("tensorflow.config.list_physical_devices", return_value=[tf.config.PhysicalDevice("/g:0", "GPU")]):
        model.compile("adam", "mse")
        assert not model.jit_compile
        assert not wt.decoded(model).jit_compile


@pytest.mark.slow
@pytest.mark.each_mode
def test_a_users_model_trains_under_a_strategy():
    with create_two_device_strategy().scope():
        encoder, log = adapt_encoder(PLAYS[:2000], join=[VIDEOS])
        model = build_functional_model(encoder)
        model.compile("adam", wt.layers.Head(table=encoder.table).loss())
    losses = model.fit(encoder.dataset(log, batch_size=100), epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
    assert np.isfinite(wt.decoded(model)(convert_to_tensors(log.arrays("valid")[0]))["seconds"]).all()
