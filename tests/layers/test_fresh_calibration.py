"""A calibration belongs to the weights that it was fitted to."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import build_batch, build_model, build_random_head, fit_table

FEATURES, WATCH_TIME = build_batch(2000)
SCALED_WATCH_TIME = WATCH_TIME * 1.5


def build_calibrated_model(model=None, head=None):
    head = head or build_random_head()
    model = model or build_model(head)
    head.calibrate(model.predict(FEATURES, verbose=0), SCALED_WATCH_TIME)
    model.compile("adam", head.loss())
    return model, head


def train_model(model, **options):
    model.fit(FEATURES, SCALED_WATCH_TIME, batch_size=1000, verbose=0, **options)


def compute_total_ratio(model):
    return wt.decoded(model).predict(FEATURES, batch_size=2000, verbose=0)["seconds"].sum() / SCALED_WATCH_TIME.sum()


def test_further_training_stops_predictions_and_exports_until_it_is_calibrated_again(tmp_path):
    model, head = build_calibrated_model()
    decoded = wt.decoded(model)
    decoded.predict(FEATURES, verbose=0)
    train_model(model)
    for use in (lambda: decoded.predict(FEATURES), lambda: wt.export(model, tmp_path, example=FEATURES)):
        with pytest.raises(wt.InputError, match="Calibrate it again"):
            use()
    build_calibrated_model(model, head)
    assert compute_total_ratio(model) == pytest.approx(1, abs=0.02)


def test_a_saved_file_records_whether_its_calibration_is_stale(tmp_path):
    model, _ = build_calibrated_model()
    model.save(tmp_path / "fresh.keras")
    train_model(model)
    model.save(tmp_path / "stale.keras")
    assert compute_total_ratio(tf.keras.models.load_model(tmp_path / "fresh.keras")) == pytest.approx(1, abs=0.02)
    with pytest.raises(wt.InputError, match="Calibrate it again"):
        compute_total_ratio(tf.keras.models.load_model(tmp_path / "stale.keras"))


def test_fine_tuning_from_a_checkpoint_makes_the_calibration_stale(tmp_path):
    path = tf.train.Checkpoint(model=build_calibrated_model()[0]).write(str(tmp_path / "checkpoint"))
    model = build_model(head := build_random_head())
    tf.train.Checkpoint(model=model).read(path).expect_partial()
    model.compile("adam", head.loss())
    train_model(model)
    with pytest.raises(wt.InputError, match="Calibrate it again"):
        compute_total_ratio(model)


def test_training_under_a_frozen_head_makes_the_calibration_stale():
    inputs, head = build_model(build_random_head()).input, wt.layers.Head(table=fit_table(), trainable=False)
    model = tf.keras.Model(inputs, head((inputs["duration"], tf.keras.layers.Dense(3)(inputs["x"]))))
    model.compile("adam", head.loss())
    train_model(model)
    head.calibrate(model.predict(FEATURES, verbose=0), SCALED_WATCH_TIME)
    assert compute_total_ratio(model) == pytest.approx(1, abs=0.03)
    train_model(model)
    with pytest.raises(wt.InputError, match="Calibrate it again"):
        compute_total_ratio(model)


@pytest.mark.parametrize("order", [1, -1])
def test_the_callback_calibrates_the_weights_that_early_stopping_restores(order):
    model, _ = build_calibrated_model(head=build_random_head("duration-quantile"))
    model.optimizer.learning_rate = 0.3
    early_stopping = tf.keras.callbacks.EarlyStopping("loss", mode="max", patience=2, restore_best_weights=True)
    train_model(
        model, epochs=6, callbacks=[early_stopping, wt.callbacks.Calibrate((FEATURES, SCALED_WATCH_TIME))][::order]
    )
    assert early_stopping.stopped_epoch
    assert compute_total_ratio(model) == pytest.approx(1, abs=0.02)


def test_the_callback_calibrates_an_optimizers_average():
    model, head = build_calibrated_model()
    model.compile(tf.keras.optimizers.Adam(0.1, use_ema=True), head.loss())
    train_model(model, epochs=2, callbacks=[wt.callbacks.Calibrate((FEATURES, SCALED_WATCH_TIME))])
    assert compute_total_ratio(model) == pytest.approx(1, abs=0.03)


def test_the_callback_takes_a_dataset_with_named_labels_and_weights():
    model, _head = build_calibrated_model()
    weights = np.float32(np.arange(2000) % 2)
    rows = FEATURES, {"seen": np.where(weights, SCALED_WATCH_TIME, 1000)}, {"seen": weights}
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(500)
    with pytest.raises(wt.InputError, match="The labels are seen"):
        train_model(model, callbacks=[wt.callbacks.Calibrate(dataset)])
    train_model(model, callbacks=[wt.callbacks.Calibrate(dataset, label="seen")])
    assert compute_total_ratio(model) == pytest.approx(1, abs=0.06)


def test_adapting_again_keeps_the_cap_and_the_buckets_by_default():
    head = wt.layers.Head(table=wt.Table.fit(FEATURES["duration"], WATCH_TIME, duration_buckets=3, max_ratio=1))
    first = head.table
    head.adapt(FEATURES["duration"], WATCH_TIME)
    assert head.table == first
    head.adapt(FEATURES["duration"], WATCH_TIME, duration_buckets=5, max_ratio=None)
    assert (len(head.table.duration_edges), head.table.max_ratio) == (5, None)


@pytest.mark.parametrize(("name", "factors"), [("durations", (1000, 1)), ("watch times", (1, 1000))])
def test_milliseconds_with_a_bin_table_in_seconds_are_rejected(name, factors):
    model = build_model(head := build_random_head())
    output = model.predict(FEATURES | {"duration": FEATURES["duration"] * factors[0]}, verbose=0)
    with pytest.raises(wt.InputError, match=f"These {name} are typically"):
        head.calibrate(output, WATCH_TIME * factors[1])


def test_short_plays_of_long_videos_in_wide_bins_pass_the_unit_check():
    rng = np.random.default_rng(0)
    duration = np.full(2000, 1000.0)
    watch_time = np.where(rng.random(2000) < 0.9, rng.exponential(4, 2000), rng.uniform(0, 10_000, 2000))
    head = wt.layers.Head(table=wt.Table.fit(duration, watch_time, edges="equal-width", duration_buckets=1))
    head.calibrate(head((tf.constant(duration, tf.float32), tf.zeros([2000, 2]))), watch_time)
    assert head.calibration.is_fitted
