"""The item graph: each relation's neighbours, and all of them as one list of links."""

import dataclasses
import functools
import itertools

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse
from scipy.sparse import csr_array

from tfwatchtime.candidates import edges
from tfwatchtime.candidates.clicks import Clicks, compute_click_gaps
from tfwatchtime.candidates.pool import LINK_SCORE_NAMES, LinkTensors
from tfwatchtime.candidates.settings import DEFAULT_NEIGHBOUR_LIMITS, Settings, resolve_neighbour_limits

_RELATION_BLEND_WEIGHTS = {"click": 1.0, "content": 0.6}
_TWO_HOP_BLEND_WEIGHT = 0.15


@dataclasses.dataclass(frozen=True)
class ItemGraph:
    """The links between items. Item `i` links to `target[starts[i]:starts[i + 1]]`. Make it with `build`.

    Attributes:
        items: the ids.
        counts: each item's number of clicks.
        starts, target: the links.
        figures: `[links, 9]` scores, with a column for each name that `relation` takes. A score is 0 where that
            relation does not have the link.
    """

    items: np.ndarray
    counts: np.ndarray
    starts: np.ndarray
    target: np.ndarray
    figures: np.ndarray

    @classmethod
    def build(cls, clicks: Clicks, content: csr_array | None = None, settings: Settings | None = None) -> ItemGraph:
        """Links items that the same users clicked, items with similar content, and items that are two such hops apart.

        Args:
            clicks: the log.
            content: a sparse `[items, items]` matrix of similarities, in the order of `clicks.items`.
            settings: only `gamma`, `time_scale`, `window`, `hop`, `paths` and `cuts` are used.

        Returns:
            The graph over `clicks.items`.
        """
        settings = settings or Settings()
        click_counts = clicks.counts()
        limits = resolve_neighbour_limits(settings)
        time_scale = settings.time_scale or _compute_default_time_scale(clicks)
        transitions = edges.compute_transition_weights(
            clicks, settings.window, time_scale, lambda distance: max(0.2, 0.9 ** (distance - 1))
        )
        near_transitions = edges.compute_transition_weights(
            clicks, 5, time_scale, lambda distance: 0.5 ** (distance - 1)
        )
        near_transitions = edges.normalize_by_popularity(near_transitions, click_counts, settings.gamma)
        one_hop_edges = {
            "click": edges.normalize_by_popularity(transitions + transitions.T, click_counts, settings.gamma),
            "content": csr_array(transitions.shape, dtype=np.float32) if content is None else content,
        }
        relations = {name: edges.select_top_k_per_row(matrix, limits[name]) for name, matrix in one_hop_edges.items()}
        direct_edges = relations["click"] + relations["content"]
        hops = {name: edges.select_top_k_per_row(matrix, settings.hop) for name, matrix in one_hop_edges.items()}
        for first, second in itertools.product(hops, repeat=2):
            name = f"{first}>{second}"
            relations[name] = edges.compute_two_hop_edges(
                hops[first], hops[second], direct_edges, limits[name], settings.paths
            )

        row_blocks = edges.split_row_blocks(len(click_counts), sum(limits.values()))
        blend = sparse.vstack([_blend_relations(relations, rows) for rows in row_blocks], format="csr")
        matrices = {**relations, "blend": blend, "next": near_transitions, "previous": near_transitions.T.tocsr()}
        link_scores = np.zeros((blend.nnz, len(LINK_SCORE_NAMES)), np.float32)
        for rows in row_blocks:
            links = slice(blend.indptr[rows.start], blend.indptr[rows.stop])
            link_scores[links] = _gather_link_scores([matrices[name][rows] for name in LINK_SCORE_NAMES])
        return cls(clicks.items, click_counts, blend.indptr, blend.indices, link_scores)

    @functools.cached_property
    def link_tensors(self) -> LinkTensors:
        """The graph's arrays as tensors."""
        return LinkTensors(
            counts=tf.constant(self.counts, tf.int64),
            starts=tf.constant(self.starts, tf.int64),
            target=tf.constant(self.target, tf.int64),
            scores=tf.constant(self.figures),
            popular=tf.constant(np.argsort(-self.counts, kind="stable"), tf.int64),
        )

    def relation(self, name: str) -> csr_array:
        """Returns one kind of link as a matrix.

        Args:
            name: "click", "content", or a two-hop walk such as "click>content"; "blend", which combines those; or
                "next" or "previous", for how often the target was clicked soon after or before the source.

        Returns:
            Sparse `[items, items]` scores, with a row for each source.

        Raises:
            ValueError: if the name is unknown.
        """
        if name not in LINK_SCORE_NAMES:
            raise ValueError(f"name must be one of {', '.join(LINK_SCORE_NAMES)}; received {name!r}.")
        scores = self.figures[:, LINK_SCORE_NAMES.index(name)]
        matrix = csr_array((scores, self.target, self.starts), (len(self.items), len(self.items)), copy=True)
        matrix.eliminate_zeros()
        return matrix

    def overlap(self) -> pd.DataFrame:
        """Shows how much the relations overlap, so that you can reduce redundant ones with `cuts`.

        Returns:
            A table with a row and a column for each relation: the share of the row's links that the column has too.
        """
        names = list(DEFAULT_NEIGHBOUR_LIMITS)
        has_link = np.asarray(self.figures[:, 1 : 1 + len(names)] > 0, np.float32)
        shared_counts = has_link.T @ has_link
        return pd.DataFrame(shared_counts / np.diag(shared_counts).clip(1)[:, None], names, names)

    def edge_list(self, relation: str = "click", top: int = 10) -> pd.DataFrame:
        """Lists each item's strongest links, as `classify_nodes` takes them.

        Args:
            relation: a name that the method `relation` takes.
            top: the most links from one item.

        Returns:
            The columns `source`, `target` and `weight`.
        """
        links = edges.select_top_k_per_row(self.relation(relation), top).tocoo()
        return pd.DataFrame({"source": self.items[links.row], "target": self.items[links.col], "weight": links.data})


def _compute_default_time_scale(clicks: Clicks) -> float:
    """Returns ten times the median of the positive gaps between clicks, or 1 if there are none."""
    gaps = compute_click_gaps(clicks)
    return 10 * float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def _blend_relations(relations: dict[str, csr_array], rows: slice) -> csr_array:
    """Returns the weighted sum of the relations' reciprocal ranks, for the source items in `rows`."""
    weighted_ranks = (
        _RELATION_BLEND_WEIGHTS.get(name, _TWO_HOP_BLEND_WEIGHT) * _compute_reciprocal_ranks(matrix[rows])
        for name, matrix in relations.items()
    )
    blend = csr_array(sum(weighted_ranks))
    blend.sort_indices()
    return blend


def _gather_link_scores(matrices: list[csr_array]) -> np.ndarray:
    """Returns `[links, matrices]`: the values of each matrix at the entries of the first."""
    links = matrices[0].tocoo()
    scores = np.zeros((links.nnz, len(matrices)), np.float32)
    if not links.nnz:
        return scores
    for column, matrix in enumerate(matrices):
        matrix.sort_indices()
        scores[:, column] = matrix[links.row, links.col]
    return scores


def _compute_reciprocal_ranks(matrix: csr_array) -> csr_array:
    """Returns `5 / (5 + rank)` for each entry's rank in its row, which is comparable between relations."""
    entries = matrix.tocoo()
    order, ranks = edges.rank_within_groups(entries.row, entries.data)
    return csr_array((5 / (5 + ranks), (entries.row[order], entries.col[order])), matrix.shape, dtype=np.float32)
