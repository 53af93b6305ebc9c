import pandas as pd

from tests.candidates.support import build_clicks
from tfwatchtime import candidates


def test_ranking_metrics_match_a_manual_calculation():
    history, targets = build_clicks(["ab", "ac", "bca", "cd"]).hold_out_last()
    lists = pd.DataFrame({"user": [0, 1, 1, 1, 2], "item": list("bdbcd"), "rank": [1, 1, 2, 3, 1]})
    # The targets b, c, a and d have 1, 2, 2 and 0 earlier clicks. The median is the third, so all are "half".
    actual = candidates.ranking_figures(lists, targets, history, k=3)
    assert actual == {
        "ndcg_full": 1.5 / 4,
        "ndcg_half": 1.5 / 4,
        "hit_rate_full": 0.5,
        "hit_rate_half": 0.5,
        "coverage": 0.75,
    }
    actual = candidates.ranking_figures(lists, targets.where(targets.user != 2), history, k=2)
    assert (actual["ndcg_full"], actual["ndcg_half"], actual["hit_rate_half"]) == (1 / 3, 1 / 2, 1 / 2)
