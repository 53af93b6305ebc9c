"""Plain regression: the baseline."""

import dataclasses

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.methods.base import Method
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regression(Method):
    """Squared error on seconds. A head divides it by twice the mean squared watch time of the play's bucket.

    The prediction is the logit itself. Negative values become 0, unless `as_published`.
    """

    name = "regression"
    required_statistics = ("means", "shares")
    has_distribution = False

    def width(self, bins: int) -> int:
        return 1

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        return rows.scale * (1 + raw)

    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        return t

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.square(labels - logits)[:, 0]

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        if rows is None:
            return loss
        mean_square = rows.apply_per_bucket(lambda bucket: ops.compute_row_dot(bucket.shares, tf.square(bucket.means)))
        return loss / (2 * mean_square + 1e-6)

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        return logits[:, 0] if self.as_published else tf.nn.relu(logits[:, 0])
