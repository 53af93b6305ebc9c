"""On the simulator, whose truth is known, every method's `seconds` adds up."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import METHODS

pytestmark = pytest.mark.slow
ROWS = 200_000


@functools.cache
def simulate_splits():
    log = wt.data.simulate(2 * ROWS)
    return log[:ROWS], log[ROWS:], wt.Table.fit(log.duration[:ROWS], log.watch_time[:ROWS], bins=20)


def extract_features(rows):
    return {name: rows[name].to_numpy("float32") for name in ("duration", "user_id", "video_id")}


@pytest.mark.parametrize("name", METHODS)
def test_totals_are_within_3_percent_and_each_bucket_within_6(name):
    train, valid, table = simulate_splits()
    tf.keras.utils.set_random_seed(0)
    inputs = {column: tf.keras.Input((), name=column) for column in extract_features(train[:1])}
    hidden = tf.keras.layers.Add()([tf.keras.layers.Embedding(1500, 4)(inputs[key]) for key in ("user_id", "video_id")])
    head = wt.layers.Head(name, table)
    model = tf.keras.Model(inputs, head((inputs["duration"], hidden)))
    model.compile(tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.03, 150)), head.loss())
    model.fit(extract_features(train), train.watch_time.to_numpy(), batch_size=4000, epochs=3, verbose=0)
    output = model.predict(extract_features(valid), batch_size=20_000, verbose=0)
    if not head.method.is_mean:
        head.calibrate(output, valid.watch_time)
    seconds, bucket = head.decode(output)["seconds"].numpy(), table.bucket(valid.duration)
    assert seconds.sum() / valid.expected_seconds.sum() == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(np.bincount(bucket, seconds) / np.bincount(bucket, valid.expected_seconds), 1, atol=0.06)
    # The model has learnt from its features, so the totals are not just the table's.
    by_table = (np.bincount(bucket, valid.expected_seconds) / np.bincount(bucket))[bucket]
    assert np.corrcoef(seconds - by_table, valid.expected_seconds - by_table)[0, 1] > 0.5
