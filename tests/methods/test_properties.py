"""Round trips and monotonicity, on tables and times that Hypothesis draws."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfwatchtime as wt

times = st.one_of(st.sampled_from([0, 1, 2, 30]), st.integers(0, 10**7).map(lambda ms: ms / 1000))
logs = st.lists(times, min_size=1, max_size=80).map(lambda values: np.sort(np.float32(values)))
bins = st.integers(2, 12)


def compute_labels(method, t, bin_count):
    duration = np.full(len(t), 20, "float32")
    table = wt.Table.fit(duration, t, bins=bin_count)
    return (
        table,
        tf.constant(duration),
        wt.layers.Labels(method, table)((tf.constant(duration), tf.constant(t))).numpy(),
    )


@pytest.mark.parametrize("method", ["emd", "distill-softmax", "cread"])
@given(logs, bins)
def test_perfect_logits_decode_to_the_bins_mean_and_preserve_the_total(method, t, bin_count):
    table, duration, labels = compute_labels(method, t, bin_count)
    logits = 60 * labels - 30 if method == "cread" else np.log(labels + 1e-20)
    seconds = wt.layers.Decode(method, table)((duration, tf.constant(logits)))["seconds"].numpy()
    bin_index = (table.watch_edges[0, 1:] < t[:, None]).sum(axis=1)
    np.testing.assert_allclose(seconds, table.bin_means[0, bin_index], rtol=1e-3, atol=1e-3)
    assert seconds.sum() == pytest.approx(t.sum(), rel=1e-3, abs=1e-3)


@given(logs, bins)
def test_a_rank_rises_with_time(t, bin_count):
    ranks = compute_labels("duration-quantile", t, bin_count)[2][:, 0]
    assert (np.diff(ranks) >= -1e-6).all()
    assert ranks[0] >= 0
    assert ranks[-1] <= 1


@given(st.integers(0, 1000), bins)
def test_a_rank_decodes_to_its_time(seed, bin_count):
    t = np.random.default_rng(seed).uniform(1, 50, 200).astype("float32")
    table, duration, ranks = compute_labels("duration-quantile", t, bin_count)
    decoded = wt.layers.Decode("duration-quantile", table)((duration, tf.constant(np.log(ranks / (1 - ranks)))))
    np.testing.assert_allclose(decoded["typical_seconds"], t, rtol=2e-3)


@given(logs, bins)
def test_moving_probability_to_later_bins_lowers_no_output(t, bin_count):
    table = compute_labels("emd", t, bin_count)[0]
    logits = np.float32(np.linspace(-2, 2, 9)[:, None] * np.arange(bin_count))
    decode = wt.layers.Decode("emd", table, quantiles=[0.9], beyond=[1.5], completion=True)
    for name, values in decode((tf.fill([9], 20.0), tf.constant(logits))).items():
        assert (np.diff(values) >= -1e-4 * np.max(values)).all(), name


@given(st.integers(0, 1000), st.integers(1, 3000))
def test_calibration_never_falls_and_restores_the_total(seed, rows):
    rng = np.random.default_rng(seed)
    score, t = np.sort(rng.lognormal(0, 1, rows)), rng.exponential(10, rows)
    layer = wt.layers.Calibration()
    layer.adapt(np.ones(rows), score, t)
    seconds = layer((tf.ones([rows]), tf.constant(score, tf.float32))).numpy()
    assert (np.diff(seconds) >= -1e-4).all()
    assert seconds.sum() == pytest.approx(t.sum(), rel=1e-3)
