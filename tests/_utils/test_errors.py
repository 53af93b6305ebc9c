"""An error names a keyword in Python, and an option on the command line."""

import pickle

import pytest

import tfwatchtime as wt
from tfwatchtime._utils.errors import Option

PLAYS = wt.data.simulate(200)
SECONDS_KEYWORDS = {"unit": "s"}
FEATURE_X_KEYWORDS = {"unit": "s", "features": "x"}


@pytest.fixture
def collect_error_messages(tmp_path, run_failing_command):
    """Returns a function that gives the error messages of `read_log` and of `train` for one file."""

    def collect_messages(frame, keywords, name="log.csv", encoding="utf-8"):
        file = tmp_path / name
        frame.to_csv(file, index=False, encoding=encoding)
        with pytest.raises(wt.InputError) as raised:
            wt.data.read_log(file, **keywords)
        options = [f"--{keyword}={value}" for keyword, value in keywords.items()]
        return str(raised.value), run_failing_command("train", file, *options, "--out", tmp_path / "model")

    return collect_messages


@pytest.mark.parametrize(
    ("frame", "keywords", "keyword", "option"),
    [
        (PLAYS.drop(columns="watch_time"), SECONDS_KEYWORDS, "with watch_time=.", "with --watch-time."),
        (PLAYS.drop(columns="duration"), {"unit": "s,ratio"}, "with duration=.", "with --duration."),
        (PLAYS, {}, "with unit= (one of 's', 'ms'", "with --unit (one of 's', 'ms'"),
        (PLAYS, {"unit": "s,ms"}, "With unit='s,ms', long", "With --unit s,ms, long"),
        (PLAYS, {"unit": "ms"}, "With unit='ms', a typical", "With --unit ms, a typical"),
        (PLAYS, {**SECONDS_KEYWORDS, "numeric": "x"}, "features= or a join= file", "--features or a --join file"),
        (
            PLAYS.rename(columns={"time_ms": "ts"}).assign(played_at=PLAYS.time_ms),
            SECONDS_KEYWORDS,
            "with time=False.",
            "with --no-time.",
        ),
        (PLAYS.assign(time_ms="01/02/2026"), SECONDS_KEYWORDS, "with Spelling(time_format=...)", "with --time-format,"),
        (PLAYS.assign(duration="1,5"), SECONDS_KEYWORDS, "or Spelling(decimal='.')", "--decimal , or --decimal ."),
        (PLAYS.assign(x="1,5"), FEATURE_X_KEYWORDS, "or multi_valued=.", "or --multi-valued."),
        (PLAYS.assign(x=["a", *range(1, 200)]), FEATURE_X_KEYWORDS, "in categorical=.", "in --categorical."),
    ],
    ids=range(11),
)
def test_error_names_a_keyword_in_python_and_a_flag_on_the_command_line(
    collect_error_messages, frame, keywords, keyword, option
):
    python_message, cli_message = collect_error_messages(frame, keywords)
    assert keyword in python_message
    assert " --" not in python_message
    assert option in cli_message
    assert keyword not in cli_message


def test_encoding_error_names_the_spelling_class_or_the_flag(collect_error_messages):
    python_message, cli_message = collect_error_messages(PLAYS, SECONDS_KEYWORDS, encoding="utf-16")
    assert python_message.endswith("with Spelling(encoding=...).")
    assert cli_message.endswith("with --encoding.")


def test_column_and_file_names_that_resemble_options_are_not_rewritten(collect_error_messages):
    names = {"watch_time": "watch_time=", "category": "--watch-time", "user_id": "{unit} %s"}
    for message in collect_error_messages(PLAYS.rename(columns=names), SECONDS_KEYWORDS, name="unit= --unit.csv"):
        assert "unit= --unit.csv has" in message
        assert all(repr(name) in message for name in names.values())


def test_pickled_error_keeps_both_message_formats():
    error = pickle.loads(pickle.dumps(wt.InputError("Pass ", Option("watch_time"))))
    assert (error.args, error.for_command_line()) == (("Pass watch_time=",), "Pass --watch-time")
