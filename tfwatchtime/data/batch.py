"""A batch of plays in memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np

#: A model's inputs by name, in the log's own units.
Features = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class PlayBatch:
    """`[B]` values for each play.

    Attributes:
        duration: seconds; 0 if unknown.
        targets: `[B, targets]`, NaN where one is missing.
        position: a number that increases in file order, and identifies the row each time those files are read.
        is_copy: whether an earlier row of the log is the same play.
    """

    features: Features
    duration: np.ndarray
    watch_time: np.ndarray
    time: np.ndarray
    targets: np.ndarray
    position: np.ndarray
    is_copy: np.ndarray

    @classmethod
    def merge_batches(cls, batches: Sequence[PlayBatch]) -> PlayBatch:
        """Merges batches that are each in file order into one batch in file order."""
        if len(batches) == 1:
            return batches[0]
        features = {name: np.concatenate([batch.features[name] for batch in batches]) for name in batches[0].features}
        field_names = [name for name in vars(batches[0]) if name != "features"]
        other_fields = {name: np.concatenate([getattr(batch, name) for batch in batches]) for name in field_names}
        merged = cls(features, **other_fields)
        return merged[np.argsort(merged.position)]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, index: np.ndarray | slice) -> PlayBatch:
        features = {name: values[index] for name, values in self.features.items()}
        other_fields = {name: values[index] for name, values in vars(self).items() if name != "features"}
        return PlayBatch(features, **other_fields)
