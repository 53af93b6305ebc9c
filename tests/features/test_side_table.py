"""The `SideTable` layer."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime.features import SideTable


def test_update_rejects_values_that_the_column_dtype_cannot_hold():
    table = SideTable()
    table.adapt([1], {"rate": np.int64([0]), "music": np.int32([10]), "size": np.float32([1])})
    valid_columns = {"rate": [1.0], "music": [11], "size": [0.1]}
    for invalid_columns in (
        {"rate": [0.9]},
        {"rate": [np.nan]},
        {"music": [9155697141]},
        {"size": [2**24 + 1]},
        {"size": [1e300]},
    ):
        with pytest.raises(wt.InputError, match="cannot keep"):
            table.update([2], valid_columns | invalid_columns)
    table.update([2], valid_columns)
    assert {name: x.numpy().tolist() for name, x in table(tf.constant([1, 2])).items()} == {
        "rate": [0, 1],
        "music": [10, 11],
        "size": [1, pytest.approx(0.1)],
    }
