"""Tests the gate for a user's model."""

import numpy as np
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime._utils.version_directories import resolve_latest_version
from tfwatchtime.models import GateError, inspect, rollback
from tfwatchtime.validation.result import CheckName, ValidationResult

PLAYS = wt.data.simulate(4000, users=200, items=50, likes=True)
FEATURES = {"user": PLAYS.user_id.to_numpy(), "mean": PLAYS.expected_seconds.to_numpy("float32")}
FEATURES["like_probability"] = PLAYS.expected_like.to_numpy("float32")
LABELS = {"watch_time": PLAYS.watch_time.to_numpy(), "like": PLAYS.is_like.to_numpy()}
MISNAMED_LABELS = {"watch_time": LABELS["watch_time"], "liked": LABELS["like"]}
BLEND = {"seconds": 1, "like": 30}


def build_model(scale=1.0, like_exponent=1.0):
    return lambda rows: {"seconds": scale * rows["mean"], "like": rows["like_probability"] ** like_exponent}


def export_model(function, model_directory, **keywords):
    keywords = {"validation_data": (FEATURES, LABELS), "user": "user", "blend": BLEND, **keywords}
    return wt.export(function, model_directory, example=FEATURES, **keywords)


@pytest.fixture
def model_directory(tmp_path):
    return export_model(build_model(), tmp_path).parent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "keywords", "check", "message"),
    [
        (build_model(0.5), {}, CheckName.ACCURACY, "ratio of predicted to true total 0.5"),
        (build_model(like_exponent=-0.1), {}, CheckName.ACCURACY, "AUC of like 0.2"),
        (build_model(), {"blend": {"seconds": -1, "like": 30}}, CheckName.ACCURACY, "the score's XAUC 0.3"),
        (
            build_model(),
            {"outputs": ["seconds"], "validation_data": None},
            CheckName.SIGNATURE,
            "output 'like' was float32 and would be absent",
        ),
        (
            build_model(1000),
            {"validation_data": (FEATURES, LABELS["watch_time"] * 1000)},
            CheckName.COMPARABILITY,
            "must be in seconds",
        ),
        (
            build_model(),
            {"validation_data": (FEATURES, MISNAMED_LABELS)},
            CheckName.COMPARABILITY,
            "the label 'liked' matches no output",
        ),
    ],
    ids=["half the total", "a reversed target", "a reversed score", "a lost output", "milliseconds", "misnamed"],
)
def test_worse_model_is_rejected_unless_forced(model_directory, function, keywords, check, message):
    with pytest.raises(GateError, match=message) as raised:
        export_model(function, model_directory, **keywords)
    assert {failure.check for failure in ValidationResult(raised.value.checks).failures} == {check}
    assert resolve_latest_version(model_directory).name == "1"
    assert inspect(export_model(function, model_directory, force=True, **keywords))["gate"]["result"] == "forced"


def test_valid_model_passes_only_with_validation_data_and_can_be_rolled_back(model_directory, command):
    assert inspect(export_model(build_model(1.01), model_directory))["gate"]["result"] == "passed"
    assert (
        inspect(export_model(build_model(0.5), model_directory, validation_data=None))["gate"]["result"]
        == "not compared"
    )
    served = wt.serving.Exported(rollback(model_directory, keep_versions=2))
    np.testing.assert_allclose(served(FEATURES)["seconds"], 1.01 * FEATURES["mean"], rtol=1e-6)
    output = command("inspect", model_directory)
    assert "Gate: Passed. The new model is no worse" in output
    assert "score = seconds + 30 * like" in output
    assert inspect(model_directory)._repr_html_().index("Passed") < inspect(model_directory)._repr_html_().index(
        "<table"
    )
    assert sorted(entry.name for entry in export_model(build_model(), model_directory).parent.iterdir()) == ["4", "5"]


def build_scaled_model(scale):
    return lambda rows: {"seconds": scale * rows["mean"]}


def test_padding_with_weight_0_is_excluded_from_the_comparison(tmp_path):
    lists = {"mean": FEATURES["mean"].reshape(-1, 4)}
    weights = np.tile([1.0, 1, 1, 0], (1000, 1))
    labels = LABELS["watch_time"].reshape(-1, 4) * weights
    dataset = tf.data.Dataset.from_tensor_slices((lists, labels, weights)).batch(300)
    for scale in (1, 1.01):
        version = wt.export(build_scaled_model(scale), tmp_path, example=lists, validation_data=dataset)
    assert "on 3,000 validation plays" in inspect(version)["gate"]["notes"][0]


def test_model_without_seconds_is_rejected_as_not_compared(tmp_path):
    export_model(lambda rows: rows["mean"], tmp_path, blend=None)
    with pytest.raises(GateError, match="Not compared"):
        export_model(lambda rows: rows["mean"], tmp_path, blend=None)
