"""Aggregates plays across all workers. No other module of `features` runs a collective operation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.user_plays import UserPlays
from tfwatchtime.features._blocks.base import BlockContext, HistoryUpdateBatch
from tfwatchtime.features._blocks.block_set import BlockSet
from tfwatchtime.features._blocks.histories import HistoryBlock
from tfwatchtime.features._store import lookups
from tfwatchtime.features.clock import DecayState, Elapsed
from tfwatchtime.features.options import ADAPT_SAMPLE_SIZE
from tfwatchtime.features.residualizer import Residualizer
from tfwatchtime.features.sums import Sums

if TYPE_CHECKING:
    import pandas as pd


class PlayAggregator:
    """Computes what plays contribute to a history. Every worker gets the contributions of all workers."""

    def __init__(
        self, context: BlockContext, blocks: BlockSet, residualizer: Residualizer, decay_state: DecayState
    ) -> None:
        self._context = context
        self._blocks = blocks
        self._residualizer = residualizer
        self._decay_state = decay_state

    def measure_elapsed_time(self, plays: InteractionQuery) -> Elapsed:
        """Returns the time that `plays` span. They must not be in the history yet."""
        start, end = plays.time_range if plays.has_dates else (np.nan, np.nan)
        if plays.has_dates and self._context.spec.grid:
            origin, _ = self._context.spec.grid
            return Elapsed(start, end, plays.list_day_numbers(origin), 0.0)
        local_count = sum(self._count_known_plays(batch) for batch in self._iterate_distinct_plays(plays))
        return Elapsed(start, end, np.zeros(0, np.int64), plays.peers.sum_across_workers(local_count))

    def iterate_sums(self, plays: InteractionQuery) -> Iterator[Sums]:
        """Yields the sums of `plays`, decayed to the history's latest time at the moment of iteration.

        A residualizer that has no state is first fitted on a sample of `plays`.
        """
        if not self._residualizer.is_adapted:
            sample = plays.sample_rows(ADAPT_SAMPLE_SIZE).read_rows()
            self._residualizer.adapt(sample, self._blocks.join_side_tables(sample.features))
        local_sums = (self._compute_batch_sums(batch) for batch in self._iterate_distinct_plays(plays))
        yield from itertools.chain.from_iterable(plays.peers.interleave_items(local_sums))

    def _compute_batch_sums(self, plays: PlayBatch) -> list[Sums]:
        inputs = self._blocks.join_side_tables(plays.features)
        weights, residuals = self._residualizer.compute_residuals(plays, inputs)
        summands = self._context.history.compute_summands(residuals, weights)
        decay_weights = self._decay_state.compute_decay_weights(plays.time)
        batch = HistoryUpdateBatch(inputs, summands * decay_weights[:, None])
        return [sums for block in self._blocks.feature_blocks for sums in block.compute_sums(batch)]

    def _iterate_distinct_plays(self, plays: InteractionQuery) -> Iterator[PlayBatch]:
        for batch in plays.iter_local_batches():
            yield from self._blocks.split_batch(batch[~batch.is_copy] if batch.is_copy.any() else batch)

    def _count_known_plays(self, plays: PlayBatch) -> float:
        """Returns `Elapsed.known_plays` for one batch. In a log without id columns, every play is known."""
        schema = self._context.spec.schema
        id_columns = [name for name in (schema.user, schema.item) if name]
        is_known = np.full(len(plays), not id_columns)
        for name in id_columns:
            is_known |= lookups.has_history(self._context, name, plays.features[name])
        inputs = self._blocks.join_side_tables(plays.features)
        key_count = 0.0
        for block in self._blocks.feature_blocks:
            if isinstance(block, HistoryBlock):
                keys = block.crosses.compute_keys(inputs).numpy()
                key_count += np.count_nonzero(keys[is_known] != MISSING_KEY)
        return float(key_count)


def gather_last_plays(plays: InteractionQuery) -> list[pd.DataFrame]:
    """Returns each user's last plays, as one frame for each worker; no frames if the log has no recent plays."""
    from tfwatchtime.data.recent import read_local_plays_frame  # Deferred, because it imports pandas.

    recent = plays.layout.schema.recent
    if not recent:
        return []
    local_plays = UserPlays.from_frames([read_local_plays_frame(plays)])
    return plays.peers.gather_values(local_plays.select_latest_plays(recent.plays).frame)
