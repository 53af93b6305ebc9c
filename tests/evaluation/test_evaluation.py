import html.parser

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfwatchtime as wt
from tfwatchtime.evaluation import QUANTILES, paired_intervals, write_report
from tfwatchtime.methods.outputs import format_quantile_name


def get_metric_values(table, bucket="all"):
    return table[table.bucket == bucket].set_index("metric").value.to_dict()


def test_metrics_match_a_hand_computed_example():
    outputs = {
        "seconds": [2, 2, 30, 10, 5],
        "median_seconds": [1, 1, 10, 10, 5],
        "percentile": [0.1, 0.2, 0.9, 0.3, 0.5],
    }
    outputs["duration_percentile"] = [0.2, 0.9, 0.1, 0.1, 0.5]
    table = wt.evaluate(
        outputs, [1, 3, 10, 30, np.nan], duration=[5, 5, 50, 50, 50], user=list("aabbb"), k=1, buckets=[0, 20]
    )
    assert get_metric_values(table) == pytest.approx(
        {"mae": 22 / 4, "rmse": (802 / 4) ** 0.5, "ratio": 1, "xauc": 5 / 6, "xgauc": 0.5, "wtg@1": (1 + 0) / 2}
    )
    assert get_metric_values(table, "20+ s")["mae"] == 10
    assert set(table.rows) == {4, 2}
    assert table.read_out[:6].tolist() == [
        "median_seconds",
        "seconds",
        "seconds",
        "percentile",
        "percentile",
        "duration_percentile",
    ]


def test_xgauc_row_count_excludes_users_without_a_comparable_pair():
    table = wt.evaluate([1, 2, 3, 4, 5], [1, 2, 7, 7, 9], user=[0, 0, 1, 1, 2])
    assert table.set_index("metric").rows.to_dict() == {"mae": 5, "rmse": 5, "ratio": 5, "xauc": 5, "xgauc": 2}


def test_true_quantiles_give_the_analytic_crps_and_nominal_coverage():
    distribution = stats.expon(scale=10)
    watch_time = distribution.ppf((np.arange(10_000) + 0.5) / 10_000)
    actual = get_metric_values(
        wt.evaluate(
            {format_quantile_name(level): np.full(len(watch_time), distribution.ppf(level)) for level in QUANTILES},
            watch_time,
        )
    )
    assert actual == pytest.approx(
        {"crps": 10 / 2, "coverage_50": 0.5, "coverage_80": 0.8, "coverage_90": 0.9}, rel=0.005
    )


@pytest.mark.parametrize(
    ("predictions", "message"), [([1, 2, 3], "3 values"), ([1, np.nan], "not finite"), ({"score": [1, 2]}, "none of")]
)
def test_invalid_predictions_are_rejected(predictions, message):
    with pytest.raises(wt.InputError, match=message):
        wt.evaluate(predictions, [1, 2])


@pytest.fixture(scope="module")
def log_and_predictions():
    log, rng = wt.data.simulate(3000, users=300), np.random.default_rng(0)
    noisy_predictions = {name: log.expected_seconds * rng.lognormal(0, 0.05, len(log)) for name in ("one", "other")}
    return log, {**noisy_predictions, "length": log.duration / 2}


def test_only_models_that_differ_by_noise_are_tied(log_and_predictions):
    log, predictions = log_and_predictions
    xauc = paired_intervals(predictions, log.watch_time, user=log.user_id, resamples=100).query("metric == 'xauc'")
    assert sorted(xauc.verdict[:2]) == ["best", "tied"]
    assert xauc.verdict.iloc[2] == "behind"
    against = paired_intervals(predictions, log.watch_time, against=["length"], resamples=20)
    assert against.query("metric == 'xauc'").verdict.tolist() == ["ahead", "ahead", "best"]


def test_intervals_match_a_plain_bootstrap_over_users(log_and_predictions):
    log, predictions = log_and_predictions
    rows, rng = list(log.groupby("user_id").indices.values()), np.random.default_rng(1)
    watch_time, predicted = log.watch_time.to_numpy(), predictions["one"].to_numpy()
    resamples = [np.concatenate([rows[user] for user in rng.integers(len(rows), size=len(rows))]) for _ in range(400)]
    expected_samples = {
        "mae": [abs(watch_time[indices] - predicted[indices]).mean() for indices in resamples],
        "xauc": [wt.metrics.xauc(watch_time[indices], predicted[indices]) for indices in resamples],
    }
    actual = paired_intervals({"one": predicted}, watch_time, user=log.user_id).set_index("metric")
    for metric, sample in expected_samples.items():
        assert [actual.low[metric], actual.high[metric]] == pytest.approx(
            np.percentile(sample, [2.5, 97.5]), abs=0.6 * np.std(sample)
        )


def test_report_escapes_text_and_references_no_external_resource(log_and_predictions, tmp_path):
    log, name = log_and_predictions[0], "<script>$\\oops$</script>"
    predictions = {
        name: pd.DataFrame({format_quantile_name(q): q * log.expected_seconds for q in QUANTILES}).assign(
            seconds=log.expected_seconds
        )
    }
    intervals = paired_intervals(predictions, log.watch_time, resamples=10)
    table = wt.Table.fit(log.duration, log.watch_time)
    write_report(
        tmp_path / "r.html", intervals, predictions, log.watch_time, log.duration, table=table, notes=["<b>列"]
    )
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert {name, "<b>列"} < set(texts)
    assert not {"script", "b", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:10] for _, attributes in tags if "src" in attributes] == ["data:image"] * 5


def test_top_picks_match_a_hand_computed_example():
    outputs = {"seconds": [3, 2, 1, 1, 1, 0, 9], "p_like": [0, 0, 1, 0, 0, 1, 9]}
    picks = wt.evaluation.top_picks(
        outputs, [30, 6, 0, 10, 20, 0, 99], user=list("aaabbbc"), duration=[90, 20, 10, 40, 0, 10, 9],
        targets={"like": [0, 0, 1, 0, 0, 0, 1]}, min_rows=3,
    )  # fmt: skip
    actual = picks.pivot(index="ranked_by", columns="measure", values="value")[["duration", "watch_time", "like"]]
    np.testing.assert_allclose(
        actual.loc[["nothing", "seconds", "p_like"]], [[32.5, 11, 1 / 6], [65, 22.5, 0], [10, 0, 0.5]]
    )
    assert picks.query("ranked_by == 'seconds' and measure == 'watch_time'").high.item() == pytest.approx(
        22.5 + 1.96 * 7.5
    )
