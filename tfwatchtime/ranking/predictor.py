"""In-process prediction with a Ranker's model, through the function that its export is traced from."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime.data.batch import Features
from tfwatchtime.data.schema import MISSING_VALUE_BY_KIND, InputSchema, get_units_per_second
from tfwatchtime.features import Encoder
from tfwatchtime.features.shards import ColumnArrays, concatenate_batches, iterate_chunks
from tfwatchtime.layers.blend import RELATIVE_SECONDS, Blend, as_blend
from tfwatchtime.layers.named_outputs import NamedTensors, compute_named_outputs
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.table.reference_curve import compute_reference_watch_time

type BatchFunction = Callable[[NamedTensors], NamedTensors]

#: A traced batch of this size fits in the CPU cache. Eager ops need larger batches to amortize their overhead.
_TRACED_BATCH_SIZE = 2048
_EAGER_BATCH_SIZE = 16_384
_SYNTHETIC_ROW_COUNT = 500


class TraceCache:
    """The traced prediction functions of one model, one for each combination of blend and extra outputs."""

    def __init__(self) -> None:
        self._functions: dict[str, BatchFunction] = {}

    def get_traced_function(
        self, key: str, build_function: Callable[[], BatchFunction], schema: InputSchema
    ) -> BatchFunction:
        """Returns the function cached under `key`. The first call for a key builds it, and traces it for `schema`."""
        if key not in self._functions:
            input_specs = {
                feature.name: tf.TensorSpec([None, *feature.shape], feature.dtype) for feature in schema.request_inputs
            }
            self._functions[key] = tf.function(build_function(), autograph=False).get_concrete_function(input_specs)
        return self._functions[key]


def predict_outputs(
    model: RankerModel,
    batches: Iterable[Features],
    *,
    is_encoded: bool = False,
    trace_cache: TraceCache | None = None,
    blend: Mapping[str, float] | Blend | None = None,
    **extra_outputs: Any,
) -> pd.DataFrame:
    """Returns the model's named outputs for all rows of `batches`, with `seconds` as the first column.

    Args:
        model: the model to run.
        batches: features in the form that `Log.batches` yields.
        is_encoded: whether `batches` instead holds rows that the replay has encoded.
        trace_cache: the cache of `model`'s traced functions, for rows that are not encoded. With None the model runs
            eagerly, which is faster for work that is too short to amortize a trace.
        blend, **extra_outputs: as in `decoded`.
    """
    call_model = model.call_on_encoded_rows if is_encoded else model

    def build_function() -> BatchFunction:
        blend_layer = as_blend(blend)
        return lambda inputs: compute_named_outputs(call_model, inputs, blend_layer, **extra_outputs)

    if trace_cache is None:
        outputs = predict_in_batches(build_function(), batches, get_eager_batch_size(model))
    else:
        blend_key = (blend.kind, blend.terms) if isinstance(blend, Blend) else blend
        cache_key = repr((blend_key, extra_outputs))
        traced_function = trace_cache.get_traced_function(cache_key, build_function, model.encoder.schema)
        batch_size = min(_TRACED_BATCH_SIZE, model.encoder.get_feature_store().max_batch_size)
        outputs = predict_in_batches(traced_function, batches, batch_size)
    names = sorted(outputs, key=lambda name: (name != "seconds", name))
    return pd.DataFrame({name: outputs[name] for name in names}, copy=False)


def predict_for_evaluation(model: RankerModel, features: Features, **output_options: Any) -> pd.DataFrame:
    """Returns `predict_outputs` with the column `relative_seconds`, from which the default score is computed."""
    outputs = predict_outputs(model, [features], **output_options)
    duration = model.encoder.get_feature_store().join_side_tables(features).duration
    reference_seconds = compute_reference_watch_time(model.head.table, duration).numpy()
    return outputs.assign(**{RELATIVE_SECONDS: outputs.seconds / reference_seconds})


def predict_in_batches(function: BatchFunction, batches: Iterable[Features], batch_size: int) -> ColumnArrays:
    """Calls `function` on at most `batch_size` rows at a time, and returns its concatenated outputs."""
    results = []
    for batch in batches:
        for chunk in iterate_chunks(batch, batch_size):
            outputs = function({name: tf.constant(values) for name, values in chunk.items()})
            results.append({name: tensor.numpy() for name, tensor in outputs.items()})
    return concatenate_batches(results)


def get_eager_batch_size(model: RankerModel) -> int:
    """Returns the number of rows to pass to `model` in one eager call."""
    return min(_EAGER_BATCH_SIZE, model.encoder.get_feature_store().max_batch_size)


def generate_synthetic_rows(encoder: Encoder) -> Features:
    """Returns rows for validating an export: a missing value, each number's knots, then small ids and numbers."""
    knots = _collect_numeric_knots(encoder)
    small_integers = np.arange(1, _SYNTHETIC_ROW_COUNT) ** 2 % 9973
    example = {}
    for feature in encoder.schema.request_inputs:
        dtype = tf.as_dtype(feature.dtype)
        filler_values = small_integers.astype(str) if dtype == tf.string else small_integers
        values = [MISSING_VALUE_BY_KIND[feature.kind], *knots.get(feature.name, ()), *filler_values.tolist()]
        column = np.array(values[:_SYNTHETIC_ROW_COUNT], dtype.as_numpy_dtype)
        example[feature.name] = np.tile(column[:, None], feature.slots) if feature.shape else column
    if encoder.schema.recent:
        example["recent_times"] = example["recent_times"] - 100 * np.arange(encoder.schema.recent.plays)
    return example


def _collect_numeric_knots(encoder: Encoder) -> dict[str | None, np.ndarray]:
    """Returns the knots of each numeric column's piecewise linear rank, in the log's units."""
    schema, feature_store = encoder.schema, encoder.get_feature_store()
    duration_knots = feature_store.get_duration_knots().astype(float) * get_units_per_second(schema.duration_unit)
    knots: dict[str | None, np.ndarray] = {schema.duration: duration_knots}
    for name, number_knots in feature_store.get_number_knots().items():
        knots[name] = number_knots.astype(float)
    return knots
