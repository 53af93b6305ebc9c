"""Graph layers on sparse edges.

Each takes `(x, edges)` or `(x, edges, weights)`: `[N, F]` features, `[E, 2]` rows of source and target, and `[E]`
positive weights. Messages run from source to target, so list an undirected edge both ways.
"""

from typing import Any

import tensorflow as tf

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import ExactLayer, register_serializable


class _EdgeList:
    def __init__(self, edges: tf.Tensor, weights: tf.Tensor, node_count: tf.Tensor) -> None:
        self.edges = edges
        self.weights = weights
        self.node_count = node_count
        self.source, self.target = tf.unstack(edges, 2, axis=1)

    def sum_incoming_values(self, values: tf.Tensor) -> tf.Tensor:
        """Returns, for each node, the sum of `values` over its incoming edges."""
        return tf.math.unsorted_segment_sum(values, self.target, self.node_count)

    def aggregate_neighbours(self, x: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
        """Returns, for each node, the weighted sum of its sources' rows of `x`, without copying a row for each edge."""
        matrix = tf.SparseTensor(self.edges, self.weights if weights is None else weights, [self.node_count] * 2)
        return tf.ensure_shape(tf.sparse.sparse_dense_matmul(matrix, x, adjoint_a=True), x.shape)

    def sample_edges(self, samples: int, seed: tf.Tensor | None) -> _EdgeList:
        """Returns a random sample of about `samples` of each node's incoming edges."""
        degrees = tf.gather(self.sum_incoming_values(tf.ones_like(self.weights)), self.target)
        seed = tf.random.uniform([2], maxval=2**62, dtype=tf.int64) if seed is None else seed
        sampled_indices = tf.where(tf.random.stateless_uniform(tf.shape(degrees), seed) * degrees < samples)[:, 0]
        return _EdgeList(
            tf.gather(self.edges, sampled_indices), tf.gather(self.weights, sampled_indices), self.node_count
        )


class _GraphLayer(ExactLayer):
    #: How many matrices of `units` columns the kernel holds.
    projection_count = 1
    samples: int | None = None
    config_keys: tuple[str, ...] = ()

    def __init__(self, units: int, **options: Any) -> None:
        super().__init__(**options)
        self.units = units

    def build(self, input_shape: Any) -> None:
        shape = (input_shape[0][-1], self.projection_count * self.units)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="glorot_uniform")
        self.bias = self.add_weight(name="bias", shape=(self.units,), initializer="zeros")

    @shapes.disable_autograph
    def call(self, inputs: Any, training: bool = False, seed: tf.Tensor | None = None) -> tf.Tensor:
        x = tf.cast(inputs[0], tf.float32)
        edge_indices = tf.cast(inputs[1], tf.int64)
        weights = tf.cast(inputs[2], tf.float32) if len(inputs) > 2 else tf.ones(tf.shape(edge_indices)[:1])
        edges = _EdgeList(edge_indices, weights, tf.shape(x, tf.int64)[0])
        if training and self.samples:
            edges = edges.sample_edges(self.samples, seed)
        return self._aggregate_messages(tf.split(x @ self.kernel, self.projection_count, axis=1), edges) + self.bias

    def _aggregate_messages(self, projected: list[tf.Tensor], edges: _EdgeList) -> tf.Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in ("units", *self.config_keys)}


@register_serializable
class GCN(_GraphLayer):
    """Graph convolution: `D^-1/2 (A + I) D^-1/2 X W + b`, where `D` holds the row sums of `A + I`.

    It takes `(x, edges)` or `(x, edges, weights)`: `[N, F]` features, `[E, 2]` rows of source and target, and `[E]`
    positive weights. It gives `[N, units]`. Messages run from source to target, so list an undirected edge both ways.

    Args:
        units: the output's width.
    """

    def _aggregate_messages(self, projected: list[tf.Tensor], edges: _EdgeList) -> tf.Tensor:
        scale = tf.math.rsqrt(edges.sum_incoming_values(edges.weights) + 1)[:, None]
        x = scale * projected[0]
        return scale * (edges.aggregate_neighbours(x) + x)


@register_serializable
class TAGConv(_GraphLayer):
    """The sum of `(D^-1/2 A D^-1/2)^k X W_k` for `k` from 0 to `hops`, plus `b`. Its shapes are those of `GCN`.

    Args:
        units: the output's width.
        hops: the longest path that a message takes.
    """

    config_keys = ("hops",)

    def __init__(self, units: int, hops: int = 3, **options: Any) -> None:
        super().__init__(units, **options)
        self.hops = hops
        self.projection_count = hops + 1

    def _aggregate_messages(self, projected: list[tf.Tensor], edges: _EdgeList) -> tf.Tensor:
        scale = tf.math.reciprocal_no_nan(tf.sqrt(edges.sum_incoming_values(edges.weights)))[:, None]
        result = projected[-1]
        for x in reversed(projected[:-1]):
            result = x + scale * edges.aggregate_neighbours(scale * result)
        return result


@register_serializable
class GraphSAGE(_GraphLayer):
    """`X W_0 + mean(neighbours' X) W_1 + b`. Its shapes are those of `GCN`.

    Args:
        units: the output's width.
        samples: in training, the mean is over about this many random neighbours. None uses all neighbours.
    """

    projection_count = 2
    config_keys = ("samples",)

    def __init__(self, units: int, samples: int | None = 25, **options: Any) -> None:
        super().__init__(units, **options)
        self.samples = samples

    def _aggregate_messages(self, projected: list[tf.Tensor], edges: _EdgeList) -> tf.Tensor:
        inverse_degrees = tf.math.reciprocal_no_nan(edges.sum_incoming_values(edges.weights))[:, None]
        return projected[0] + edges.aggregate_neighbours(projected[1]) * inverse_degrees


@register_serializable
class GAT(_GraphLayer):
    """Graph attention over each node and its neighbours. Its shapes are those of `GCN`.

    With `h = X W`, an edge from j to i counts `weight * exp(leaky_relu(a_source h_j + a_target h_i))`.

    Args:
        units: the output's width.
        heads: how many attention heads share the units between them.
        samples: as in `GraphSAGE`.

    Raises:
        ValueError: if `units` is not a multiple of `heads`.
    """

    config_keys = ("heads", "samples")

    def __init__(self, units: int, heads: int = 4, samples: int | None = None, **options: Any) -> None:
        super().__init__(units, **options)
        if units % heads:
            raise ValueError(f"units must be a multiple of heads; received units={units} and heads={heads}.")
        self.heads = heads
        self.samples = samples

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        shape = (2, self.heads, self.units // self.heads)
        self.attention = self.add_weight(name="attention", shape=shape, initializer="glorot_uniform")

    def _aggregate_messages(self, projected: list[tf.Tensor], edges: _EdgeList) -> tf.Tensor:
        h = tf.reshape(projected[0], [-1, self.heads, self.units // self.heads])
        source_attention, target_attention = tf.unstack(tf.convert_to_tensor(self.attention))
        source_scores = tf.reduce_sum(h * source_attention, axis=2)
        target_scores = tf.reduce_sum(h * target_attention, axis=2)
        self_logits = tf.nn.leaky_relu(source_scores + target_scores)
        edge_logits = tf.nn.leaky_relu(tf.gather(source_scores, edges.source) + tf.gather(target_scores, edges.target))

        # Subtracting each node's largest logit keeps the exponentials finite.
        max_edge_logits = tf.math.unsorted_segment_max(edge_logits, edges.target, edges.node_count)
        max_logits = tf.stop_gradient(tf.maximum(self_logits, max_edge_logits))
        self_weights = tf.exp(self_logits - max_logits)
        edge_weights = tf.exp(edge_logits - tf.gather(max_logits, edges.target)) * edges.weights[:, None]

        sums_by_head = [
            edges.aggregate_neighbours(head_values, head_weights)
            for head_values, head_weights in zip(tf.unstack(h, axis=1), tf.unstack(edge_weights, axis=1), strict=True)
        ]
        weighted_sums = tf.stack(sums_by_head, axis=1) + self_weights[..., None] * h
        total_weights = edges.sum_incoming_values(edge_weights) + self_weights
        return tf.reshape(weighted_sums / total_weights[..., None], [-1, self.units])
