"""The popularity-weighted loss."""

from typing import Any

import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._keras import shapes
from tfwatchtime._keras.layer import register_serializable

_MAX_ALPHA = 6.5


def compute_popularity_weights(
    labels: ArrayLike, clicks: ArrayLike, typical_clicks: float, *, beta: float = 1.5, rarity: float = 1.0
) -> tf.Tensor:
    """Returns 1 for a negative, and for a positive `beta * min((typical_clicks / clicks) ** rarity, 6.5)`.

    >>> compute_popularity_weights([0, 1, 1], [5, 5, 40], typical_clicks=10).numpy().tolist()
    [1.0, 3.0, 0.375]
    """
    alpha = tf.minimum((typical_clicks / tf.maximum(tf.cast(clicks, tf.float32), 1.0)) ** rarity, _MAX_ALPHA)
    return tf.where(tf.cast(labels, tf.float32) > 0, beta * alpha, 1.0)


@register_serializable
class PopularityWeightedLogloss(tf.keras.losses.Loss):
    """Logloss that gives more weight to positives on rarely clicked items.

    `y_true` is `[B, 2]`: the label, and the item's click count. `y_pred` is `[B]` or `[B, 1]` logits. A negative weighs
    1, and a positive `beta * min((typical_clicks / clicks) ** rarity, 6.5)`.

    Args:
        typical_clicks: the click count of an item that is neither rare nor popular.
        beta: the weight of such an item's positives.
        rarity: how steeply the weight rises for rarer items. With 0, all positives weigh the same.
    """

    def __init__(self, typical_clicks: float, beta: float = 1.5, rarity: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.typical_clicks = float(typical_clicks)
        self.beta = beta
        self.rarity = rarity

    def weights(self, y_true: Any) -> tf.Tensor:
        """Computes the loss's weights for a `[B, 2]` `y_true`, for use in another learner such as LightGBM.

        Returns:
            `[B]` weights.
        """
        return compute_popularity_weights(
            y_true[:, 0], y_true[:, 1], self.typical_clicks, beta=self.beta, rarity=self.rarity
        )

    @shapes.disable_autograph
    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        labels = tf.cast(y_true[:, 0], tf.float32)
        logits = tf.reshape(tf.cast(y_pred, tf.float32), [-1])
        return self.weights(y_true) * tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in ("typical_clicks", "beta", "rarity")}
