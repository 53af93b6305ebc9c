"""Rows on disk, in shards small enough to shuffle or sort in memory."""

import math
import pickle
from collections.abc import Iterator

import numpy as np

from tfwatchtime._utils.temporary_directory import TemporaryDirectory

ColumnArrays = dict[str, np.ndarray]

SHARD_ROWS = 1 << 18
_MAX_SHARD_BYTES = 200_000_000


class ShardStore:
    """Shard files in a temporary directory, which is deleted with this object.

    Args:
        row_count: the total number of rows that will be added.
        positions: all their positions in the log, sorted, if the shards are to keep that order. Otherwise each shard
            is a random sample, so that it spans all times.
    """

    def __init__(self, row_count: int, positions: np.ndarray | None = None) -> None:
        self._directory = TemporaryDirectory()
        self._row_count = row_count
        self._positions = positions
        self._rng = np.random.default_rng(0)
        self._buffered_batches: list[ColumnArrays] = []
        self._rows_per_shard = 0

    def add_batch(self, batch: ColumnArrays) -> None:
        """Adds rows, which must have the column "position". Batches may arrive in any order."""
        if not self._rows_per_shard:
            row_bytes = sum(values.nbytes for values in batch.values()) / _count_rows(batch)
            self._rows_per_shard = min(SHARD_ROWS, int(_MAX_SHARD_BYTES / row_bytes))
        self._buffered_batches.append(batch)
        if sum(map(_count_rows, self._buffered_batches)) >= self._rows_per_shard / 2:
            self._flush_buffer()

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[ColumnArrays]:
        """Yields each shard, sorted by position."""
        for shard in self._list_shard_indices():
            rows = self._read_shard(shard)
            yield _pop_selected_rows(rows, np.argsort(rows["position"]))

    def iterate_shuffled(self, rng: np.random.Generator) -> Iterator[ColumnArrays]:
        """Yields every row once, in random order, one shard at a time."""
        for shard in rng.permutation(self._list_shard_indices()):
            rows = self._read_shard(shard)
            yield _pop_selected_rows(rows, rng.permutation(_count_rows(rows)))

    def _list_shard_indices(self) -> list[int]:
        self._flush_buffer()
        return sorted(int(file.stem) for file in self._directory.path.glob("*.rows"))

    def _flush_buffer(self) -> None:
        """Appends the buffered rows to their shards' files."""
        if not self._buffered_batches:
            return
        rows = concatenate_batches(self._buffered_batches)
        self._buffered_batches.clear()
        if self._positions is None:
            shard_count = math.ceil(self._row_count / self._rows_per_shard)
            shard_indices = self._rng.integers(shard_count, size=_count_rows(rows))
        else:
            shard_indices = np.searchsorted(self._positions, rows["position"]) // self._rows_per_shard
        order = np.argsort(shard_indices, kind="stable")
        shards, starts = np.unique(shard_indices[order], return_index=True)
        for shard, indices in zip(shards, np.split(order, starts[1:]), strict=True):
            with (self._directory.path / f"{shard}.rows").open("ab") as file:
                pickle.dump(_pop_selected_rows(dict(rows), indices), file, pickle.HIGHEST_PROTOCOL)

    def _read_shard(self, shard: int) -> ColumnArrays:
        batches = []
        with (self._directory.path / f"{shard}.rows").open("rb") as file:
            while file.peek(1):
                batches.append(pickle.load(file))
        return concatenate_batches(batches)


def concatenate_batches(batches: list[ColumnArrays]) -> ColumnArrays:
    """Returns the rows of all `batches` as one batch."""
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def iterate_chunks(rows: ColumnArrays, size: int) -> Iterator[ColumnArrays]:
    """Yields `rows` in chunks of at most `size`."""
    for start in range(0, _count_rows(rows), size):
        yield {name: values[start : start + size] for name, values in rows.items()}


def _count_rows(rows: ColumnArrays) -> int:
    return len(next(iter(rows.values())))


def _pop_selected_rows(rows: ColumnArrays, indices: np.ndarray) -> ColumnArrays:
    """Returns the rows at `indices`. It empties `rows` column by column, so only one column is held twice."""
    return {name: rows.pop(name).take(indices, axis=0) for name in list(rows)}
