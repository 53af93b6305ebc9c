"""`Rerank`, against the same rules in plain Python."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import convert_to_tensors
from tfwatchtime.table.reference_curve import compute_reference_watch_time

MISSING = -(2**63)
RNG = np.random.default_rng(0)
ITEMS = RNG.integers(0, 25, (40, 20))
LISTS = {
    "items": ITEMS,
    "scores": RNG.integers(0, 12, ITEMS.shape).astype("float32"),
    "author": np.where(ITEMS < 3, MISSING, ITEMS % 6),
    "tag": np.stack([ITEMS % 4, np.where(ITEMS % 3, MISSING, 7)], axis=2).astype(str),
    "is_new": ITEMS % 10 == 0,
    "mask": RNG.random(ITEMS.shape) < 0.9,
    "exclude": RNG.integers(0, 25, (40, 3)),
}
LISTS["tag"][LISTS["tag"] == str(MISSING)] = ""


def select_reference_positions(row, top, max_per, new_share):
    order = sorted(range(20), key=lambda i: -row["scores"][i])
    selected, value_counts = [], collections.Counter()

    def list_limited_values(i):
        limited = [(name, value) for name in max_per for value in np.ravel(row[name][i]) if value not in (MISSING, "")]
        return [("items", row["items"][i]), *limited]

    for candidates, slot_count in ([i for i in order if row["is_new"][i]], math.ceil(new_share * top)), (order, top):
        for i in candidates:
            is_within_limits = all(value_counts[value] < max_per.get(value[0], 1) for value in list_limited_values(i))
            if (
                len(selected) < slot_count
                and is_within_limits
                and row["mask"][i]
                and row["items"][i] not in row["exclude"]
            ):
                selected.append(i)
                value_counts.update(list_limited_values(i))
    return sorted(selected, key=lambda i: -row["scores"][i])


@pytest.mark.parametrize(
    ("top", "max_per", "new_share"),
    [(5, {}, 0), (8, {"author": 1}, 0.25), (6, {"author": 2, "tag": 2}, 0.1), (30, {}, 1)],
)
def test_rerank_matches_the_reference_eagerly_and_in_a_graph(top, max_per, new_share):
    layer = wt.layers.Rerank.from_config(wt.layers.Rerank(top, max_per, new_share).get_config())
    expected = [
        select_reference_positions({name: x[row] for name, x in LISTS.items()}, top, max_per, new_share)
        for row in range(40)
    ]
    for call in (layer, tf.function(layer)):
        result = {name: values.numpy() for name, values in call(convert_to_tensors(LISTS)).items()}
        assert result["positions"].tolist() == [positions + [-1] * (top - len(positions)) for positions in expected]
        assert result["lengths"].tolist() == list(map(len, expected))
        items = np.take_along_axis(ITEMS, result["positions"], axis=1)
        np.testing.assert_array_equal(result["items"], np.where(result["positions"] >= 0, items, MISSING))


def test_rerank_accepts_empty_lists_and_non_finite_scores():
    rerank = wt.layers.Rerank(3)
    empty_result = rerank({"items": tf.zeros([2, 0], tf.int64), "scores": tf.zeros([2, 0])})
    assert empty_result["lengths"].numpy().tolist() == [0, 0]
    result = rerank({"items": tf.constant([["a", "b", "c"]]), "scores": tf.constant([[-np.inf, np.nan, np.inf]])})
    assert result["items"].numpy().tolist() == [[b"c", b"a", b""]]


def test_a_new_share_above_1_is_rejected():
    with pytest.raises(wt.InputError, match="new_share= must be from 0 to 1"):
        wt.layers.Rerank(new_share=10)


def test_the_reference_watch_time_follows_a_power_of_the_length_beyond_the_last_edge_too():
    duration = np.exp(RNG.uniform(1, 6, 50_000))
    table = wt.Table.fit(duration, 2 * duration**0.6)
    lengths = np.float32([3, 10, 55, 300, 400])
    np.testing.assert_allclose(compute_reference_watch_time(table, lengths), 2 * lengths**0.6, rtol=0.03)
