"""Each item's set of region or frame vectors."""

import dataclasses
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError

type RegionSource = Regions | Mapping[Any, ArrayLike] | str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Regions:
    """Items' ids and their `[items, max regions, width]` vectors. A vector of zeros is padding."""

    items: np.ndarray
    vectors: np.ndarray

    @classmethod
    def from_source(cls, source: RegionSource) -> Regions:
        """Reads a dict of each item's `[regions, width]` vectors, or an `.npz` file with `item_ids` and `regions`."""
        if isinstance(source, Regions):
            return source
        items, vectors = _pad_region_vectors(source) if isinstance(source, Mapping) else _load_region_file(source)
        item_ids = ids.to_id_array(items)
        ids.validate_unique_ids(item_ids, "the regions")
        return cls(item_ids, vectors)

    def find_item_rows(self, item_ids: np.ndarray) -> np.ndarray:
        """Returns each item's row in `vectors`. Raises an `InputError` that names an item without usable vectors."""
        rows = ids.find_id_indices(self.items, item_ids)
        used_rows = np.unique(rows[rows >= 0])
        zero_rows = used_rows[~self.vectors[used_rows].any(axis=(1, 2))]
        non_finite_rows = used_rows[~np.isfinite(self.vectors[used_rows]).all(axis=(1, 2))]
        invalid_ids_by_reason = {
            "no vectors": item_ids[rows < 0],
            "only vectors of zeros": item_ids[np.isin(rows, zero_rows)],
            "a vector that is not finite": item_ids[np.isin(rows, non_finite_rows)],
        }
        for reason, invalid_ids in invalid_ids_by_reason.items():
            if len(invalid_ids):
                raise InputError(f"Item {invalid_ids[0]} has {reason} ({len(set(invalid_ids)):,} such items in all).")
        return rows


def _pad_region_vectors(source: Mapping[Any, ArrayLike]) -> tuple[list[Any], np.ndarray]:
    """Returns the ids in `source`, and their vectors padded with zeros to one array."""
    vectors_by_item = {item: np.atleast_2d(np.asarray(vectors, np.float32)) for item, vectors in source.items()}
    widths = [vectors.shape[-1] for vectors in vectors_by_item.values() if vectors.size]
    if not widths:
        raise InputError("No item in regions has a vector.")
    width = int(np.bincount(widths).argmax())
    max_region_count = max(map(len, vectors_by_item.values()))
    padded = np.zeros((len(vectors_by_item), max_region_count, width), np.float32)
    for row, (item, vectors) in zip(padded, vectors_by_item.items(), strict=True):
        if not vectors.size:
            continue
        if vectors.shape[1:] != (width,):
            raise InputError(f"Item {item} has vectors of shape {vectors.shape}, but the others are {width} wide.")
        row[: len(vectors)] = vectors
    return list(vectors_by_item), padded


def _load_region_file(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            items, vectors = arrays["item_ids"], arrays["regions"]
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} must be an .npz file of plain arrays named item_ids and regions.") from error
    if vectors.ndim not in (2, 3) or items.shape != vectors.shape[:1] or vectors.dtype.kind not in "fiu":
        raise InputError(
            f"{path} must hold numbers of shape [items, regions, width] for its {items.size} ids; its regions have "
            f"shape {vectors.shape}."
        )
    return items, vectors[:, None] if vectors.ndim == 2 else vectors
