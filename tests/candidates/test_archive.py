import dataclasses
import json

import numpy as np
import pytest

import tfwatchtime as wt
from tests.candidates.support import build_clicks
from tfwatchtime.candidates import Recommender, Settings
from tfwatchtime.candidates.archive import SettingsRecord


@pytest.fixture(scope="module")
def model():
    clicks = build_clicks([["7", "007"], ["8"]], time=[0, 4, 9], weight=[1, 2, 3])
    return Recommender.fit(clicks, window=np.int64(9), cuts={"click": 3})


def save_with_edited_record(model, path, edit_record):
    model.save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    record = edit_record(json.loads(arrays["record"].tobytes()))
    np.savez(path, **arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})


def test_record_stores_every_setting():
    stored_keys = [field.alias or name for name, field in SettingsRecord.model_fields.items()]
    assert stored_keys == [field.name for field in dataclasses.fields(Settings)]


def test_settings_and_text_ids_are_unchanged_after_loading(model, tmp_path):
    model.save(tmp_path / "model.npz")
    loaded = Recommender.load(tmp_path / "model.npz")
    assert loaded.settings == model.settings
    assert loaded.graph.items.tolist() == ["7", "007", "8"]
    assert (loaded.usual_gap, loaded.has_weights, loaded.has_times) == (4, True, True)


def test_fields_that_an_earlier_release_lacks_get_defaults(model, tmp_path):
    first_release_keys = ("format", "settings", "items", "crosses", "rare_clicks")
    path = tmp_path / "model.npz"
    save_with_edited_record(model, path, lambda record: {key: record[key] for key in first_release_keys})
    loaded = Recommender.load(path)
    assert (loaded.usual_gap, loaded.has_weights, loaded.has_times, loaded.column_names) == (0, False, False, {})


def test_a_later_format_is_rejected_before_its_fields_are_read(model, tmp_path):
    save_with_edited_record(model, tmp_path / "model.npz", lambda record: {"format": 2})
    with pytest.raises(wt.InputError, match="saved by a later tfwatchtime"):
        Recommender.load(tmp_path / "model.npz")
