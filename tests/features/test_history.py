"""The `History` layer."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime.features import History, history


def adapt_history(ids, values, **keywords):
    layer = History()
    layer.adapt(ids, values, **keywords)
    return layer


def compute_statistics(layer, ids, **keywords):
    return layer(ids if isinstance(ids, tf.RaggedTensor) else tf.constant(ids), new_rows=True, **keywords).numpy()


def test_statistics_are_a_rate_and_a_shrunk_mean_averaged_over_a_list():
    layer = adapt_history(["a", "a", "b"], [1.0, 3.0, -2.0], days=1)
    layer.update(["a"], [5.0], days=1)
    a = [np.log(1 + 3 * 7 / 2) / 3, 1.2 * 9 / 23]
    b = [np.log(1 + 7 / 2) / 3, 1.2 * -2 / 21]
    np.testing.assert_allclose(compute_statistics(layer, ["a", "b", "new", ""]), [a, b, [0, 0], [0, 0]], rtol=1e-5)
    np.testing.assert_allclose(compute_statistics(layer, [["a", "b", ""]]), [np.mean([a, b], axis=0)], rtol=1e-5)


def test_estimated_days_ignore_plays_of_unseen_ids():
    layer = adapt_history([1, 1, 2], np.zeros(3))
    layer.update([1, 1, 2, *[9] * 50], np.zeros(53))
    np.testing.assert_allclose(compute_statistics(layer, [1, 2])[:, 0], np.log1p([2, 1]) / 3, rtol=1e-5)


def test_padding_does_not_dilute_a_list():
    layer = adapt_history([[7, 0]] * 20, [1.0] * 20, mask=[[True, False]] * 20)
    assert compute_statistics(layer, [0]).tolist() == [[0, 0]]
    padded = compute_statistics(layer, [[7, 0, 0]], mask=tf.constant([[True, False, False]]))
    np.testing.assert_allclose(
        [padded[0, 1], *compute_statistics(layer, tf.ragged.constant([[7], [7, 7]]))[:, 1]], 0.6, rtol=1e-5
    )


def test_missing_value_is_dropped():
    layer = adapt_history([7] * 20, [1.0] * 20)
    layer.update([7, 7], [np.nan, np.inf], days=0)
    np.testing.assert_allclose(compute_statistics(layer, [7]), [[np.log(21) / 3, 0.6]], rtol=1e-5)
    layer = History(optional=1)
    layer.adapt([7] * 40, [[1.0, 1.0]] * 20 + [[1.0, np.nan]] * 20)
    np.testing.assert_allclose(compute_statistics(layer, [7])[0, 1:], [1.2 * 40 / 60, 1.2 * 20 / 40], rtol=1e-5)


def test_call_is_rejected_without_online_history_access():
    layer, ids = adapt_history([7] * 20, [1.0] * 20), tf.constant([7])
    for leaking_call in (
        lambda: layer(ids),
        lambda: layer(ids, training=False),
        lambda: tf.data.Dataset.range(3).batch(3).map(layer),
    ):
        with pytest.raises(ValueError, match="new_rows=True"):
            leaking_call()
    assert wt.decoded(lambda rows: layer(rows["id"]))({"id": ids})["output"].numpy()[0, 1] == pytest.approx(0.6)


def test_full_history_evicts_the_rarest_keys_and_keeps_a_recurring_one(monkeypatch):
    monkeypatch.setattr(history, "MIN_KEY_CAPACITY", 400)
    monkeypatch.setattr(history, "MAX_KEYS", 400)
    layer = adapt_history(np.tile(np.arange(400), 3), np.ones(1200))
    for day in range(1, 30):
        layer.update([-5, *range(1000 * day, 1000 * day + 40)], np.ones(41))
        assert layer.index.size() <= 600
    actual = layer.lookup_play_counts(tf.constant([[-5, 1000, *range(400)]])).numpy()[0]
    assert actual[:2].tolist() == [29, 0]
    assert (actual[2:] == 3).sum() == 399
