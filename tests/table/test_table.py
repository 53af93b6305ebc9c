import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import rankdata

import tfwatchtime as wt
from tests.support import fit_table, simulate_plays
from tfwatchtime.table import DurationSummary, WatchSummary, edges
from tfwatchtime.table.bin_lookup import compute_bin_statistics


def test_counts_and_means_are_those_of_right_closed_bins():
    duration, watch_time = simulate_plays()
    bucket = np.where(duration > 0, np.digitize(duration, fit_table().duration_edges) - 1, 4)
    for bucket_index, row in enumerate(fit_table().watch_edges):
        bin_indices = np.digitize(watch_time[bucket == bucket_index], row[1:], right=True)
        counts = np.bincount(bin_indices, minlength=12)
        np.testing.assert_array_equal(fit_table().counts[bucket_index], counts)
        np.testing.assert_allclose(
            fit_table().bin_means[bucket_index] * counts,
            np.bincount(bin_indices, watch_time[bucket == bucket_index], 12),
            rtol=1e-5,
        )


def test_edges_are_within_two_thousandths_in_rank():
    watch_time = np.random.default_rng(0).lognormal(2, 1.2, 200_000).astype("float32")
    fitted = wt.Table.fit(np.full(len(watch_time), 30.0), watch_time)
    ranks = np.searchsorted(np.sort(watch_time), fitted.watch_edges[0, 2:], side="right") / len(watch_time)
    np.testing.assert_allclose(ranks, np.arange(1, 49) / 49, atol=0.002)


@pytest.mark.parametrize("batch_size", [None, 700])
def test_a_dataset_gives_the_table_of_its_arrays(batch_size):
    dataset = tf.data.Dataset.from_tensor_slices(simulate_plays())
    assert (
        wt.Table.fit(dataset.batch(batch_size) if batch_size else dataset, duration_buckets=4, bins=12) == fit_table()
    )


def test_summaries_of_shards_merge_to_one_pass():
    first, second = (tuple(column[part] for column in simulate_plays()) for part in (slice(1234), slice(1234, None)))
    buckets = (DurationSummary(*first) + DurationSummary(*second)).edges(4)
    merged = WatchSummary(*first, duration_edges=buckets) + WatchSummary(*second, duration_edges=buckets)
    assert wt.Table.from_summary(merged, bins=12) == fit_table()


def test_zero_has_a_separate_bin():
    fitted = wt.Table.fit([10] * 10, [0] * 8 + [1, 2])
    assert fitted.counts[0, 0] == 8
    assert fitted.bin_means[0, 0] == 0
    assert (fitted.counts * fitted.bin_means).sum() == 3
    assert all(np.isfinite(values).all() for values in compute_bin_statistics(fitted).values())


def test_unknown_durations_have_a_separate_uncapped_bucket():
    fitted = wt.Table.fit([10, 10, 0, -1, np.nan], [5, 100, 70, 80, 90], max_ratio=3)
    assert (fitted.counts * fitted.bin_means).sum(axis=1).tolist() == [5 + 30, 70 + 80 + 90]


def test_small_buckets_are_merged():
    duration = np.repeat([10.0, 20.0, 500.0], [600, 600, 5])
    assert wt.Table.fit(duration, duration / 2).duration_edges.tolist() == [0, 20]


def test_equal_width_edges_ignore_an_outlier():
    watch_time = np.append(np.linspace(0.01, 100, 9999), 1e6)
    fitted = wt.Table.fit(np.ones(len(watch_time)), watch_time, bins=5, edges="equal-width")
    np.testing.assert_allclose(fitted.watch_edges[0], [0, 0, 25, 50, 75], rtol=0.003)


@pytest.mark.parametrize(("beta", "alpha"), [(50, 1.43), (100, 2.26), (200, 2.94)])
def test_best_alpha_of_a_truncated_exponential_increases_with_beta(beta, alpha):
    watch_time = np.linspace(0, 1, 200_001)
    assert edges.select_best_alpha(watch_time, np.exp(-5 * watch_time), 10, beta) == pytest.approx(alpha, abs=0.03)


def test_a_large_beta_moves_edges_into_the_tail():
    adaptive = wt.Table.fit(*simulate_plays(), duration_buckets=4, bins=12, edges="error-adaptive", beta=200)
    assert (adaptive.watch_edges[:, -1] > fit_table().watch_edges[:, -1]).all()


@pytest.mark.parametrize("invalid_watch_time", [-1, np.nan, np.inf])
def test_an_invalid_watch_time_is_rejected(invalid_watch_time):
    with pytest.raises(wt.InputError, match="finite and not negative"):
        wt.Table.fit([10, 10], [1, invalid_watch_time])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"bins": 1025}, "2 to 1024"), ({"duration_buckets": 257}, "1 to 256"), ({"max_ratio": 0}, "positive")],
)
def test_an_option_out_of_range_is_rejected(options, message):
    with pytest.raises(wt.InputError, match=message):
        wt.Table.fit(*simulate_plays(), **options)


def test_iterators_dict_batches_and_empty_data_are_rejected():
    with pytest.raises(wt.InputError, match="twice"):
        wt.Table.fit(iter([simulate_plays()]))
    with pytest.raises(wt.InputError, match="a dict"):
        wt.Table.fit(tf.data.Dataset.from_tensors({"watch": [1.0], "duration": [2.0]}))
    with pytest.raises(wt.InputError, match="no rows"):
        wt.Table.fit([], [])


def test_a_table_is_an_immutable_value():
    assert wt.Table(**json.loads(json.dumps(fit_table().get_config()))) == fit_table()
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit_table().max_ratio = 2
    with pytest.raises(ValueError, match="read-only"):
        fit_table().watch_edges[0, 1] = 1


def test_edges_alone_serve_published_methods_and_can_learn_the_rest():
    edges_only = wt.Table(fit_table().duration_edges, fit_table().watch_edges)
    assert wt.layers.Decode(wt.methods.EMD(as_published=True), edges_only).table == edges_only
    with pytest.raises(ValueError, match=r"table.learn"):
        wt.layers.Decode("emd", edges_only)
    learned = edges_only.learn(*simulate_plays())
    np.testing.assert_array_equal(learned.counts, fit_table().counts)
    np.testing.assert_allclose(learned.bin_means, fit_table().bin_means, rtol=1e-6)


def test_a_mean_outside_its_bin_is_rejected():
    with pytest.raises(wt.InputError, match=r"bin_means\[0\]\[1\]"):
        wt.Table([0], [[0, 5, 9]], [[2, 3, 20]], [[1, 1, 1]])


def test_ranks_among_all_plays_are_the_mean_mid_ranks():
    duration, watch_time = simulate_plays()
    bucket = fit_table().bucket(duration)
    bin_indices = (fit_table().watch_edges[bucket, 1:] < watch_time[:, None]).sum(axis=1)
    mid_ranks = rankdata(watch_time) / len(watch_time)
    np.testing.assert_allclose(
        compute_bin_statistics(fit_table())["ranks"][0, :11],
        [mid_ranks[(bucket == 0) & (bin_indices == i)].mean() for i in range(11)],
        atol=0.006,
    )


def test_a_few_much_longer_videos_get_a_separate_bucket():
    durations = np.append(np.linspace(5, 200, 5000), [10_000] * 15)
    table = wt.Table.fit(durations, durations / 2, bins=4)
    assert len(table.duration_edges) == 10
    assert table.counts[9].sum() == 15
