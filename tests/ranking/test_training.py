"""The training loop's batches."""

import numpy as np

from tfwatchtime.ranking import training


def test_batch_may_be_larger_than_a_shard():
    shards = [
        {name: np.arange(start, start + 30) for name in training._TRAINING_ARRAY_NAMES} for start in range(0, 120, 30)
    ]
    batches = training._iterate_full_batches(shards, 50)
    assert [list(batch["targets"]) for batch in batches] == [[*range(50)], [*range(50, 100)]]
