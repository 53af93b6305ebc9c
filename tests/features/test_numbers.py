"""The layers of numbers and vectors."""

import numpy as np

from tfwatchtime.features import Vectors


def test_vectors_keep_their_angles_and_a_missing_one_is_zero():
    inputs = np.random.default_rng(0).normal(5, [1, 2, 3], (500, 3)).astype("float32")
    vectors = Vectors()
    vectors.adapt(inputs)
    actual, centred = vectors(inputs).numpy(), inputs - inputs.mean(axis=0)
    np.testing.assert_allclose(actual @ actual.T, centred @ centred.T / np.mean(centred**2), atol=1e-3)
    assert not vectors(np.float32([[1, np.nan, 1]])).numpy().any()
