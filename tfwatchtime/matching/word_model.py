"""The word model: how likely each word is in an item's clicked query, by ridge regression on its pooled vectors.

A network relies on the words that are easy to predict. Here every word of a query must match, however weak its signal.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime.matching.layers import compute_masked_mean

MAX_STEMS = 4096
_RIDGE_PENALTY = 0.15
#: Added to each probability, so that one uncertain word cannot veto an item.
_PROBABILITY_SMOOTHING = 0.03
_ITEMS_PER_BATCH = 4096


def select_frequent_stems(tokens: np.ndarray) -> np.ndarray:
    """Returns the tokens of the stems that have enough queries to learn from."""
    counts = np.bincount(tokens[..., 1].ravel())[1:]
    return 1 + np.argsort(-counts, kind="stable")[: min((counts >= 5).sum(), MAX_STEMS)]


def pool_regions(regions: tf.Tensor) -> tf.Tensor:
    """Returns `[B, 3 * width]`: the mean, half the maximum and half the minimum of the vectors that are not padding."""
    is_real = tf.reduce_any(regions != 0, axis=2)
    mean = compute_masked_mean(regions, is_real)
    filled = tf.where(is_real[..., None], regions, mean[:, None])
    return tf.concat([mean, tf.reduce_max(filled, axis=1) / 2, tf.reduce_min(filled, axis=1) / 2], axis=1)


class WordModel(ExactLayer):
    """Maps `(tokens, regions)` to `[B]` sums, over the words, of the log of each word's probability over its prior.

    Attributes:
        row: each token's row in `kernel` and `usual`; 0 for a token that is not a modelled stem.
        kernel: the regression's coefficients.
        usual: each stem's prior probability.
        centre: the mean of the pooled vectors.
    """

    def __init__(self, vocabulary: int, width: int, stems: int, **options: Any) -> None:
        super().__init__(**options)
        self.stems = stems
        self.row = self.add_fixed_weight("row", np.zeros(vocabulary + 1, np.int64))
        self.kernel = self.add_fixed_weight("kernel", np.zeros((stems + 1, 3 * width), np.float32))
        self.usual = self.add_fixed_weight("usual", np.zeros(stems + 1, np.float32))
        self.centre = self.add_fixed_weight("centre", np.zeros(3 * width, np.float32))
        self.built = True

    def fit(self, stems: np.ndarray, tokens: np.ndarray, item_indices: np.ndarray, vectors: np.ndarray) -> None:
        """Fits a regression for each of `stems`, on the clicked pairs' `tokens` and their items' `vectors`."""
        pair_count = len(item_indices)
        row_by_token = np.zeros(self.row.shape, np.int64)
        row_by_token[stems] = 1 + np.arange(len(stems))
        stem_rows = row_by_token[tokens[..., 1]]
        pair_indices, word_indices = np.nonzero(stem_rows)
        occurrences = (stem_rows[pair_indices, word_indices], pair_indices)
        stem_by_pair = sparse.csr_array((np.ones(len(pair_indices)), occurrences), (1 + len(stems), pair_count)).sign()
        pair_by_item = sparse.csr_array(
            (np.ones(pair_count), (np.arange(pair_count), item_indices)), (pair_count, len(vectors))
        )

        batches = [vectors[start : start + _ITEMS_PER_BATCH] for start in range(0, len(vectors), _ITEMS_PER_BATCH)]
        features = np.concatenate([pool_regions(tf.constant(batch)) for batch in batches])
        click_counts = pair_by_item.sum(axis=0)
        feature_means = click_counts @ features / pair_count
        features -= feature_means

        gram = (features.T * click_counts) @ features
        penalty = (_RIDGE_PENALTY * gram.trace() / pair_count + 1e-9) * np.eye(len(gram))
        kernel = np.linalg.solve(gram + penalty, (stem_by_pair @ pair_by_item @ features).T).T
        self.set_weights([row_by_token, kernel, stem_by_pair.mean(axis=1), feature_means])

    @shapes.disable_autograph
    def call(self, inputs: Any) -> tf.Tensor:
        tokens, regions = inputs
        stem_rows = tf.gather(tf.convert_to_tensor(self.row), tokens[..., 1])
        kernel = tf.gather(tf.convert_to_tensor(self.kernel), stem_rows)
        prior = tf.gather(tf.convert_to_tensor(self.usual), stem_rows)
        probability = tf.clip_by_value(prior + tf.linalg.matvec(kernel, pool_regions(regions) - self.centre), 0.0, 1.0)
        ratio = (probability + _PROBABILITY_SMOOTHING) / (prior + _PROBABILITY_SMOOTHING)
        return tf.reduce_sum(tf.math.log(ratio), axis=1)
