import numpy as np
import pytest

from tfwatchtime import candidates


def test_the_loss_weights_positives_by_rarity():
    loss = candidates.PopularityWeightedLogloss(typical_clicks=10)
    loss = type(loss).from_config(loss.get_config())
    targets = np.float32([[0, 1], [1, 1], [1, 20]])
    assert float(loss(targets, np.zeros((3, 1)))) == pytest.approx(np.log(2) * (1 + 1.5 * 6.5 + 1.5 / 2) / 3)
