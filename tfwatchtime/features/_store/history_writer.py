"""The only code that adds plays to a history. Updates, the replay, the backtest and shard counts all use it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from tfwatchtime.data.identity import group_hashes_by_day
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.features._store.aggregation import PlayAggregator, gather_last_plays
from tfwatchtime.features.clock import DecayState, Elapsed
from tfwatchtime.features.counts import ShardCounts
from tfwatchtime.features.deduplication_index import DeduplicationIndex
from tfwatchtime.features.history import History
from tfwatchtime.features.last_plays import LastPlayStore
from tfwatchtime.features.sums import Sums


class HistoryWriter:
    """Adds plays in two steps: `add_plays` updates the statistics, and `record_plays` marks the plays as seen."""

    def __init__(
        self,
        aggregator: PlayAggregator,
        history: History,
        decay_state: DecayState,
        deduplication_index: DeduplicationIndex,
        last_plays: LastPlayStore | None,
    ) -> None:
        self._aggregator = aggregator
        self._history = history
        self._decay_state = decay_state
        self._deduplication_index = deduplication_index
        self._last_plays = last_plays

    def add_plays(self, plays: InteractionQuery) -> None:
        """Adds `plays` to the history's statistics, at a cost that is proportional to their number."""
        self._add_sums(self._aggregator.measure_elapsed_time(plays), self._aggregator.iterate_sums(plays))

    def record_plays(self, plays: InteractionQuery) -> None:
        """Records `plays`, which have been added, in the deduplication index and among each user's last plays."""
        hashes, runs = group_hashes_by_day(plays)
        self._deduplication_index.add_play_hashes(hashes, runs, plays.time_range[0], self._decay_state.eviction_time)
        if self._last_plays is not None:
            self._last_plays.add_plays(gather_last_plays(plays))

    def add_shards(self, shards: Sequence[ShardCounts]) -> None:
        """Adds and records the plays of one or more shards, whose sums `add_plays` has computed on an empty history."""
        self._add_sums(_merge_elapsed_times([shard.elapsed for shard in shards]), map(self._decay_shard_sums, shards))
        eviction_time = self._decay_state.eviction_time
        for shard in shards:
            self._deduplication_index.add_play_hashes(shard.hashes, shard.runs, shard.start, eviction_time)
        if self._last_plays is not None:
            self._last_plays.add_plays([frame for shard in shards for frame in shard.last_plays])

    def _add_sums(self, elapsed: Elapsed, lazy_sums: Iterable[Sums]) -> None:
        """Advances the time and then consumes `lazy_sums`, whose decay weights depend on the new time."""
        self._decay_state.advance_time(elapsed, self._history)
        for sums in lazy_sums:
            self._history.add_sums(sums)

    def _decay_shard_sums(self, shard: ShardCounts) -> Sums:
        return shard.sums.scale_values(float(self._decay_state.compute_decay_weights(shard.elapsed.end)))


def _merge_elapsed_times(times: Sequence[Elapsed]) -> Elapsed:
    return Elapsed(
        start=np.fmin.reduce([elapsed.start for elapsed in times]),
        end=np.fmax.reduce([elapsed.end for elapsed in times]),
        days=np.concatenate([elapsed.days for elapsed in times]),
        known_plays=sum(elapsed.known_plays for elapsed in times),
    )
