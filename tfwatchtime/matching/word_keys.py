"""Hashing of a query's words, inside the graph."""

import tensorflow as tf

from tfwatchtime._keras import hashing
from tfwatchtime._stages.tokenizer import tokenize_texts

MAX_WORDS = 32
_STEM_LENGTH = 5


def compute_word_keys(queries: tf.Tensor) -> tf.Tensor:
    """Returns `[B, words, 2]` keys of each word and of its stem, which "shirt" and "shirts" share. Padding is 0."""
    words = tokenize_texts(queries)[:, :MAX_WORDS].to_tensor("")
    stems = tf.strings.substr(words, 0, _STEM_LENGTH, unit="UTF8_CHAR")
    return tf.stack([hashing.hash_values(words), hashing.hash_key_pairs(hashing.hash_values(stems), 1)], axis=2)
