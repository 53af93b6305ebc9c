"""Reading side tables, and joining them to a log."""

import pandas as pd
import pytest

import tfwatchtime as wt
from tests.data.support import CLEAN_CSV, PLAYS, assert_clean_rows, read_content, read_features, summarize_diagnostics
from tfwatchtime.data.diagnostics import DiagnosticCode


class TestSideTables:
    def join_side_table(self, tmp_path, side):
        (tmp_path / "side.csv").write_text(side)
        return read_content(tmp_path, CLEAN_CSV, join=[tmp_path / "side.csv"])

    def test_kinds_are_inferred_and_ids_compared_as_text(self, tmp_path):
        log = self.join_side_table(tmp_path, 'user_id,age,city,likes\n3,30,Oslo,"a,b"\n004,NA,Lima,c\n')
        assert [(feature.kind, feature.slots) for feature in log.schema.sides[0].features] == [
            ("number", 1),
            ("text", 1),
            ("list", 2),
        ]
        assert log.side_tables[0]["user_id"].tolist() == [3]

    def test_pandas_index_is_not_a_feature(self, tmp_path):
        pd.DataFrame({"user_id": [3, 1, 2], "age": 30}, index=[7, 2, 4]).to_parquet(tmp_path / "side.parquet")
        assert [
            feature.name
            for feature in read_content(tmp_path, CLEAN_CSV, join=tmp_path / "side.parquet").schema.sides[0].features
        ] == ["age"]

    def test_duplicate_keys_never_multiply_rows(self, tmp_path):
        assert_clean_rows(self.join_side_table(tmp_path, "user_id,age\n3,30\n3,30\n"))
        with pytest.raises(wt.InputError, match="different rows for user_id 3"):
            self.join_side_table(tmp_path, "user_id,age\n3,30\n3,31\n")

    @pytest.mark.parametrize(
        ("side", "message"),
        [
            ("name,age\n3,30\n", "exactly one"),
            ("user_id,age\n99,30\n", "No 'user_id'"),
            ("user_id,watch_time\n3,30\n", "has the label"),
            ("user_id," + ",".join(f"c{i}" for i in range(501)) + "\n" + "3," * 501 + "3\n", "1 to 500"),
        ],
        ids=range(4),
    )
    def test_invalid_side_table_is_rejected(self, tmp_path, side, message):
        with pytest.raises(wt.InputError, match=message):
            self.join_side_table(tmp_path, side)


def test_side_table_may_contain_non_utf8_bytes():
    videos = pd.DataFrame({"video_id": range(30), "thumbnail": b"\xff"})
    assert read_features(PLAYS, join=videos)[0].schema.sides[0].rows == 30


def test_join_diagnostic_counts_the_matching_rows():
    log, _ = read_features(PLAYS, join=pd.DataFrame({"user_id": [3], "age": 30}))
    match_count = (PLAYS.user_id == 3).sum()
    assert summarize_diagnostics(log)[-1] == (DiagnosticCode.SIDE_TABLE_JOINED, "user_id", match_count)


def test_update_reports_its_rows_and_its_unknown_column():
    earlier_log, _ = read_features(PLAYS, join=pd.DataFrame({"user_id": [3], "age": 30}))
    log, _ = read_features(PLAYS, join=pd.DataFrame({"user_id": [4, 5], "age": 31, "city": "Oslo"}), like=earlier_log)
    assert (DiagnosticCode.UNKNOWN_SIDE_COLUMNS, "city", None) in summarize_diagnostics(log)
    assert (DiagnosticCode.SIDE_TABLE_UPDATED, "user_id", 2) in summarize_diagnostics(log)
