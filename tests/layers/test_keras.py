"""The layers inside real Keras models."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    call_head,
    convert_to_tensors,
    create_metrics,
    create_two_device_strategy,
    fit_table,
    run_python,
    simulate_plays,
)


@pytest.fixture(params=["mixed_bfloat16", "mixed_float16"])
def mixed_precision(request):
    tf.keras.mixed_precision.set_global_policy(request.param)
    yield
    tf.keras.mixed_precision.set_global_policy("float32")


def test_evaluation_does_not_depend_on_the_batch_size():
    head = build_random_head()
    model = build_model(head)
    model.compile("sgd", head.loss(), metrics=create_metrics())
    results = [model.evaluate(*build_batch(10), batch_size=size, verbose=0, return_dict=True) for size in (1, 3, 10)]
    assert sorted(results[0]) == ["loss", "mae", "ratio", "rmse", "xauc"]
    assert results[0] == pytest.approx(results[1], rel=1e-5)
    assert results[0] == pytest.approx(results[2], rel=1e-5)


@pytest.mark.parametrize("stock", ["MeanSquaredError", "MeanAbsoluteError", "BinaryCrossentropy"])
def test_a_stock_loss_raises_instead_of_broadcasting(stock):
    model = build_model(build_random_head())
    model.compile("sgd", getattr(tf.keras.losses, stock)())
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError)):
        model.fit(*build_batch(32), verbose=0)


def test_a_head_without_a_table_raises_an_error_that_names_adapt():
    head = wt.layers.Head("cread")
    with pytest.raises(ValueError, match="adapt"):
        call_head(head, build_batch()[0])
    head.adapt(*simulate_plays(), duration_buckets=4, bins=12)
    assert head.table == fit_table()
    assert call_head(head, build_batch()[0]).shape[0] == 12


def test_duration_and_watch_time_cannot_swap():
    with pytest.raises((TypeError, ValueError), match="duration, watch_time"):
        wt.layers.Labels("emd", fit_table())({"watch_time": tf.ones([2]), "duration": tf.ones([2])})
    model, (features, _) = build_model(build_random_head()), build_batch()
    np.testing.assert_array_equal(
        model(convert_to_tensors(dict(reversed(features.items())))), model(convert_to_tensors(features))
    )


def test_labels_are_computed_in_a_dataset_map():
    labels = wt.layers.Labels("cread", fit_table())
    mapped = tf.data.Dataset.from_tensor_slices(simulate_plays()).batch(100).map(lambda d, t: labels((d, t)))
    duration, t = (column[:100] for column in simulate_plays())
    np.testing.assert_array_equal(
        next(iter(mapped)), t[:, None] > fit_table().watch_edges[fit_table().bucket(duration)]
    )


def test_clones_and_checkpoints_keep_the_table(tmp_path):
    model = build_model(build_random_head(name="head"))
    assert tf.keras.models.clone_model(model).get_layer("head").table == fit_table()
    model.save_weights(tmp_path / "model.weights.h5")
    other = build_model(build_random_head(None, wt.Table.fit([5, 5], [1, 2], bins=12, max_ratio=2), name="head"))
    other.load_weights(tmp_path / "model.weights.h5")
    assert other.get_layer("head").table == fit_table()
    assert_same(
        wt.decoded(other)(convert_to_tensors(build_batch()[0])), wt.decoded(model)(convert_to_tensors(build_batch()[0]))
    )


def test_a_new_process_loads_and_continues_training_without_importing_other_packages(tmp_path):
    head = build_random_head(name="head")
    model = build_model(head)
    model.compile("adam", head.loss(), metrics=create_metrics())
    model.fit(*build_batch(), verbose=0)
    model.save(tmp_path / "model.keras")
    code = """if True:
        import pkgutil, sys, numpy as np, tensorflow as tf
        tf.keras.Model
        before = set(sys.modules)
        import tfwatchtime as wt
        print(sorted({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"}))
        registered = set(tf.keras.utils.get_custom_objects())
        model = tf.keras.models.load_model(sys.argv[1])
        model.fit({"duration": np.ones(4), "x": np.ones((4, 3))}, np.ones(4), verbose=0)
        print(model.get_layer("head").table.counts.sum())
        for module in pkgutil.walk_packages(wt.__path__, "tfwatchtime."):
            __import__(module.name)
        print(set(tf.keras.utils.get_custom_objects()) - registered)
    """
    assert run_python(code, tmp_path / "model.keras").splitlines() == [
        "['lazy_loader', 'tfwatchtime']",
        "5000.0",
        "set()",
    ]


def test_mixed_precision_is_exact_or_names_the_cause(mixed_precision):
    labels = wt.layers.Labels("regression", fit_table())
    inputs = [tf.keras.Input((), name="duration"), tf.keras.Input((), name="watch_time")]
    pair = [tf.constant([2909.0]), tf.constant([2909.0])]
    assert float(tf.keras.Model(inputs, labels(inputs))(pair)[0, 0]) == 2909

    class Rounding(tf.keras.layers.Layer):
        def call(self, pair):
            return labels(pair)

    with pytest.raises(TypeError, match="rounds seconds"):
        Rounding()(pair)


def test_a_head_trains_under_mixed_precision(mixed_precision):
    head, inputs = wt.layers.Head("emd", fit_table()), build_model(build_random_head()).input
    model = tf.keras.Model(inputs, head((inputs["duration"], tf.keras.layers.Dense(4)(inputs["x"]))))
    model.compile("adam", head.loss(), metrics=[wt.metrics.MAE()])
    assert np.isfinite(model.fit(*build_batch(), verbose=0).history["mae"]).all()


def test_early_stopping_maximises_xauc():
    head = build_random_head()
    model = build_model(head)
    stopping = tf.keras.callbacks.EarlyStopping("val_xauc", restore_best_weights=True)
    model.compile("sgd", head.loss(), metrics=[wt.metrics.XAUC()])
    model.evaluate(*build_batch(), verbose=0)
    stopping.set_model(model)
    stopping.on_train_begin()
    for epoch, xauc in enumerate([0.6, 0.8, 0.7]):
        head.bias.assign(tf.fill(head.bias.shape, float(epoch)))
        stopping.on_epoch_end(epoch, {"val_xauc": xauc})
    stopping.on_train_end()
    assert head.bias.numpy()[0] == 1


def test_a_keras_mask_reaches_the_loss_and_metrics():
    inputs = {
        "duration": tf.keras.Input((None,), name="duration"),
        "video": tf.keras.Input((None,), dtype="int32", name="video"),
    }
    head = build_random_head()
    model = tf.keras.Model(
        inputs, head((inputs["duration"], tf.keras.layers.Embedding(9, 3, mask_zero=True)(inputs["video"])))
    )
    model.compile("sgd", head.loss(), metrics=create_metrics())
    lists = np.float32([[20, 30], [40, 50]]), np.int32([[1, 2], [3, 4]]), np.float32([[3, 31], [0, 9]])
    results = []
    for padding in (0, 2):
        duration, video, t = (np.pad(values, [(0, 0), (0, padding)]) for values in lists)
        results.append(model.evaluate({"duration": duration, "video": video}, t, verbose=0))
    assert results[0] == pytest.approx(results[1], rel=1e-5)


def test_a_multi_task_model_trains_and_names_each_heads_outputs():
    inputs, (features, t) = build_model(build_random_head()).input, build_batch()
    short, long = build_random_head("emd", name="feed"), build_random_head("regression", name="search")
    pair = inputs["duration"], inputs["x"]
    model = tf.keras.Model(inputs, {"a": short(pair), "b": long(pair), "click": tf.keras.layers.Dense(1)(inputs["x"])})
    model.compile("adam", {"a": short.loss(), "b": long.loss(), "click": "mse"}, metrics={"a": [wt.metrics.MAE()]})
    history = model.fit(features, {"a": t, "b": t, "click": np.float32(t > 5)}, verbose=0).history
    outputs = wt.decoded(model).predict(features, verbose=0)
    assert any(name.endswith("mae") for name in history)
    assert {"click", "feed_seconds", "feed_percentile", "search_seconds"} < set(outputs)
    np.testing.assert_allclose(outputs["search_seconds"], long.decode(call_head(long, features))["seconds"], rtol=1e-5)


def test_one_step_on_two_devices_gives_the_weights_of_one():
    features, t = build_batch(16)
    t[:3] = np.nan  # The replicas then count different numbers of rows.
    results = []
    for strategy in (tf.distribute.get_strategy(), create_two_device_strategy()):
        with strategy.scope():
            head = build_random_head()
            model = build_model(head)
            model.compile(tf.keras.optimizers.SGD(0.1), head.loss(), metrics=create_metrics())
        history = model.fit(features, t, batch_size=16, shuffle=False, verbose=0).history
        results.append({"kernel": head.kernel.numpy(), **history})
    assert_same(*results)
