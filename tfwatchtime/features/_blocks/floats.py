"""The blocks of the duration, and of the log's other numbers and vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime.data.schema import FeatureKind
from tfwatchtime.features._blocks.base import Block, BlockContext, format_feature_names
from tfwatchtime.features.columns import Column
from tfwatchtime.features.feature_inputs import FeatureInputs, extract_column_floats
from tfwatchtime.features.numbers import MAX_COMPONENTS, Numbers, Vectors
from tfwatchtime.features.options import ADAPT_SAMPLE_SIZE

#: The ranks of the duration and of a few more numbers also enter as ramps over these steps, so that the output can
#: change slope sharply.
_RAMP_STEPS = np.linspace(-1, 1, 32, endpoint=False, dtype=np.float32)
RAMP_NAMES = [f"ramp_{i}" for i in range(len(_RAMP_STEPS))]
MAX_RAMPED_COLUMNS = 3


class Floats(ExactLayer):
    """A `Numbers` layer for the numbers among one table's columns, and a `Vectors` layer for each of its vectors."""

    def __init__(self, columns: Sequence[Column]) -> None:
        super().__init__(name="floats")
        self._numbers = tuple(column for column in columns if column.feature.kind == FeatureKind.NUMBER)
        self._vectors = tuple(column for column in columns if column.feature.kind == FeatureKind.VECTOR)
        self.numbers = Numbers(name="numbers")
        for column in self._vectors:
            # In Keras 3, a checkpoint omits the layers in a list, so each is an attribute.
            setattr(self, f"vectors_{column.identifier}", Vectors(name=f"vectors_{column.identifier}"))
        self.built = True

    @property
    def number_names(self) -> list[str]:
        """The names of the columns of `compute_ranks`."""
        numbers = [column.name for column in self._numbers]
        return format_feature_names(numbers, ["rank"]) + format_feature_names(numbers, ["is_missing"])

    @property
    def vector_names(self) -> list[str]:
        """The names of the columns of `compute_components`."""
        return list_component_names(self._vectors)

    def adapt(self, columns: Mapping[str, np.ndarray]) -> None:
        """Fits the layers on evenly spaced rows of the table."""
        sample = {name: values[:: 1 + len(values) // ADAPT_SAMPLE_SIZE] for name, values in columns.items()}
        if self._numbers:
            self.numbers.adapt(self._concatenate_numbers(sample))
        for column in self._vectors:
            self.get_vector_layer(column).adapt(extract_column_floats(column, sample))

    def get_vector_layer(self, column: Column) -> Vectors:
        """Returns the layer of the vector `column`."""
        return getattr(self, f"vectors_{column.identifier}")

    def compute_ranks(self, columns: Mapping[str, Any], row_count: Any) -> tf.Tensor:
        """Returns the numbers' ranks, followed by a missing-value flag for each."""
        return self.numbers.call(self._concatenate_numbers(columns)) if self._numbers else tf.zeros([row_count, 0])

    def compute_components(self, columns: Mapping[str, Any], row_count: Any) -> tf.Tensor:
        """Returns the vectors' principal components."""
        components = [
            self.get_vector_layer(column).call(extract_column_floats(column, columns)) for column in self._vectors
        ]
        return tf.concat(components, axis=1) if components else tf.zeros([row_count, 0])

    def _concatenate_numbers(self, columns: Mapping[str, Any]) -> tf.Tensor:
        return tf.concat([extract_column_floats(column, columns) for column in self._numbers], axis=1)


class DurationBlock(Block):
    """The video's duration: its rank, a missing-value flag, its logarithm, and ramps."""

    encoded_width = 3

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "item", "duration")
        self.numbers = Numbers(name="numbers")

    @property
    def feature_names(self) -> list[str]:
        return format_feature_names([self.spec.columns.duration.name], ["rank", "is_missing", "log", *RAMP_NAMES])

    def adapt(self, sample: FeatureInputs) -> None:
        self.numbers.adapt(_mask_unknown_durations(sample))

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        logarithm = tf.math.log1p(tf.minimum(inputs.duration, 1e4)) / 2 - 2
        return tf.concat([self.numbers.call(_mask_unknown_durations(inputs)), logarithm[:, None]], axis=1)

    def expand_encoded(self, encoded: tf.Tensor) -> tf.Tensor:
        return _append_ramps(encoded, 1)


class NumbersBlock(Block):
    """The log's own numbers and vectors. Any of them may differ from one play of a user or an item to the next."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "both", "numbers")
        self.floats = Floats(context.spec.columns.select_by_kind(None, FeatureKind.NUMBER, FeatureKind.VECTOR))

    @property
    def feature_names(self) -> list[str]:
        return (
            self.floats.number_names
            + self.floats.vector_names
            + format_feature_names(self._ramped_column_names, RAMP_NAMES)
        )

    @property
    def encoded_width(self) -> int:
        return len(self.floats.number_names + self.floats.vector_names)

    @property
    def floats_per_row(self) -> int:
        vectors = self.spec.columns.select_by_kind(None, FeatureKind.VECTOR)
        return 16 * len(self.floats.number_names) + sum(column.slots for column in vectors)

    def adapt(self, sample: FeatureInputs) -> None:
        self.floats.adapt(sample.columns)

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        ranks = self.floats.compute_ranks(inputs.columns, inputs.row_count)
        return tf.concat([ranks, self.floats.compute_components(inputs.columns, inputs.row_count)], axis=1)

    def expand_encoded(self, encoded: tf.Tensor) -> tf.Tensor:
        return _append_ramps(encoded, len(self._ramped_column_names)) if self._ramped_column_names else encoded

    @property
    def _ramped_column_names(self) -> list[str]:
        return [
            column.name for column in self.spec.columns.select_by_kind(None, FeatureKind.NUMBER)[:MAX_RAMPED_COLUMNS]
        ]


def list_component_names(vectors: Sequence[Column]) -> list[str]:
    """Returns the feature name of each principal component of the columns `vectors`."""
    names = []
    for column in vectors:
        names += [f"{column.name}.component_{index}" for index in range(min(column.slots, MAX_COMPONENTS))]
    return names


def _mask_unknown_durations(inputs: FeatureInputs) -> tf.Tensor:
    return tf.where(inputs.duration > 0, inputs.duration, np.nan)[:, None]


def _append_ramps(encoded: tf.Tensor, count: int) -> tf.Tensor:
    """Returns `encoded` followed by the ramps of its first `count` columns."""
    ranks = tf.reshape(tf.slice(encoded, [0, 0], [-1, count]), [-1, 1])
    ramps = tf.clip_by_value(8 * ranks - (8 * _RAMP_STEPS + 0.25), -0.25, 0.25)
    return tf.concat([encoded, tf.reshape(ramps, [-1, count * len(_RAMP_STEPS)])], axis=1)
