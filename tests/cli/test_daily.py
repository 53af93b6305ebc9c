"""The schedule of docs/daily.md, and its commands' output."""

import json

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.support import run_page

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def statuses(tmp_path_factory):
    """Runs the page's commands in a temporary working directory, which the tests keep, and yields their statuses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("week"))
        yield run_page("docs/daily.md")


def test_gate_rejects_only_the_invalid_day(statuses, command):
    assert statuses == [0, 0, 0, 3] + [0] * 9
    result = json.loads(command("inspect", "model", "--json"))
    (source,) = result["sources"]
    assert (result["path"], result["parent"][-7:], result["gate"]["result"]) == ("model/7", "model/6", "passed")
    assert (source["files"], source["rows"], source["start"][:9]) == (["day7.csv"], 6000, "2026-01-0")
    request = pd.DataFrame(result["request"]["instances"])
    assert np.isfinite(wt.serving.Exported("model")(dict(request))["score"]).all()
    assert wt.models.inspect("model/rejected")["gate"]["result"] == "rejected"


def test_evaluate_scores_only_unseen_rows_and_matches_a_direct_computation(statuses, command, run_failing_command):
    command("predict", "model", "day8.csv", "--out", "p.csv")
    rows = pd.read_csv("p.csv")
    rows[["seconds", "median_seconds", "percentile"]].to_parquet("bare.parquet")
    expected = {
        "mae": abs(rows.median_seconds - rows.watch_time).mean(),
        "ratio": rows.seconds.sum() / rows.watch_time.sum(),
    }
    for arguments in (
        ["model", "day7.csv", "day8.csv"],
        ["p.csv", "--unit", "s"],
        ["bare.parquet", "day8.csv", "--unit", "s"],
    ):
        result = json.loads(command("evaluate", *arguments, "--by", "category", "--json"))
        assert result["rows"] == 6000
        assert {name: result["overall"][name] for name in expected} == pytest.approx(expected, rel=1e-4)
        category_rows = rows.query("category == 3")
        assert result["by"]["category"]["3"]["mae"] == pytest.approx(
            abs(category_rows.median_seconds - category_rows.watch_time).mean(), rel=1e-4
        )
    assert "has already seen all" in run_failing_command("evaluate", "model", "day2.csv")
    assert "must hold the same rows" in run_failing_command(
        "evaluate", "bare.parquet", "day6.csv", "day7.csv", "--unit", "s"
    )


def test_evaluate_file_separates_new_users_and_finds_positive_importance(statuses):
    rows = pd.read_csv("day8.csv").eval("user_id = user_id + 1000 * (index < 500)")
    result = wt.models.evaluate_file("model", rows, importance=True)
    assert result.by["users"].rows.tolist() == [5500, 500]
    assert (result.importance.query("metric == 'xauc'").low > 0).all()
