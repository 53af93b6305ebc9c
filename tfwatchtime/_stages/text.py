"""Texts as sparse TF-IDF vectors."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from tfwatchtime._keras.unicode import normalize_unicode
from tfwatchtime._stages.tokenizer import tokenize_texts


def tokenize_to_lists(texts: Iterable[str | None]) -> list[list[bytes]]:
    """Returns each text's words. A null has none."""
    strings = tf.constant(["" if pd.isna(text) else str(text) for text in texts], tf.string)
    return tokenize_texts(normalize_unicode(strings)).to_list()


def text_vectors(texts: Iterable[str | None]) -> sparse.csr_array:
    """Makes TF-IDF vectors over each text's words and pairs of neighbouring words.

    Args:
        texts: `N` texts. None counts as empty.

    Returns:
        A sparse `[N, terms]` matrix whose rows have length 1, or 0 for a text without words.

    >>> vectors = text_vectors(["red nail polish", "Red nail file", "shampoo"])
    >>> ((vectors @ vectors.T).toarray()[0] > 0).tolist()
    [True, True, False]
    """
    word_lists = tokenize_to_lists(texts)
    if not any(word_lists):
        return sparse.csr_array((len(word_lists), 1), dtype=np.float32)
    vectorizer = TfidfVectorizer(analyzer=_list_unigrams_and_bigrams, binary=True).fit(word_lists)
    # The standard 1 + log(N / n) leaves common words too much weight, so this is log(1 + N / n); half for a bigram.
    words_per_term = [2 if b" " in term else 1 for term in vectorizer.get_feature_names_out()]
    vectorizer.idf_ = np.logaddexp(0, vectorizer.idf_ - 1) / words_per_term
    return sparse.csr_array(vectorizer.transform(word_lists), dtype=np.float32)


def _list_unigrams_and_bigrams(words: list[bytes]) -> list[bytes]:
    return [*words, *map(b" ".join, itertools.pairwise(words))]
