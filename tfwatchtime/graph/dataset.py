"""Reading, validation and indexing of a graph and its known labels."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np
from scipy import sparse

from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.arrays import open_sources, read_columns, read_float_matrix, read_source_columns
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataInput

MAX_CLASSES = 1000
_DENSE_DEGREE_THRESHOLD = 25


@dataclasses.dataclass(frozen=True)
class GraphDataset:
    """A graph with labels for some of its nodes.

    Attributes:
        nodes, classes: the ids.
        adjacency: sources by targets, without self-loops. Weights have a mean of 1.
        labels: each node's index in `classes`, or -1 if it is unlabelled.
        features: a row for each node, NaN where a value is missing. It may have no columns.
    """

    nodes: np.ndarray
    classes: np.ndarray
    adjacency: sparse.csr_array
    labels: np.ndarray
    features: np.ndarray

    @classmethod
    def from_tables(
        cls, edges: DataInput, labels: DataInput, features: DataInput | None, spelling: Spelling | None
    ) -> GraphDataset:
        """Reads the tables that `classify_nodes` takes."""
        source_ids, target_ids, weights = _read_edges(edges, spelling)
        label_node_ids, label_names = read_columns(labels, [("node", "id"), ("label", "text")], spelling)
        feature_node_ids, feature_values = _read_features(features, spelling)
        has_label = label_names != ""
        edge_node_ids = ids.merge_unique_ids(source_ids, target_ids)
        _validate_node_overlap(edge_node_ids, label_node_ids[has_label], "labels")
        _validate_node_overlap(edge_node_ids, feature_node_ids, "features")

        # The nodes with features come first, in the order of their rows.
        nodes = ids.merge_unique_ids(feature_node_ids, source_ids, target_ids, label_node_ids)
        feature_matrix = np.full((len(nodes), feature_values.shape[1]), np.nan, np.float32)
        feature_matrix[: len(feature_values)] = feature_values
        labelled_indices = ids.find_id_indices(nodes, label_node_ids[has_label])
        classes, class_indices = _encode_labels(nodes, labelled_indices, label_names[has_label])
        source_indices = ids.find_id_indices(nodes, source_ids)
        target_indices = ids.find_id_indices(nodes, target_ids)
        adjacency = _build_adjacency_matrix(len(nodes), source_indices, target_indices, weights)
        return cls(nodes, classes, adjacency, class_indices, feature_matrix)

    @functools.cached_property
    def symmetric_adjacency(self) -> sparse.csr_array:
        """The adjacency matrix with each edge in both directions."""
        return self.adjacency.maximum(self.adjacency.T)

    @functools.cached_property
    def statistics(self) -> dict[str, Any]:
        """The size and kind of the graph, which determine the search space."""
        mean_degree = self.symmetric_adjacency.nnz / len(self.nodes)
        return {
            "nodes": len(self.nodes),
            "edges": self.symmetric_adjacency.nnz // 2,
            "mean_degree": mean_degree,
            "dense": mean_degree > _DENSE_DEGREE_THRESHOLD,
            "directed": self.adjacency.nnz < self.symmetric_adjacency.nnz,
            "weighted": bool(self.adjacency.nnz and np.ptp(self.adjacency.data) > 0),
            "features": self.features.shape[1],
            "classes": len(self.classes),
            "labelled": int((self.labels >= 0).sum()),
        }


def _read_edges(edges: DataInput, spelling: Spelling | None) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Returns the source ids, the target ids, and the weights if the table has them."""
    sources = open_sources(edges, ["source", "target", "weight"], spelling)
    column_specs = [("source", "id"), ("target", "id")]
    has_weights = sources[0].has_column("weight")
    if has_weights:
        column_specs.append(("weight", "number"))
    columns = read_source_columns(sources, column_specs, spelling)
    return columns[0], columns[1], columns[2] if has_weights else None


def _read_features(features: DataInput | None, spelling: Spelling | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the node ids, and a matrix of the table's other columns."""
    if features is None:
        return np.zeros(0, np.int64), np.zeros((0, 0))
    sources = open_sources(features, ["node"], spelling)
    (node_ids,) = read_source_columns(sources, [("node", "id")], spelling)
    ids.validate_unique_ids(node_ids, "the features")
    feature_names = [name for name in sources[0].names if name and normalize_column_name(name) != "node"]
    return node_ids, read_float_matrix(sources, feature_names, spelling)


def _validate_node_overlap(edge_node_ids: np.ndarray, node_ids: np.ndarray, table_name: str) -> None:
    if len(node_ids) and (ids.find_id_indices(edge_node_ids, node_ids) < 0).all():
        raise InputError(
            f"No node of the {table_name} is in the edges. Ids are compared as text, so 7 matches '7' but not '007'."
        )


def _encode_labels(
    nodes: np.ndarray, labelled_indices: np.ndarray, label_names: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the classes, as integers if all of them are, and each node's class index or -1."""
    classes, class_indices = np.unique(label_names, return_inverse=True)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"The labels have {len(classes)} classes; there must be from 2 to {MAX_CLASSES}.")
    labels = np.full(len(nodes), -1)
    labels[labelled_indices] = class_indices
    has_conflict = labels[labelled_indices] != class_indices
    if has_conflict.any():
        raise InputError(f"Node {nodes[labelled_indices[has_conflict][0]]} has two different labels.")
    if all(re.fullmatch(ids.INTEGER_ID_PATTERN, name) for name in classes):
        classes = classes.astype(np.int64)
    return classes, labels


def _build_adjacency_matrix(
    node_count: int, source_indices: np.ndarray, target_indices: np.ndarray, weights: np.ndarray | None
) -> sparse.csr_array:
    """Returns the matrix without self-loops. Duplicate edges add their `weights`; without weights, they count once."""
    values = (source_indices != target_indices).astype(float)
    if weights is not None:
        is_invalid = ~(np.isfinite(weights) & (weights >= 0))
        if is_invalid.any():
            index = is_invalid.argmax()
            raise InputError(f"Edge weights must be finite and not negative; edge {index + 1} has {weights[index]}.")
        values *= weights
    matrix = sparse.csr_array((values, (source_indices, target_indices)), (node_count, node_count))
    matrix.eliminate_zeros()
    if weights is None:
        matrix.data = np.ones(matrix.nnz, np.float32)
    else:
        matrix.data = np.asarray(matrix.data * matrix.nnz / max(matrix.sum(), 1e-300), np.float32)
    return matrix
