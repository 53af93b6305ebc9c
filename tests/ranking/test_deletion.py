"""Deleting users and videos with `forget`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.features.support import compute_online_features, count_plays
from tests.support import assert_same
from tfwatchtime.data import read_log
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.models import Ranker
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.registry.model_registry import ModelRegistry

pytestmark = pytest.mark.slow
PLAYS = wt.data.simulate(4000, users=40, items=40, days=8, lists=4)
PLAYS["age"] = PLAYS.user_id % 7
USERS = PLAYS[["user_id", "watched"]].drop_duplicates().assign(device_id=lambda users: users.user_id + 500)
VIDEOS = PLAYS[["video_id", "category"]].drop_duplicates()
VIDEO = int(USERS.watched.iloc[0].split(",")[0])
ROWS = PLAYS[:600].drop(columns="watched")


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    log = read_log(
        PLAYS.drop(columns="watched"), unit="s", join=[USERS, VIDEOS], features="age", sequences=["watched", "finished"]
    )
    return Ranker(epochs=2, layers=(8,)).fit(log).export(tmp_path_factory.mktemp("model"))


def contains_video(lists):
    return lists.map(lambda text: str(VIDEO) in text.split(","))


@pytest.mark.each_mode
def test_only_a_deleted_user_is_predicted_as_an_unseen_id(version):
    ranker = Ranker.load(version)
    before, unseen = ranker.predict(ROWS), ranker.predict(ROWS.assign(user_id=999))
    after, is_deleted = ranker.forget(users=[3, "5", 12345]).predict(ROWS), ROWS.user_id.isin([3, 5])
    assert after[~is_deleted].equals(before[~is_deleted])
    assert not np.allclose(after[is_deleted], before[is_deleted])
    assert_same(dict(after[is_deleted]), dict(unseen[is_deleted]))
    assert ranker.last_result.deleted_id_counts == {"users": 2, "items": 0}
    assert (count_plays(ranker.model.encoder, "user_id.device_id", [503, 504]) > 0).tolist() == [False, True]


def test_deleted_video_is_an_unseen_id_also_in_lists(version):
    ranker = Ranker.load(version)
    before = ranker.predict(ROWS)
    ranker.forget(items=VIDEO)
    rows = ROWS[~contains_video(ROWS.finished)]
    assert_same(dict(ranker.predict(rows.assign(video_id=VIDEO))), dict(ranker.predict(rows.assign(video_id=999))))
    is_unaffected = (ROWS.video_id != VIDEO) & ~contains_video(PLAYS.watched[:600])
    assert ranker.predict(ROWS)[is_unaffected].equals(before[is_unaffected])
    assert not contains_video(ranker.entity_features.tables["user"].finished).any()


def test_command_deletes_the_keys_and_lists_older_versions_that_store_them(
    version, command, run_failing_command, tmp_path
):
    model = tmp_path / "model"
    model.mkdir()
    (model / "1").symlink_to(version)
    users = tmp_path / "users.txt"
    users.write_bytes(b'\xef\xbb\xbfuser_id\r\n3\r\n"5"\r\n\r\n')
    items = tmp_path / "items.txt"
    items.write_text(f"{VIDEO}\n")
    result = json.loads(command("forget", model, "--users", users, "--items", items, "--json"))
    assert (result["forgotten"], result["still_held_by"]) == ({"users": 2, "items": 1}, [str(model / "1")])
    ranker = Ranker.load(model)
    assert not ranker.find_stored_keys(users=[3, 5], items=[VIDEO])
    assert ranker.find_stored_keys(users=[4])
    users_table = pd.read_parquet(model / "2/assets.extra/catalogue_user.parquet")
    assert len(users_table) == 38
    assert not np.isin(compute_keys([3, 5]), users_table.index).any()
    assert "Nothing changed" in command("forget", model, "--users", users)
    assert not (model / "3").exists()
    users.write_text("3\nann\n")
    assert "'ann' is not an integer" in run_failing_command("forget", model, "--users", users)
    users.write_text("3,5\n")
    assert "one id on each line" in run_failing_command("forget", model, "--users", users)


def test_export_of_a_model_loaded_before_a_deletion_is_rejected(version, tmp_path):
    (tmp_path / "1").symlink_to(version)
    earlier = Ranker.load(tmp_path)
    Ranker.load(tmp_path).forget(users=[3]).export(tmp_path)
    with pytest.raises(wt.models.GateError, match="would bring back"):
        earlier.export(tmp_path)


def test_rollback_to_before_a_deletion_requires_force(version, tmp_path):
    (tmp_path / "1").symlink_to(version)
    Ranker.load(tmp_path).forget(users=[3]).export(tmp_path)
    with pytest.raises(wt.models.GateError, match="would bring back"):
        wt.models.rollback(tmp_path)
    wt.models.rollback(tmp_path, force=True)
    assert Ranker.load(tmp_path).forget(users=[3]).export(tmp_path).name == "4"


def test_deletion_of_an_unknown_id_applies_to_a_concurrent_retrain(version, tmp_path):
    shutil.copytree(version, tmp_path / "1")
    log = read_log(ROWS, like=Ranker.load(tmp_path))
    assert Ranker.load(tmp_path).forget(users=[999]).export(tmp_path).name == "1"
    deletions = ModelRegistry(tmp_path).read_latest_manifest().deletions
    assert len(deletions) == 1
    assert not TrainingMetadata(started_at=log.read_at).merge_applied_deletions(deletions)
    assert (
        Ranker.load(version).forget(users=["999"]).metadata.merge_applied_deletions(deletions).keys()
        == deletions.keys()
    )
    assert Ranker.load(tmp_path).metadata.merge_applied_deletions(deletions) == deletions


def test_prediction_sample_drops_exactly_the_deleted_plays(version):
    ranker = Ranker.load(version)
    before = ranker.prediction_sample.arrays
    is_kept = (before["user"] != compute_keys([3]).numpy()) & (before["item"] != compute_keys([5]).numpy())
    after = ranker.forget(users=[3], items=[5]).prediction_sample
    assert not is_kept.all()
    assert after.play_hashes.tolist() == before["play"][is_kept].tolist()


def test_encoder_forget_makes_a_user_an_unseen_id(version):
    encoder = Ranker.load(version).model.encoder
    encoder.forget(users=[3])
    assert compute_online_features(encoder, ROWS.assign(user_id=3)).equals(
        compute_online_features(encoder, ROWS.assign(user_id=999))
    )


def test_redelivered_plays_do_not_restore_a_deleted_user(version):
    ranker = Ranker.load(version).forget(users=[3])
    assert not ranker.update(read_log(ROWS, like=ranker)).find_stored_keys(users=[3])
