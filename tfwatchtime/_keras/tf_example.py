"""Decodes the entries of serialised `tf.Example`s, for callers that do not know the features' types in advance."""

import tensorflow as tf


def decode_feature_entries(examples: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns `[B, n]` serialised entries, their names and their serialised `tf.train.Feature`s, padded with "".

    A `Feature` starts with the tag of its type: 0x0a for bytes, 0x12 for floats and 0x1a for integers.
    """
    entries = _decode_repeated_field(tf.strings.reduce_join(_decode_repeated_field(examples), axis=1))
    _, fields = tf.io.decode_proto(entries, "tensorflow.Features.FeatureEntry", ["key", "value"], [tf.string] * 2)
    return entries, fields[0][..., 0], fields[1][..., 0]


def _decode_repeated_field(messages: tf.Tensor) -> tf.Tensor:
    """Returns the `[B, n]` values of each message's first field.

    `Example` and `Features` have the same wire format as `BytesList`.
    """
    return tf.io.decode_proto(messages, "tensorflow.BytesList", ["value"], [tf.string])[1][0]
