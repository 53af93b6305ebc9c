"""A network over a whole graph, which is traced once and retrained for each trial."""

import dataclasses
from collections.abc import Callable
from enum import StrEnum

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfwatchtime.graph.dataset import GraphDataset

#: The share of the training labels that each epoch gives the network as input. It learns to predict the rest.
_LABEL_INPUT_RATE = 0.5


class EdgeDirection(StrEnum):
    """The direction in which messages pass along a directed edge."""

    BOTH = "both"
    FORWARD = "forward"
    BACKWARD = "backward"


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    """The hyperparameters that are fixed when a network is traced."""

    layer_class: Callable[..., tf.keras.layers.Layer]
    width: int
    depth: int
    dropout: float
    weight_decay: float
    layer_options: dict[str, int] = dataclasses.field(default_factory=dict)
    direction: EdgeDirection = EdgeDirection.BOTH


class GraphNetwork:
    """A projection of the inputs and of known labels, graph layers with skip connections, and a classifier."""

    def __init__(self, dataset: GraphDataset, inputs: sparse.coo_array, config: NetworkConfig) -> None:
        self.config = config
        class_count = len(dataset.classes)
        self._labels = tf.one_hot(dataset.labels, class_count)
        self._edges, self._edge_weights = _create_sparse_variables(_select_adjacency(dataset, config.direction).tocoo())
        self._input_indices, self._input_values = _create_sparse_variables(inputs)
        self._input_shape = inputs.shape
        self._layers = [config.layer_class(config.width, **config.layer_options) for _ in range(config.depth)]
        for layer in self._layers:
            layer((tf.zeros([1, config.width]), tf.zeros([1, 2], tf.int64)))
        self._input_kernel = tf.Variable(tf.zeros([inputs.shape[1], config.width]))
        self._label_kernel = tf.Variable(tf.zeros([class_count, config.width]))
        self._output_kernel = tf.Variable(tf.zeros([config.width, class_count]))
        self._output_bias = tf.Variable(tf.zeros([class_count]))
        self._trainable_weights = [self._input_kernel, self._label_kernel, self._output_kernel, self._output_bias]
        for layer in self._layers:
            self._trainable_weights += layer.trainable_weights
        self._optimizer = tf.keras.optimizers.Adam()
        self._optimizer.build(self._trainable_weights)
        self._rng = np.random.default_rng(0)
        self._traced_epoch = tf.function(self._train_epoch, autograph=False)
        self.predict = tf.function(self._predict_nodes, autograph=False)

    def reset_weights(self, learning_rate: float, rng: np.random.Generator) -> None:
        """Draws new weights from `rng`, and clears the optimizer. `rng` then seeds each epoch."""
        self._rng = rng
        for weight in self._trainable_weights:
            fan_in = self.config.width if len(weight.shape) > 1 else np.inf
            weight.assign(np.asarray(rng.normal(0, 0.7 * fan_in**-0.5, weight.shape), np.float32))
        for variable in self._optimizer.variables:
            variable.assign(tf.zeros(variable.shape, variable.dtype))
        self._optimizer.learning_rate = learning_rate

    def train_epoch(self, train_mask: tf.Tensor) -> None:
        """Runs one full-batch step. `train_mask` is `[N]`: 1 for the training nodes, and 0 for the others."""
        self._traced_epoch(train_mask, self._rng.integers(2**62, size=(3 + 2 * self.config.depth, 2)))

    def _train_epoch(self, train_mask: tf.Tensor, seeds: tf.Tensor) -> None:
        unused_seeds = tf.unstack(seeds)
        is_input = tf.random.stateless_uniform(train_mask.shape, unused_seeds.pop()) < _LABEL_INPUT_RATE
        input_mask = train_mask * tf.cast(is_input, tf.float32)
        target_mask = train_mask - input_mask
        with tf.GradientTape() as tape:
            logits, _ = self._run_forward_pass(input_mask / _LABEL_INPUT_RATE, unused_seeds)
            losses = -tf.reduce_sum(self._labels * tf.nn.log_softmax(logits), axis=1)
            loss = tf.reduce_sum(losses * target_mask) / tf.maximum(tf.reduce_sum(target_mask), 1.0)
        weights = self._trainable_weights
        gradients = [
            gradient + self.config.weight_decay * weight
            for gradient, weight in zip(tape.gradient(loss, weights), weights, strict=True)
        ]
        self._optimizer.apply_gradients(zip(gradients, weights, strict=True))

    def _predict_nodes(self, label_mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the probabilities and the last hidden layer, with the labels in `label_mask` as input."""
        logits, embeddings = self._run_forward_pass(label_mask, None)
        return tf.nn.softmax(logits), embeddings

    def _run_forward_pass(self, label_weights: tf.Tensor, seeds: list[tf.Tensor] | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the logits and the last hidden layer. In training, each random op pops one of `seeds`."""

        def apply_dropout(x: tf.Tensor) -> tf.Tensor:
            return tf.nn.experimental.stateless_dropout(x, self.config.dropout, seeds.pop()) if seeds else x

        values = tf.convert_to_tensor(self._input_values)
        is_sparse = values.shape[0] < 0.1 * np.prod(self._input_shape)
        if is_sparse:  # Dropping one of a few dense features would lose too much.
            values = apply_dropout(values)
        inputs = tf.SparseTensor(self._input_indices, values, self._input_shape)
        x = tf.sparse.sparse_dense_matmul(inputs, self._input_kernel)
        x += 0.3 * (self._labels * label_weights[:, None]) @ self._label_kernel
        if not is_sparse:
            x = tf.nn.relu(x)
        skip_weight = 0.2 if is_sparse else 1.0
        edges = tf.convert_to_tensor(self._edges)
        edge_weights = tf.convert_to_tensor(self._edge_weights)
        for layer in self._layers:
            layer_inputs = (apply_dropout(x), edges, edge_weights)
            messages = layer(layer_inputs, training=bool(seeds), seed=seeds.pop() if seeds else None)
            x = tf.nn.relu(messages) + skip_weight * x
        return apply_dropout(x) @ self._output_kernel + self._output_bias, x


def _select_adjacency(dataset: GraphDataset, direction: EdgeDirection) -> sparse.csr_array:
    match direction:
        case EdgeDirection.BOTH:
            return dataset.symmetric_adjacency
        case EdgeDirection.FORWARD:
            return dataset.adjacency
        case EdgeDirection.BACKWARD:
            return dataset.adjacency.T


def _create_sparse_variables(matrix: sparse.coo_array) -> tuple[tf.Variable, tf.Variable]:
    """Returns the indices and values as variables. TensorFlow would spend seconds optimising them as constants."""
    indices = np.asarray([matrix.row, matrix.col], np.int64).T
    return tf.Variable(indices, trainable=False), tf.Variable(matrix.data.astype(np.float32), trainable=False)
