"""The command `evaluate`."""

from pathlib import Path
from typing import Any

import click

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli import log_options, options, parsing, printing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand

_MODEL_OPTION_NAMES = ("against", "by", "importance", "update_every", "max_rows")
_FEED_OPTION_NAMES = ("history", "join", "author")


@click.command("evaluate", cls=TensorFlowCommand)
@click.argument("model", callback=parsing.validate_paths_exist)
@click.argument("logs", nargs=-1, metavar="[LOG]...", callback=parsing.validate_paths_exist)
@create_option(
    HelpGroup.EVALUATION,
    "--against",
    metavar="MODEL",
    callback=parsing.validate_paths_exist,
    help="A second model directory or file of predictions to compare with, on the same rows.",
)
@create_option(
    HelpGroup.EVALUATION,
    "--by",
    metavar="COL",
    multiple=True,
    help="Also break the metrics down by the values of this column. May be repeated.",
)
@create_option(
    HelpGroup.EVALUATION,
    "--importance",
    is_flag=True,
    help="Also measure the permutation importance of each feature and side table. Needs a Ranker.",
)
@create_option(
    HelpGroup.EVALUATION,
    "--update-every",
    metavar="TIME",
    callback=parsing.validate_interval,
    help="Backtest running update at this interval, such as 1h: predict each period, then add it to the history. The "
    "saved model does not change. Needs a Ranker.",
)
@create_option(
    HelpGroup.EVALUATION,
    "--max-rows",
    type=click.IntRange(1),
    metavar="N",
    help="If the log has more than N rows, evaluate on a random sample of users. [default: 1500000]",
)
@create_option(
    HelpGroup.FEED,
    "--history",
    metavar="FILE",
    multiple=True,
    callback=parsing.validate_paths_exist,
    help="For a feed: the plays from before LOG, which give each user's history and each video's popularity. Repeat "
    "the option for each file, or give a directory.",
)
@create_option(
    HelpGroup.FEED,
    "--join",
    metavar="FILE",
    multiple=True,
    callback=parsing.validate_paths_exist,
    help="For a feed: a side table with the videos' durations and authors. May be repeated.",
)
@create_option(
    HelpGroup.FEED,
    "--author",
    metavar="COL",
    help="For a feed: the column with the video's author. [default: a column with a name like author_id]",
)
@log_options.add_column_options
@options.report
@options.as_json
def evaluate_model(
    *, model: str, logs: tuple[str, ...], report: Path | None, as_json: bool, **evaluate_options: Any
) -> None:
    """Evaluate a model, predictions or a feed on a log.

    MODEL is a model directory, a file of predictions, or a feed. Each LOG has plays with their true watch times.

    A Ranker stores its columns and units, and rows that it has already seen are dropped. A file from `predict` needs no
    LOG if it has the watch times. A feed is a directory from `candidates --export` or a file from `predict --top`: its
    lists are compared with what each user played later, in LOG.
    """
    from tfwatchtime.candidates import FeedEvaluation
    from tfwatchtime.candidates.feed.evaluation import evaluate_feed, is_feed
    from tfwatchtime.data.io.writing import reject_input_overlap
    from tfwatchtime.models import Evaluation, evaluate_file

    if report:
        reject_input_overlap(report, logs)
    result: Evaluation | FeedEvaluation
    with show_progress():
        if logs and is_feed(Path(model)):
            reason = f" does not apply to a feed such as {model}. Leave it out."
            keywords = _select_options(evaluate_options, _MODEL_OPTION_NAMES, reason)
            result = evaluate_feed(model, logs, progress=log_progress, **keywords)
        else:
            reason = " applies only when you evaluate a feed on a log of later plays."
            keywords = _select_options(evaluate_options, _FEED_OPTION_NAMES, reason)
            result = evaluate_file(model, logs or None, progress=log_progress, **keywords)
    if report:
        result.write_report(report)

    if as_json:
        printing.print_json(result.to_dict())
        return
    printing.print_notes([*result.conclusion(), "", *result.notes])
    printing.print_result(result)
    if report:
        click.echo(f"\nWrote {report}")


def _select_options(values: dict[str, Any], invalid_names: tuple[str, ...], reason: str) -> dict[str, Any]:
    """Returns the options in `values` that are set. Raises an error with `reason` if one is in `invalid_names`."""
    for name in invalid_names:
        if values[name]:
            raise InputError(Option(name), reason)
    return {name: value for name, value in values.items() if name not in invalid_names and value not in (None, ())}
