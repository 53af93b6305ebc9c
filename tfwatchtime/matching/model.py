"""The matching network, and the ensemble of them that is exported."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras import hashing, shapes
from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime.matching import layers
from tfwatchtime.matching.trees import Trees, compute_tree_features
from tfwatchtime.matching.word_keys import compute_word_keys
from tfwatchtime.matching.word_model import WordModel

FUSION_NAMES = ("concatenation", "kronecker", "self-attention")


@register_serializable
class MatchNetwork(ExactLayer):
    """Maps `(tokens, regions)` to `[B]` logits of a match.

    `tokens` is `[B, words, 2]` rows of the embedding, 0 for none. `regions` is `[B, N, width]`, and a vector
    of zeros is padding.

    Args:
        vocabulary: the number of tokens.
        width: the width of a region's vector.
        units: the width of the space that words and regions share.
        attention: False uses the means of the words and of the regions instead.
        fusions: some of `FUSION_NAMES`. With none, the logit is a weighted dot product: a two-tower model.
    """

    def __init__(
        self,
        vocabulary: int,
        width: int,
        units: int = 96,
        attention: bool = True,
        fusions: Sequence[str] = FUSION_NAMES,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._config = {
            "vocabulary": vocabulary,
            "width": width,
            "units": units,
            "attention": attention,
            "fusions": list(fusions),
        }
        self.embeddings = self.add_weight(name="embeddings", shape=(vocabulary + 1, units), initializer="random_normal")
        self.word_gate = layers.GatedProjection(units)
        self.region_gate = layers.GatedProjection(units)
        self.attention = layers.TwoWayAttention() if attention else None
        self.concatenation = layers.ConcatenationFusion() if "concatenation" in fusions else None
        self.kronecker = layers.KroneckerFusion(8) if "kronecker" in fusions else None
        self.self_attention = layers.SelfAttentionFusion(16) if "self-attention" in fusions else None
        self.hidden = tf.keras.layers.Dense(64, "relu", dtype="float32") if fusions else None
        self.out = tf.keras.layers.Dense(1, dtype="float32")
        self.call((tf.ones([1, 1, 2], tf.int32), tf.ones([1, 1, width])))
        self.built = True

    @shapes.disable_autograph
    def call(self, inputs: Any) -> tf.Tensor:
        tokens, regions = inputs
        word_mask = tf.reduce_any(tokens > 0, axis=2)
        region_mask = tf.reduce_any(regions != 0, axis=2)
        vectors = tf.gather(tf.convert_to_tensor(self.embeddings), tokens) * tf.cast(tokens > 0, tf.float32)[..., None]
        words = self.word_gate(tf.reduce_sum(vectors, axis=2))
        regions = self.region_gate(regions)
        pooled = [layers.compute_masked_mean(words, word_mask), layers.compute_masked_mean(regions, region_mask)]
        if self.attention:
            pooled = list(self.attention((words, word_mask, regions, region_mask)))
            products = pooled[0] + pooled[1]  # Attention has already multiplied words by regions.
        else:
            products = pooled[0] * pooled[1]
        similarity = tf.reduce_sum(products, axis=1, keepdims=True)
        fused = [fusion(pooled) for fusion in (self.concatenation, self.kronecker, self.self_attention) if fusion]
        hidden = self.hidden(tf.concat(fused, axis=1)) if self.hidden else similarity
        return (similarity + self.out(hidden))[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._config}


@register_serializable
class MatchModel(tf.keras.Model):
    """Maps `query` (`[B]` text) and `regions` (`[B, N, width]`) to `score`, the probability of a match.

    Args:
        network: the arguments of `MatchNetwork`.
        members: how many fine-tuned networks to average.
        stems: the number of stems in the word model.
        blend: the logit's weights on the networks' mean logit and on the word model's sum, and its offset.
        trees: the arguments of `Trees`, which read as many pre-trained networks; or None.
    """

    def __init__(
        self,
        network: dict[str, Any],
        members: int,
        stems: int,
        blend: Sequence[float],
        trees: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**{**options, "dtype": "float32", "autocast": False})
        self.reader = Reader(network["vocabulary"], network["width"])
        self.networks = [MatchNetwork(**network) for _ in range(members * (2 if trees else 1))]
        self.words = WordModel(network["vocabulary"], network["width"], stems)
        self._blend = tuple(blend)
        self.trees = Trees(**trees) if trees else None
        self.members = members
        self.built = True

    @shapes.disable_autograph
    def call(self, features: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        inputs = self.reader.tokenize_queries(features["query"]), self.reader.standardize_regions(features["regions"])
        logit = tf.reduce_mean([network(inputs) for network in self.networks[: self.members]], axis=0)
        score = tf.sigmoid(self._blend[0] * logit + self._blend[1] * self.words(inputs) + self._blend[2])
        if self.trees:
            tree_score = self.trees(compute_tree_features(self.networks[self.members :], *inputs))
            score += self.trees.share * (tree_score - score)
        return {"score": score}

    def get_config(self) -> dict[str, Any]:
        network = {
            name: value for name, value in self.networks[0].get_config().items() if name not in ("name", "dtype")
        }
        trees = self.trees.get_constructor_arguments() if self.trees else None
        sizes = {"network": network, "members": self.members, "stems": self.words.stems}
        return {**sizes, "blend": list(self._blend), "trees": trees, "name": self.name}


class Reader(ExactLayer):
    """Preprocesses queries and regions.

    Attributes:
        known: the vocabulary's sorted keys.
        mean, spread: the offset and the scale that standardise a region's vector.
    """

    def __init__(self, vocabulary: int, width: int, **options: Any) -> None:
        super().__init__(**options)
        self.known = self.add_fixed_weight("known", np.zeros(vocabulary, np.int64))
        self.mean = self.add_fixed_weight("mean", np.zeros(width, np.float32))
        self.spread = self.add_fixed_weight("spread", np.ones(width, np.float32))
        self.built = True

    def tokenize_queries(self, queries: tf.Tensor) -> tf.Tensor:
        """Returns `[B, words, 2]` tokens, with at least one word. A word outside the vocabulary becomes padding."""
        tokens = hashing.lookup_sorted_keys(self.known, compute_word_keys(tf.reshape(queries, [-1])))
        return tf.pad(tokens, [[0, 0], [0, 1], [0, 0]])

    def standardize_regions(self, regions: tf.Tensor) -> tf.Tensor:
        """Returns the standardised vectors. Padding stays 0."""
        regions = tf.cast(regions, tf.float32)
        return tf.where(tf.reduce_any(regions != 0, axis=2, keepdims=True), (regions - self.mean) / self.spread, 0.0)
