import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import build_batch, build_random_head, call_head, create_metrics, simulate_plays


def compute_pairwise_xauc(watch_time, score):
    pairs = [(i, j) for i, j in itertools.permutations(range(len(watch_time)), 2) if watch_time[i] > watch_time[j]]
    return np.mean([(1 + np.sign(score[i] - score[j])) / 2 for i, j in pairs]) if pairs else np.nan


def test_exact_xauc_and_xgauc_count_every_pair():
    rng = np.random.default_rng(0)
    watch_time, score = rng.integers(6, size=(2, 400))
    user = np.append(np.zeros(200, int), rng.integers(1, 70, 200))
    assert wt.metrics.xauc(watch_time, score) == pytest.approx(compute_pairwise_xauc(watch_time, score))
    user_results = np.array(
        [
            (compute_pairwise_xauc(watch_time[user == user_id], score[user == user_id]), (user == user_id).sum())
            for user_id in np.unique(user)
        ]
    )
    values, rows = user_results[~np.isnan(user_results[:, 0])].T
    assert wt.metrics.xgauc(watch_time, score, user.astype(str)) == pytest.approx(np.average(values, weights=rows))


def test_xauc_is_half_for_a_constant_and_undefined_without_a_pair():
    watch_time = np.sort(simulate_plays()[1])
    assert (
        wt.metrics.xauc(watch_time, np.ones(len(watch_time)))
        == 0.5
        == float(wt.metrics.XAUC()(watch_time, np.ones(len(watch_time))))
    )
    assert np.isnan(wt.metrics.xauc([3, 3], [1, 2]))


def test_streaming_xauc_does_not_depend_on_batching():
    duration, watch_time = (column[np.argsort(simulate_plays()[1])] for column in simulate_plays())
    metric = wt.metrics.XAUC()
    for indices in np.array_split(np.arange(len(watch_time)), 50):
        metric.update_state(watch_time[indices], duration[indices])
    assert float(metric.result()) == float(wt.metrics.XAUC()(watch_time, duration))
    assert float(metric.result()) == pytest.approx(wt.metrics.xauc(watch_time, duration), abs=1e-3)


def test_streaming_xauc_resolves_close_ranks():
    watch_time = simulate_plays()[1]
    rank = 0.6 + 0.2 * (
        watch_time.argsort().argsort() / len(watch_time) + np.random.default_rng(0).uniform(-1, 1, len(watch_time))
    )
    assert float(wt.metrics.XAUC()(watch_time, rank)) == pytest.approx(wt.metrics.xauc(watch_time, rank), abs=1e-3)


def test_a_weight_equals_repeating_the_row():
    (features, watch_time), repeat_counts = build_batch(30), np.arange(30) % 3
    for weighted, repeated in zip(create_metrics(), create_metrics(), strict=True):
        actual = weighted(watch_time, features["duration"], sample_weight=repeat_counts)
        assert float(actual) == pytest.approx(
            float(repeated(watch_time.repeat(repeat_counts), features["duration"].repeat(repeat_counts)))
        )


def test_each_metric_reads_the_output_of_its_role():
    head, (features, watch_time) = build_random_head("emd"), build_batch(2000)
    outputs = {name: values.numpy() for name, values in head.decode(call_head(head, features)).items()}
    mae, rmse, ratio, xauc = (float(metric(watch_time, call_head(head, features))) for metric in create_metrics())
    assert mae == pytest.approx(abs(outputs["median_seconds"] - watch_time).mean(), rel=1e-5)
    assert rmse == pytest.approx(((outputs["seconds"] - watch_time) ** 2).mean() ** 0.5, rel=1e-5)
    assert ratio == pytest.approx(outputs["seconds"].sum() / watch_time.sum(), rel=1e-5)
    assert xauc == pytest.approx(wt.metrics.xauc(watch_time, outputs["percentile"]), abs=1e-3)


def test_a_reset_metric_equals_a_new_one():
    for used, fresh in zip(create_metrics(), create_metrics(), strict=True):
        used.update_state([9.0, 1.0], [1.0, 50.0])
        used.reset_state()
        assert float(used([1.0, 5.0], [2.0, 3.0])) == float(fresh([1.0, 5.0], [2.0, 3.0]))


def test_totals_stay_exact_above_the_float32_integer_range():
    metric = wt.metrics.MAE()
    metric.update_state([0.0], [0.0], sample_weight=[2.0**24])
    for _ in range(64):
        metric.update_state([2.0**24], [0.0])
    assert float(metric.result()) == pytest.approx(64 * 2**24 / (2**24 + 64), rel=2e-7)


def test_a_nan_prediction_makes_the_result_nan():
    assert all(np.isnan(metric(tf.constant([1.0, 5.0]), tf.constant([np.nan, 3.0]))) for metric in create_metrics())
