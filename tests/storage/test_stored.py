"""Tests that the files of earlier releases still load, with the same predictions."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.storage import custom_models
from tests.storage.make_stored import CLICKS, PAIRS, ROWS
from tests.support import FIXTURES, KERAS_MODE, assert_same, build_model, build_random_head, convert_to_tensors

pytestmark = pytest.mark.slow
FORMAT_1 = FIXTURES / "format1" / KERAS_MODE


def parametrize_by_fixture(pattern):
    directories = sorted(FIXTURES.glob(f"format*/{pattern}"))
    assert directories
    cases = [(directory, json.loads((directory / "answers.json").read_text())) for directory in directories]
    case_ids = [str(directory.relative_to(FIXTURES)) for directory in directories]
    return pytest.mark.parametrize(("directory", "predictions"), cases, ids=case_ids)


@pytest.mark.each_mode
@parametrize_by_fixture(KERAS_MODE)
def test_keras_files_of_this_mode_keep_their_predictions(directory, predictions):
    for name, features in {"heads": predictions["features"], "ranker": ROWS, "matcher": PAIRS}.items():
        model = tf.keras.models.load_model(directory / f"{name}.keras")
        expected = dict(predictions[name])
        if name == "ranker":
            expected.pop("score", None)  # The blend is stored in the export, not in the Keras model.
        assert_same(wt.decoded(model)(convert_to_tensors(features)), expected)


@pytest.mark.each_mode
def test_heads_stored_as_published_in_format_1_keep_their_predictions_when_saved_again(tmp_path):
    stored = json.loads((FORMAT_1 / "published.json").read_text())
    model = tf.keras.models.load_model(FORMAT_1 / "published.keras")
    model.save(tmp_path / "again.keras")
    for variant in (model, tf.keras.models.load_model(tmp_path / "again.keras")):
        assert_same(wt.decoded(variant)(convert_to_tensors(stored["features"])), stored["outputs"])


@pytest.mark.each_mode
def test_weights_stored_as_published_in_format_1_keep_their_predictions(tmp_path):
    stored, path = json.loads((FORMAT_1 / "published.json").read_text()), FORMAT_1 / "published_ziln.weights.h5"
    for _ in range(2):
        head = build_random_head(wt.methods.ZILN(as_published=True), wt.Table.fit([9, 9], [1, 2], bins=4))
        loss, model = head.loss(), build_model(head)
        model.load_weights(path)
        assert_same(
            wt.decoded(model)(convert_to_tensors(stored["features"])), {"seconds": stored["outputs"]["ziln_seconds"]}
        )
        assert loss.method == head.method
        path = tmp_path / "again.weights.h5"
        model.save_weights(path)


@pytest.mark.each_mode
@parametrize_by_fixture("keras*")
def test_exports_of_either_mode_keep_their_predictions(directory, predictions):
    assert_same(wt.serving.Exported(directory / "ranker")(ROWS), predictions["ranker"])
    assert_same(dict(wt.models.Ranker.load(directory / "ranker").predict(ROWS)), predictions["ranker"])


def read_format_1_log(*, is_new):
    """Returns the training log of the format 1 Ranker or, if `is_new`, a later log with other plays."""
    frame = wt.data.simulate(600, users=10, items=10)
    if is_new:
        frame = frame[::-1].assign(time_ms=frame.time_ms.to_numpy() + 10**9, user_id=frame.user_id.to_numpy())
    return wt.data.read_log(frame, unit="s")


@pytest.mark.each_mode
@pytest.mark.parametrize("name", ["ranker", "ranker.keras"])
def test_format_1_ranker_can_be_exported_updated_and_warm_started(name, tmp_path):
    ranker = wt.models.Ranker.load(FORMAT_1 / name)
    expected = json.loads((FORMAT_1 / "answers.json").read_text())["ranker"]
    assert_same(wt.serving.Exported(ranker.export(tmp_path))(ROWS), expected)
    earlier = wt.models.Ranker.load(tmp_path)
    if name == "ranker":
        assert earlier.update(read_format_1_log(is_new=False)).last_result.seen_row_count == 600
    trained = wt.models.Ranker(epochs=1).fit(read_format_1_log(is_new=True), start_from=earlier)
    for variant in (trained, earlier.update(read_format_1_log(is_new=True))):
        assert variant.layout.columns.unit == "s"
        assert variant.predict(ROWS).seconds[0] != pytest.approx(expected["seconds"][0])


@pytest.mark.each_mode
def test_format_2_ranker_supports_update_and_warm_start_but_not_forget(tmp_path):
    ranker = wt.models.Ranker.load(FIXTURES / "format2" / "keras3" / "ranker")
    plays = wt.data.simulate(600, users=10, items=10, likes=True)
    later = plays.assign(time_ms=plays.time_ms + 10 * 86_400_000)
    log = wt.data.read_log([plays[:50], later], like=ranker)
    before = ranker.predict(plays).seconds
    trained = wt.models.Ranker(epochs=1).fit(log, start_from=ranker)
    for variant in (trained, ranker.update(log)):
        assert variant.last_result.seen_row_count == 50
        after = wt.models.Ranker.load(variant.export(tmp_path, force=True)).predict(plays).seconds
        assert not after.equals(before)
        assert after.sum() == pytest.approx(before.sum(), rel=0.2)
    others = wt.data.read_log(plays.assign(user_id=plays.user_id + 10), like=ranker)
    assert ranker.update(others).last_result.seen_row_count == 0
    with pytest.raises(wt.InputError, match="Retrain from scratch"):
        ranker.forget(users=[1])


@pytest.mark.each_mode
@pytest.mark.parametrize("file_format", ["keras", "weights", "checkpoint"])
@parametrize_by_fixture(f"{KERAS_MODE}/own")
def test_custom_encoder_model_can_be_loaded_saved_and_trained(directory, predictions, file_format, tmp_path):
    if file_format == "keras":
        model = tf.keras.models.load_model(directory / "encoder.keras")
        encoder = model.get_layer("encoder")
    else:
        encoder, model = custom_models.build_encoder_model(custom_models.read_plays(custom_models.PLAYS[:500]))
    if file_format == "weights":
        model.load_weights(directory / "encoder.weights.h5")
    if file_format == "checkpoint":
        tf.train.Checkpoint(model=model).read(str(directory / "checkpoint")).expect_partial()
    later = custom_models.read_plays(custom_models.PLAYS[700:])
    rows = convert_to_tensors(later.arrays("valid")[0])
    assert_same(wt.decoded(model)(rows), predictions["encoder"])
    model.save(tmp_path / "again.keras")
    assert_same(wt.decoded(tf.keras.models.load_model(tmp_path / "again.keras"))(rows), predictions["encoder"])
    assert np.isfinite(model.fit(encoder.dataset(later), verbose=0).history["loss"]).all()
    assert encoder.update(custom_models.read_plays(custom_models.PLAYS[600:])) == 100


@pytest.mark.each_mode
@parametrize_by_fixture(f"{KERAS_MODE}/own")
def test_feature_layers_keep_their_outputs(directory, predictions):
    model = tf.keras.models.load_model(directory / "layers.keras")
    assert_same(wt.decoded(model)(convert_to_tensors(custom_models.IDS)), predictions["layers"])


@pytest.mark.each_mode
@parametrize_by_fixture("keras3")
def test_candidate_model_keeps_its_recommendations(directory, predictions):
    model = wt.candidates.Recommender.load(directory / "candidates.npz")
    assert_same(dict(model.recommend(wt.candidates.Clicks.of(*CLICKS), 3)), predictions["candidates"])


@pytest.mark.each_mode
def test_format_1_retrieval_layer_keeps_its_outputs():
    expected = json.loads((FORMAT_1 / "neighbours.json").read_text())
    actual = tf.keras.models.load_model(FORMAT_1 / "neighbours.keras")(tf.constant(expected.pop("history"), tf.int64))
    assert_same(actual, expected)
