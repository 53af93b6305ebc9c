"""Checks on the public data. They skip unless TFWATCHTIME_DATA is set; docs/benchmarks.md has the layout."""

import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import assert_same, find_real_data

pytestmark = pytest.mark.slow


def test_default_model_beats_lightgbm_on_kuairand(command, tmp_path):
    directory = find_real_data("kuairand")
    sides = ["--join", directory / "user_features_pure.csv", "--join", directory / "video_features_basic_pure.csv"]
    command("train", directory / "train.parquet", "--valid", directory / "valid.parquet", *sides, "--out", tmp_path)
    command("predict", tmp_path, directory / "test.parquet", "--out", tmp_path / "p.parquet")
    rows = pd.read_parquet(tmp_path / "p.parquet")
    watch_time = rows.play_time_ms / 1000
    metrics = wt.evaluate(rows, watch_time).set_index("metric").value
    # LightGBM, on the same features, has MAE 18.5 and XAUC 0.690.
    assert metrics.mae <= 18.43
    assert metrics.xauc >= 0.691
    assert 0.95 <= metrics.ratio <= 1.05
    for name in ("percentile", "seconds", "median_seconds"):
        streamed = float(wt.metrics.XAUC()(watch_time.to_numpy(), rows[name].to_numpy()))
        assert streamed == pytest.approx(wt.metrics.xauc(watch_time, rows[name]), abs=0.001)


def test_model_with_sequences_and_targets_beats_lightgbm_on_kuairand():
    directory, targets = (
        find_real_data("kuairand"),
        {"is_click": 0.7344, "long_view": 0.7356, "is_like": 0.7743},
    )  # LightGBM's.
    sides = [
        directory / name for name in ("user_features_pure.csv", "video_features_basic_pure.csv", "user_history.parquet")
    ]
    log = wt.data.read_log(
        directory / "train.parquet", valid=directory / "valid.parquet", join=sides, targets=list(targets),
        sequences=["watched", "long_viewed", "liked"],
    )  # fmt: skip
    rows = pd.read_parquet(directory / "test.parquet")
    outputs = wt.models.Ranker().fit(log).predict(rows)
    metrics = wt.evaluate(outputs, rows.play_time_ms / 1000).set_index("metric").value
    assert metrics.xauc >= 0.699
    assert metrics.mae <= 18.2
    assert all(wt.metrics.xauc(rows[name], outputs[f"p_{name}"]) > minimum for name, minimum in targets.items())


@pytest.mark.parametrize("name", ["kuairand", "kuairec"])
def test_the_export_gives_every_output_of_every_row(name, tmp_path):
    directory = find_real_data(name)
    log = wt.data.read_log(directory / "train.parquet", unit="ms", valid=directory / "valid.parquet")
    ranker, output_options = (
        wt.models.Ranker(epochs=2).fit(log),
        {"quantiles": [0.9], "beyond": [30], "completion": True},
    )
    ranker.export(tmp_path / "model", **output_options)
    for split in ("train", "valid", "test"):
        wt.models.predict_file(tmp_path / "model", directory / f"{split}.parquet", tmp_path / "served.parquet")
        served, trained = (
            pd.read_parquet(tmp_path / "served.parquet"),
            ranker.predict(directory / f"{split}.parquet", **output_options),
        )
        assert_same(dict(served[trained.columns]), dict(trained), rtol=1e-3)


def test_watch_time_head_does_not_reduce_a_rare_targets_auc():
    train, valid = (pd.read_parquet(find_real_data("kuairand") / f"{split}.parquet") for split in ("train", "valid"))
    sizes = {"user_id": 27_300, "video_id": 7600, "tab": 16}

    def extract_features(rows):
        return {**{name: rows[name].to_numpy() for name in sizes}, "duration": rows.duration_ms.to_numpy() / 1000}

    def compute_like_auc(with_head):
        tf.keras.utils.set_random_seed(0)
        inputs = {
            name: tf.keras.Input((), dtype=x.dtype.name, name=name) for name, x in extract_features(train).items()
        }
        shared = tf.keras.layers.Concatenate()([tf.keras.layers.Embedding(n, 16)(inputs[k]) for k, n in sizes.items()])
        shared = tf.keras.layers.Dense(32, "relu")(tf.keras.layers.Dense(64, "relu")(shared))
        outputs = {name: tf.keras.layers.Dense(1, "sigmoid")(shared) for name in ("is_click", "is_like")}
        losses, labels = (
            dict.fromkeys(outputs, "binary_crossentropy"),
            {k: train[k].to_numpy("float32") for k in outputs},
        )
        if with_head:
            labels["watch"] = train.play_time_ms.to_numpy() / 1000
            head = wt.layers.Head(table=wt.Table.fit(train.duration_ms / 1000, labels["watch"]))
            outputs["watch"], losses["watch"] = head((inputs["duration"], shared)), head.loss()
        model = tf.keras.Model(inputs, outputs)
        model.compile("adam", losses)
        model.fit(extract_features(train), labels, batch_size=512, epochs=2, verbose=0)
        return wt.metrics.xauc(
            valid.is_like, model.predict(extract_features(valid), batch_size=8192, verbose=0)["is_like"]
        )

    assert compute_like_auc(True) > compute_like_auc(False) - 0.02


def test_kuairec_captions_cover_every_video():
    assert (
        wt.data.kuairec_captions(find_real_data("kuairec") / "kuairec_caption_category.csv").video_id.nunique()
        == 10_728
    )


def test_every_beauty_item_has_a_title():
    file = find_real_data("beauty") / "items.csv.gz"
    items, titles = wt.candidates.read_items(file, "item_id", ["title"])
    assert len(items) == len(titles) == len(pd.read_csv(file))
