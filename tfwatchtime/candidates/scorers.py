"""The item-to-item models. Each gives a row's log odds of being the next click, and is stored as plain arrays."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.extras import import_lightgbm
from tfwatchtime.candidates.loss import PopularityWeightedLogloss
from tfwatchtime.candidates.network import FeatureCross, PairNetwork, append_feature_crosses

_EPOCH_COUNT = 4


@dataclasses.dataclass(frozen=True)
class TrainingExamples:
    """Training rows.

    Attributes:
        targets: `[N, 2]`: whether the candidate was the next click, and its click count.
        crosses: further columns. They are made as the rows are read, so that trying some needs no copy of all rows.
    """

    features: np.ndarray
    targets: np.ndarray
    crosses: Sequence[FeatureCross] = ()

    def compute_crossed_features(self, row_count: int | None = None) -> np.ndarray:
        """Returns the features and the crosses of the first `row_count` rows, or of all rows."""
        return append_feature_crosses(self.features[:row_count], self.crosses).numpy()

    def to_dataset(self, batch_size: int) -> tf.data.Dataset:
        """Returns the rows in order, as a dataset. Keras would copy the arrays if it received them directly."""
        arrays = (self.features, self.targets)

        def iterate_chunks() -> Iterator[tuple[np.ndarray, ...]]:
            return zip(*(np.array_split(values, 32) for values in arrays), strict=True)

        specs = tuple(tf.TensorSpec([None, values.shape[1]]) for values in arrays)
        batches = tf.data.Dataset.from_generator(iterate_chunks, output_signature=specs).rebatch(batch_size)
        batches = batches.map(lambda features, targets: (append_feature_crosses(features, self.crosses), targets))
        return batches.apply(tf.data.experimental.assert_cardinality(math.ceil(len(self.targets) / batch_size)))


class NetworkScorer:
    """Scores rows with a `PairNetwork`."""

    def __init__(self, arrays: dict[str, np.ndarray], seed: int = 0) -> None:
        self.network = PairNetwork(len(arrays["unit"]), seed)
        for name, values in arrays.items():
            self.network.get_named_weights()[name].assign(values)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The network's weights, by name."""
        return {name: weight.numpy() for name, weight in self.network.get_named_weights().items()}

    @classmethod
    def fit(
        cls, train: TrainingExamples, valid: TrainingExamples, loss: PopularityWeightedLogloss, seed: int
    ) -> NetworkScorer:
        """Trains for a fixed number of steps, with a decaying learning rate."""
        sample = train.compute_crossed_features(50_000)
        unit = np.asarray(sample.sum(axis=0) / (sample > 0).sum(axis=0).clip(1) / 10 + 1e-12, np.float32)
        compressed = np.arcsinh(sample / unit)
        scorer = cls({"unit": unit, "mean": compressed.mean(axis=0), "spread": compressed.std(axis=0) + 0.1}, seed)
        batch_size = int(np.clip(len(train.targets) // 100, 32, 2048))
        step_count = _EPOCH_COUNT * math.ceil(len(train.targets) / batch_size)
        learning_rate = tf.keras.optimizers.schedules.CosineDecay(0.01, step_count)
        optimizer = tf.keras.optimizers.AdamW(learning_rate, weight_decay=0.05)
        scorer.network.dense.compile(optimizer, loss, steps_per_execution=16)
        batches = train.to_dataset(batch_size).map(
            lambda features, targets: (scorer.network.standardize_features(features), targets)
        )
        scorer.network.dense.fit(batches.prefetch(16), epochs=_EPOCH_COUNT, shuffle=False, verbose=0)
        return cls(scorer.arrays)

    def __call__(self, features: tf.Tensor | np.ndarray) -> tf.Tensor:
        return self.network(features)


class TreeScorer:
    """Scores rows with LightGBM, trained with the loss's weights."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._booster = import_lightgbm().Booster(model_str=arrays["trees"].tobytes().decode())

    @classmethod
    def fit(
        cls, train: TrainingExamples, valid: TrainingExamples, loss: PopularityWeightedLogloss, seed: int
    ) -> TreeScorer:
        """Adds trees while the validation loss improves."""
        lightgbm = import_lightgbm()

        def build_dataset(examples: TrainingExamples) -> Any:
            labels = examples.targets[:, 0].copy()
            weights = loss.weights(examples.targets).numpy()
            return lightgbm.Dataset(examples.compute_crossed_features(), labels, weight=weights)

        parameters = {
            "objective": "binary",
            "learning_rate": 0.08,
            "min_data_in_leaf": 200,
            "max_bin": 63,
            "feature_fraction": 0.5,
            "early_stopping_round": 20,
            "seed": seed,
            "verbose": -1,
        }
        train_dataset = build_dataset(train)
        valid_dataset = build_dataset(valid).set_reference(train_dataset)
        booster = lightgbm.train(parameters, train_dataset, num_boost_round=300, valid_sets=[valid_dataset])
        return cls({"trees": np.frombuffer(booster.model_to_string().encode(), np.uint8)})

    def __call__(self, features: tf.Tensor | np.ndarray) -> np.ndarray:
        return self._booster.predict(np.asarray(features), raw_score=True) if len(features) else np.zeros(0)


Scorer = NetworkScorer | TreeScorer
SCORER_CLASSES: dict[str, type[Scorer]] = {"network": NetworkScorer, "lightgbm": TreeScorer}
