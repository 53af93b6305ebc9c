"""Normalises text to NFC inside a graph, so that an export reads a value as the file readers do.

TensorFlow has no such op. Each character is replaced by its composed form, and then adjacent characters are composed.
The result is NFC, except that marks which compose with nothing keep their original order.
"""

import functools
import unicodedata

import numpy as np
import tensorflow as tf

_MAX_COMBINING_MARKS = 3  # The most marks that one character holds.
_CODE_POINT_LIMIT = 1 << 21  # Above every code point.


def normalize_unicode(text: tf.Tensor) -> tf.Tensor:
    """Returns `text`, of any shape, in NFC and without leading or trailing whitespace."""
    is_ascii = tf.reduce_all(tf.strings.length(text) == tf.strings.length(text, "UTF8_CHAR"))
    normalized = tf.cond(is_ascii, lambda: text, lambda: _normalize_non_ascii(text))
    return tf.ensure_shape(tf.strings.strip(normalized), text.shape)


def _normalize_non_ascii(text: tf.Tensor) -> tf.Tensor:
    trimmed = tf.strings.regex_replace(tf.reshape(text, [-1]), r"^[\s\x{a0}]+|[\s\x{a0}]+$", "")
    decoded = tf.strings.unicode_decode(trimmed, "UTF-8")
    codes, rows = tf.cast(decoded.values, tf.int64), decoded.value_rowids()
    codes = _lookup_compositions(codes, codes)
    for _ in range(_MAX_COMBINING_MARKS):
        next_codes = tf.where(rows == tf.pad(rows[1:], [[0, 1]], constant_values=-1), tf.roll(codes, -1, 0), 0)
        composed = _lookup_compositions((codes + 1) * _CODE_POINT_LIMIT + next_codes, codes)
        is_retained = ~tf.roll(composed != codes, 1, 0)
        codes, rows = tf.boolean_mask(composed, is_retained), tf.boolean_mask(rows, is_retained)
    lists = tf.RaggedTensor.from_value_rowids(tf.cast(codes, tf.int32), rows, decoded.nrows(), validate=False)
    return tf.reshape(tf.strings.unicode_encode(lists, "UTF-8"), tf.shape(text))


def _lookup_compositions(keys: tf.Tensor, default: tf.Tensor) -> tf.Tensor:
    sorted_keys, results = map(tf.constant, _build_composition_table())
    indices = tf.minimum(tf.searchsorted(sorted_keys, keys), sorted_keys.shape[0] - 1)
    return tf.where(tf.gather(sorted_keys, indices) == keys, tf.gather(results, indices), default)


@functools.cache
def _build_composition_table() -> np.ndarray:
    """Returns `[2, n]`: the sorted keys of the characters and pairs that compose to another character, and its code."""
    sequences = set()
    for character in map(chr, range(0x30000)):
        parts = unicodedata.normalize("NFD", character)
        if parts == character:
            continue
        sequences.add(character)
        sequences.add(unicodedata.normalize("NFC", parts[:-1]) + parts[-1])
        if len(parts) > 2:  # Two marks may come in either order, as Vietnamese keyboards type them.
            sequences.add(unicodedata.normalize("NFC", parts[:1] + parts[2:]) + parts[1])
    compositions = {}
    for text in sequences:
        composed = unicodedata.normalize("NFC", text)
        if len(text) <= 2 and len(composed) == 1 and composed != text:
            key = ord(text) if len(text) == 1 else (ord(text[0]) + 1) * _CODE_POINT_LIMIT + ord(text[1])
            compositions[key] = ord(composed)
    return np.array(sorted(compositions.items()), np.int64).T
