import numpy as np
import pytest
import tensorflow as tf

from tfwatchtime.graph import GAT, GCN, GraphSAGE, TAGConv

# Directed and weighted, with a repeated edge, a self-loop and an isolated node.
EDGES = np.array([[0, 1], [1, 0], [2, 1], [2, 1], [3, 3], [3, 0], [1, 2]])
WEIGHTS = np.float32([1, 2, 0.5, 1, 3, 1, 2])
X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")
A = np.zeros((5, 5))
np.add.at(A, (EDGES[:, 1], EDGES[:, 0]), WEIGHTS)


def normalize_adjacency(matrix):
    scale = np.nan_to_num(1 / np.sqrt(np.where(matrix.any(axis=1), matrix.sum(axis=1), np.nan)))
    return scale[:, None] * matrix * scale


def compute_gcn(kernel):
    return normalize_adjacency(A + np.eye(5)) @ X @ kernel


def compute_tagconv(kernel):
    return sum(
        np.linalg.matrix_power(normalize_adjacency(A), k) @ X @ w for k, w in enumerate(np.split(kernel, 3, axis=1))
    )


def compute_sage(kernel):
    return X @ kernel[:, :4] + A / A.sum(axis=1, keepdims=True).clip(1e-9) @ X @ kernel[:, 4:]


def compute_gat(kernel, attention):
    heads = []
    for h, source, target in zip(np.split(X @ kernel, 2, axis=1), *attention, strict=True):
        scores = (h @ target)[:, None] + h @ source
        weights = (A + np.eye(5)) * np.exp(np.maximum(scores, 0.2 * scores))
        heads.append(weights / weights.sum(axis=1, keepdims=True) @ h)
    return np.hstack(heads)


@pytest.mark.parametrize(
    ("layer_class", "options", "formula"),
    [
        (GCN, {}, compute_gcn),
        (TAGConv, {"hops": 2}, compute_tagconv),
        (GraphSAGE, {"samples": 1}, compute_sage),
        (GAT, {"heads": 2}, compute_gat),
    ],
)
def test_a_reloaded_layer_gives_its_dense_formula(layer_class, options, formula, tmp_path):
    inputs = [
        tf.keras.Input((3,), name="x"),
        tf.keras.Input((2,), dtype="int64", name="edges"),
        tf.keras.Input((), name="weights"),
    ]
    layer = layer_class(4, **options)
    model = tf.keras.Model(inputs, layer(inputs))
    layer.bias.assign(np.float32([1, 2, 3, 4]))
    model.save(tmp_path / "model.keras")
    kernel, bias, *other_weights = layer.get_weights()
    actual = tf.keras.models.load_model(tmp_path / "model.keras")(list(map(tf.constant, (X, EDGES, WEIGHTS))))
    np.testing.assert_allclose(actual, formula(kernel, *other_weights) + bias, rtol=1e-4, atol=1e-5)


def test_sage_samples_about_the_requested_neighbour_count():
    layer = GraphSAGE(400, samples=50)
    star = tf.constant([[node, 0] for node in range(1, 400)])
    layer((tf.eye(400), star))
    layer.kernel.assign(np.float32(np.hstack([np.zeros((400, 400)), np.eye(400)])))
    mean = layer((tf.eye(400), star), training=True)[0].numpy()
    assert 15 < np.count_nonzero(mean) < 90
    assert mean.sum() == pytest.approx(1)
