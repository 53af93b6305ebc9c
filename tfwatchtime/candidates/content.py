"""Items' content, joined to the clicks."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csr_array
from sklearn.preprocessing import normalize

from tfwatchtime._stages.text import text_vectors
from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError
from tfwatchtime.candidates import edges
from tfwatchtime.candidates.clicks import Clicks
from tfwatchtime.candidates.settings import Settings, resolve_neighbour_limits

__all__ = ["join_item_content", "text_vectors"]


def join_item_content(
    clicks: Clicks, items: ArrayLike | None, vectors: ArrayLike | sparse.sparray | None, settings: Settings
) -> tuple[Clicks, csr_array]:
    """Returns `clicks` over a catalogue of `items` followed by the other clicked items, and the content edges.

    Raises:
        InputError: if `vectors` is not one finite row for each of `items`, or none of `items` was clicked.
    """
    if items is None or vectors is None:
        missing_name = "items" if items is None else "vectors"
        raise InputError(f"To use content, give both items and vectors; {missing_name} is None.")
    if np.ndim(vectors) != 2 or np.shape(vectors)[0] != np.size(items):
        raise InputError(
            f"vectors must be a matrix with one row for each of the {np.size(items)} items; received the shape "
            f"{np.shape(vectors)}."
        )
    item_ids = ids.to_id_array(items)
    ids.validate_unique_ids(item_ids, "the items")
    if (ids.find_id_indices(item_ids, clicks.items) < 0).all():
        raise InputError(
            "None of the items with content is among the clicks. "
            "Ids are compared as text, so 7 matches '7' but not '007'."
        )
    sparse_vectors = csr_array(vectors, dtype=np.float32)
    if not np.isfinite(sparse_vectors.data).all():
        raise InputError("The items' vectors must be finite.")
    unit_vectors = csr_array(normalize(sparse_vectors))
    if not sparse.issparse(vectors):
        unit_vectors = unit_vectors.toarray()
    neighbour_count = max(settings.hop, resolve_neighbour_limits(settings)["content"])
    content_edges = edges.compute_content_edges(unit_vectors, neighbour_count)
    catalogue = ids.merge_unique_ids(item_ids, clicks.items)
    content_edges.resize(len(catalogue), len(catalogue))
    return clicks.among(catalogue), content_edges
