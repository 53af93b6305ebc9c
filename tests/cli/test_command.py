"""The commands `train`, `predict` and `compare`, and the behaviour that all commands share."""

import json
import subprocess
import sys

import click
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfwatchtime as wt
from tests.support import COMMAND, ROOT, build_batch, build_random_head
from tfwatchtime.cli import main, parsing
from tfwatchtime.cli.help_groups import GroupedOption
from tfwatchtime.data import columns

EXAMPLE = ROOT / "saved_models" / "example"
COLUMN_NAMES = {"duration": "视频 时长", "watch_time": "watch time", "user_id": "it's me", "video_id": "video"}
OPTIONS = [
    "--duration",
    "视频 时长",
    "--watch-time",
    "watch time",
    "--user",
    "it's me",
    "--item",
    "video",
    "--unit",
    "ms,s",
]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    frame = wt.data.simulate(3000, users=60, items=40)
    path = tmp_path_factory.mktemp("log") / "log.csv"
    frame.assign(duration=frame.duration * 1000).rename(columns=COLUMN_NAMES).to_csv(path, index=False)
    return path


@pytest.mark.slow
def test_train_and_predict_use_the_logs_column_names_and_units(log, command, tmp_path):
    arguments = [
        "train",
        log,
        *OPTIONS,
        "--method",
        "ziln",
        "--epochs",
        "2",
        "--quantiles",
        "0.9",
        "--out",
        tmp_path / "m",
    ]
    process = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=True)
    assert all(line.startswith("[") for line in process.stderr.splitlines()), process.stderr
    assert all(
        text in process.stdout for text in ("2,700 train", "Features: 视频 时长", "constant", str(tmp_path / "m" / "1"))
    )
    assert [entry.name for entry in (tmp_path / "m").iterdir()] == ["1"]
    command("predict", tmp_path / "m", log, "--out", tmp_path / "p.csv")
    inputs, written = pd.read_csv(log), pd.read_csv(tmp_path / "p.csv")
    pd.testing.assert_frame_equal(written[inputs.columns], inputs)
    assert written.seconds.sum() / inputs["watch time"].sum() == pytest.approx(1, abs=0.2)
    assert "p90_seconds" in written


def test_predict_preserves_input_text_and_escapes_spreadsheet_formulas(command, tmp_path):
    rows = [
        "Seconds,user_id,video_id,category,duration,note",
        "1,7,1,1,20,=1+1",
        "2,007,1,1,20,-5",
        "3,new,1,1,20,",
        "4,,,,NA,@x",
    ]
    (tmp_path / "in.csv").write_text("\n".join(rows))
    for name in ("out.csv", "out.parquet"):
        command("predict", EXAMPLE, tmp_path / "in.csv", "--out", tmp_path / name)
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written.log_Seconds.tolist() == list("1234")
    assert written.user_id.tolist() == ["7", "007", "new", ""]
    assert written.seconds[0] != written.seconds[1] == pytest.approx(written.seconds[2])
    assert np.isfinite(written.seconds).all()
    assert (written.note[0], pd.read_csv(tmp_path / "out.csv").note.dropna().tolist()) == (
        "=1+1",
        ["'=1+1", "-5", "@x"],
    )


def test_predict_aligns_predictions_with_rows_across_files_and_row_groups(command, run_failing_command, tmp_path):
    frame, input_directory = wt.data.simulate(140_000, users=60, items=50), tmp_path / "in"
    input_directory.mkdir()
    frame[:3].to_parquet(input_directory / "a.parquet", index=False)
    frame[3:].to_parquet(input_directory / "b.parquet", index=False, row_group_size=9000)
    command("predict", EXAMPLE, input_directory, "--out", tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(written[frame.columns], frame)
    np.testing.assert_allclose(written.seconds, wt.serving.Exported(EXAMPLE)(dict(frame))["seconds"], rtol=1e-4)
    assert "also an input" in run_failing_command(
        "predict", EXAMPLE, input_directory, "--out", input_directory / "a.parquet"
    )


def test_predict_rejects_durations_in_another_unit(run_failing_command, tmp_path):
    wt.data.simulate(50).eval("duration = duration * 1000").to_csv(tmp_path / "ms.csv")
    assert "'duration' in s" in run_failing_command(
        "predict", EXAMPLE, tmp_path / "ms.csv", "--out", tmp_path / "p.csv"
    )


def test_predict_rejects_ids_that_are_invalid_for_a_custom_model(run_failing_command, tmp_path):
    wt.export(lambda rows: {"score": tf.gather([1.0, 2.0], rows["n"])}, tmp_path / "m", example={"n": np.int32([1])})
    for value, message in {"abc": "not integers", 2**32: "out of range", 5: "not in [0, 2)"}.items():
        (tmp_path / "in.csv").write_text(f"n,other\n{value},1\n")
        assert message in run_failing_command(
            "predict", tmp_path / "m", tmp_path / "in.csv", "--out", tmp_path / "p.csv"
        )


@pytest.mark.slow
def test_train_from_a_version_keeps_its_extra_outputs(command, tmp_path):
    wt.models.Ranker.load(EXAMPLE).export(tmp_path, quantiles=np.array([0.9]))
    wt.data.simulate(500, users=60, items=50).eval("time_ms = time_ms + 10**9").to_parquet(tmp_path / "new.parquet")
    command("train", tmp_path / "new.parquet", "--epochs", 1, "--completion", "--from", tmp_path, "--out", tmp_path)
    assert {"p90_seconds", "completion"} < set(
        wt.serving.Exported(tmp_path / "2").signatures["serving_default"].outputs
    )


def test_predict_runs_an_exported_custom_model(command, tmp_path):
    head = build_random_head("regression")
    frame = pd.DataFrame(build_batch()[0]["duration"], columns=["duration"])

    def predict_outputs(features):
        return head((features["duration"], features["duration"] * [[0.0] * 3]))

    wt.export(predict_outputs, tmp_path / "m", example={"duration": [[1.0]]})
    frame.to_parquet(tmp_path / "in.parquet")
    command("predict", tmp_path / "m", tmp_path / "in.parquet", "--out", tmp_path / "out.parquet")
    expected = head.rows(frame.to_numpy()).scale[:, 0]
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet").seconds, expected, rtol=1e-5)


@pytest.mark.slow
def test_compare_prints_metrics_and_writes_a_report(log, command, tmp_path):
    printed = command(
        "compare", log, *OPTIONS, "--methods", "emd,regression", "--epochs", "1", "--report", tmp_path / "r.html"
    )
    assert all(
        text in printed
        for text in ("450 test", "regression", "crps", "Output used for mae", "when all rank by seconds")
    )
    assert "视频 时长" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "nowhere.csv"], "There is no file nowhere.csv"),
        (["train", "--method", "best"], "Choose from cqe"),
        (["train", "--epochs", "many"], "--epochs"),
        (["train", "--user", "uid"], "none was given"),
        (["train", "--method", "regression", "--completion"], "has none"),
        (["train", "--blend", "seconds=1,p_like=2"], "--blend names 'p_like'"),
        (["evaluate", EXAMPLE], "Give the labelled log"),
        (["train", "--out", "LOG"], "Cannot write"),
        (["train", "LOG"], "Name the column with --watch-time"),
        (["train", "LOG", *OPTIONS[:-1], "s"], "Check the units"),
        (["predict", "nowhere", "LOG", "--out", "p.csv"], "no exported model"),
        (["predict", EXAMPLE, "LOG", "--out", "p.csv"], "no column 'duration'"),
        (["predict", EXAMPLE, "LOG", "--out", "LOG"], "also an input"),
        (["predict", EXAMPLE, "LOG", "--out", "p.xlsx"], "ending in"),
        (["compare", "--report", "LOG"], "ending in .html"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    arguments, message, log, run_failing_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in run_failing_command(*(log if argument == "LOG" else argument for argument in arguments))
    assert not list(tmp_path.iterdir())


def test_method_and_unit_choices_equal_the_librarys():
    assert (sorted(parsing.METHODS), parsing.UNITS) == (sorted(wt.methods.METHODS_BY_NAME), columns.UNITS)


@pytest.mark.parametrize("arguments", [["train", "--help"], ["train", "--method", "best"], ["inspect", EXAMPLE]])
def test_help_usage_errors_and_inspect_do_not_import_tensorflow(arguments):
    code = "import atexit, sys, tfwatchtime_launcher as launcher\n"
    code += "atexit.register(lambda: print('tensorflow' in sys.modules)); launcher.main()"
    assert subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True).stdout.endswith(
        "False\n"
    )


def test_predict_passes_unpadded_lists_to_a_custom_model_and_ranks_the_rows(command, run_failing_command, tmp_path):
    def predict_outputs(rows):
        return {"score": tf.reduce_mean(rows["any"], 1) + tf.reduce_sum(rows["ragged"] + 1.0, 1) + rows["pair"][:, 1]}

    example = {"any": [[1.0, 2.0]], "ragged": tf.ragged.constant([[1.0]]), "pair": [[1.0, 2.0]]}
    wt.export(predict_outputs, tmp_path / "m", example=example, shapes={"any": (None, None)})
    rows = pd.DataFrame(
        {"u": list("aab"), "any": [[1, 3], [8], [1, 1]], "ragged": [[], [1.5, 1], [4]], "pair": "[0, 10]"}
    )
    rows.to_parquet(tmp_path / "in.parquet")
    command("predict", tmp_path / "m", tmp_path / "in.parquet", "--out", tmp_path / "p.csv", "--top", 2, "--user", "u")
    assert pd.read_csv(tmp_path / "p.csv")[["u", "score", "rank"]].to_numpy().tolist() == [
        ["a", 22.5, 1],
        ["a", 12, 2],
        ["b", 16, 1],
    ]
    rows.assign(pair="1").to_parquet(tmp_path / "in.parquet")
    assert "takes 2 values of 'pair'" in run_failing_command(
        "predict", tmp_path / "m", tmp_path / "in.parquet", "--out", tmp_path / "p.csv"
    )


@pytest.mark.parametrize(("name", "option"), [("train", "--valid"), ("compare", "--test")])
def test_second_file_after_a_single_path_option_is_rejected(name, option, run_failing_command, tmp_path):
    log, first, second = (tmp_path / f"{stem}.csv" for stem in ("log", "first", "second"))
    for path in (log, first, second):
        path.touch()
    assert f"{option} takes one file or directory, and {second} comes" in run_failing_command(
        name, log, option, first, second
    )


@pytest.mark.parametrize("name", sorted(main.commands))
def test_help_lists_every_option_under_its_group(name, command):
    sections = command(name, "--help").split("\n\n")
    options = [parameter for parameter in main.commands[name].params if isinstance(parameter, click.Option)]
    for option in options:
        assert isinstance(option, GroupedOption)
        (section,) = [section for section in sections if section.startswith(f"{option.group}:")]
        assert f"\n  {option.opts[0]} " in section


def test_imported_module_can_use_the_packages_public_names(tmp_path):
    (tmp_path / "user_module.py").write_text("import tfwatchtime as wt\nprint(wt.Table.__name__, wt.__version__)")
    code = f"import sys, tfwatchtime_launcher; sys.path.append({str(tmp_path)!r}); tfwatchtime_launcher.main()"
    arguments = ["--import", "user_module", "forget", EXAMPLE]
    process = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert process.stdout == f"Table {wt.__version__}\n"
    assert "Give the ids to forget" in process.stderr


@pytest.mark.slow
def test_json_contains_the_diagnostics_and_the_checks(command, tmp_path):
    wt.models.Ranker.load(EXAMPLE).export(tmp_path / "model")
    plays = wt.data.simulate(500, users=60, items=50).eval("time_ms = time_ms + 10**9")
    plays.loc[:2, "watch_time"] = np.nan
    plays.to_parquet(tmp_path / "new.parquet")
    result = json.loads(command("update", tmp_path / "model", tmp_path / "new.parquet", "--force", "--json"))
    assert 3 in [diagnostic["row_count"] for diagnostic in result["diagnostics"]]
    assert result["checks"]
    assert all({"check", "status", "message"} <= set(check) for check in result["checks"])
