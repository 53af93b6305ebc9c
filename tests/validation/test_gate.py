"""Tests which retrains and blends the gate accepts."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.registry.support import BLEND, DAY_MS, DAYS, VIDEOS, get_version_path, train_ranker, update_ranker
from tests.support import FIXTURES
from tests.validation.support import assert_has_result, list_blocking_checks, run_gate
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker
from tfwatchtime.ranking import prediction_sample
from tfwatchtime.ranking.state import ParentVersion, PendingChanges
from tfwatchtime.validation.result import CheckName, CheckStatus, ValidationResult, has_failure

pytestmark = pytest.mark.slow

FOUR_DAYS = pd.concat(DAYS[:4])


@pytest.fixture(scope="module")
def retrain():
    return train_ranker(FOUR_DAYS, seed=1)


def test_prediction_sample_holds_the_predictions_from_before_the_update():
    before, after = (Ranker.load(get_version_path(number)) for number in (1, 2))
    new_sample = after.prediction_sample[
        ~np.isin(after.prediction_sample.play_hashes, before.prediction_sample.play_hashes)
    ]
    np.testing.assert_allclose(new_sample.arrays["watch_time"], DAYS[3].watch_time, rtol=1e-6)
    output_options = {"blend": {"p90_seconds": 1, "p_is_like": 5}, "quantiles": [0.9]}
    expected = before.predict(DAYS[3], **output_options)
    np.testing.assert_allclose(
        new_sample.decode_outputs(after.model, **output_options)[expected.columns], expected, rtol=0.02, atol=1e-3
    )


def test_full_prediction_sample_favors_recent_plays_regardless_of_update_order(monkeypatch):
    monkeypatch.setattr(prediction_sample, "MAX_PLAYS", 300)
    batch_sample = update_ranker(Ranker.load(get_version_path(1)), DAYS[3:5]).prediction_sample
    incremental_sample = update_ranker(
        update_ranker(Ranker.load(get_version_path(1)), DAYS[4]), DAYS[3]
    ).prediction_sample
    assert len(batch_sample) == 300
    assert sorted(batch_sample.play_hashes) == sorted(incremental_sample.play_hashes)
    last_day = (
        read_log(DAYS[4], unit="s", valid=False).select_splits("train").filter_by_hashes(batch_sample.play_hashes)
    )
    assert len(last_day) / 300 == pytest.approx(np.e / (1 + np.e), abs=0.1)


def test_valid_retrain_is_compared_on_its_validation_rows_whether_or_not_they_were_seen(retrain):
    for serving in (get_version_path(1), get_version_path(2)):
        validation = ValidationResult(run_gate(retrain, serving, blend=BLEND).results)
        assert not validation.failures
        assert not validation.conflicts
        text = f"no worse than {serving} on {round(len(FOUR_DAYS) / 10):,} plays"
        result = assert_has_result(validation.checks, CheckName.ACCURACY, "xauc", text)
        assert result.status == CheckStatus.PASSED
        assert result.observed >= result.threshold


def test_retrain_with_other_side_tables_is_compared():
    ranker = train_ranker(FOUR_DAYS, join=[VIDEOS, pd.DataFrame({"user_id": range(100), "age": range(100)})])
    results = run_gate(ranker, get_version_path(1), blend=BLEND).results
    assert assert_has_result(results, CheckName.ACCURACY, "xauc", "no worse than").status == CheckStatus.PASSED


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (FOUR_DAYS, {"max_ratio": 0.1}, (CheckName.ACCURACY, "ratio", "ratio of predicted to true total 0.1")),
        (FOUR_DAYS, {"learning_rate": 1e-9}, (CheckName.ACCURACY, "auc_is_like", "AUC of is_like")),
        (
            FOUR_DAYS.eval("watch_time = watch_time / 3"),
            {},
            (CheckName.CHANGED_LABELS, "watch_time", "of these plays have a different 'watch_time'"),
        ),
        (FOUR_DAYS.eval("speed = speed * 1000"), {}, (CheckName.MAGNITUDE, "speed", "'speed' is typically 2e+04")),
        (DAYS[:3], {}, (CheckName.HISTORY, None, "has seen plays up to 2026-01-04T23")),
    ],
    ids=["capped", "untrained", "other labels", "another unit", "lacks a day"],
)
def test_invalid_retrain_on_seen_rows_is_rejected(rows, settings, expected):
    assert_has_result(
        list_blocking_checks(train_ranker(rows, epochs=1, **settings), get_version_path(2), blend=BLEND), *expected
    )


def simulate_staging(ranker):
    """Makes `ranker` look as if it was loaded from a staging directory: it has its metadata, but no log."""
    metadata = dataclasses.replace(ranker.metadata, outputs={"blend": BLEND})
    ranker.restore_state(dataclasses.replace(ranker.get_state(), metadata=metadata))
    ranker.pending_changes = PendingChanges(ParentVersion(Path("staging/1"), ranker.get_state(), "1"))
    return ranker


@pytest.mark.parametrize(
    ("days", "expected"),
    [
        (
            [*DAYS[:4], DAYS[4].assign(video_id=0), DAYS[5]],
            (CheckName.DOMINANT_VALUE, "video_id", "'video_id' has the same value"),
        ),
        (
            [*DAYS[:4], DAYS[4].eval(f"time_ms = time_ms + (index % 20 == 0) * {40 * DAY_MS}")],
            (CheckName.TIME_GAP, "time_ms", "'time_ms' jumps ahead"),
        ),
        ([*DAYS[:3], DAYS[4]], (CheckName.HISTORY, None, "plays of 2026-01-04 (UTC) that this model lacks")),
    ],
    ids=["lost ids", "future timestamps", "a missing day"],
)
def test_retrain_with_an_invalid_day_is_rejected_directly_and_through_staging(days, expected):
    ranker = train_ranker(days, epochs=1)
    assert_has_result(list_blocking_checks(ranker, get_version_path(2), blend=BLEND), *expected)
    assert_has_result(list_blocking_checks(simulate_staging(ranker), get_version_path(2)), *expected)


def test_retrain_with_a_day_of_short_plays_is_rejected_directly_and_through_staging():
    ranker = train_ranker([*DAYS[:4], DAYS[4].eval("watch_time = watch_time / 3"), DAYS[5]], epochs=1)
    direct_results = list_blocking_checks(ranker, get_version_path(2), blend=BLEND)
    assert_has_result(direct_results, CheckName.TOTAL_WATCH_TIME, "watch_time", "'watch_time'")
    staged_results = list_blocking_checks(simulate_staging(ranker), get_version_path(2))
    assert_has_result(staged_results, CheckName.MEAN_WATCH_TIME, "watch_time", "'watch_time'")


def test_retrain_on_a_sample_of_a_later_window_passes_the_data_and_history_checks():
    ranker = train_ranker([day[::3] for day in DAYS[1:5]], epochs=8)
    results = list_blocking_checks(ranker, get_version_path(2), blend=BLEND)
    results += list_blocking_checks(simulate_staging(ranker), get_version_path(2))
    assert {result.check for result in results} <= {CheckName.ACCURACY}


def test_retrain_without_timestamps_passes_only_if_it_has_the_last_seen_file(tmp_path):
    days = [day.drop(columns="time_ms") for day in DAYS[:4]]
    serving = update_ranker(update_ranker(train_ranker(days[:2]), days[2]), days[3]).export(tmp_path)
    assert not list_blocking_checks(train_ranker(days), serving)
    results = list_blocking_checks(train_ranker(days[:3], epochs=1), serving)
    assert assert_has_result(results, CheckName.HISTORY, None, "that this model lacks").status == CheckStatus.CONFLICT


@pytest.mark.parametrize(("settings", "status"), [({}, CheckStatus.PASSED), ({"max_ratio": 0.1}, CheckStatus.FAILED)])
def test_staged_model_that_shares_no_play_gets_an_unpaired_comparison(settings, status):
    results = run_gate(simulate_staging(train_ranker(DAYS[:5], **settings)), get_version_path(1)).results
    assert assert_has_result(results, CheckName.ACCURACY, "ratio", "too few in common").status == status
    assert has_failure(results) == (status == CheckStatus.FAILED)


@pytest.mark.parametrize(
    ("blend", "expected_failure"),
    [
        ({"seconds": 1, "p_is_like": 60}, None),
        ({"percentile": 1, "completion": 0.1, "p_is_like": 0.5}, None),
        ({"seconds": -1, "p_is_like": 30}, ("score_xauc", "the score's XAUC 0.3")),
        ({"seconds": 1, "p_is_like": -60}, ("score_auc_is_like", "the score's AUC of is_like")),
    ],
)
def test_new_blend_is_reported_and_checked_without_new_rows(blend, expected_failure):
    validation = ValidationResult(run_gate(Ranker.load(get_version_path(2)), blend=blend).results)
    assert_has_result(validation.checks, CheckName.BLEND, "score", "score was seconds + 30 * p_is_like in its parent")
    if expected_failure:
        assert_has_result(validation.failures, CheckName.ACCURACY, *expected_failure)
    else:
        assert not validation.failures


def test_evaluation_reports_that_a_reversed_score_is_behind(tmp_path):
    reversed_version = Ranker.load(get_version_path(2)).export(tmp_path, blend={"seconds": -1}, force=True)
    result = wt.models.evaluate_file(reversed_version, DAYS[4], against=get_version_path(2))
    seconds = Ranker.load(get_version_path(2)).predict(DAYS[4]).seconds
    assert result.overall["score_xauc"] == pytest.approx(1 - wt.metrics.xauc(DAYS[4].watch_time, seconds), abs=1e-4)
    assert "behind in the score's XAUC" in result.conclusion()[1]


def test_update_whose_side_table_reduces_accuracy_is_rejected(tmp_path):
    videos = FOUR_DAYS[["video_id", "duration"]].drop_duplicates()
    days = [day.drop(columns="duration") for day in DAYS]
    ranker = Ranker(epochs=2, layers=(8,)).fit(read_log(days[:2], unit="s", join=[videos]))
    ranker.export(tmp_path)
    update_ranker(ranker, days[2], videos.assign(duration=videos.duration.to_numpy()[::-1]))
    assert_has_result(list_blocking_checks(ranker), CheckName.ACCURACY, None, "is worse than its parent")


def check_against_fixture(format_name, model_directory):
    shutil.copytree(FIXTURES / format_name / "keras3" / "ranker", model_directory, dirs_exist_ok=True)
    candidate = Ranker(epochs=1).fit(read_log(wt.data.simulate(600, users=10, items=10, likes=True), unit="s"))
    return ValidationResult(run_gate(candidate, model_directory / "1").results)


def test_version_without_a_prediction_sample_or_validation_metrics_is_not_replaced(tmp_path):
    failures = check_against_fixture("format1", tmp_path).failures
    assert_has_result(failures[:1], CheckName.COMPARABILITY, None, "Not compared with")


def test_version_without_a_prediction_sample_is_compared_by_its_validation_metrics(tmp_path):
    results = check_against_fixture("format2", tmp_path).checks
    assert assert_has_result(results, CheckName.ACCURACY, None, "few in common").status == CheckStatus.PASSED
