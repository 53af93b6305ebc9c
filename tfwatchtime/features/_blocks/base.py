"""The base class of the blocks, and the values that they share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime.features.columns import Column, FeatureGroup
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.history import History
from tfwatchtime.features.sequences import Sequences
from tfwatchtime.features.sums import Sums
from tfwatchtime.features.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class BlockContext:
    """The spec, and the layers that blocks of several groups share. Keras does not track a dataclass's fields."""

    spec: EncoderSpec
    history: History
    vocabulary: Vocabulary
    embedding: tf.keras.layers.Embedding
    sequences: Sequences


@dataclasses.dataclass(frozen=True)
class HistoryUpdateBatch:
    """A batch of plays that is being added to the history.

    Attributes:
        summands: the `[B, n]` values that each play adds to the sums of its keys.
    """

    inputs: FeatureInputs
    summands: np.ndarray


class Block(ExactLayer):
    """A layer that turns a batch into `[B, len(feature_names)]` features, in up to three steps.

    1. `read_history` returns the values that depend on earlier labels. For a training row, the replay runs this step
       at the row's own time, and stores the result with the row.
    2. `encode_inputs` computes every untrained value from those and the raw columns. The Ranker stores it on disk.
    3. `expand_encoded` adds the values that train, or that are too wide to store.
    """

    #: The type of the result of `encode_inputs`: "float32", or "int32" for embedding indices.
    encoded_dtype = "float32"

    def __init__(self, context: BlockContext, group: FeatureGroup, kind: str) -> None:
        super().__init__(name=f"{group}_{kind}")
        self.context = context
        self.spec = context.spec
        self.group = group
        self.built = True

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of the output."""
        raise NotImplementedError

    @property
    def history_names(self) -> list[str]:
        """The name of each column of `read_history`."""
        return []

    @property
    def history_segment_count(self) -> int:
        """The number of equally wide segments of `read_history`, each of which describes different ids."""
        return len(self.history_names)

    @property
    def encoded_width(self) -> int:
        """The width of the result of `encode_inputs`."""
        return len(self.feature_names)

    @property
    def floats_per_row(self) -> int:
        """The approximate number of floats that one row occupies while it passes through the block."""
        return len(self.feature_names)

    def list_play_dependent_features(self, column: Column) -> list[str]:
        """Returns the names of the features that are 0 where `column` has an id without any play."""
        return []

    def adapt(self, sample: FeatureInputs) -> None:
        """Fits the block's state on a sample of the training rows."""

    def compute_sums(self, plays: HistoryUpdateBatch) -> list[Sums]:
        """Returns the sums that `plays` add to the history."""
        return []

    def read_history(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns `[B, len(history_names)]` floats from the online history, if `history_names` is not empty."""
        raise NotImplementedError

    def compute_history_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns `[B, history_segment_count]` checksums of the ids that each history segment describes."""
        raise NotImplementedError

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        """Returns the `[B, encoded_width]` values that do not train."""
        return history

    def expand_encoded(self, encoded: tf.Tensor) -> tf.Tensor:
        """Returns the features for a result of `encode_inputs`."""
        return encoded

    def call(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        return self.expand_encoded(self.encode_inputs(inputs, history))


def format_feature_names(subjects: Sequence[str], statistics: Sequence[Any]) -> list[str]:
    """Returns a name for each statistic of each subject.

    >>> format_feature_names(["age", "hour"], ["rank"])
    ['age.rank', 'hour.rank']
    """
    return [f"{subject}.{statistic}" for subject in subjects for statistic in statistics]
