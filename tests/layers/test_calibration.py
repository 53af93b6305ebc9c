import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt


def fit_calibration_function(duration, score, watch_time, **options):
    layer = wt.layers.Calibration([0, 20, 40])
    layer.adapt(duration, score, watch_time, **options)
    return lambda duration, score: float(layer((tf.constant([float(duration)]), tf.constant([float(score)])))[0])


def test_calibration_learns_a_curve_and_a_real_difference_between_buckets():
    rng = np.random.default_rng(0)
    duration, score = rng.choice([10, 30], 100_000), rng.uniform(1, 5, 100_000)
    seconds = fit_calibration_function(duration, score, rng.exponential(score**2 * duration / 10))
    assert [seconds(10, 2), seconds(10, 4), seconds(30, 4)] == pytest.approx([4, 16, 48], rel=0.04)


def test_a_small_bucket_is_shrunk_toward_the_overall_ratio():
    duration = np.repeat([10, 30, 50], [5000, 5000, 3])
    watch_time = np.append(np.random.default_rng(0).exponential(10, 10_000), [20, 20, 20])
    assert fit_calibration_function(duration, np.ones(len(duration)), watch_time)(50, 1) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(("rows", "factor"), [(6, 1.0), (60_000, 1.1)])
def test_a_mean_is_scaled_only_as_far_as_noise_cannot_explain(rows, factor):
    seconds = fit_calibration_function(
        np.full(rows, 10), np.full(rows, 10), np.tile([2, 20], rows // 2), proportional=True
    )
    assert [seconds(10, 10), seconds(10, 500)] == pytest.approx([10 * factor, 500 * factor], rel=1e-3)


def test_adapt_requires_a_valid_row():
    with pytest.raises(wt.InputError, match="valid watch time"):
        fit_calibration_function([10], [1], [np.nan])
