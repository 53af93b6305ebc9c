"""Tests complete schedules: days of real data, and commands that are killed."""

import os
import shutil

import pandas as pd
import pytest

import tfwatchtime as wt
from tests.registry.support import DAYS, copy_versions, update_ranker
from tests.support import find_real_data, list_file_names
from tfwatchtime._utils.version_directories import list_versions
from tfwatchtime.data import read_log
from tfwatchtime.models import Ranker, inspect, rollback

pytestmark = pytest.mark.slow


def test_kuairand_days_pass_and_a_rollback_undoes_the_retrain(tmp_path):
    rows = pd.concat(
        pd.read_parquet(find_real_data("kuairand") / f"{split}.parquet") for split in ("train", "valid", "test")
    )
    days = [day for _, day in rows.groupby("date")]
    ranker = Ranker().fit(read_log(days[:5]))
    ranker.export(tmp_path)
    for day in [*days[5:], days[-1]]:
        update_ranker(ranker, day).export(tmp_path)
    before = wt.serving.Exported(tmp_path)
    Ranker().fit(read_log(days)).export(tmp_path)
    statuses = [inspect(version)["gate"]["result"] for version in list_versions(tmp_path)]
    assert statuses == ["first version"] + ["passed"] * 8
    request = read_log(days[-1], like=ranker, valid=False).arrays("train")[0]
    assert (wt.serving.Exported(rollback(tmp_path))(request)["seconds"] == before(request)["seconds"]).all()


COMMANDS = {
    "update": lambda model_directory: update_ranker(Ranker.load(model_directory), DAYS[4]).export(
        model_directory, keep_versions=2
    ),
    "forget": lambda model_directory: (
        Ranker.load(model_directory).forget(users=[3]).export(model_directory, keep_versions=2)
    ),
    "rollback": lambda model_directory: rollback(model_directory, keep_versions=2),
}


def get_file_sizes(directory):
    return {file.relative_to(directory): file.stat().st_size for file in directory.rglob("*") if file.is_file()}


def collect_interrupted_states(command, model_directory, monkeypatch):
    """Returns a copy of the directory from before each change by `command`, as a kill at that point leaves it."""
    copies, is_copying = [], False

    def wrap_with_copy(function):
        def copy_then_call(*arguments, **keywords):
            nonlocal is_copying
            if not is_copying and (not copies or get_file_sizes(copies[-1]) != get_file_sizes(model_directory)):
                is_copying = True
                copies.append(shutil.copytree(model_directory, model_directory.parent / f"killed{len(copies)}"))
                is_copying = False
            return function(*arguments, **keywords)

        return copy_then_call

    with monkeypatch.context() as patch:
        for name in ("rename", "unlink", "rmdir", "mkdir", "fsync"):
            patch.setattr(os, name, wrap_with_copy(getattr(os, name)))
        command(model_directory)
    return copies


@pytest.mark.parametrize("name", COMMANDS)
def test_kill_leaves_complete_versions_and_a_rerun_finishes_the_job(name, tmp_path, monkeypatch):
    model_directory = copy_versions(tmp_path / "model", 1, 2)
    complete_versions = {version.name: get_file_sizes(version) for version in list_versions(model_directory)}
    copies = collect_interrupted_states(COMMANDS[name], model_directory, monkeypatch)
    complete_versions["3"] = get_file_sizes(model_directory / "3")
    expected = Ranker.load(model_directory).predict(DAYS[5])
    copies_by_stage = {}
    for copy in copies:
        versions = {version.name: get_file_sizes(version) for version in list_versions(copy)}
        assert versions == {number: complete_versions[number] for number in versions}
        copies_by_stage.setdefault("".join(versions), []).append(copy)
    assert list(copies_by_stage) == ["12", "123", "23"]
    for stage in copies_by_stage.values():
        largest_copy = max(stage, key=lambda copy: len(get_file_sizes(copy)))
        assert COMMANDS[name](largest_copy) == largest_copy / "3"
        assert list_file_names(largest_copy) == ["2", "3"]
        assert Ranker.load(largest_copy).predict(DAYS[5]).equals(expected)
