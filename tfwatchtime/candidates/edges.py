"""The item graph's edges and walks, in sparse algebra."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from tfwatchtime.candidates.clicks import Clicks

_MAX_BLOCK_ENTRIES = 1 << 22
#: A word in more items than this is too common to find neighbours by. Dropping it keeps the search linear.
_MAX_DOCUMENT_FREQUENCY = 1000


def rank_within_groups(groups: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorts by ascending group and descending score. `scores` must be positive.

    Returns:
        The sorting order, and each sorted entry's rank in its group, from 0.
    """
    # The bits of a positive float32 sort as the float does.
    order = np.argsort((groups.astype(np.int64) << 32) - scores.astype(np.float32).view(np.int32))
    group_sizes = np.bincount(groups)
    group_starts = np.cumsum(group_sizes) - group_sizes
    return order, np.arange(len(order)) - np.repeat(group_starts, group_sizes)


def select_top_k_per_row(matrix: csr_array, k: int) -> csr_array:
    """Returns `matrix` with only the `k` largest positive entries of each row."""
    entries = matrix.tocoo()
    is_positive = entries.data > 0
    rows = entries.row[is_positive]
    columns = entries.col[is_positive]
    values = entries.data[is_positive]
    order, ranks = rank_within_groups(rows, values)
    selected = order[ranks < k]
    return csr_array((values[selected], (rows[selected], columns[selected])), matrix.shape, dtype=np.float32)


def split_row_blocks(item_count: int, entries_per_row: int) -> list[slice]:
    """Returns slices of a square matrix's rows that each hold about `_MAX_BLOCK_ENTRIES` entries."""
    block_size = max(1, _MAX_BLOCK_ENTRIES // max(1, min(entries_per_row, item_count)))
    return [slice(start, min(start + block_size, item_count)) for start in range(0, item_count, block_size)]


def _compute_top_k_blockwise(
    item_count: int, entries_per_row: int, compute_block: Callable[[slice], csr_array], k: int
) -> csr_array:
    """Returns each row's `k` largest off-diagonal entries, of a matrix whose rows `compute_block` returns."""
    blocks = []
    for rows in split_row_blocks(item_count, entries_per_row):
        block = compute_block(rows).tocoo()
        block.data[block.row + rows.start == block.col] = 0
        blocks.append(select_top_k_per_row(block, k))
    return sparse.vstack(blocks, format="csr")


def compute_transition_weights(
    clicks: Clicks, window: int, time_scale: float, decay: Callable[[int], float]
) -> csr_array:
    """Returns, for each two items, the summed weight of a user's click on the first and later click on the second.

    Args:
        clicks: the log.
        window: the largest distance, in clicks, between the two.
        time_scale: two clicks this far apart in time count 1/e as much, and never less than 0.2.
        decay: returns the weight for a distance in clicks.
    """
    click_weights = clicks.weight
    if click_weights.any():
        user_click_counts = np.bincount(clicks.user)[clicks.user]
        click_weights = np.sqrt(clicks.weight / clicks.weight.mean() / np.log1p(user_click_counts))
    transitions = csr_array((len(clicks.items), len(clicks.items)))
    pending_edges = []
    earlier = np.arange(len(clicks))
    for distance in range(1, window + 1):
        earlier = earlier[clicks.age[earlier] >= distance]
        later = earlier + distance
        sources = clicks.item[earlier]
        targets = clicks.item[later]
        time_weights = np.maximum(0.2, np.exp(-abs(clicks.time[later] - clicks.time[earlier]) / time_scale))
        weights = decay(distance) * time_weights * click_weights[earlier] * click_weights[later]
        weights[sources == targets] = 0
        pending_edges.append((weights, sources, targets))
        is_last = distance == window or not len(earlier)
        if is_last or sum(len(batch[0]) for batch in pending_edges) > _MAX_BLOCK_ENTRIES:
            weights, sources, targets = map(np.concatenate, zip(*pending_edges, strict=True))
            transitions = transitions + csr_array((weights, (sources, targets)), transitions.shape)
            pending_edges = []
        if is_last:
            break
    return transitions


def normalize_by_popularity(matrix: csr_array, click_counts: np.ndarray, gamma: float) -> csr_array:
    """Divides each entry by the product of its two items' `click_counts`, to the power `gamma`."""
    scaling = sparse.diags_array(np.maximum(click_counts, 1.0) ** -gamma)
    return csr_array(scaling @ matrix @ scaling, dtype=np.float32)


def compute_content_edges(unit_vectors: csr_array | np.ndarray, k: int) -> csr_array:
    """Returns the cosine similarities of each item's `k` nearest neighbours."""
    item_count = unit_vectors.shape[0]
    if sparse.issparse(unit_vectors):
        document_frequencies = csr_array(unit_vectors != 0).sum(axis=0)
        rare_terms = csr_array(unit_vectors)[:, np.flatnonzero(document_frequencies <= _MAX_DOCUMENT_FREQUENCY)]
        transposed = rare_terms.T.tocsr()
        entries_per_row = 5 * _MAX_DOCUMENT_FREQUENCY
        return _compute_top_k_blockwise(item_count, entries_per_row, lambda rows: rare_terms[rows] @ transposed, k)

    def compute_dense_block(rows: slice) -> csr_array:
        cosines = unit_vectors[rows] @ unit_vectors.T
        threshold_index = -min(k + 1, item_count)  # An item is its own nearest neighbour.
        thresholds = np.partition(cosines, threshold_index, axis=1)[:, [threshold_index]]
        return csr_array(cosines * (cosines >= thresholds))

    return _compute_top_k_blockwise(item_count, item_count, compute_dense_block, k)


def compute_two_hop_edges(
    first_hop: csr_array, second_hop: csr_array, direct_edges: csr_array, k: int, path_aggregation: str
) -> csr_array:
    """Returns each item's `k` strongest two-hop neighbours that are not in `direct_edges`.

    A path's weight is the product of its two hops. `path_aggregation` is "sum" or "mean".
    """
    first_hop_mask = first_hop.sign()
    second_hop_mask = second_hop.sign()

    def compute_block(rows: slice) -> csr_array:
        scores = first_hop[rows] @ second_hop
        if path_aggregation == "mean":
            path_counts = first_hop_mask[rows] @ second_hop_mask
            scores = scores.multiply(path_counts.power(-1.0))
        return scores - scores.multiply(direct_edges[rows].sign())

    entries_per_row = int(np.diff(first_hop.indptr).max()) * int(np.diff(second_hop.indptr).max())
    return _compute_top_k_blockwise(first_hop.shape[0], entries_per_row, compute_block, k)
