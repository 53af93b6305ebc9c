"""Tests publishing, retention and rollback in a Ranker's model directory."""

import json
import os
import shutil

import pytest

import tfwatchtime as wt
from tests.registry.support import DAYS, copy_versions, get_version_path, update_ranker
from tests.support import list_file_names
from tests.validation.support import assert_has_result
from tfwatchtime._utils.version_directories import list_versions
from tfwatchtime.data import read_log
from tfwatchtime.models import ConflictError, GateError, Ranker, inspect, rollback
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.validation.result import CheckName

pytestmark = pytest.mark.slow

INVALID_DAY = DAYS[4].eval("watch_time = watch_time / 10")


def list_version_names(model_directory):
    return [path.name for path in list_versions(model_directory)]


def test_rejected_model_is_kept_in_an_unserved_directory_until_forced(tmp_path):
    ranker = update_ranker(Ranker.load(copy_versions(tmp_path, 2)), INVALID_DAY)
    with pytest.raises(GateError, match=r"predicts (9|10)\.\d+ times") as raised:
        ranker.export(tmp_path)
    assert_has_result(raised.value.checks, CheckName.TOTAL_WATCH_TIME, "watch_time", "times their total")
    assert [file.parent for file in tmp_path.rglob("saved_model.pb") if file.parent.name.isdigit()] == [tmp_path / "2"]
    assert inspect(tmp_path / "rejected")["path"] == str(raised.value.kept)
    gate = inspect(Ranker.load(raised.value.kept).export(tmp_path, force=True))["gate"]
    assert gate["result"] == "forced"
    assert "which was rejected." in gate["failed"][0]


def test_export_to_a_new_directory_is_checked_against_a_deleted_parent(tmp_path):
    ranker = Ranker.load(copy_versions(tmp_path / "model", 2))
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(GateError, match="times their total"):
        update_ranker(ranker, INVALID_DAY).export(tmp_path / "staging")
    assert list_version_names(tmp_path / "staging") == []


def test_changed_inputs_outputs_and_units_are_rejected(tmp_path):
    rows = DAYS[0].assign(duration=DAYS[0].duration * 1000)
    incompatible_ranker = Ranker(epochs=1, layers=(1,)).fit(read_log(rows, unit="ms,s", features=["hour", "speed"]))
    with pytest.raises(GateError) as raised:
        incompatible_ranker.export(copy_versions(tmp_path, 1))
    changes = {result.subject: (result.threshold, result.observed) for result in raised.value.checks}
    assert changes["duration"] == ("float32 in s", "float32 in ms")
    assert changes["surface"] == ("string", "absent")
    assert "'duration' was float32 in s and would be float32 in ms" in str(raised.value)
    assert "input 'surface' was string and would be absent" in str(raised.value)
    assert "output 'completion' was float32 and would be absent" in str(raised.value)


@pytest.mark.parametrize("force", [False, True])
def test_later_of_two_overlapping_updates_raises_a_conflict(tmp_path, force):
    stale_ranker = update_ranker(Ranker.load(copy_versions(tmp_path, 1)), DAYS[4])
    with pytest.raises(ConflictError, match="Another job has published"):
        stale_ranker.export(copy_versions(tmp_path, 2), force=force)
    assert list_file_names(tmp_path) == ["1", "2"]


def test_version_published_during_the_export_raises_a_conflict(tmp_path, monkeypatch):
    stale_ranker = update_ranker(Ranker.load(copy_versions(tmp_path, 1)), DAYS[4])
    monkeypatch.setattr(VersionDirectory, "write_manifest", lambda *_: copy_versions(tmp_path, 2))
    with pytest.raises(ConflictError):
        stale_ranker.export(tmp_path)
    assert list_file_names(tmp_path) == ["1", "2"]


def test_model_that_lacks_plays_is_kept_and_published_after_an_update(tmp_path, command):
    copy_versions(tmp_path / "model", 1, 2)
    for day in (3, 4):
        DAYS[day].to_csv(tmp_path / f"{day}.csv")
    with pytest.raises(SystemExit, match="75"):
        command("update", tmp_path / "model" / "1", tmp_path / "4.csv")
    assert f"has seen {len(DAYS[3]):,} plays that" in inspect(tmp_path / "model" / "rejected")["gate"]["failed"][0]
    command("update", tmp_path / "model" / "rejected", tmp_path / "3.csv")
    assert list_version_names(tmp_path / "model") == ["1", "2", "3"]


def test_rollback_restores_the_earlier_predictions_and_is_idempotent(tmp_path, command):
    copy_versions(tmp_path, 1, 2)
    assert "is a copy of version 1" in command("rollback", tmp_path)
    assert Ranker.load(tmp_path).predict(DAYS[5]).equals(Ranker.load(get_version_path(1)).predict(DAYS[5]))
    assert not json.loads(command("rollback", tmp_path, "--json"))["published"]
    assert rollback(tmp_path, 1) == tmp_path / "3"
    output = command("inspect", tmp_path)
    assert "a copy of version 1 replaced version 2" in output
    assert "score = seconds + 30 * p_is_like" in output
    with pytest.raises(wt.InputError, match=r"no version 7. Its latest versions are 1, 2, 3"):
        rollback(tmp_path, 7)


def test_retention_limit_persists_between_calls(tmp_path):
    for _ in range(3):
        wt.export(lambda rows: rows["x"], tmp_path, example={"x": [1.0]})
    retained_versions = []
    for target, keep_versions in [(1, None), (2, 2), (4, None), (5, "all")]:
        rollback(tmp_path, target, keep_versions=keep_versions)
        retained_versions.append("".join(list_version_names(tmp_path)))
    assert retained_versions == ["1234", "45", "56", "567"]
    with pytest.raises(wt.InputError, match="from 1, or 'all'"):
        rollback(tmp_path, keep_versions=0)


def test_promotion_is_published_once_without_the_staging_retention_limit(tmp_path):
    update_ranker(Ranker.load(get_version_path(2)), DAYS[4]).export(tmp_path / "staging", keep_versions=1)
    copy_versions(tmp_path / "model", 1, 2)
    for _ in range(2):
        update_ranker(Ranker.load(tmp_path / "staging"), DAYS[5]).export(tmp_path / "model")
    assert list_version_names(tmp_path / "model") == ["1", "2", "3"]
    assert inspect(tmp_path / "model")["keep_versions"] is None


@pytest.mark.parametrize(
    "file",
    [
        "saved_model.pb",
        "variables/variables.data-00000-of-00001",
        "assets.extra/ranker.json",
        "assets.extra/unserved.npz",
    ],
)
def test_corrupt_version_is_reported_and_can_be_rolled_back(tmp_path, file):
    corrupt_file = copy_versions(tmp_path, 1, 2) / "2" / file
    os.truncate(corrupt_file, corrupt_file.stat().st_size // 2)
    with pytest.raises(wt.InputError, match=f"{tmp_path / '2'} is corrupt"):
        Ranker.load(tmp_path)
    with pytest.raises(wt.InputError, match="is corrupt"):
        rollback(tmp_path, 2)
    assert inspect(rollback(tmp_path))["rollback"]["restores"] == 1


def test_rollback_and_retention_skip_corrupt_and_replaced_versions(tmp_path):
    for _ in range(3):
        wt.export(lambda rows: rows["x"], tmp_path, example={"x": [1.0]})
    os.truncate(rollback(tmp_path) / "saved_model.pb", 10)
    with pytest.raises(wt.InputError, match=r"saved_model.pb has 10 bytes"):
        inspect(tmp_path)
    assert inspect(rollback(tmp_path, keep_versions=2))["rollback"]["restores"] == 2
    assert list_version_names(tmp_path) == ["3", "4", "5"]


def test_corrupt_version_is_replaced_only_with_force(tmp_path, command, run_failing_command):
    model_directory = copy_versions(tmp_path / "model", 1, 2)
    (model_directory / "2" / "saved_model.pb").unlink()
    (model_directory / "2" / "assets.extra" / "unserved.npz").unlink()
    DAYS[3].to_csv(tmp_path / "day.csv")
    assert "2 is corrupt" in run_failing_command("update", model_directory, tmp_path / "day.csv")
    description = json.loads(command("update", model_directory, tmp_path / "day.csv", "--force", "--json"))
    assert description["parent"].endswith("1")
    assert description["gate"]["failed"][0].startswith("Not compared")
