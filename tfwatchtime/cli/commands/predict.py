"""The command `predict`."""

from typing import Any

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli import feed_options, log_options, parsing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand


@click.command("predict", cls=TensorFlowCommand)
@click.argument("model", callback=parsing.validate_paths_exist)
@click.argument("logs", nargs=-1, required=True, metavar="LOG...", callback=parsing.validate_paths_exist)
@create_option(
    HelpGroup.OUTPUT, "--out", required=True, metavar="FILE", help="The .csv or .parquet file to write the results to."
)
@create_option(
    HelpGroup.RANKING,
    "--top",
    type=click.IntRange(1),
    metavar="K",
    help="Write only each user's best K videos, in ranked order.",
)
@create_option(
    HelpGroup.RANKING, "--rank-by", metavar="OUTPUT", help="With --top: rank by this output alone, such as seconds."
)
@feed_options.add_feed_rule_options
@create_option(
    HelpGroup.COLUMNS,
    "--user",
    metavar="COL",
    help="With --top: the column with the user's id. [default: the Ranker's own, or user_id]",
)
@create_option(
    HelpGroup.COLUMNS,
    "--item",
    metavar="COL",
    help="With --top: the column with the video's id. [default: the Ranker's own, or video_id or item_id]",
)
@log_options.add_format_options
@log_options.skip_checks
def predict_rows(*, model: str, logs: tuple[str, ...], out: str, rules: dict[str, Any], **predict_options: Any) -> None:
    """Add a model's predictions to every row of a file.

    MODEL is a model directory. Each LOG has the model's input columns; for a Ranker, it may also be a file that
    `candidates` wrote. The rows keep their order.

    With --top, the command writes each user's ranked list instead. The default ranking does not favour long videos, and
    stays close to the candidates' original order. The options --length-weight, --max-per, --new-share and --exclude
    need --top.
    """
    from tfwatchtime.models import predict_file

    with show_progress():
        row_count, output_names = predict_file(model, logs, out, progress=log_progress, **rules, **predict_options)
    click.echo(f"Wrote {row_count:,} rows to {out}, adding {', '.join(output_names)}.")
