"""`evaluate --update-every`, and slices by a model's categorical columns."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tfwatchtime.data import read_log

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(9000, users=200, items=300, days=6, lifetime=3).eval("zone = user_id % 40")
OLD = PLAYS[pd.to_datetime(PLAYS.time_ms, unit="ms") < "2026-01-05"]
NEW = PLAYS[len(OLD) :].sample(frac=1, random_state=0)


@pytest.fixture
def ranker():
    return wt.models.Ranker(epochs=2, layers=(8,)).fit(read_log(OLD, unit="s", features="zone", categorical="zone"))


def test_a_backtest_equals_a_loop_of_predict_and_update_and_changes_nothing(ranker):
    before = ranker.predict(NEW)
    result = wt.models.evaluate_file(ranker, NEW, update_every="12h", by="zone")
    assert ranker.predict(NEW).equals(before)
    assert "the same model without updates" in result.conclusion()[1]
    period_predictions = []
    for _, rows in NEW.groupby(NEW.time_ms // (12 * 3_600_000)):
        period_predictions.append(ranker.predict(rows).set_axis(rows.index))
        ranker.update(read_log(rows, like=ranker, valid=False))
    expected = pd.concat(period_predictions).loc[NEW.index]
    np.testing.assert_allclose(result.predictions["model"].seconds, expected.seconds, rtol=1e-4)
    np.testing.assert_allclose(result.predictions["against"].seconds, before.seconds, rtol=1e-4)
    assert not np.allclose(expected.seconds, before.seconds, rtol=1e-2)
    assert result.by["zone"].index[-1] == "all others"


def test_backtest_rejects_times_coarser_than_the_period(ranker):
    by_date = NEW.assign(time_ms=NEW.time_ms // 86_400_000 * 86_400_000)
    with pytest.raises(wt.InputError, match="update_every='1h' needs dates"):
        wt.models.evaluate_file(ranker, by_date, update_every="1h")
