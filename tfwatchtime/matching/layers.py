"""The matching network's layers. A mask is `[B, N]`, true for the real vectors of a padded set."""

from typing import Any

import tensorflow as tf

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import ExactLayer, register_serializable


def compute_attention(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, mask: tf.Tensor | None = None
) -> tf.Tensor:
    """Returns scaled dot-product attention. The result is 0 for a row whose `mask` is all false."""
    scores = tf.matmul(queries, keys, transpose_b=True) * keys.shape[-1] ** -0.5
    if mask is None:
        return tf.nn.softmax(scores) @ values
    return tf.nn.softmax(tf.where(mask[:, None], scores, -1e9)) @ tf.where(mask[..., None], values, 0.0)


def compute_masked_mean(vectors: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns the `[B, D]` mean of the `[B, N, D]` `vectors` where `mask` is true."""
    count = tf.maximum(tf.reduce_sum(tf.cast(mask, tf.float32), axis=1, keepdims=True), 1.0)
    return tf.reduce_sum(tf.where(mask[..., None], vectors, 0.0), axis=1) / count


def _apply_kernel(x: tf.Tensor, kernel: tf.Variable) -> tf.Tensor:
    return tf.tensordot(x, tf.convert_to_tensor(kernel), 1)


class _Sized(ExactLayer):
    """The base of the layers whose only setting is `units`."""

    def __init__(self, units: int, **options: Any) -> None:
        super().__init__(**options)
        self.units = units

    def _add_kernel(self, name: str, input_width: int, output_width: int) -> tf.Variable:
        return self.add_weight(name=name, shape=(input_width, output_width), initializer="glorot_uniform")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}


@register_serializable
class GatedProjection(_Sized):
    """`h * sigmoid(h G + c)`, where `h = x W + b`. It takes `[..., D]` and gives `[..., units]`."""

    def build(self, input_shape: Any) -> None:
        self.kernel = self._add_kernel("kernel", input_shape[-1], self.units)
        self.gate = self._add_kernel("gate", self.units, self.units)
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")
        self.gate_bias = self.add_weight(name="gate_bias", shape=(self.units,), initializer="zeros")

    @shapes.disable_autograph
    def call(self, x: tf.Tensor) -> tf.Tensor:
        h = _apply_kernel(x, self.kernel) + self.bias
        return h * tf.sigmoid(_apply_kernel(h, self.gate) + self.gate_bias)


@register_serializable
class TwoWayAttention(ExactLayer):
    """Each word attends to the regions, and each region to the words.

    It takes `(words, word_mask, regions, region_mask)`, shaped `[B, W, D]`, `[B, W]`, `[B, N, D]` and `[B, N]`. A mask
    is false for padding. It gives two `[B, D]` vectors: the mean of each word times what it attended to, and the same
    for the regions.
    """

    @shapes.disable_autograph
    def call(self, inputs: Any) -> tuple[tf.Tensor, tf.Tensor]:
        words, word_mask, regions, region_mask = inputs
        by_word = compute_masked_mean(words * compute_attention(words, regions, regions, region_mask), word_mask)
        by_region = compute_masked_mean(regions * compute_attention(regions, words, words, word_mask), region_mask)
        return by_word, by_region


@register_serializable
class ConcatenationFusion(ExactLayer):
    """Puts `K` vectors of `[B, D]` side by side, as `[B, K * D]`."""

    @shapes.disable_autograph
    def call(self, vectors: Any) -> tf.Tensor:
        return tf.concat(list(vectors), axis=1)


@register_serializable
class KroneckerFusion(_Sized):
    """Projects two `[B, D]` vectors to `units` each, and gives all their products as `[B, units ** 2]`."""

    def build(self, input_shape: Any) -> None:
        left_shape, right_shape = input_shape
        self.left = self._add_kernel("left", left_shape[-1], self.units)
        self.right = self._add_kernel("right", right_shape[-1], self.units)

    @shapes.disable_autograph
    def call(self, vectors: Any) -> tf.Tensor:
        products = _apply_kernel(vectors[0], self.left)[:, :, None] * _apply_kernel(vectors[1], self.right)[:, None]
        return tf.reshape(products, [-1, self.units**2])


@register_serializable
class SelfAttentionFusion(_Sized):
    """Lets `K` vectors of `[B, D]` attend to each other, and gives the results side by side as `[B, K * units]`."""

    def build(self, input_shape: Any) -> None:
        self.kernel = self._add_kernel("kernel", input_shape[0][-1], 3 * self.units)

    @shapes.disable_autograph
    def call(self, vectors: Any) -> tf.Tensor:
        projections = _apply_kernel(tf.stack(list(vectors), axis=1), self.kernel)
        queries, keys, values = tf.split(projections, 3, axis=2)
        attended = compute_attention(queries, keys, values)
        return tf.reshape(attended, [-1, len(vectors) * self.units])
