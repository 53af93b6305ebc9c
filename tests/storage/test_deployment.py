"""The model directories that a release wrote load without data loss, and take further updates."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.storage import deployment, scenarios
from tests.support import FIXTURES, KERAS_MODE

pytestmark = pytest.mark.slow
FORMAT_3 = FIXTURES / "format3"


def list_scenario_cases():
    cases = []
    for source in sorted(FIXTURES.glob("format*/keras*/deployment")):
        mode = source.parent.name
        prefix = source.parent.relative_to(FIXTURES)
        for scenario in scenarios.PORTABLE_SCENARIOS[mode]:
            cases.append(pytest.param(source, scenario, id=f"{prefix}-{scenario.__name__}"))
        for scenario in scenarios.SAME_MODE_SCENARIOS if mode == KERAS_MODE else ():
            marks = pytest.mark.each_mode
            cases.append(pytest.param(source, scenario, id=f"{prefix}-{scenario.__name__}", marks=marks))
    return cases


def assert_nested_close(actual, expected, path=""):
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected), path
        for key, value in expected.items():
            assert_nested_close(actual[key], value, f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_nested_close(actual_item, expected_item, f"{path}/{index}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5, nan_ok=True), path
    else:
        assert actual == expected, path


def read_mode_independent_json(path):
    """Reads a JSON file, with each dtype policy of Keras 3 replaced by its name, which is what tf-keras writes."""

    def replace_policy(value):
        return value["config"]["name"] if value.get("class_name") == "DTypePolicy" else value

    return json.loads(path.read_text(), object_hook=replace_policy)


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FORMAT_3 / "keras3" / "deployment", tmp_path / "deployment")


@pytest.mark.parametrize(("source", "scenario"), list_scenario_cases())
def test_scenario_gives_the_result_of_the_release(source, scenario, tmp_path):
    expected = json.loads((source / "expected.json").read_text())[scenario.__name__]
    assert_nested_close(scenario(shutil.copytree(source, tmp_path / "deployment")), expected)


@pytest.mark.parametrize("name", ["keras3/deployment/ranker/3", "keras2/deployment/recent_ranker/1"])
def test_loading_and_exporting_keeps_every_stored_value(name, tmp_path):
    stored = FORMAT_3 / name / "assets.extra"
    exported = wt.models.Ranker.load(stored.parent).export(tmp_path) / "assets.extra"
    for file in stored.glob("*.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(exported / file.name), pd.read_parquet(file))
    for file in stored.glob("*.npz"):
        with np.load(exported / file.name) as actual, np.load(file) as expected:
            np.testing.assert_equal(dict(actual), dict(expected))
    for file_name in ("ranker.json", "catalogue.json", "signatures.json"):
        actual, expected = (read_mode_independent_json(directory / file_name) for directory in (exported, stored))
        for record in (actual["record"], expected["record"]) if file_name == "ranker.json" else ():
            record["origin"] = sorted(record["origin"])  # Each version has its own values.
            del record["outputs"]["blend"]["name"]  # Keras numbers its layers anew in each process.
        assert_nested_close(actual, expected, file_name)


def test_loading_and_saving_a_candidate_model_keeps_every_stored_value(tmp_path):
    stored_path = FORMAT_3 / "keras3/deployment/feed/2/assets.extra/candidates.npz"
    wt.candidates.Recommender.load(stored_path).save(tmp_path / "saved.npz")
    with np.load(tmp_path / "saved.npz") as actual, np.load(stored_path) as expected:
        assert json.loads(actual["record"].tobytes()) == json.loads(expected["record"].tobytes())
        for name in {*actual, *expected} - {"record"}:
            np.testing.assert_array_equal(actual[name], expected[name], name)


def test_stored_reference_statistics_reject_a_day_without_a_feature(root):
    plays = deployment.read_input(root, "day5").assign(surface="")
    with pytest.raises(wt.models.GateError, match="surface"):
        deployment.update_ranker(root / "ranker", plays)


def test_stored_deletion_blocks_a_rollback(root):
    with pytest.raises(wt.models.GateError, match="forget"):
        wt.models.rollback(root / "ranker", 2)


def test_feed_is_republished_from_its_stored_ranker_directory(root):
    manifest_path = root / "feed" / "2" / "assets.extra" / "feed.json"
    manifest = json.loads(manifest_path.read_text()) | {"ranker": str(root / "ranker")}
    manifest_path.write_text(json.dumps(manifest))
    version = wt.candidates.republish(root / "feed")
    assert json.loads((version / "assets.extra" / "feed.json").read_text()) == manifest
    assert [path.name for path in (root / "feed").glob("[0-9]")] == ["3"]
    expected = json.loads((root / "expected.json").read_text())["request_feed"]
    assert_nested_close(scenarios.request_feed(root), expected)
