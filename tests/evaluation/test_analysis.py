"""Evaluation from arrays, and the display of results."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import tfwatchtime as wt
from tfwatchtime.evaluation import analyze, importance
from tfwatchtime.evaluation.groups import group_values

PLAYS = wt.data.simulate(6000, users=60, items=50, days=4, likes=True)
OUTPUTS = pd.DataFrame({"seconds": PLAYS.expected_seconds, "percentile": PLAYS.expected_seconds.rank(pct=True)})
OUTPUTS["is_like"] = PLAYS.expected_like
ERRORS = (OUTPUTS.seconds - PLAYS.watch_time).abs()
RNG = np.random.default_rng(0)
HTML_TEXT = "<script>$a$</script>"


def test_evaluate_adds_each_columns_groups_and_each_targets_auc():
    watch_time = PLAYS.watch_time.mask(PLAYS.index < 100)
    likes = PLAYS.is_like.mask(PLAYS.index >= 5000)
    result = wt.evaluate(OUTPUTS, watch_time, by=PLAYS[["category"]], targets={"is_like": likes})
    assert result.query("by == 'category' and metric == 'mae'").value.tolist() == pytest.approx(
        ERRORS[100:].groupby(PLAYS.category).mean().tolist()
    )
    (auc,) = result.query("by == 'all' and metric == 'auc_is_like'").itertuples()
    assert (auc.value, auc.rows) == (pytest.approx(roc_auc_score(likes[100:5000], PLAYS.expected_like[100:5000])), 4900)
    assert type(result.query("by == 'all'")) is pd.DataFrame


@pytest.mark.parametrize(
    "values",
    [
        RNG.random(2000) * 0.004,
        1e9 + RNG.random(2000),
        np.where(RNG.random(2000) < 0.92, 0, RNG.integers(-200, 500, 2000)),
        RNG.choice([np.inf, -np.inf, np.nan, *RNG.normal(size=40)], 2000),
    ],
    ids=["small", "close", "mostly 0", "infinite"],
)
def test_numeric_group_contains_exactly_the_rows_in_its_named_range(values):
    groups = group_values("x", pd.Series(values))
    assert 3 < len(groups.categories) < 15
    for name in groups.categories:
        bounds = [float(bound.replace(",", "")) for bound in name.replace("missing", "nan").split(" to ")]
        is_in_range = np.isnan(values) if name == "missing" else (bounds[0] <= values) & (values <= bounds[-1])
        np.testing.assert_array_equal(groups == name, is_in_range)


def test_ids_times_and_text_are_not_grouped_by_range():
    assert list(group_values("author_id", pd.Series(np.arange(100) % 40)).categories)[-2:] == ["29", "all others"]
    assert group_values("at", pd.to_datetime(PLAYS.time_ms, unit="ms")).categories[0] == "2026-01-01"
    assert list(group_values("tab", pd.Series(["b", None, "", "a"]))) == ["b", "missing", "missing", "a"]


def test_analyze_compares_two_models_overall_and_over_time():
    time = pd.to_datetime(PLAYS.time_ms, unit="ms")
    result = analyze(OUTPUTS, PLAYS.watch_time, against=np.full(6000, 10.0), user=PLAYS.user_id, time=time)
    assert "it is ahead in MAE" in result.conclusion()[1]
    candidate_metrics = result.over_time.query("model == 'model'")
    assert candidate_metrics.mae.tolist() == pytest.approx(ERRORS.groupby(time.dt.date).mean().tolist())
    assert len(wt.plots.over_time(result.over_time).axes) == 5


def test_rows_of_different_periods_are_not_compared():
    day = PLAYS.time_ms // 86_400_000
    result = analyze(OUTPUTS, PLAYS.watch_time, user=PLAYS.user_id, period=day).overall["xgauc"]
    assert result == pytest.approx(wt.metrics.xgauc(PLAYS.watch_time, OUTPUTS.seconds, PLAYS.user_id * 10**6 + day))


def test_importance_is_zero_only_for_an_unused_feature():
    features = PLAYS[["category", "expected_seconds"]]
    result = importance(lambda rows: rows["expected_seconds"], features, PLAYS.watch_time).query("metric == 'xauc'")
    xauc_above_random = wt.metrics.xauc(PLAYS.watch_time, PLAYS.expected_seconds) - 0.5
    assert dict(zip(result.feature, result.value, strict=True)) == {
        "expected_seconds": pytest.approx(xauc_above_random, abs=0.015),
        "category": 0,
    }


@pytest.mark.parametrize("predictions", [OUTPUTS, dict(OUTPUTS), OUTPUTS.seconds.to_numpy()], ids=type)
def test_plots_draw_one_models_outputs_on_the_callers_axes(predictions):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert wt.plots.calibration(predictions, PLAYS.watch_time, groups=1, ax=left) is figure
    wt.plots.bias_by_duration(predictions, PLAYS.watch_time, PLAYS.duration, ax=right)
    np.testing.assert_allclose(left.lines[0].get_xydata(), [[OUTPUTS.seconds.mean(), PLAYS.watch_time.mean()]])
    assert [text.get_text() for axes in (left, right) for text in axes.get_legend().get_texts()] == ["model"] * 2


def test_notebook_html_starts_with_the_conclusion_and_escapes_column_names(tmp_path):
    rows = PLAYS.assign(**{HTML_TEXT: np.where(PLAYS.index % 2, HTML_TEXT, "b")})
    log = wt.data.read_log(rows[:4000], unit="s", features=[HTML_TEXT], test=True)
    ranker = wt.models.Ranker(epochs=1, layers=(4,)).fit(log)
    results_by_conclusion = {
        "The model orders": [
            wt.evaluate(OUTPUTS, rows.watch_time, by=rows[[HTML_TEXT]]),
            wt.models.evaluate_file(ranker, rows[4000:], by=[HTML_TEXT]),
            ranker,
        ],
        "Rows: 3,060 train": [log],
    }
    for conclusion, results in results_by_conclusion.items():
        for html in (result._repr_html_() for result in results):
            assert html.index(conclusion) < html.index("<table")
            assert "&lt;script&gt;" in html
            assert "<script" not in html
    assert "10 duration buckets with 50" in ranker.model.head.table._repr_html_()
