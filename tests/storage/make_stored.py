"""Writes the fixtures of a stored format: `python -m tests.storage.make_stored NAME`, once in each Keras mode.

Run it with a new NAME when a stored format changes. Never rewrite an earlier release's files.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfwatchtime as wt
from tests.storage import custom_models, deployment, scenarios
from tests.support import (
    FIXTURES,
    IS_KERAS_2,
    KERAS_MODE,
    METHODS,
    ROOT,
    build_batch,
    build_random_head,
    call_head,
    convert_to_tensors,
)

ROWS = {"user_id": [1, 2, 999], "video_id": [3, 999, 4], "duration": [20.0, 0.0, 95.0]}
PAIRS = {"query": ["sunny pets", ""], "regions": np.linspace(-1, 1, 16, dtype="float32").reshape(2, 2, 4)}
CLICKS = [1, 1, 2], [3, 4, 5], [0, 1, 0]


def build_model_with_every_head():
    """Returns one model with a calibrated head of each method."""
    features, watch_time = build_batch(300)
    table = wt.Table.fit(features["duration"], watch_time, duration_buckets=2, bins=4)
    inputs = {"duration": tf.keras.Input((), name="duration"), "x": tf.keras.Input((3,), name="x")}
    heads = {name: build_random_head(name, table, name=name) for name in METHODS}
    for head in heads.values():
        head.calibrate(call_head(head, features), watch_time)
    return tf.keras.Model(inputs, {name: head((inputs["duration"], inputs["x"])) for name, head in heads.items()})


def convert_to_json(outputs):
    return {name: np.asarray(values).tolist() for name, values in outputs.items()}


def store_custom_models(directory):
    """Stores the models of `custom_models.py` in each format that Keras and TensorFlow offer."""
    directory.mkdir()
    log = custom_models.read_plays(custom_models.PLAYS[:500])
    encoder, model = custom_models.build_encoder_model(log)
    model.fit(encoder.dataset(log, batch_size=50), epochs=2, verbose=0)
    encoder.update(custom_models.read_plays(custom_models.PLAYS[500:700]))
    model.save(directory / "encoder.keras")
    model.save_weights(directory / "encoder.weights.h5")
    tf.train.Checkpoint(model=model).write(str(directory / "checkpoint"))
    layer_model = custom_models.build_feature_layer_model()
    layer_model.save(directory / "layers.keras")
    rows = convert_to_tensors(custom_models.read_plays(custom_models.PLAYS[700:]).arrays("valid")[0])
    predictions = {
        "encoder": wt.decoded(model)(rows),
        "layers": wt.decoded(layer_model)(convert_to_tensors(custom_models.IDS)),
    }
    (directory / "answers.json").write_text(
        json.dumps({key: convert_to_json(outputs) for key, outputs in predictions.items()})
    )


def store_deployment(output_directory):
    """Writes the model directories, and the result of each scenario on them."""
    # Versions record absolute paths, which should not be those of the checkout.
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        root = Path(name)
        deployment.write_inputs(root / "inputs")
        deployment.write_custom_model(root)
        deployment.write_backbone_ranker(root)
        if IS_KERAS_2:
            deployment.write_recent_ranker(root)
        else:
            deployment.write_ranker(root)
            deployment.write_feed(root)
            deployment.write_matcher(root)
            shutil.copytree(ROOT / "saved_models" / "example", root / "example")
        shutil.copytree(root, output_directory, ignore=shutil.ignore_patterns(".*"))
    results = {}
    for scenario in (*scenarios.PORTABLE_SCENARIOS[KERAS_MODE], *scenarios.SAME_MODE_SCENARIOS):
        with tempfile.TemporaryDirectory() as name:
            results[scenario.__name__] = scenario(shutil.copytree(output_directory, Path(name, "deployment")))
    (output_directory / "expected.json").write_text(json.dumps(results))


def main(name):
    directory = FIXTURES / name / KERAS_MODE
    directory.mkdir(parents=True)
    store_deployment(directory / "deployment")
    store_custom_models(directory / "own")
    model, features = build_model_with_every_head(), build_batch(3)[0]
    model.save(directory / "heads.keras")
    log = wt.data.simulate(600, users=10, items=10, likes=True, lists=3)
    ranker = wt.models.Ranker(epochs=1, layers=(4,), bins=4)
    side_tables = [log[["video_id", "category"]], log[["user_id", "watched", "finished"]]]
    log = log.drop(columns=["watched", "finished"])
    ranker.fit(wt.data.read_log(log, unit="s", join=side_tables, sequences=["watched", "finished"], targets="is_like"))
    ranker.export(directory / "ranker")
    ranker.model.save(directory / "ranker.keras")
    matching_data = wt.matching.simulate(100, width=4)
    matcher = wt.matching.Matcher(members=1, units=4, epochs=1, fusions=["kronecker"]).fit(
        matching_data.pairs, matching_data.regions, matching_data.judged
    )
    matcher.model.save(directory / "matcher.keras")
    predictions = {
        "features": features,
        "heads": wt.decoded(model)(convert_to_tensors(features)),
        "ranker": ranker.predict(ROWS),
        "matcher": matcher.model(convert_to_tensors(PAIRS)),
    }
    if not IS_KERAS_2:
        log = wt.data.simulate(3000, users=600, items=30)
        clicks = wt.candidates.Clicks.of(log.user_id, log.video_id, log.time_ms)
        recommender = wt.candidates.Recommender.fit(clicks, cross_rounds=1)
        recommender.save(directory / "candidates.npz")
        predictions["candidates"] = recommender.recommend(wt.candidates.Clicks.of(*CLICKS), 3)
    (directory / "answers.json").write_text(
        json.dumps({key: convert_to_json(outputs) for key, outputs in predictions.items()})
    )


if __name__ == "__main__":
    main(sys.argv[1])
