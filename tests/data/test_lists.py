"""Parsing lists of categories and sequences of ids."""

import json

import numpy as np
import pytest

import tfwatchtime as wt
from tests.data.support import PLAYS, read_features, repeat_values
from tfwatchtime.data import read_log
from tfwatchtime.features.columns import ColumnSet
from tfwatchtime.features.feature_inputs import compute_column_keys
from tfwatchtime.features.keys import compute_keys, parse_key_lists

TAGS = [["rock, pop", "children's"], ["children's"], ["rock", "hip hop"], ["R&amp;B", "a;b", "Drama (TV)"]]
PLAIN_TAGS = [["rock", "hip hop"], ["pop"], ["R&B", "jazz"]]
NUMBERS = [["3", "17", "5"], ["4"], ["7", "3"]]


def compute_served_keys(column, values):
    """Returns the keys of each list in `values`, as the served graph computes them."""
    return [row[row != 0].tolist() for row in compute_column_keys(column, {column.feature.name: values}).numpy()]


def compute_list_keys(lists):
    return [compute_keys(values).numpy().tolist() for values in lists]


@pytest.mark.parametrize(("separator", "prefix"), [(" ", ""), (";", ""), ("; ", "v"), (" ", "v")])
def test_sequence_separator_does_not_change_the_encoding(separator, prefix):
    def encode_rows(separator):
        plays = PLAYS.assign(video_id=prefix + PLAYS.video_id.astype(str))
        plays["seen"] = plays.video_id.shift(1, fill_value=f"{prefix}1") + separator + f"{prefix}3{separator}{prefix}17"
        log, features = read_features(plays, sequences="seen")
        encoder = wt.features.Encoder()
        encoder.adapt(log)
        return [encoder(rows, new_rows=True) for rows in (features, features | {"seen": plays.seen.to_numpy()})]

    expected = encode_rows(",")[0]
    for actual in encode_rows(separator):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("lists", "format_list"),
    [
        (TAGS, list),
        (TAGS, str),
        (TAGS, json.dumps),
        (TAGS, lambda values: str(np.array(values))),
        (TAGS[1:], "|".join),
        ([["'80s", "'90s"], ["rock", "'til dawn", "it's"]], ",".join),
        (PLAIN_TAGS, ";".join),
        (PLAIN_TAGS, lambda values: "{" + ",".join(values) + "}"),
        (NUMBERS, " ".join),
        (NUMBERS, lambda values: ";".join(values) + ";"),
        (NUMBERS, lambda values: str(tuple(map(int, values)))),
    ],
)
def test_list_syntax_does_not_change_the_values(lists, format_list):
    log, features = read_features(PLAYS.assign(tags=repeat_values(map(format_list, lists))), features="tags")
    column = ColumnSet(log.schema)["tags"]
    assert compute_served_keys(column, features["tags"][: len(lists)]) == compute_list_keys(lists)
    assert compute_served_keys(column, list(map(json.dumps, lists))) == compute_list_keys(lists)


def test_request_list_may_use_semicolons():
    log, _ = read_features(PLAYS.assign(tags=repeat_values(PLAIN_TAGS)), features="tags")
    assert compute_served_keys(ColumnSet(log.schema)["tags"], list(map(";".join, PLAIN_TAGS))) == compute_list_keys(
        PLAIN_TAGS
    )


@pytest.mark.parametrize(("title", "format_list"), [("Clip {}", ",".join), ("Don't, {}", list), ("a;{}", "|".join)])
def test_sequence_keeps_ids_that_contain_a_separator(title, format_list):
    ids = [title.format(3), title.format(17)]
    rows = PLAYS.assign(video_id=PLAYS.video_id.map(title.format), seen=repeat_values([format_list(ids)]))
    log, features = read_features(rows, sequences="seen")
    assert parse_key_lists(features["seen"][:1], log.schema.features[-1].separators).to_list() == compute_list_keys(
        [ids]
    )


@pytest.mark.parametrize("values", [["Rock"] * 50 + ["1;2"], ["R&amp;B", "Pop"], ["10.2.1005", "11.3.1020"]])
def test_text_that_only_resembles_a_list_or_a_date_is_a_category(values):
    log, _ = read_features(PLAYS.assign(x=repeat_values(values)), features="x")
    assert log.schema.features[-1].kind == "text"
    assert read_features(PLAYS.drop(columns="time_ms").assign(x=repeat_values(values)))[0].columns.time is False


def test_list_feature_has_spare_capacity():
    assert read_log(wt.data.simulate(100).assign(tags="a|b"), unit="s", features="tags").schema.inputs[-1].slots == 8
