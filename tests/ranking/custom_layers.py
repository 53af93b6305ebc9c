"""A user's module of custom layers, which are not registered with Keras."""

import tensorflow as tf


class Gated(tf.keras.layers.Layer):
    def __init__(self, units, **options):
        super().__init__(**options)
        self.units = units
        self.value = tf.keras.layers.Dense(units)
        self.gate = tf.keras.layers.Dense(units, "sigmoid")

    def call(self, features):
        return self.value(features) * self.gate(features)

    def get_config(self):
        return {**super().get_config(), "units": self.units}
