import numpy as np

from tfwatchtime.candidates import crosses, network


def test_a_cross_can_use_an_earlier_cross():
    feature_crosses = [(0, 1, False), (2, 0, True)]
    assert network.append_feature_crosses(np.float32([[2, 3], [0, 5]]), feature_crosses).numpy().tolist() == [
        [2, 3, 6, 3],
        [0, 5, 0, 0],
    ]
    assert crosses.build_feature_names("ab", feature_crosses)[-1] == "((a * b) / a)"
