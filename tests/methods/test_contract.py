"""The rules that every method follows."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import (
    METHODS,
    assert_same,
    build_batch,
    build_model,
    build_random_head,
    call_head,
    convert_to_tensors,
    create_metrics,
    fit_table,
    simulate_plays,
)

pytestmark = pytest.mark.parametrize("name", METHODS)


def compute_loss_and_metrics(head, features, watch_time, weights=None, mask=None):
    """Returns the loss, followed by every metric."""
    inputs = tf.constant(features["duration"]), tf.constant(features["x"])
    output = head(inputs) if mask is None else head(inputs, mask=[None, tf.constant(mask)])
    return [float(measure(watch_time, output, sample_weight=weights)) for measure in (head.loss(), *create_metrics())]


def test_outputs_are_named_for_what_they_mean(name):
    head, (features, watch_time) = build_random_head(name), build_batch(300)
    outputs = head.decode(call_head(head, features))
    assert ("seconds" in outputs) == head.method.is_mean != ("typical_seconds" in outputs)
    assert ({"median_seconds", "percentile"} < set(outputs)) == head.method.has_distribution
    for key, values in outputs.items():
        assert values.shape == (300,)
        assert np.min(values) >= 0
        assert np.max(values) <= (1e9 if "seconds" in key else 1)
    head.calibrate(call_head(head, features), watch_time)
    calibrated = head.decode(call_head(head, features))
    assert "seconds" in calibrated
    assert_same(
        {key: calibrated[key] for key in outputs if key != "seconds"},
        {k: v for k, v in outputs.items() if k != "seconds"},
    )


def test_the_decode_layer_agrees_with_the_head(name):
    head, (features, _) = build_random_head(name), build_batch()
    duration = tf.constant(features["duration"])
    logits = head.method.start(head.rows(duration[:, None]), features["x"] @ tf.convert_to_tensor(head.kernel))
    assert_same(wt.layers.Decode(name, fit_table())((duration, logits)), head.decode(call_head(head, features)))


def test_eager_graph_and_xla_agree_on_and_beside_edges(name):
    head, labels = build_random_head(name), wt.layers.Labels(name, fit_table())
    duration, t = np.repeat(fit_table().duration_edges[1:], 12), fit_table().watch_edges[1:4].reshape(-1)
    duration, t = (np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, 0)]) for x in (duration, t))
    t[t < 1e-30] = 0  # Processors may flush subnormal numbers.

    def compute_outputs(duration, t):
        output = head((duration, tf.ones([duration.shape[0], 3])))
        return {**head.decode(output), "labels": labels((duration, t)), "loss": head.loss(reduction="none")(t, output)}

    eager = compute_outputs(tf.constant(duration), tf.constant(t))
    for jit in (False, True):
        assert_same(tf.function(compute_outputs, jit_compile=jit, autograph=False)(duration, t), eager, rtol=1e-3)


def test_columns_and_vectors_mix_without_broadcasting(name):
    head = build_random_head(name)
    features, t = build_batch()
    weights = np.linspace(0.5, 2, 12, dtype="float32")
    expected = compute_loss_and_metrics(head, features, t, weights)
    as_column = {**features, "duration": features["duration"][:, None]}
    for arguments in (
        (as_column, t, weights),
        (features, t[:, None], weights),
        (features, t, weights[:, None]),
        (as_column, t[:, None], weights[:, None]),
    ):
        assert compute_loss_and_metrics(head, *arguments) == pytest.approx(expected, rel=1e-5)


def test_weights_scale_each_rows_loss(name):
    head = build_random_head(name)
    features, t = build_batch()
    weights = np.linspace(0.5, 2, 12, dtype="float32")
    by_row = head.loss(reduction="none")(t, call_head(head, features)).numpy()
    assert compute_loss_and_metrics(head, features, t, weights)[0] == pytest.approx((by_row * weights).mean(), rel=1e-5)


def test_weights_2_and_0_equal_copying_and_dropping_rows(name):
    head, (features, t) = build_random_head(name), build_batch()
    copied = np.repeat(np.arange(6), 2)
    expected = compute_loss_and_metrics(head, {key: values[copied] for key, values in features.items()}, t[copied])
    assert compute_loss_and_metrics(head, features, t, np.float32([2, 0]).repeat(6)) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize(("bins", "stretch"), [(4, 1), (200, 1), (50, 0.2), (50, 100)])
def test_the_loss_is_about_a_binary_logloss_whatever_the_bins_and_lengths(name, bins, stretch):
    duration, t = (stretch * column for column in simulate_plays())
    head = wt.layers.Head(name, wt.Table.fit(duration, t, bins=bins, duration_buckets=4))
    assert 0.15 < head.loss()(t, head((tf.constant(duration), tf.zeros([len(t), 3])))) < 1.1


def test_a_last_bit_moves_no_value_across_an_edge(name):
    seconds = np.float32([15, 30, 60, 180]).repeat(200)
    round_table = wt.Table.fit(seconds, np.floor(seconds * np.tile([0, 0.1, 0.2, 0.5, 1], 160)), bins=8, max_ratio=2)
    head, labels = build_random_head(name, round_table), wt.layers.Labels(name, round_table)
    extra_outputs = {"beyond": [3, 30], "completion": True} if head.method.has_distribution else {}
    duration, t = seconds[::25], round_table.watch_edges[:4].reshape(-1)
    head.calibrate(head((tf.constant(duration), tf.zeros([32, 3]))), t)

    def compute_outputs(duration, t):
        output = head((tf.constant(duration), tf.ones([32, 3]) / 3))
        losses = head.loss(reduction="none")(t, output)
        return {
            **head.decode(output, **extra_outputs),
            "labels": labels((tf.constant(duration), tf.constant(t))),
            "loss": losses,
        }

    for duration_direction, time_direction in ((0, np.inf), (np.inf, 0)):
        moved = (
            np.nextafter(duration, np.float32(duration_direction)),
            np.nextafter(t, np.float32(time_direction)) * (t > 0),
        )
        assert_same(compute_outputs(*moved), compute_outputs(duration, t), rtol=1e-3)


def test_masking_a_list_equals_deleting_its_rows(name):
    head, (features, t), row_mask = build_random_head(name), build_batch(9), np.arange(9) % 4 != 3
    list_weights = np.float32([1, 2, 3])  # As many lists as rows in each, so that a wrong axis would not raise.
    lists = {key: values.reshape(3, 3, *values.shape[1:]) for key, values in features.items()}
    expected = compute_loss_and_metrics(
        head, {key: v[row_mask] for key, v in features.items()}, t[row_mask], list_weights.repeat(3)[row_mask]
    )
    assert compute_loss_and_metrics(
        head, lists, t.reshape(3, 3), list_weights, row_mask.reshape(3, 3)
    ) == pytest.approx(expected, rel=1e-5)


def test_an_invalid_watch_time_has_no_weight_and_a_nan_label(name):
    head, (features, t) = build_random_head(name), build_batch()
    t[:3] = -1, np.nan, np.inf
    assert compute_loss_and_metrics(head, features, t) == pytest.approx(
        compute_loss_and_metrics(head, {k: v[3:] for k, v in features.items()}, t[3:]), rel=1e-5
    )
    labels = wt.layers.Labels(name, fit_table())((tf.constant(features["duration"]), tf.constant(t))).numpy()
    assert np.isnan(labels[:3]).all()
    assert np.isfinite(labels[3:]).all()


@pytest.mark.parametrize("as_published", [False, True])
def test_extremes_keep_losses_gradients_and_outputs_finite(name, as_published):
    head = build_random_head(wt.methods.METHODS_BY_NAME[name](as_published=as_published and name != "egmn"))
    grid = np.meshgrid([0, np.nan, 0.1, 30, 1e5], [0, 3, 1e5, np.nan], [-100, 0, 100])
    duration, t, size = (tf.constant(values.reshape(-1), tf.float32) for values in grid)
    head.kernel.assign(np.sign(head.kernel.numpy()) / 3)
    with tf.GradientTape() as tape:
        output = head((duration, size[:, None] * tf.ones([1, 3])))
        loss = head.loss()(t, output)
    results = [loss, *tape.gradient(loss, head.trainable_weights), *head.decode(output).values()]
    assert all(np.isfinite(values).all() for values in results)


def test_unknown_durations_share_one_finite_prediction_though_training_saw_none(name):
    duration, t = simulate_plays()
    head = build_random_head(name, wt.Table.fit(duration[duration > 0], t[duration > 0], max_ratio=2))
    for values in head.decode(head((tf.constant([0, -5, np.nan, np.inf]), tf.ones([4, 3]) / 9))).values():
        assert values[0] > 0
        np.testing.assert_allclose(values, np.full(4, values[0]), rtol=1e-5)


def test_a_cap_holds_in_losses_and_outputs(name):
    head = build_random_head(name, wt.Table.fit(*simulate_plays(), max_ratio=1.5))
    output = head((tf.constant([10.0, 10.0]), 3 * tf.ones([2, 3])))
    losses = head.loss(reduction="none")([15.0, 900.0], output)
    assert float(losses[0]) == pytest.approx(float(losses[1]))
    assert all(np.max(values) <= 15 for values in head.decode(output).values())


def test_a_table_of_constant_data_trains(name):
    head = build_random_head(name, wt.Table.fit([10.0] * 50, [4.0] * 50))
    with tf.GradientTape() as tape:
        output = call_head(head, build_batch()[0])
        loss = head.loss()(np.full(12, 4.0), output)
    assert all(
        np.isfinite(x).all() for x in [*tape.gradient(loss, head.trainable_weights), *head.decode(output).values()]
    )


def test_quantiles_and_probabilities_invert_each_other(name):
    head, (features, _) = build_random_head(name), build_batch(1)
    output = call_head(head, features)
    if not head.method.has_distribution:
        with pytest.raises(wt.InputError, match="has none"):
            head.decode(output, completion=True)
        return
    quantile_outputs = head.decode(output, quantiles=[0.5, 0.8])
    assert float(quantile_outputs["p50_seconds"][0]) == pytest.approx(
        float(quantile_outputs["median_seconds"][0]), rel=1e-5
    )
    probabilities = head.decode(output, beyond=[float(quantile_outputs["p80_seconds"][0])])
    assert [float(v[0]) for key, v in probabilities.items() if key.startswith("beyond")] == [
        pytest.approx(0.2, abs=1e-3)
    ]


def build_non_default_method(name):
    """Returns the method with every option changed."""
    choices = {"kernel": "gaussian", "objective": "squared"}

    def get_non_default_value(field):
        if isinstance(field.default, str):
            return choices[field.name]
        return not field.default if isinstance(field.default, bool) else (field.default or 0) + 1

    method = wt.methods.METHODS_BY_NAME[name]
    options = {field.name: get_non_default_value(field) for field in dataclasses.fields(method)}
    return method(**{**options, "as_published": name != "egmn"})


def test_a_model_reloads_with_every_argument_off_its_default(name, tmp_path):
    head = build_random_head(
        build_non_default_method(name),
        wt.Table.fit(*simulate_plays(), duration_buckets=12, bins=7, max_ratio=2.5),
        name="mine",
    )
    model, (features, t) = build_model(head), build_batch(300)
    model.compile("sgd", head.loss(reduction="sum"), metrics=[wt.metrics.XAUC("order", resolution=64)])
    head.calibrate(call_head(head, features), t)
    model.save(tmp_path / "model.keras")
    loaded = tf.keras.models.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("mine").get_config() == head.get_config()
    assert loaded.loss.get_config() == model.loss.get_config()
    assert_same(wt.decoded(loaded)(convert_to_tensors(features)), head.decode(call_head(head, features)))
