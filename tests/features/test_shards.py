"""`ShardStore`."""

import numpy as np
import pytest

from tfwatchtime.features import shards


@pytest.mark.parametrize("is_ordered", [False, True])
def test_shards_hold_every_row_once_sorted_or_shuffled(monkeypatch, is_ordered):
    monkeypatch.setattr(shards, "SHARD_ROWS", 30)
    positions = np.arange(100) * 3
    batches = ({"position": rows, "pair": np.float16([rows, -rows]).T} for rows in np.array_split(positions[::-1], 7))
    shard_store = shards.ShardStore(100, positions if is_ordered else None)
    for batch in batches:
        shard_store.add_batch(batch)
    actual = list(shard_store if is_ordered else shard_store.iterate_shuffled(np.random.default_rng(0)))
    all_positions = np.concatenate([shard["position"] for shard in actual])
    assert len(actual) == 4
    assert list(all_positions if is_ordered else np.sort(all_positions)) == list(positions)
    assert all((shard["pair"][:, 1] == -shard["position"]).all() for shard in actual)
    assert is_ordered or all(np.ptp(shard["position"]) > 200 for shard in actual)
