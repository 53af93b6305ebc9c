"""Training, updating, exporting and loading a Ranker."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.features.support import count_plays
from tests.support import assert_same, convert_to_tensors, list_file_names
from tfwatchtime.data import read_log
from tfwatchtime.data.diagnostics import DiagnosticCode
from tfwatchtime.models import Ranker

POPULATION = {"users": 150, "items": 80}


@pytest.fixture(scope="module")
def days():
    """Two logs of one simulation, with string user ids and 64-bit video ids."""
    frame = wt.data.simulate(16_000, **POPULATION)
    frame = frame.assign(user_id="u" + frame.user_id.astype(str), video_id=frame.video_id + 2**60)
    return frame[:8000], frame[8000:]


def build_log(frame):
    videos = frame[["video_id", "category"]].drop_duplicates()
    videos = videos.assign(tags="t" + videos.category.astype(str) + "|all", width=videos.video_id % 3)
    return read_log(frame, unit="s", join=[videos.drop(columns="category")])


@pytest.fixture(scope="module")
def ranker(days):
    return Ranker(epochs=4).fit(build_log(days[0]))


@pytest.fixture(scope="module")
def export(ranker, tmp_path_factory):
    return ranker.export(tmp_path_factory.mktemp("ranker"))


def test_error_is_below_half_that_of_a_duration_only_baseline(ranker, days):
    later, table = days[1], ranker.model.head.table
    by_bucket = ((table.counts * table.bin_means).sum(axis=1) / table.counts.sum(axis=1).clip(1))[
        table.bucket(later.duration)
    ]
    error, baseline_error = (
        np.mean((seconds - later.expected_seconds) ** 2)
        for seconds in (ranker.predict(later).seconds.to_numpy(), by_bucket)
    )
    assert error < baseline_error / 2


def test_the_export_needs_only_the_logs_columns_and_takes_unseen_and_missing_ones(ranker, export):
    exported = wt.serving.Exported(export)
    assert exported.inputs == {"duration": tf.float32, "user_id": tf.string, "video_id": tf.int64}
    request = {
        "duration": [20.0, 20.0, 20.0, np.nan],
        "user_id": ["u3", "u3", "new", ""],
        "video_id": [2**60, 2**60 + 1, 5, 5],
    }
    seconds = exported(request)["seconds"]
    assert_same(exported(request), dict(ranker.predict(request)))
    assert np.isfinite(seconds).all()
    assert len(set(seconds)) == 4
    assert exported({"inputs": [b""]}, "regress")["outputs"] == pytest.approx(seconds[3])


def test_predictions_are_equal_after_loading_an_export_or_a_keras_file(ranker, export, days, tmp_path):
    expected = dict(ranker.predict(days[1][:50]))
    assert_same(dict(Ranker.load(export).predict(days[1][:50])), expected)
    ranker.model.save(tmp_path / "ranker.keras")
    features = {name: days[1][name][:50].tolist() for name in ("duration", "user_id", "video_id")}
    assert_same(
        wt.decoded(tf.keras.models.load_model(tmp_path / "ranker.keras"))(convert_to_tensors(features)), expected
    )


@pytest.mark.each_mode
@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_model(ranker, days, tmp_path):
    def raise_at_epoch_2(line):
        if line.startswith("Epoch 2"):
            raise KeyboardInterrupt

    log, lines = build_log(days[0]), []
    with pytest.raises(KeyboardInterrupt):
        Ranker(epochs=4).fit(log, checkpoint=tmp_path / "run.npz", progress=raise_at_epoch_2)
    resumed = Ranker(epochs=4).fit(log, checkpoint=tmp_path / "run.npz", progress=lines.append)
    assert "Resuming after epoch 2" in lines
    assert resumed.losses == pytest.approx(ranker.losses, rel=1e-5)
    assert_same(dict(resumed.predict(days[1][:50])), dict(ranker.predict(days[1][:50])), rtol=1e-3)
    assert len(Ranker(epochs=1).fit(build_log(days[1]), checkpoint=tmp_path / "run.npz").losses) == 1


def sum_play_counts(ranker):
    return ranker.model.encoder.get_feature_store().history.get_all_sums().values[:, 0].sum()


@pytest.mark.slow
def test_a_checkpoint_is_not_resumed_after_a_side_table_has_changed(days, tmp_path):
    for width, resumes in [(1, False), (1, True), (-1, False)]:
        videos, lines = pd.DataFrame({"video_id": 2**60 + np.arange(80), "width": width * np.arange(80)}), []
        log = read_log(days[0][:500], unit="s", join=[videos])
        Ranker(epochs=1, layers=(4,)).fit(log, checkpoint=tmp_path / "run.npz", progress=lines.append)
        assert ("Resuming after epoch 1" in lines) == resumes


def test_the_validation_rows_join_the_history(days):
    frame = days[0][:1000].assign(user_id=["early"] * 900 + ["late"] * 100, duration=30)
    encoder = Ranker(epochs=1, half_life_days=np.inf).fit(read_log(frame, unit="s")).model.encoder
    np.testing.assert_allclose(count_plays(encoder, "user_id", ["early", "late"]), [900, 100], rtol=0.01)


def test_warm_start_keeps_the_table_and_does_not_modify_the_earlier_ranker(ranker, days):
    before = sum_play_counts(ranker)
    today = Ranker(epochs=1, learning_rate=1e-9).fit(build_log(days[1]), start_from=ranker)
    assert today.model.head.table == ranker.model.head.table
    np.testing.assert_allclose(today.model.head.kernel, ranker.model.head.kernel, atol=1e-5)
    assert sum_play_counts(ranker) == before
    assert sum_play_counts(today) == pytest.approx(before * (1 + 0.5 ** (5 / 14)), rel=0.01)


@pytest.mark.slow
def test_an_update_keeps_the_weights_and_merges_the_side_table(export, ranker, days, tmp_path):
    updated, new = Ranker.load(export), pd.DataFrame({"tags": ["t1|all"], "video_id": [7], "width": None})
    updated.update(read_log(days[1].iloc[:, ::-1], like=updated, join=[new]))
    np.testing.assert_equal(
        *([w.numpy() for w in ranker_variant.model.trainable_weights] for ranker_variant in (updated, ranker))
    )
    assert int(updated.model.encoder.get_feature_store().sides[0].table.index.size()) == days[0].video_id.nunique() + 1
    exported, rows = wt.serving.Exported(updated.export(tmp_path)), dict(days[1])
    errors = [
        np.var(np.subtract(*map(np.array, (x["seconds"], rows["expected_seconds"]))))
        for x in (exported(rows), ranker.predict(rows))
    ]
    assert (exported.path / "saved_model.pb").read_bytes() == (export / "saved_model.pb").read_bytes()
    assert errors[0] < errors[1]
    request = {name: tf.constant(days[1][name][:9].tolist(), dtype) for name, dtype in exported.inputs.items()}
    assert_same(tf.saved_model.load(str(exported.path)).signatures["serving_default"](**request), exported(request))
    assert_same(dict(Ranker.load(exported.path).predict(days[1][:9])), exported(request))
    updated.model.head.calibrate(updated.model(request, new_rows=True), np.full(9, 500.0))
    assert (wt.serving.Exported(updated.export(tmp_path))(request)["seconds"] > 2 * exported(request)["seconds"]).all()


def test_typed_columns_give_the_same_predictions_as_a_file(ranker, days, tmp_path):
    rows = days[1][:40].assign(user_id=[" u3", "NA", "", "u4"] * 10)
    for frame in (rows, rows.query("user_id != 'NA'")):
        frame.to_csv(tmp_path / "rows.csv")
        assert_same(dict(ranker.predict(frame)), dict(ranker.predict(tmp_path / "rows.csv")))


def test_a_blank_duration_does_not_replace_a_videos_known_one(ranker, days):
    later = read_log(days[1].assign(duration=days[1].duration.where(days[1].index < 9000)), like=ranker)
    expected = pd.concat(days)[:9000].query("duration > 0").groupby("video_id").duration.first().reset_index()
    actual = ranker.entity_features.merge_plays(later.select_splits("train", "valid")).join_features(
        later.schema, expected[["video_id"]].assign(u=""), "u", "video_id"
    )
    np.testing.assert_allclose(actual.duration, expected.duration, rtol=1e-6)


def test_an_export_holds_each_weight_once(ranker, export):
    stored = sum(file.stat().st_size for file in export.rglob("*") if file.suffix not in (".pb", ".json"))
    feature_store = ranker.model.encoder.get_feature_store()
    history = sum(array.nbytes for array in vars(feature_store.history.get_all_sums()).values())
    weights = sum(weight.numpy().nbytes for weight in ranker.model.trainable_weights)
    sample_bytes = sum(array.nbytes for array in ranker.prediction_sample.arrays.values())
    assert stored < 1.2 * (history + weights + feature_store.get_seen_plays().hashes.nbytes) + sample_bytes
    served = [name for name, _ in tf.train.list_variables(str(export / "variables" / "variables"))]
    assert not [name for name in served if "record" in name or "owners" in name]


def test_one_non_integer_id_does_not_change_an_inputs_type():
    frame = wt.data.simulate(1000, users=20, items=20)
    ranker = Ranker(epochs=1, layers=(4,)).fit(read_log(frame[:500], unit="s"))
    later = frame[500:].assign(user_id=["guest", *frame.user_id[501:].astype(str)])
    assert ranker.update(read_log(later, unit="s")).layout.schema.features[0].kind == "id"


def test_a_rerun_of_an_update_changes_nothing(export, days, command, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    (model / "1").symlink_to(export)
    day = tmp_path / "day.csv"
    pd.concat([days[0][-25:], days[1][:2000]]).to_csv(day)
    assert "Dropped: 25 rows" in command("update", model, day, "--out", model)
    again = command("update", model, day)
    assert "Dropped: 2,025 rows" in again
    assert "Nothing is new" in again
    assert list_file_names(model) == ["1", "2"]


def test_warm_start_skips_seen_rows_and_validates_on_new_ones(ranker, days):
    both, new = (Ranker(epochs=1).fit(build_log(rows), start_from=ranker) for rows in (pd.concat(days), days[1]))
    assert both.last_result.seen_row_count == 8000
    assert both.losses == pytest.approx(new.losses, rel=1e-4)


def test_warm_start_rejects_seen_rows_other_features_and_another_method(ranker, days):
    for again, log, message in [
        (Ranker(), build_log(days[0][6000:]), "nothing new"),
        (Ranker(), read_log(days[1], unit="s", features="category"), "earlier model's features"),
        (Ranker("ziln"), build_log(days[1]), "cannot change"),
    ]:
        with pytest.raises(wt.InputError, match=message):
            again.fit(log, start_from=ranker)


def test_durations_stay_in_the_model_for_a_day_without_their_table():
    frame = wt.data.simulate(1000, users=20, items=20)
    log = read_log(frame[:500].drop(columns="duration"), unit="s", join=[frame[["video_id", "duration"]]])
    encoder = wt.features.Encoder()
    encoder.adapt(log)
    later = read_log(frame[500:].drop(columns="duration"), like=encoder, valid=False)
    np.testing.assert_allclose(next(iter(later.plays()))[0], frame.duration[500:], rtol=1e-6)


def test_a_tiny_log_of_two_columns_trains():
    frame = wt.data.simulate(25)[["duration", "watch_time"]]
    assert np.isfinite(Ranker("cwm", epochs=1).fit(read_log(frame, unit="s")).predict(frame).seconds).all()


@pytest.mark.parametrize("attribute", ["model", "layout", "entity_features", "prediction_sample"])
def test_fitted_attribute_raises_before_fit(attribute):
    with pytest.raises(wt.InputError, match="has not been trained"):
        getattr(Ranker(), attribute)
    assert not hasattr(Ranker(), attribute)


def test_last_result_counts_the_rows_of_fit(ranker):
    assert Ranker().last_result is None
    assert ranker.last_result.added_row_count == 8000
    assert ranker.last_result.seen_row_count == 0
    assert ranker.last_result.has_changed_side_tables


def test_last_result_counts_the_added_and_seen_rows_of_an_update(export, days):
    ranker = Ranker.load(export)
    result = ranker.update(read_log(pd.concat([days[0][-25:], days[1][:100]]), like=ranker, valid=False)).last_result
    assert (result.added_row_count, result.seen_row_count) == (100, 25)
    assert not result.has_changed_side_tables
    assert DiagnosticCode.SEEN_PLAYS in [diagnostic.code for diagnostic in result.diagnostics]
    assert result.has_changes


def test_last_result_has_no_changes_if_there_was_nothing_to_do(export, days):
    ranker = Ranker.load(export)
    assert not ranker.update(read_log(days[0][-25:], like=ranker, valid=False)).last_result.has_changes
    assert not ranker.forget(users=["unknown"]).last_result.has_changes


def test_predict_uses_the_new_model_after_a_second_fit(days):
    ranker = Ranker(epochs=1, layers=(4,))
    first = ranker.fit(read_log(days[0][:300], unit="s")).predict(days[1][:20])
    second = ranker.fit(read_log(days[0][300:600], unit="s")).predict(days[1][:20])
    assert not np.allclose(first.seconds, second.seconds)
