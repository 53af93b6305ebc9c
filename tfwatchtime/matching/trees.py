"""The tree model: LightGBM on pre-trained networks' outputs, evaluated in TensorFlow so that it can be exported."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime._utils.extras import import_lightgbm

_TREE_DEPTH = 3
_INNER_NODE_COUNT = 2**_TREE_DEPTH - 1
_MAX_SCORED_WORDS = 6


def compute_tree_features(
    networks: Sequence[Callable[..., tf.Tensor]], tokens: tf.Tensor, regions: tf.Tensor
) -> tf.Tensor:
    """Returns `[B, 5]` features of the networks' mean logit.

    They are its value for the query; its minimum, mean and maximum over single words; and the number of words.
    """

    def compute_mean_logit(query_tokens: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean([network((query_tokens, regions)) for network in networks], axis=0)

    padded_tokens = tf.pad(tokens, [[0, 0], [0, _MAX_SCORED_WORDS], [0, 0]])
    is_token = tf.reduce_any(padded_tokens > 0, axis=2)
    first_word_indices = tf.argsort(tf.cast(~is_token, tf.int32), stable=True)[:, :_MAX_SCORED_WORDS]
    words = tf.gather(padded_tokens, first_word_indices, batch_dims=1)
    is_word = tf.gather(is_token, first_word_indices, batch_dims=1)
    word_logits = tf.stack([compute_mean_logit(words[:, i : i + 1]) for i in range(_MAX_SCORED_WORDS)], axis=1)
    word_count = tf.reduce_sum(tf.cast(is_word, tf.float32), axis=1)
    mean_logit = tf.math.divide_no_nan(tf.reduce_sum(tf.where(is_word, word_logits, 0.0), axis=1), word_count)
    word_logits = tf.where(is_word, word_logits, mean_logit[:, None])
    min_logit = tf.reduce_min(word_logits, axis=1)
    max_logit = tf.reduce_max(word_logits, axis=1)
    return tf.stack([compute_mean_logit(tokens), min_logit, mean_logit, max_logit, word_count], axis=1)


def fit_booster(features: np.ndarray, relevant: np.ndarray, seed: int) -> Any:
    """Returns a LightGBM booster whose prediction never falls as a logit rises."""
    parameters = {
        "objective": "binary",
        "max_depth": _TREE_DEPTH,
        "learning_rate": 0.08,
        "monotone_constraints": [1, 1, 1, 1, 0],
        "seed": seed,
        "verbose": -1,
    }
    lightgbm = import_lightgbm()
    return lightgbm.train(parameters, lightgbm.Dataset(features, relevant), num_boost_round=80)


def convert_booster_to_arrays(booster: Any) -> dict[str, list[Any]]:
    """Returns the trees as complete binary trees, in breadth-first order. A shallow leaf is repeated below itself."""
    arrays: dict[str, list[Any]] = {"columns": [], "thresholds": [], "leaves": []}
    for tree in booster.dump_model()["tree_info"]:
        nodes = [tree["tree_structure"]]
        for i in range(_INNER_NODE_COUNT):
            nodes += [nodes[i].get("left_child", nodes[i]), nodes[i].get("right_child", nodes[i])]
        inner_nodes = nodes[:_INNER_NODE_COUNT]
        leaves = nodes[_INNER_NODE_COUNT:]
        arrays["columns"].append([node.get("split_feature", 0) for node in inner_nodes])
        arrays["thresholds"].append([node.get("threshold", 0.0) for node in inner_nodes])
        arrays["leaves"].append([node["leaf_value"] for node in leaves])
    return arrays


class Trees(ExactLayer):
    """Maps `[B, features]` to `[B]` probabilities.

    Args:
        columns, thresholds, leaves: the result of `convert_booster_to_arrays`.
        share: the trees' weight in the blend.
    """

    def __init__(
        self, columns: ArrayLike, thresholds: ArrayLike, leaves: ArrayLike, share: float, **options: Any
    ) -> None:
        super().__init__(**options)
        self._columns = np.array(columns, "int32")
        self._thresholds = np.array(thresholds, float)
        self._leaves = np.array(leaves)
        self.share = share
        self.built = True

    @shapes.disable_autograph
    def call(self, features: tf.Tensor) -> tf.Tensor:
        goes_right = tf.cast(
            tf.gather(tf.cast(features, tf.float64), self._columns, axis=1) > self._thresholds, tf.int32
        )
        node = tf.zeros_like(goes_right[..., 0])
        for _ in range(_TREE_DEPTH):
            node = 2 * node + 1 + tf.gather(goes_right, node, batch_dims=2)
        leaf = node - _INNER_NODE_COUNT + np.arange(len(self._leaves)) * 2**_TREE_DEPTH
        return tf.sigmoid(tf.reduce_sum(tf.gather(self._leaves.astype(np.float32).reshape(-1), leaf), axis=1))

    def get_constructor_arguments(self) -> dict[str, Any]:
        """Returns the arguments that rebuild this layer."""
        arrays = {"columns": self._columns, "thresholds": self._thresholds, "leaves": self._leaves}
        return {**{name: array.tolist() for name, array in arrays.items()}, "share": self.share}
