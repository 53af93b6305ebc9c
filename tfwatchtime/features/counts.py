"""The result of counting a log's shards separately, so that they can be added to a history together."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tfwatchtime._utils.errors import InputError
from tfwatchtime.features.clock import Elapsed
from tfwatchtime.features.log_inspection import SideTables
from tfwatchtime.features.sums import Sums

if TYPE_CHECKING:
    import pandas as pd

_MAX_UNTIMED_OVERLAP_FRACTION = 0.25


@dataclasses.dataclass(frozen=True)
class ShardCounts:
    """What one shard's plays add to an encoder.

    Attributes:
        sums: the sums of its plays, decayed to `elapsed.end`.
        hashes, runs, start: the arguments of `DeduplicationIndex.add_play_hashes`.
        has_time: whether the plays are identified by their time. If not, distinct plays can have equal hashes.
        last_plays: the argument of `LastPlayStore.add_plays`.
    """

    elapsed: Elapsed
    sums: Sums
    hashes: np.ndarray
    runs: np.ndarray
    start: float
    has_time: bool
    last_plays: Sequence[pd.DataFrame]


@dataclasses.dataclass(frozen=True)
class Counts:
    """The result of `Encoder.count`. The results for separate shards are combined with `+`."""

    shards: tuple[ShardCounts, ...]
    side_tables: tuple[SideTables, ...]

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.shards + other.shards, self.side_tables + other.side_tables)


def select_new_shards(counts: Counts, seen_hashes: np.ndarray) -> list[ShardCounts]:
    """Returns the shards that have a play whose hash is not in `seen_hashes`.

    Raises:
        InputError: if those shards overlap each other or the seen plays.
    """
    new_shards = [shard for shard in counts.shards if not np.isin(shard.hashes, seen_hashes).all()]
    hashes = np.concatenate([seen_hashes[:0], *(shard.hashes for shard in new_shards)])
    overlap_count = len(hashes) - len(np.setdiff1d(hashes, seen_hashes))
    max_overlap_fraction = 0 if all(shard.has_time for shard in new_shards) else _MAX_UNTIMED_OVERLAP_FRACTION
    if overlap_count > max_overlap_fraction * len(hashes):
        raise InputError(
            f"These counts share plays with each other or with the history: {overlap_count:,} of {len(hashes):,}. "
            "Count shards that do not overlap."
        )
    return new_shards
