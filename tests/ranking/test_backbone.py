"""A custom Keras layer as the Ranker's backbone."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.ranking.custom_layers import Gated
from tests.support import COMMAND, IS_KERAS_2, ROOT, assert_same, create_two_device_strategy
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker
from tfwatchtime.ranking.backbone import BackboneConfig

PLAYS = wt.data.simulate(8000, users=60, items=40, days=4, likes=True)
OLD, NEW = PLAYS[:6000], PLAYS[6000:]
layers = tf.keras.layers


def build_backbone():
    dense = layers.Dense(16, "swish", kernel_regularizer="l2")
    return tf.keras.Sequential([dense, layers.BatchNormalization(momentum=0.9), layers.Dropout(0.1), layers.Dense(8)])


@pytest.fixture(scope="module")
def log():
    return read_log(OLD, unit="s", targets="is_like", test=True)


@pytest.fixture(scope="module")
def ranker(log):
    return Ranker(backbone=build_backbone, epochs=4).fit(log)


@pytest.mark.slow
@pytest.mark.each_mode
def test_training_updates_the_weights_and_the_batch_normalization_statistics(ranker):
    assert np.corrcoef(ranker.predict(NEW).seconds, NEW.expected_seconds)[0, 1] > 0.85
    assert np.abs(ranker.model.backbone.layers[1].moving_variance.numpy() - 1).min() > 0.1


@pytest.mark.slow
@pytest.mark.each_mode
def test_builtin_backbone_is_loaded_updated_and_warm_started_without_user_code(ranker, tmp_path, command):
    ranker.export(tmp_path / "model")
    ranker.model.save(tmp_path / "model.keras")
    for path in ("model", "model.keras"):
        assert_same(dict(Ranker.load(tmp_path / path).predict(NEW)), dict(ranker.predict(NEW)))
    NEW[:1000].to_csv(tmp_path / "day.csv")
    command("update", tmp_path / "model", tmp_path / "day.csv")
    assert "Sequential(Dense, BatchNormalization, Dropout, Dense)" in command("inspect", tmp_path / "model")
    later = Ranker(epochs=1).fit(read_log(NEW, like=ranker), start_from=Ranker.load(tmp_path / "model"))
    assert later.model.head.kernel.shape[0] == 8


@pytest.mark.slow
def test_initial_weights_come_from_the_seed_or_from_a_built_layer(log):
    def get_initial_kernel(backbone, seed):
        return (
            Ranker(backbone=backbone, seed=seed, epochs=1, learning_rate=1e-12).fit(log).model.backbone.kernel.numpy()
        )

    source_layer = layers.Dense(4)
    first, second = get_initial_kernel(source_layer, 1), get_initial_kernel(source_layer, 1)
    np.testing.assert_array_equal(first, second)
    source_layer.build((None, len(first)))
    np.testing.assert_allclose(get_initial_kernel(source_layer, 1), source_layer.kernel.numpy(), atol=1e-6)


@pytest.mark.slow
def test_compare_uses_the_backbone(log):
    comparison = wt.compare(
        log,
        ["emd", "regression"],
        backbone=lambda: layers.Dense(1, kernel_initializer="zeros", trainable=False),
        epochs=1,
    )
    by_length = comparison.predictions["emd"].seconds.groupby(comparison.duration).std().fillna(0)
    assert list(comparison.predictions) == ["emd", "regression"]
    assert by_length.max() < 1e-3


@pytest.mark.slow
def test_backbone_trains_on_two_devices(log):
    ranker = Ranker(backbone=build_backbone, epochs=2, strategy=create_two_device_strategy()).fit(log)
    assert np.corrcoef(ranker.predict(NEW).seconds, NEW.expected_seconds)[0, 1] > 0.8


@pytest.mark.slow
@pytest.mark.each_mode
def test_custom_layer_loads_only_after_its_module_is_imported(log, tmp_path):
    Ranker(backbone=tf.keras.Sequential([Gated(8)]), epochs=1).fit(log).export(tmp_path / "model")
    NEW.to_csv(tmp_path / "day.csv")

    def run_update(*options):
        arguments = [COMMAND, *options, "update", tmp_path / "model", tmp_path / "day.csv"]
        return subprocess.run(arguments, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(ROOT)})

    assert "needs the class Gated: import tests.ranking.custom_layers first" in run_update().stderr
    assert run_update("--import", "tests.ranking.custom_layers").returncode == 0


def test_main_module_layer_and_tensorflow_activation_are_rebuilt(monkeypatch):
    block = type("Block", (Gated,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Block", block, raising=False)
    rebuilt = BackboneConfig.from_layer(tf.keras.Sequential([block(2), layers.Dense(2, tf.nn.relu)])).build_layer()
    assert type(rebuilt.layers[0]) is block
    assert rebuilt.layers[1].activation(tf.constant([-1.0, 2])).numpy().tolist() == [0, 2]


@pytest.mark.slow
def test_an_adapted_normalisation_keeps_its_statistics(log, ranker, tmp_path):
    width = ranker.model.encoder.width
    source_layer = layers.Normalization()
    source_layer.adapt(np.float32([[1] * width, [5] * width]))
    Ranker(backbone=source_layer, epochs=1).fit(log).export(tmp_path)
    np.testing.assert_allclose(Ranker.load(tmp_path).model.copy().backbone(tf.ones([1, width])), -1)


def test_functional_model_with_operators_is_rebuilt():
    x = tf.keras.Input((3,))
    hidden = layers.Dense(3)(x)
    source_layer = tf.keras.Model(x, x * hidden + x[:, :1])
    rebuilt = BackboneConfig.from_layer(source_layer).build_layer()
    rebuilt.set_weights(source_layer.get_weights())
    np.testing.assert_array_equal(rebuilt(tf.ones([1, 3])), source_layer(tf.ones([1, 3])))


@pytest.mark.slow
@pytest.mark.skipif(IS_KERAS_2 or not find_spec("keras_rs"), reason="this needs keras-rs")
def test_keras_rs_layers_need_no_import(log, tmp_path):
    import keras_rs

    cross = tf.keras.Sequential([keras_rs.layers.FeatureCross(projection_dim=4), layers.Dense(8, "relu")])
    Ranker(backbone=cross, epochs=1).fit(log).export(tmp_path / "model")
    NEW.to_csv(tmp_path / "day.csv")
    subprocess.run([COMMAND, "update", tmp_path / "model", tmp_path / "day.csv"], check=True)


def with_activation(serialized_activation):
    config = json.loads(BackboneConfig.from_layer(layers.Dense(2)).config)
    config["config"]["activation"] = serialized_activation
    return config


@pytest.mark.parametrize(
    "config",
    [
        lambda: {"module": "planted", "class_name": "Layer", "config": {}},
        lambda: {"module": "subprocess", "class_name": "Popen", "config": {"args": ["true"]}},
        lambda: {"module": "keras.layers", "class_name": "Lambda", "config": {}},
        lambda: with_activation({"module": "os", "class_name": "function", "config": "system"}),
        lambda: with_activation({"module": "keras.utils", "class_name": "function", "config": "get_file"}),
        lambda: with_activation({"class_name": "__lambda__", "config": {"value": ["", None, None]}}),
        lambda: {"module": "keras", "class_name": "TFOpLambda", "config": {"function": "io.write_file"}},
    ],
)
def test_nothing_that_a_stored_file_names_is_imported_or_run(config, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise AssertionError('It was imported.')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(wt.InputError, match=r"The backbone (needs|holds)"):
        BackboneConfig(json.dumps(config()), 2 if IS_KERAS_2 else 3, []).build_layer()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"backbone": "mlp"}, "received a builtins.str"),
        ({"backbone": lambda: layers.Dense(4), "layers": (4,)}, "not both"),
        ({"backbone": lambda: layers.Lambda(lambda x: x)}, "which could run arbitrary code"),
        ({"backbone": lambda: layers.RepeatVector(3)}, r"must return the shape \[batch, hidden units\]"),
        (
            {"backbone": lambda: tf.keras.Sequential([tf.keras.Input((3,)), layers.Dense(2)])},
            "does not take this log's",
        ),
    ],
)
def test_invalid_backbone_is_rejected(log, keywords, message):
    with pytest.raises(wt.InputError, match=message):
        Ranker(**keywords).fit(log)
