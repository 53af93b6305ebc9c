"""Saving and loading the layers' state."""

import numpy as np
import tensorflow as tf

from tfwatchtime.features import SideTable, Vocabulary


def test_state_layers_reload_from_a_keras_file(tmp_path):
    vocabulary = Vocabulary()
    vocabulary.adapt([5, 6, 6])
    table = SideTable()
    table.adapt([5, 6], {"age": np.float32([30, 40])})
    ids = tf.keras.Input((), dtype="int64")
    tf.keras.Model(ids, [vocabulary(ids), table(ids)["age"]]).save(tmp_path / "m.keras")
    actual = tf.keras.models.load_model(tmp_path / "m.keras")(tf.constant([5, 6, 7], tf.int64))
    assert [x.numpy().tolist() for x in actual] == [[2, 1, 0], [30, 40, 0]]
