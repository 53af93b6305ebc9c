"""Files in common dialects give the same rows as a clean file, or an error that names the cause."""

import gzip
import io
import itertools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.data.support import (
    CLEAN_CSV,
    HEADER,
    LARGE_FRAME,
    LINES,
    PLAYS,
    assert_clean_rows,
    read_content,
    read_features,
)
from tfwatchtime.data import Spelling, read_log
from tfwatchtime.data.io.arrays import open_sources, read_source_columns
from tfwatchtime.data.io.database import Database
from tfwatchtime.data.io.source import open_data_sources
from tfwatchtime.data.prediction_input import PredictionInput


def format_csv_dates(pattern):
    return pd.read_csv(io.StringIO(CLEAN_CSV), parse_dates=["when"]).to_csv(index=False, date_format=pattern)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", ", "),
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\n\n"),
        CLEAN_CSV.replace("\n", ",,\n") + ",,,,,,\n",
        "\ufeff" + CLEAN_CSV,
        "Plays in March\n\n" + CLEAN_CSV,
        CLEAN_CSV.replace(HEADER, " User_ID ,VIDEO_ID,When,Duration ,Watch_Time"),
        format_csv_dates("%d.%m.%Y %H:%M"),
        format_csv_dates("%Y-%m-%dT%H:%M:%S+02:00"),
        format_csv_dates("%b %d, %Y %H:%M"),
        CLEAN_CSV.replace("\n", "\n   \n", 9),
    ],
    ids=range(14),
)
def test_common_csv_dialects_need_no_option(tmp_path, content):
    assert_clean_rows(read_content(tmp_path, content))


@pytest.mark.parametrize("preamble", ["", "Plays; March, April\n\n"])
@pytest.mark.parametrize("stride", [1, 25])
@pytest.mark.parametrize(("separator", "other"), list(itertools.permutations(",;\t|", 2)))
def test_delimiter_is_detected_when_values_contain_another(tmp_path, separator, other, stride, preamble):
    notes = [other.join("abcdefgh") if i % stride == 0 else "x" for i in range(60)]
    frame = pd.read_csv(io.StringIO(CLEAN_CSV)).assign(note=notes)
    assert_clean_rows(read_content(tmp_path, preamble + frame.to_csv(sep=separator, index=False)))


def test_quoted_values_with_html_entities_are_not_split(tmp_path):
    titles = ["Brush, soft &#9733; bonus &#9733;", "Rose | toner, mist &#9733; 4 oz"]
    file = tmp_path / "items.csv"
    pd.DataFrame({"item": [1, 2], "code": "a", "title": titles, "tags": "4 5"}).to_csv(file, index=False)
    assert list(wt.candidates.read_items(file, "item", ["title"])[1]) == titles


def test_header_may_span_two_lines(tmp_path):
    header = 'user_id,video_id,when,duration,watch_time,"two\nlines",a,b,c,d,e\n'
    assert_clean_rows(read_content(tmp_path, header + "".join(f"{line},1,2,3,4,5,6\n" for line in LINES)))


def test_gzip_file_with_special_characters_in_its_name_is_read(tmp_path):
    (tmp_path / "it's 日志1.csv.gz").write_text("not this one")
    assert_clean_rows(read_content(tmp_path, gzip.compress(CLEAN_CSV.encode()), "it's 日志[1].csv.gz"))


@pytest.mark.parametrize(
    ("content", "option", "spelling"),
    [
        (CLEAN_CSV.replace(",", ";").replace(".", ","), r"Spelling\(decimal=','\)", Spelling(decimal=",")),
        (format_csv_dates("%d/%m/%Y %H:%M"), r"Spelling\(time_format=", Spelling(time_format="%d/%m/%Y %H:%M")),
        (CLEAN_CSV.encode("utf-16"), r"Spelling\(encoding=", Spelling(encoding="utf-16")),
    ],
    ids=range(3),
)
def test_ambiguous_format_error_names_the_option_that_resolves_it(tmp_path, content, option, spelling):
    with pytest.raises(wt.InputError, match=option):
        read_content(tmp_path, content)
    assert_clean_rows(read_content(tmp_path, content, spelling=spelling))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "0 usable rows"),
        (f"{HEADER}\n{LINES[0]}", "1 usable row;"),
        ("\n".join([HEADER, *(line[: line.rindex(",")] + ",4" for line in LINES)]), "Every 'watch_time' is 4 s"),
        (CLEAN_CSV + "1,v1,2026-04-01,20,3,7\n", "row 61: .* 5 fields"),
        (CLEAN_CSV + "1,v1,2026-04-01,20\n", "row 61: .* 5 fields"),
        (CLEAN_CSV + f"Total,,,,{sum(i % 11 + 0.25 for i in range(60))}\n", "row 61: .* the total of the other rows"),
        (CLEAN_CSV + "1,v1,2026-04-01,20,3\n" * 3000 + "1,v1,2026-04-01,20\n", "row 3061: .* 5 fields"),
        (CLEAN_CSV + "1,v1,2026-04-01,20,3 s\n", "row 61: 'watch_time' is '3 s'"),
        (CLEAN_CSV + "1.23E+17,v1,2026-04-01,20,3\n", "lost digits"),
        (CLEAN_CSV + "1,v1,2026-04-01,20,NA\n" * 9, "9 of 69 train rows"),
        (CLEAN_CSV.replace("watch_time", "seen"), "Name the column with watch_time="),
        (CLEAN_CSV.replace(".25", "250"), "Check the units"),
        ('"Plays\n' + CLEAN_CSV, "never closed"),
        (CLEAN_CSV.replace("watch_time", 'watch_time,"note'), "never closed"),
    ],
    ids=range(15),
)
def test_invalid_log_is_rejected_with_its_cause(tmp_path, content, message):
    with pytest.raises(wt.InputError, match=message):
        read_content(tmp_path, content)


def test_directory_of_csv_and_parquet_shards_is_one_log(tmp_path):
    frame = wt.data.simulate(300)
    frame[:100].to_csv(tmp_path / "a.csv", index=False)
    frame[100:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "_SUCCESS").touch()
    np.testing.assert_equal(read_log(tmp_path, unit="s").arrays("train"), read_log(frame, unit="s").arrays("train"))


def test_large_ids_stay_distinct(tmp_path):
    log = read_content(tmp_path, CLEAN_CSV + f"{2**53},v1,2026-01-01,20,3\n{2**53 + 1},v1,2026-01-01,20,3\n")
    assert log.arrays("train")[0]["user_id"][-2:].tolist() == [2**53, 2**53 + 1]


def test_hidden_files_are_skipped_and_compressed_files_read(tmp_path):
    (tmp_path / ".ipynb_checkpoints").mkdir()
    (tmp_path / ".ipynb_checkpoints" / "log.csv").write_text(CLEAN_CSV)
    (tmp_path / "log.csv.zst").write_bytes(pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True))
    assert_clean_rows(read_log(tmp_path, unit="s", time="when"))


def test_unpaired_quote_never_merges_rows(tmp_path):
    def build_csv_with_notes(notes):
        return "\n".join([f"{HEADER},note", *(f"{line},{notes.get(i, 'x')}" for i, line in enumerate(LINES))])

    assert_clean_rows(
        read_content(tmp_path, build_csv_with_notes({9: '"two\nlines, ""quoted"""', 40: 'my 12" record'}))
    )
    with pytest.raises(wt.InputError, match=r"row 10: .* quotes do not pair up"):
        read_content(tmp_path, build_csv_with_notes({9: '"Best of', 40: 'my 12" record'}))
    with pytest.raises(wt.InputError, match=r"row 41: .* quotes do not pair up"):
        read_content(tmp_path, build_csv_with_notes({40: '"Best of'}))


@pytest.mark.parametrize("kind", [{}, {"categorical": "wifi"}])
def test_booleans_are_one_and_zero_in_any_file(tmp_path, kind):
    frame = wt.data.simulate(100).assign(wifi=np.arange(100) % 2 == 1)
    frame.to_csv(tmp_path / "log.csv", index=False)
    for data in (frame, tmp_path / "log.csv"):
        assert read_log(data, unit="s", features="wifi", **kind).arrays("train")[0]["wifi"].tolist() == [0, 1] * 45


def test_null_tokens_are_missing_ids(tmp_path):
    log = read_content(tmp_path, CLEAN_CSV + "".join(f"1,{video},2026-01-01,20,3\n" for video in ("NA", "\\N", "none")))
    assert log.arrays("train")[0]["video_id"][-3:].tolist() == ["", "", "none"]


def test_ids_rounded_by_float32_are_rejected():
    frame = wt.data.simulate(100)
    with pytest.raises(wt.InputError, match="lost digits"):
        read_log(frame.assign(user_id=np.float32(frame.user_id + 10**9)), unit="s")


def test_unknown_directive_in_time_format_is_rejected(tmp_path):
    with pytest.raises(wt.InputError, match=r"Cannot use Spelling\(time_format="):
        read_content(tmp_path, CLEAN_CSV, spelling=Spelling(time_format="%D %R"))


def test_non_utf8_ids_are_rejected(tmp_path):
    PLAYS.assign(user_id=[b"ok"] * 4 + [b"\xc8\x01"] * 296).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(wt.InputError, match="row 5: 'user_id' holds bytes that are not UTF-8"):
        read_features(tmp_path / "log.parquet")


def test_unused_frame_column_may_have_any_type():
    unusual_columns = {
        "band": pd.cut(PLAYS.duration, 3),
        "month": pd.Period("2026-01"),
        "z": 1j,
        "cut_emoji": pd.Series(["a\ud83d"] * 300, dtype=object),
        "frames": [np.zeros((2, 2))] * 300,
        "few": pd.arrays.SparseArray([0] * 300),
    }
    frame = PLAYS.assign(**unusual_columns)
    np.testing.assert_equal(read_features(frame)[1], read_features(PLAYS)[1])
    assert len(set(read_features(frame, categorical="band", features="band")[1]["band"])) == 3
    assert frame.month.dtype == "period[M]"


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("length", [640, 8827, 35_615, 559_903])
def test_tfrecord_is_detected_when_its_first_length_resembles_another_signature(length, compression, tmp_path):
    def serialize_example(padding):
        example = tf.train.Example()
        example.features.feature["watch_time"].float_list.value.append(3)
        example.features.feature["duration"].float_list.value.append(20)
        example.features.feature["title"].bytes_list.value.append(b"x" * padding)
        return example.SerializeToString()

    with tf.io.TFRecordWriter(str(tmp_path / "part"), compression) as writer:
        records = map(serialize_example, range(length - 100, length))
        writer.write(next(record for record in records if len(record) == length))
    assert read_features(tmp_path / "part")[1]["duration"].tolist() == [20]


def test_unsupported_layout_is_named_in_the_error(tmp_path):
    with pytest.raises(wt.InputError, match="'seen' in the data holds lists of NumPy numbers"):
        read_features(PLAYS.assign(seen="[np.int64(3), np.int64(17)]"), sequences="seen")
    with pytest.raises(wt.InputError, match="'video_id' in the data holds lists"):
        PredictionInput(PLAYS[:2].assign(video_id="3 17"), read_features(PLAYS)[0].schema, None)
    PLAYS.to_json(tmp_path / "log.json")
    with pytest.raises(wt.InputError, match="orient='records'"):
        read_features(tmp_path / "log.json")


def test_json_integers_past_64_bits_keep_their_digits(tmp_path):
    rows = [{"user_id": 2**70 + i, "duration": 9.5, "watch_time": 1.5} for i in range(3)]
    (tmp_path / "log.json").write_text(json.dumps(rows))
    assert read_features(tmp_path / "log.json")[1]["user_id"].tolist() == [str(row["user_id"]) for row in rows]


def test_frame_column_of_mostly_empty_lists_keeps_its_list_type():
    vectors = [[0.5, 1.5] if row == 1 else [] for row in range(3000)]
    frame = pd.DataFrame({"vector": vectors})
    assert open_data_sources(Database(), frame, (), Spelling())[0].types == ["DOUBLE[]"]


def test_large_text_column_keeps_its_row_order():
    (users,) = read_source_columns(open_sources(LARGE_FRAME, ["user"], None), [("user", "text")], None)
    assert np.array_equal(users, LARGE_FRAME.user)
