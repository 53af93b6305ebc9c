"""What a custom model needs from the encoder: extra columns, ordered rows, lists of rows, and two towers."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import convert_to_tensors

PLAYS = wt.data.simulate(3000, users=40, items=30, lists=4).sample(frac=1, random_state=0).reset_index(drop=True)
PLAYS["request_id"] = 2**60 + PLAYS.index // 5
PLAYS["weight"] = 1 / (PLAYS.index + 3)
PLAYS["code"] = [f"{i:05}" for i in PLAYS.index]
PLAYS["mine"] = [list(range(i % 3)) for i in PLAYS.index]
VIDEOS = pd.DataFrame({"video_id": range(30), "size": np.arange(30.0)})


@pytest.fixture(scope="module")
def log():
    return wt.data.read_log(PLAYS, unit="s", sequences="watched", join=[VIDEOS])


@pytest.fixture(scope="module")
def encoder(log):
    encoder = wt.features.Encoder(embedding_rows=30)
    encoder.adapt(log)
    return encoder


def read_all_rows(dataset):
    return next(iter(dataset.rebatch(10_000)))


def test_extra_columns_stay_aligned_and_unchanged(encoder, log):
    columns, watch_time = read_all_rows(encoder.dataset(log, extra_columns=["request_id", "weight", "code", "mine"]))
    rows = PLAYS.loc[columns["code"].numpy().astype(int)]
    assert len(rows) == 2700
    assert not rows.index.is_monotonic_increasing
    np.testing.assert_array_equal(watch_time, rows.watch_time.astype("float32"))
    assert columns["request_id"].numpy().tolist() == rows.request_id.tolist()
    assert columns["weight"].numpy().tolist() == rows.weight.tolist()
    assert columns["mine"].to_list() == rows.mine.tolist()


def test_extra_columns_of_a_csv_file_get_inferred_types(encoder, tmp_path):
    PLAYS.to_csv(tmp_path / "plays.csv")
    log = wt.data.read_log(tmp_path / "plays.csv", like=encoder)
    columns, _ = read_all_rows(encoder.dataset(log, "valid", extra_columns=["request_id", "weight", "code"]))
    assert [columns[name].dtype for name in ("request_id", "weight", "code")] == [tf.int64, tf.float64, tf.string]
    with pytest.raises(wt.InputError, match="no column 'absent'"):
        encoder.dataset(log, extra_columns=["absent"])


def test_unshuffled_rows_keep_the_file_order_and_their_point_in_time_features(encoder, log):
    ordered, shuffled = (
        read_all_rows(encoder.dataset(log, shuffle=shuffle, extra_columns="code"))[0] for shuffle in (False, True)
    )
    assert (np.diff(ordered["code"].numpy().astype(int)) > 0).all()
    np.testing.assert_allclose(
        encoder(ordered), encoder(shuffled).numpy()[np.argsort(shuffled["code"].numpy())], atol=1e-6
    )


def test_lists_of_rows_are_encoded_like_single_rows(encoder, log):
    rows = encoder.dataset(log, shuffle=False)
    flat, lists = read_all_rows(rows)[0], next(iter(rows.unbatch().batch(5).batch(540)))[0]
    np.testing.assert_array_equal(tf.function(encoder)(lists), tf.reshape(tf.function(encoder)(flat), [540, 5, -1]))
    np.testing.assert_array_equal(encoder.duration(lists), tf.reshape(encoder.duration(flat), [540, 5]))


@pytest.mark.parametrize(("group", "names"), [("user", ["user_id", "watched"]), ("item", ["duration", "video_id"])])
def test_group_tower_computes_its_features_from_only_its_inputs(encoder, log, group, names, tmp_path):
    indices = [encoder.feature_names.index(name) for name in encoder.feature_groups[group]]
    replayed_columns, raw = read_all_rows(encoder.dataset(log))[0], convert_to_tensors(log.arrays("valid")[0])
    inputs = encoder.inputs(group)
    assert list(inputs) == [*names, "replayed_history"]
    tower = tf.keras.Model(inputs, encoder(inputs, group=group))
    np.testing.assert_array_equal(
        tower({name: replayed_columns[name] for name in inputs}), encoder(replayed_columns).numpy()[:, indices]
    )
    served = wt.serving.Exported(wt.export(tower, tmp_path, example=raw))
    assert list(served.inputs) == names
    (features,) = served(raw).values()
    np.testing.assert_allclose(features, encoder(raw, new_rows=True).numpy()[:, indices], atol=1e-5)
    with pytest.raises(ValueError, match=f"needs the columns {', '.join(names)}"):
        encoder({names[0]: raw[names[0]]}, group=group, new_rows=True)
