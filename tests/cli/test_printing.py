"""Tables on standard output, with and without a terminal."""

import sys

import numpy as np
import pandas as pd

from tfwatchtime.cli import printing
from tfwatchtime.evaluation import analyze

MARKUP_TEXT = "[/bold][red]:smile:"
TABLE = pd.DataFrame({"runs": [2, 3], MARKUP_TEXT: [0.5, np.nan]}, index=[MARKUP_TEXT, "b"])


def test_table_is_plain_text_without_a_terminal(capsys):
    printing.print_table(TABLE, missing_text="none")
    assert capsys.readouterr().out.split() == ["runs", MARKUP_TEXT, MARKUP_TEXT, "2", "0.500", "b", "3", "none"]


def test_terminal_table_shows_markup_literally(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printing.print_table(TABLE, missing_text="none")
    output = capsys.readouterr().out
    assert output.count(MARKUP_TEXT) == 2
    assert all(text in output for text in ("─", "0.500", "none"))


def test_evaluation_is_printed_as_rich_tables_only_on_a_terminal(capsys, monkeypatch):
    result = analyze([2.0, 9.0, 1.0, 20.0], [1.0, 5.0, 5.0, 30.0], by={MARKUP_TEXT: list("abab")})
    printing.print_result(result)
    assert capsys.readouterr().out == f"{result}\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printing.print_result(result)
    output = capsys.readouterr().out
    assert "─" in output
    assert f"By {MARKUP_TEXT}" in output
