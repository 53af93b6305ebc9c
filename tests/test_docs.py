"""The code in the README and the docs runs."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import tfwatchtime as wt
from tests.support import ROOT, parse_code_blocks, run_page
from tfwatchtime import cli
from tfwatchtime.data.diagnostics import DiagnosticCode
from tfwatchtime.validation.result import CheckName, CheckStatus


def list_code_blocks(language, page):
    return [block for block_language, block in parse_code_blocks(page) if block_language == language]


def run_python_blocks(page):
    """Runs a page's Python blocks in order, and returns the names that they leave."""
    names = {}
    for block in list_code_blocks("python", page):
        exec(block, names)
    return names


def parse_numbers(text):
    return [float(number) for number in re.findall(r"\d+\.\d*", text)]


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AUTOGRAPH_STRICT_CONVERSION")  # These blocks have no source file for AutoGraph to read.


def test_the_readmes_head_exports_seconds_and_prints_what_it_says(capsys):
    names = run_python_blocks("README.md")
    seconds = names["served"](names["features"])["seconds"]
    assert seconds.sum() / names["log"].watch_time.sum() == pytest.approx(1, abs=0.1)
    (documented,) = list_code_blocks("text", "README.md")
    assert parse_numbers(capsys.readouterr().out.splitlines()[-1]) == pytest.approx(
        parse_numbers(documented), abs=1, rel=0.2
    )


@pytest.mark.slow
def test_the_tutorial_on_the_simulators_log(monkeypatch, capsys):
    page = "docs/tutorial.md"
    Path("public_log.csv").write_text("user_id,video_id,time_ms,duration_ms,play_time_ms,tab,hourmin\n1,2,3,4,5,6,7\n")
    Path("public_videos.csv").write_text("video_id,author_id,tag,music_id\n1,2,3,4\n")
    download = wt.data.PublicLog(("public_log.csv",), ("public_users.csv", "public_videos.csv"))
    monkeypatch.setattr(wt.data, "kuairand_pure", lambda: download)
    Path("request.json").write_text(*list_code_blocks("json", page))
    assert run_page(page) == [0] * 5
    printed = capsys.readouterr().out.splitlines()
    for documented in "".join(list_code_blocks("text", page)).splitlines():
        if expected := parse_numbers(documented):
            start = re.match(r"\w+ +\[?", documented)[0]
            line = next(line for line in printed if line.startswith(start))
            assert parse_numbers(line) == pytest.approx(expected, rel=0.15)
    assert Path("model/2/saved_model.pb").exists()


def test_architecture_lists_the_import_layers():
    diagram = list_code_blocks("text", "docs/architecture.md")[0]
    rule = re.search(r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL | re.MULTILINE)[1]
    documented_layers = [line.split("  ")[0].split(", ") for line in diagram.splitlines()]
    assert documented_layers == [layer.split(" | ") for layer in re.findall(r'"(.*)"', rule)]


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert [path for path in paths if not ((ROOT / path).exists() or (ROOT / "tfwatchtime" / path).exists())] == []


def test_methods_page_builds_methods_by_name_and_with_options():
    names = run_python_blocks("docs/methods.md")
    assert (names["by_name"].method.name, names["with_options"].method.squared) == ("cread", True)


def test_a_table_from_sql_keeps_the_logs_total():
    names = run_python_blocks("docs/table.md")
    table, log = names["from_sql"], names["log"]
    assert (table.counts * table.bin_means).sum() == pytest.approx(log.watch_time.sum(), rel=1e-5)
    np.testing.assert_allclose(table.learn(log.duration, log.watch_time).counts, table.counts)
    assert names["merged"] == names["table"]


@pytest.mark.slow
@pytest.mark.each_mode
def test_features_page_trains_an_accurate_model():
    names = run_python_blocks("docs/features.md")
    plays = names["plays"]
    assert (
        np.corrcoef(wt.serving.Exported(names["version"])(dict(plays))["seconds"], plays.expected_seconds)[0, 1] > 0.8
    )


@pytest.mark.slow
@pytest.mark.each_mode
def test_keras_page_runs():
    assert np.isfinite(run_python_blocks("docs/keras.md")["seconds"]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "result"), [("ranker", "predictions"), ("candidates", "lists"), ("matching", "scores")]
)
def test_training_page_returns_results(page, result):
    assert len(run_python_blocks(f"docs/{page}.md")[result])


@pytest.mark.slow
def test_the_workers_program_runs_on_one_machine_too():
    assert len(run_python_blocks("docs/workers.md")["ranker"].losses) == 2


@pytest.mark.slow
def test_the_request_with_two_skips_gets_less_than_one_with_no_plays():
    run_python_blocks("docs/recent.md")
    page = (ROOT / "docs/recent.md").read_text(encoding="utf-8")
    cli.run(shlex.split(re.search(r"^tfwatchtime (train .*)", page, re.MULTILINE)[1]))
    request = json.loads(*list_code_blocks("json", "docs/recent.md"))
    served = wt.serving.Exported("model")
    after_skips = served(request["inputs"], request["signature_name"])["seconds"]
    assert (after_skips < served({**request["inputs"], "recent_lengths": [0]}, "candidates")["seconds"]).all()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in list_anchors(target), f"{file}#{anchor}"


@pytest.mark.parametrize(("page", "names"), [("files", DiagnosticCode), ("gate", CheckName), ("gate", CheckStatus)])
def test_every_value_of_a_record_is_documented(page, names):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    assert [name for name in names if f"`{name}`" not in text] == []
