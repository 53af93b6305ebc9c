"""Parses serialised `tf.Example`s into a request's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.tf_example import decode_feature_entries
from tfwatchtime.serving.inputs import ServingInput, TensorDict, TensorKind

_MISSING_INTEGER = tf.int64.min
_PLACEHOLDER_EXAMPLE = tf.train.Example(
    features=tf.train.Features(feature={"": tf.train.Feature()})
).SerializeToString()


def parse_examples(
    examples: tf.Tensor, inputs: Sequence[ServingInput], missing: Mapping[str, Any], *, lenient: bool
) -> TensorDict:
    """Returns the request's tensors, with the value in `missing` for an absent feature.

    A float64 input also accepts integers. With `lenient`, so does any float input, because REST's Regress stores the
    JSON number 25 as an integer.
    """
    feature_specs = {}
    integer_specs = {}
    for serving_input in inputs:
        name, dtype = serving_input.name, serving_input.dtype
        feature_specs[name] = _build_feature_spec(serving_input, _to_example_dtype(dtype), missing.get(name))
        if serving_input.kind == TensorKind.SPARSE:
            feature_specs[f"{name}_indices"] = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)
        if dtype.is_floating and (lenient or dtype == tf.float64):
            integer_specs[name] = _build_feature_spec(serving_input, tf.int64, _MISSING_INTEGER)
    parsed_integers = {}
    if integer_specs:
        examples, integer_examples = _split_integer_features(examples, list(integer_specs))
        parsed_integers = tf.io.parse_example(integer_examples, integer_specs)
    parsed = tf.io.parse_example(examples, feature_specs)
    request: TensorDict = {}
    for serving_input in inputs:
        name = serving_input.name
        value = tf.cast(parsed[name], serving_input.build_tensor_specs()[name].dtype)
        if name in parsed_integers:
            value = _merge_integers(value, parsed_integers[name])
        if isinstance(value, tf.RaggedTensor):
            request |= _pad_ragged_input(serving_input, value, parsed.get(f"{name}_indices"), missing.get(name))
        else:
            request[name] = value
    return request


def _merge_integers(floats: Any, integers: Any) -> Any:
    """Returns the dense or ragged `floats`, with `integers` in the rows whose examples stored integers instead."""
    if isinstance(floats, tf.RaggedTensor):
        return tf.concat([floats, tf.cast(integers, floats.dtype)], axis=1)
    return tf.where(integers == _MISSING_INTEGER, floats, tf.cast(integers, floats.dtype))


def _to_example_dtype(dtype: tf.DType) -> tf.DType:
    if dtype == tf.string:
        return tf.string
    return tf.float32 if dtype.is_floating else tf.int64


def _build_feature_spec(serving_input: ServingInput, dtype: tf.DType, missing: Any) -> Any:
    if serving_input.kind != TensorKind.DENSE or not serving_input.shape[1:].is_fully_defined():
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    if missing is None:
        missing = "" if dtype == tf.string else 0
    return tf.io.FixedLenFeature(serving_input.shape[1:], dtype, tf.constant(missing, dtype, serving_input.shape[1:]))


def _pad_ragged_input(
    serving_input: ServingInput, lists: tf.RaggedTensor, indices: tf.RaggedTensor | None, missing: Any
) -> TensorDict:
    """Returns the dense tensors of a variable-length input. Sparse values without `indices` fill the first columns."""
    element_shape = serving_input.shape[2:]
    lengths = lists.row_lengths() // element_shape.num_elements()
    lists = tf.RaggedTensor.from_row_lengths(tf.reshape(lists.values, [-1, *element_shape]), lengths)
    padding = None if missing is None else tf.constant(missing, lists.dtype)
    tensors = {serving_input.name: lists.to_tensor(padding), f"{serving_input.name}_lengths": lengths}
    if indices is not None:
        default_indices = tf.ragged.range(tf.where(indices.row_lengths() > 0, tf.zeros_like(lengths), lengths))
        tensors[f"{serving_input.name}_indices"] = tf.concat([indices, default_indices], axis=1).to_tensor()
    return tensors


def _split_integer_features(examples: tf.Tensor, names: Sequence[str]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `examples` without the features in `names` that hold integers, and examples of only those features.

    `tf.io.parse_example` rejects a feature of an unexpected type, so the two groups must be parsed separately.
    """
    examples = tf.concat([examples, [_PLACEHOLDER_EXAMPLE]], axis=0)  # The proto ops reject an empty tensor.
    entries, keys, values = decode_feature_entries(examples)
    is_selected = tf.reduce_any(keys[..., None] == tf.constant(names), axis=2) & (
        tf.strings.substr(values, 0, 1) == "\x1a"
    )
    return _encode_examples(tf.where(is_selected, "", entries))[:-1], _encode_examples(
        tf.where(is_selected, entries, "")
    )[:-1]


def _encode_examples(entries: tf.Tensor) -> tf.Tensor:
    def encode_messages(values: tf.Tensor) -> tf.Tensor:
        sizes = tf.fill([tf.shape(values)[0], 1], tf.shape(values)[1])
        return tf.io.encode_proto(sizes, [values], ["value"], "tensorflow.BytesList")

    # The parser needs every entry to have a key and a value, so a removed entry gets empty ones.
    return tf.reshape(
        encode_messages(encode_messages(tf.where(entries == "", "\n\x00\x12\x00", entries))[:, None]), [-1]
    )
