"""The tokeniser of all stages. It runs inside a graph, so that an export reads a query as training did."""

import tensorflow as tf


def tokenize_texts(texts: tf.Tensor) -> tf.RaggedTensor:
    """Splits `texts` into words, ignoring case, hyphens and apostrophes.

    In a script without spaces, each character is a word.
    """
    text = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), "['\N{RIGHT SINGLE QUOTATION MARK}-]", "")
    text = tf.strings.regex_replace(text, r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])", r" \1 ")
    return tf.strings.split(tf.strings.regex_replace(text, r"[^\p{L}\p{M}\p{N}]+", " "))
