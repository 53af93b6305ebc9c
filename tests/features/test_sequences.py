"""The `Sequences` layer."""

import numpy as np
import pytest
import tensorflow as tf

from tfwatchtime.features import Sequences


def test_sequences_give_the_shares_of_the_row_and_of_the_candidate():
    sequences = Sequences()
    sequences.adapt(["1,2", "1,3"], ["1", "1"])
    actual = sequences((tf.constant([1, 9]), tf.constant(["[1, 2]", ""]), tf.constant(["1", ""]))).numpy()
    # Half of all watched videos are liked. Video 1 is in 2 of 2 cases and video 2 in 0 of 1, each beside 20 at a half.
    one, two = 12 / 22, 10 / 21
    expected_watched = [np.log(3) / 2 - 1, 2 / 7, 1 / 7, 0, 4 * (1 - one - two) / 7]
    np.testing.assert_allclose(actual[0, :5], expected_watched, atol=1e-6)
    np.testing.assert_allclose(actual[0, 10:12], [np.log(3) / 3, 2 * (one - 0.5) / 0.5], rtol=1e-5)
    np.testing.assert_allclose(actual[:, -2:], [[2 / 3**0.5, 2 / 2**0.5], [0, 0]], rtol=1e-5)


def test_long_sequence_keeps_its_last_1000_ids():
    sequences = Sequences()
    sequences.adapt(["1"])
    actual = sequences((tf.constant([199, 200, 1199]), tf.constant([",".join(map(str, range(1200)))] * 3))).numpy()
    assert list(actual[:, -1] > 0) == [False, True, True]
    assert actual[0, 0] == pytest.approx(np.log(1001) / 2 - 1)
