"""Each file format and directory layout gives every row, with each column of the right kind."""

import gzip
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tfwatchtime.data import read_log

PLAYS = wt.data.simulate(300).drop(columns="expected_seconds").assign(user_id=lambda rows: rows.user_id + 2**60)
PLAYS["video_id"] = "é" + PLAYS.video_id.astype(str)


def assert_all_rows(data, **keywords):
    features, watch_time = read_log(data, unit="s", valid=False, **keywords).arrays("train")
    np.testing.assert_allclose(watch_time, PLAYS.watch_time, rtol=1e-6)
    np.testing.assert_allclose(features["duration"], PLAYS.duration, rtol=1e-6)
    assert (list(features["user_id"]), list(features["video_id"])) == (list(PLAYS.user_id), list(PLAYS.video_id))
    return features


def write_examples(path, frame, options=None):
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for row in frame.to_dict("records"):
            example = tf.train.Example()
            for name, column_value in row.items():
                feature = example.features.feature[name]
                for value in column_value if isinstance(column_value, list) else [column_value]:
                    value_list = {str: feature.bytes_list, int: feature.int64_list, float: feature.float_list}[
                        type(value)
                    ]
                    value_list.value.append(value.encode() if isinstance(value, str) else value)
            writer.write(example.SerializeToString())


WRITERS = {
    "log.json": lambda path, frame: path.write_text(json.dumps(frame.to_dict("records"), indent=2)),
    "log.jsonl": lambda path, frame: frame.to_json(path, orient="records", lines=True),
    "log.ndjson.gz": lambda path, frame: frame.to_json(path, orient="records", lines=True),
    "log.tfrecord": write_examples,
    "part-00000-of-00001": lambda path, frame: write_examples(path, frame, "GZIP"),
    "000000_0": lambda path, frame: frame.to_parquet(path),
    "log.parquet.gzip": lambda path, frame: frame.to_parquet(path, compression="gzip"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_is_detected_under_any_file_name(tmp_path, name):
    frame = PLAYS.assign(tags=[[7, 8][: 1 + i % 2] for i in range(300)], look=[[0.5, i + 0.25] for i in range(300)])
    WRITERS[name](tmp_path / name, frame)
    features = assert_all_rows(tmp_path, features=["tags", "look"])
    assert list(features["tags"][:2]) == ["7", "7,8"]
    assert features["look"][3].tolist() == [0.5, 3.25]


def test_nested_json_fields_have_dotted_names(tmp_path):
    rows = [{"play": {"seen": row.pop("watch_time")}, **row} for row in PLAYS.to_dict("records")]
    (tmp_path / "log.json").write_text(json.dumps(rows))
    assert_all_rows(tmp_path, watch_time="play.seen")


def test_unsupported_format_is_named_in_the_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "<Types/>")
    PLAYS.to_feather(tmp_path / "log.bin")
    (tmp_path / "log.gz").write_bytes(gzip.compress(PLAYS.to_parquet()))
    for name, message in {"log.xlsx": "Excel workbook", "log.bin": "Feather", "log.gz": "unpack it"}.items():
        with pytest.raises(wt.InputError, match=f"{name} is .*{message}"):
            read_log(tmp_path / name, unit="s")


@pytest.fixture
def partitioned_log(tmp_path):
    """A directory of three daily partitions, the second a symbolic link, with marker files and empty files."""
    directory = tmp_path / "log"
    for day, partition in enumerate([directory / "day=1", tmp_path / "archive", directory / "day=3"]):
        partition.mkdir(parents=True)
        PLAYS[100 * day : 100 * day + 100].to_parquet(partition / "part-0", index=False)
        PLAYS[:0].to_parquet(partition / "part-1.parquet")
        for name in ("part-2.csv", "_SUCCESS", ".part-0.crc"):
            (partition / name).touch()
    (directory / "day=2").symlink_to(tmp_path / "archive")
    (directory / "latest").symlink_to(directory / "day=3")
    (directory / "day=1" / "up").symlink_to(directory)
    return directory


def test_directory_gives_each_row_once_with_its_partition_column(partitioned_log):
    assert assert_all_rows(partitioned_log, features="day")["day"].tolist() == [1] * 100 + [2] * 100 + [3] * 100


def test_unreadable_file_is_rejected(partitioned_log):
    (partitioned_log / "day=3" / "notes.txt").write_text("Ask the data team about this day.")
    with pytest.raises(wt.InputError, match=r"notes.txt"):
        read_log(partitioned_log, unit="s")
    (partitioned_log / "day=0").symlink_to(partitioned_log / "gone")
    with pytest.raises(wt.InputError, match="day=0 is a link to a file or directory that does not exist"):
        read_log(partitioned_log, unit="s")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([[5]], "list"),
        ([list(range(200)), []], "list"),
        ([["a"], None], "list"),
        ([[0.5, 1.5], None], "vector"),
        ([np.float32([1, 0, 0])], "vector"),
        ([pd.Timestamp("2026-01-02 03:04"), pd.Timestamp("2025-01-01")], "number"),
        ([pd.Timestamp("2026-01-02").date()], "number"),
        ([pd.Timedelta("90s")], "number"),
    ],
    ids=range(8),
)
def test_kind_follows_the_column_type(tmp_path, values, kind):
    videos = PLAYS[["video_id"]].drop_duplicates()
    columns = {"video_id": videos.video_id.tolist(), "x": [values[i % len(values)] for i in range(len(videos))]}
    pq.write_table(pa.table(columns), tmp_path / "side.parquet")
    assert read_log(PLAYS, unit="s", join=[tmp_path / "side.parquet"]).schema.sides[0].features[0].kind == kind


def test_vectors_of_two_widths_are_rejected():
    with pytest.raises(wt.InputError, match=r"row 300: .* not a vector of 2 numbers"):
        read_log(PLAYS.assign(look=[[0.5, 1.0]] * 299 + [[0.5]]), unit="s", features="look")


@pytest.mark.parametrize(
    ("values", "kind", "slots"),
    [
        (["Tyler, The Creator", *"abcdefghijklmnopqrs"], "text", 1),
        (["(no genres listed)", *["Action|Comedy"] * 19], "list", 2),
        (["[ 5  3 19]"] * 20, "list", 3),
        (["0.1,0.25,-0.3"] * 20, "vector", 3),
    ],
    ids=range(4),
)
def test_text_column_has_the_kind_of_most_of_its_values(values, kind, slots):
    videos = PLAYS[["video_id"]].drop_duplicates()[:20].assign(x=values)
    (feature,) = read_log(PLAYS, unit="s", join=[videos]).schema.sides[0].features
    assert (feature.kind, feature.slots) == (kind, slots)


def test_decimal_comma_does_not_affect_typed_numbers(tmp_path):
    rating = pa.array([4.125]).cast(pa.decimal128(6, 3))
    pq.write_table(pa.table({"video_id": PLAYS.video_id[:1].tolist(), "rating": rating}), tmp_path / "side.parquet")
    keywords = {"unit": "s", "spelling": wt.data.Spelling(decimal=",")}
    assert read_log(PLAYS, join=[tmp_path / "side.parquet"], **keywords).side_tables[0]["rating"] == 4.125
    with pytest.raises(wt.InputError, match=r"'1.125', whose point"):
        read_log(PLAYS.assign(x=["0.5", "1.125"] * 150), features="x", **keywords)


def test_json_file_may_omit_a_field_that_is_always_null(tmp_path):
    PLAYS[:100].to_json(tmp_path / "a.json", orient="records")
    PLAYS[100:].assign(x=2.5).to_json(tmp_path / "b.json", orient="records")
    np.testing.assert_equal(assert_all_rows(tmp_path, features="x")["x"], [np.nan] * 100 + [2.5] * 200)


def test_delta_table_is_rejected_because_it_keeps_deleted_rows(partitioned_log):
    (partitioned_log / "_delta_log").mkdir()
    with pytest.raises(wt.InputError, match="Delta Lake"):
        read_log(partitioned_log, unit="s")


def test_long_quoted_lists_in_csv_are_read_in_full(tmp_path):
    frame = PLAYS.assign(seen=",".join(map(str, range(1200))), empty="")
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert assert_all_rows(tmp_path, sequences="seen")["seen"][0] == frame.seen[0]
