"""The default item-to-item model as a Keras layer, and the crosses of features that any such model reads."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime._keras.shapes import disable_autograph

#: The share of the negatives that training keeps.
NEGATIVE_SAMPLING_RATE = 0.15
#: Two column indices, among the base features and the earlier crosses, and whether to divide instead of multiply.
FeatureCross = tuple[int, int, bool]


def append_feature_crosses(features: tf.Tensor | np.ndarray, crosses: Sequence[FeatureCross]) -> tf.Tensor:
    """Returns `features`, followed by a column for each of `crosses`. A quotient by 0 is 0."""
    base_features = tf.convert_to_tensor(features)
    base_width = base_features.shape[1]
    cross_columns: list[tf.Tensor] = []

    def select_column(index: int) -> tf.Tensor:
        return base_features[:, index : index + 1] if index < base_width else cross_columns[index - base_width]

    for first_index, second_index, divide in crosses:
        first = select_column(first_index)
        second = select_column(second_index)
        values = first / tf.where(second > 1e-9, second, np.inf) if divide else first * second
        cross_columns.append(tf.minimum(values, 1e18))
    return tf.concat([base_features, *cross_columns], axis=1)


def build_probability_function(
    scorer: Callable[[tf.Tensor], Any], crosses: Sequence[FeatureCross]
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a function from base features to each row's probability of being the next click.

    It corrects the log odds of `scorer` for the sampling of negatives in training.
    """

    def predict_probabilities(features: tf.Tensor) -> tf.Tensor:
        logits = scorer(append_feature_crosses(features, crosses))
        return tf.sigmoid(logits + math.log(NEGATIVE_SAMPLING_RATE))

    return predict_probabilities


class PairNetwork(ExactLayer):
    """Maps `[N, width]` features, through `standardize_features` and two hidden layers, to `[N]` log odds."""

    def __init__(self, width: int, seed: int = 0) -> None:
        super().__init__(name="network")
        self.unit = self.add_fixed_weight("unit", np.ones(width, np.float32))
        self.mean = self.add_fixed_weight("mean", np.ones(width, np.float32))
        self.spread = self.add_fixed_weight("spread", np.ones(width, np.float32))
        layers = []
        for layer_number, (units, activation) in enumerate([(64, "relu"), (32, "relu"), (1, None)], 1):
            initializer = tf.keras.initializers.GlorotUniform(3 * seed + layer_number)
            layers.append(tf.keras.layers.Dense(units, activation, kernel_initializer=initializer, dtype="float32"))
        self.dense = tf.keras.Sequential(layers)
        self(tf.ones([1, width]))

    def get_named_weights(self) -> dict[str, tf.Variable]:
        """Returns the weights, by their names in a candidate model's file."""
        scaling_weights = {"unit": self.unit, "mean": self.mean, "spread": self.spread}
        return scaling_weights | {f"weight_{index}": weight for index, weight in enumerate(self.dense.weights)}

    def standardize_features(self, features: tf.Tensor) -> tf.Tensor:
        """Returns `(asinh(features / unit) - mean) / spread`, by a logarithm: TensorFlow does not vectorise `asinh`."""
        ratios = tf.convert_to_tensor(features) / self.unit
        return (tf.math.log(ratios + tf.sqrt(tf.minimum(ratios, 1e18) ** 2 + 1)) - self.mean) / self.spread

    @disable_autograph
    def call(self, features: tf.Tensor) -> tf.Tensor:
        return self.dense(self.standardize_features(features))[:, 0]
