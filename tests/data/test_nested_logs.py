"""Logs and requests that have a list of plays in each row."""

import numpy as np
import pandas as pd
import pytest

import tfwatchtime as wt
from tests.data.support import PLAYS, read_features, repeat_values
from tfwatchtime.data import Spelling
from tfwatchtime.data.prediction_input import PredictionInput


@pytest.mark.parametrize("list_format", ["parquet", "json", "csv", "numpy", "|", " ", ","])
def test_lists_of_plays_are_unnested_in_every_format(list_format, tmp_path):
    plays = PLAYS.sort_values("user_id", kind="stable").assign(city=lambda rows: "town " + rows.user_id.astype(str))
    format_list = (lambda values: list_format.join(map(str, values))) if len(list_format) == 1 else list
    by_user = plays.groupby(["user_id", "city"], as_index=False).agg(format_list)
    if list_format == "numpy":
        by_user = by_user.map(lambda cell: np.array(cell) if isinstance(cell, list) else cell)
    writers = {"parquet": by_user.to_parquet, "json": lambda path: by_user.to_json(path, orient="records")}
    writers.get(list_format, by_user.to_csv)(tmp_path / "log")
    actual, expected = (
        read_features(rows, features="city")[0].select_splits("train").read_rows() for rows in (tmp_path / "log", plays)
    )
    np.testing.assert_equal(actual.features, expected.features)
    np.testing.assert_equal([actual.watch_time, actual.time], [expected.watch_time, expected.time])


@pytest.mark.parametrize("users", [[2], range(2, 20)])
def test_lists_of_unequal_length_are_rejected_only_if_used(users):
    by_user = PLAYS.groupby("user_id", as_index=False).agg(list)
    by_user["category"] = [values[1:] if i in users else values for i, values in enumerate(by_user.category)]
    assert read_features(by_user)[0].rows == {"train": 300}
    with pytest.raises(wt.InputError, match="row 3: the lists of 'category' and 'watch_time' differ in length"):
        read_features(by_user, features="category")


def test_sequence_column_is_not_unnested():
    by_user = PLAYS.groupby("user_id").head(3).groupby("user_id", as_index=False).agg(list)
    log, features = read_features(by_user.assign(liked=[[1, 2, 3]] * len(by_user)), sequences="liked")
    assert set(features["liked"]) == {"1,2,3"}
    with pytest.raises(wt.InputError, match="'video_id' in the data holds lists"):
        PredictionInput(by_user, log.schema, None)


def test_user_level_lists_of_a_request_are_not_unnested():
    user_lists = {"interests": ["a", "b"], "liked": [1, 2, 3], "taste": [0.5, 1.5, 2.5]}
    plays = PLAYS.groupby("user_id").head(3).sort_values("user_id", kind="stable")
    by_user = plays.groupby("user_id", as_index=False).agg(list)
    plays, by_user = (
        rows.assign(**{name: [user_lists[name]] * len(rows) for name in user_lists}) for rows in (plays, by_user)
    )
    log, expected = read_features(plays, features=["interests", "taste"], sequences="liked")
    requests = PredictionInput(by_user.assign(author=[[7, 8]] * 20), log.schema, None, log.layout, unnest=True)
    np.testing.assert_equal(list(requests.iter_feature_batches()), [expected])
    with pytest.raises(wt.InputError, match="the lists of 'author' and 'video_id' differ in length"):
        requests.infer_categorical_feature("author")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_list_values_may_be_python_reprs(zone, tmp_path):
    plays = PLAYS.sort_values("user_id", kind="stable")
    times = pd.to_datetime(plays.time_ms, unit="ms", utc=True).dt.tz_convert(zone)
    typed = plays.assign(time_ms=times, video_id=plays.video_id.map("np.int64({})".format))
    by_user = typed.groupby("user_id").agg(list)
    by_user.assign(video_id=by_user.video_id.map(", ".join).map("[{}]".format)).to_csv(tmp_path / "log.csv")
    actual, expected = (
        read_features(rows)[0].select_splits("train").read_rows() for rows in (tmp_path / "log.csv", plays)
    )
    np.testing.assert_equal(actual.features, expected.features)
    np.testing.assert_allclose(actual.time, expected.time, atol=1e-3, rtol=0)


def test_list_truncated_by_numpy_is_rejected():
    cell = str(np.arange(2000))
    with pytest.raises(wt.InputError, match="row 1: the list of 'at' is cut short"):
        wt.candidates.read_clicks({"user": [1], "item": [cell], "at": [cell]}, "user", "item", "at")


@pytest.mark.parametrize("format_list", [list, lambda values: " ".join(map(str, values))], ids=["lists", "text"])
def test_clicks_and_requests_may_have_a_row_for_each_user(format_list):
    plays = PLAYS.sort_values("user_id", kind="stable")
    by_user = plays.groupby("user_id", as_index=False).agg(format_list).assign(unused=[[1, 2]] * 20)
    actual, expected = (wt.candidates.read_clicks(rows, "user_id", "video_id", "time_ms") for rows in (by_user, plays))
    np.testing.assert_equal(vars(actual), vars(expected))
    log, expected = read_features(plays)
    ((values, actual),) = PredictionInput(by_user, log.schema, None, log.layout, unnest=True).iter_rows_with_features()
    np.testing.assert_equal(actual, expected)
    assert values["unused"].to_pylist() == [[1, 2]] * 300


@pytest.mark.parametrize(
    ("title", "time"), [("Clip {}", "2026-01-0{} 10:00"), ("My clip {}", "{} Dec 2026"), ("[MV] Sky {} [HD]", "{}")]
)
def test_ids_and_times_with_spaces_are_not_lists(title, time):
    clicks = pd.DataFrame({"user": 1, "item": map(title.format, "12"), "at": map(time.format, "12")})
    assert len(wt.candidates.read_clicks(clicks, "user", "item", "at")) == 2


def test_decimal_comma_beside_a_composite_id_is_not_a_list():
    rows = PLAYS.assign(video_id="a|" + PLAYS.video_id.astype(str), watch_time=repeat_values(["1,25", "3,5"]))
    log, _ = read_features(rows, spelling=Spelling(decimal=","))
    assert log.arrays("train")[1].tolist() == repeat_values([1.25, 3.5])
