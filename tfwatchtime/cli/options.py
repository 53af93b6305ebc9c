"""Options that several commands share, and helpers for declaring them."""

from pathlib import Path
from typing import Any

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime.cli import parsing
from tfwatchtime.cli.help_groups import CommandFunction, HelpGroup, OptionDecorator, create_option

seed = create_option(
    HelpGroup.TRAINING,
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    metavar="N",
    help="The random seed. [default: 0]",
)
epochs = create_option(
    HelpGroup.TRAINING,
    "--epochs",
    type=click.IntRange(1),
    metavar="N",
    help="The maximum number of epochs. Training stops earlier if the validation loss stops improving. [default: 30]",
)
max_ratio = create_option(
    HelpGroup.TRAINING,
    "--max-ratio",
    type=click.FloatRange(0, min_open=True),
    metavar="R",
    help="Cap each watch time at R times the video's duration.",
)
refresh = create_option(
    HelpGroup.TRAINING,
    "--refresh",
    metavar="TIME",
    callback=parsing.validate_interval,
    help="How often you plan to run update, such as 1h. Training replays the log in steps of this length, so that the "
    "history is as fresh in training as in serving. [default: 1d]",
)
blend = create_option(
    HelpGroup.MODEL_OUTPUTS,
    "--blend",
    metavar="A=W,B=V",
    callback=parsing.parse_weights,
    help="Add an output named score, which is this weighted sum of other outputs, such as seconds=1,p_is_like=30.",
)
length_weight = create_option(
    HelpGroup.RANKING,
    "--length-weight",
    type=click.FloatRange(0, 1),
    metavar="W",
    help="How much the ranking score favours long videos, from 0 to 1. At 0, no length is favoured. At 1, the score "
    "is the predicted seconds, which gives the most watch time and longer videos. [default: the model's own weight, "
    "or 0.05]",
)
force = create_option(
    HelpGroup.PUBLISHING,
    "--force",
    is_flag=True,
    help="Publish the model even if it fails the gate (the checks before publishing).",
)
keep_versions = create_option(
    HelpGroup.PUBLISHING,
    "--keep-versions",
    metavar="N",
    callback=parsing.parse_version_count,
    help="Keep only the newest N versions in the model directory, and delete older ones. The directory stores N for "
    "later runs; 'all' turns deletion off. [default: the directory's last setting, or all]",
)
output_file = create_option(
    HelpGroup.OUTPUT, "--out", required=True, metavar="FILE", help="The .csv or .parquet file to write the results to."
)
as_json = create_option(
    HelpGroup.OUTPUT, "--json", "as_json", is_flag=True, help="Print the result as one JSON object instead of text."
)
report = create_option(
    HelpGroup.OUTPUT,
    "--report",
    type=Path,
    metavar="FILE.html",
    callback=parsing.validate_report_path,
    help="Also write an HTML report to this file.",
)


def add_options(command: CommandFunction, *decorators: OptionDecorator) -> CommandFunction:
    """Returns `command` with `decorators` applied, as if they were written above it in this order."""
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def drop_unset(**values: Any) -> dict[str, Any]:
    """Returns the `values` that are not None, so that the library's defaults apply to the others."""
    return {name: value for name, value in values.items() if value is not None}


def validate_score_options(blend: dict[str, float] | None, length_weight: float | None) -> None:
    """Raises if both --blend and --length-weight are given."""
    if blend and length_weight is not None:
        raise InputError(
            "Give --blend or --length-weight, not both, because each defines the score. For a blend that does not "
            "favour long videos, use the term relative_seconds."
        )
