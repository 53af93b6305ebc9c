"""What a network predicted for a sample of recent plays, before those plays joined its history.

Two models can be compared on the plays that are in both of their samples, long after both have seen them.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime import packed
from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.features.shards import ColumnArrays, concatenate_batches
from tfwatchtime.layers.blend import RELATIVE_SECONDS, Blend, as_blend
from tfwatchtime.layers.named_outputs import NamedTensors
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.model import ModelOutput, RankerModel
from tfwatchtime.ranking.predictor import get_eager_batch_size, predict_in_batches
from tfwatchtime.table.reference_curve import compute_reference_watch_time

MAX_PLAYS = 30_000


@dataclasses.dataclass(frozen=True)
class PredictionSample:
    """A sample of plays with the head's logits, so that any output or blend of a later export can be evaluated.

    Attributes:
        arrays: for each play, its hash `play` and its sampling `priority`; the keys of its `user` and `item`, so that
            they can be deleted; its `duration`, `watch_time` and `targets`; the predicted `logits`; and the targets'
            predicted probabilities, `chances`. These names are stored.
    """

    arrays: ColumnArrays = dataclasses.field(default_factory=dict)

    @classmethod
    def from_unseen_plays(cls, model: RankerModel, plays: InteractionQuery) -> PredictionSample:
        """Samples and predicts plays that are not yet in the model's history."""
        return cls._sample_and_predict(
            model, plays, lambda rows: model(rows, new_rows=True), lambda rows: [rows.features]
        )

    @classmethod
    def from_encoded_log(cls, model: RankerModel, encoded_log: EncodedLog) -> PredictionSample:
        """Samples and predicts the validation rows, as the replay encoded them."""
        return cls._sample_and_predict(
            model,
            encoded_log.log.select_splits("valid"),
            model.call_on_encoded_rows,
            encoded_log.gather_validation_inputs,
        )

    @classmethod
    def _sample_and_predict(
        cls,
        model: RankerModel,
        plays: InteractionQuery,
        call_model: Callable[[NamedTensors], ModelOutput],
        read_inputs: Callable[[PlayBatch], Iterable[ColumnArrays]],
    ) -> PredictionSample:
        rows, hashes, priorities = plays.sample_by_recency(MAX_PLAYS)
        if not len(rows):
            return cls()
        arrays = {"play": hashes, "priority": priorities, "watch_time": rows.watch_time, "targets": rows.targets}
        for entity in ("user", "item"):
            column = getattr(plays.layout.schema, entity)
            arrays[entity] = compute_keys(rows.features[column]).numpy() if column else np.full(len(rows), MISSING_KEY)

        def compute_stored_outputs(inputs: NamedTensors) -> NamedTensors:
            return _extract_stored_outputs(model, call_model(inputs))

        outputs = predict_in_batches(compute_stored_outputs, read_inputs(rows), get_eager_batch_size(model))
        return cls(arrays | outputs)

    def __len__(self) -> int:
        return len(self.play_hashes)

    def __getitem__(self, selection: np.ndarray) -> PredictionSample:
        return PredictionSample({name: values[selection] for name, values in self.arrays.items()})

    def __add__(self, later: PredictionSample) -> PredictionSample:
        """Returns the plays of both samples. A play that is in both is taken from `later`."""
        if not (self and later):
            return self or later
        earlier = self[~np.isin(self.play_hashes, later.play_hashes)]
        return PredictionSample(concatenate_batches([earlier.arrays, later.arrays]))

    @property
    def play_hashes(self) -> np.ndarray:
        """The plays' hashes."""
        return self.arrays.get("play", np.zeros(0, np.int64))

    def trim_to_max_plays(self) -> PredictionSample:
        """Returns the `MAX_PLAYS` plays of highest priority."""
        return self[np.argsort(self.arrays["priority"])[-MAX_PLAYS:]] if len(self) > MAX_PLAYS else self

    def contains_keys(self, entity: str, keys: np.ndarray) -> np.ndarray:
        """Returns whether each key of `entity` ("user" or "item") has a play in the sample."""
        return np.isin(keys, self.arrays.get(entity, []))

    def drop_entities(self, entity: str, keys: np.ndarray) -> PredictionSample:
        """Returns the sample without the plays of these keys of `entity`."""
        return self[~np.isin(self.arrays.get(entity, []), keys)]

    def get_targets_by_name(self, model: RankerModel) -> dict[str, np.ndarray]:
        """Returns the plays' target labels by name."""
        return dict(zip(model.targets, self.arrays["targets"].T, strict=True))

    def decode_outputs(
        self, model: RankerModel, blend: Mapping[str, float] | Blend | None = None, **extra_outputs: Any
    ) -> pd.DataFrame:
        """Returns the named outputs that `model` predicted, or would have predicted with these options."""
        duration = self.arrays["duration"]
        outputs = model.head.decode_logits(duration, self.arrays["logits"], **extra_outputs)
        for target, probabilities in zip(model.targets, self.arrays["chances"].T, strict=True):
            outputs[f"p_{target}"] = tf.constant(probabilities)
        outputs[RELATIVE_SECONDS] = outputs["seconds"] / compute_reference_watch_time(model.head.table, duration)
        blend_layer = as_blend(blend)
        if blend_layer is not None:
            outputs["score"] = blend_layer(outputs)
        return pd.DataFrame({name: values.numpy() for name, values in outputs.items()})


def _extract_stored_outputs(model: RankerModel, model_output: ModelOutput) -> NamedTensors:
    """Returns the parts of a model's output that the sample stores."""
    head_output = packed.PackedOutput(model_output["watch_time"] if model.targets else model_output)
    duration = head_output.get_row_scalar("duration")[:, 0]
    probabilities = [model_output[f"p_{target}"] for target in model.targets]
    return {
        "duration": duration,
        "logits": tf.cast(head_output.get_logits(model.head.method, model.head.bins), tf.float16),
        "chances": tf.stack(probabilities, axis=1) if probabilities else tf.zeros([len(duration), 0]),
    }
