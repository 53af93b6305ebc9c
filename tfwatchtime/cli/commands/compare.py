"""The command `compare`."""

from pathlib import Path
from typing import Any

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli import log_options, options, parsing, printing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand


@click.command("compare", cls=TensorFlowCommand)
@log_options.add_log_options
@create_option(
    HelpGroup.INPUT,
    "--test",
    metavar="FILE",
    callback=parsing.validate_paths_exist,
    help="A file or directory of test rows to compare the methods on. [default: the last 15% of the log]",
)
@create_option(
    HelpGroup.TRAINING,
    "--methods",
    metavar="A,B",
    callback=parsing.parse_methods,
    help=f"The methods to compare, from {', '.join(parsing.METHODS)}. [default: all]",
)
@options.max_ratio
@options.epochs
@options.refresh
@options.seed
@options.report
@options.as_json
def compare_methods(
    *,
    logs: tuple[str, ...],
    test: str | None,
    methods: tuple[str, ...],
    max_ratio: float | None,
    epochs: int | None,
    refresh: str | None,
    seed: int,
    known_before: tuple[str, ...],
    report: Path | None,
    as_json: bool,
    **read_options: Any,
) -> None:
    """Train several watch-time methods and compare them.

    All methods use the same backbone and the same split of the log. Each LOG is a file or directory, as for train.
    Without a LOG, the methods are compared on simulated data.
    """
    from tfwatchtime.data.io.writing import reject_input_overlap
    from tfwatchtime.evaluation.formatting import COMPARISON_LEGEND, describe_metric_outputs
    from tfwatchtime.models import compare

    if report:
        reject_input_overlap(report, logs, read_options["valid"], read_options["join"], test)
    settings = options.drop_unset(max_ratio=max_ratio, epochs=epochs, refresh=refresh, seed=seed)
    with show_progress():
        log = log_options.read_log_arguments(logs, test=test or True, **read_options)
        result = compare(log, methods or None, known_before=known_before, progress=log_progress, **settings)
    if report:
        result.write_report(report)

    if as_json:
        printing.print_json({**result.to_dict(), "diagnostics": printing.serialize_diagnostics(log.diagnostics)})
        return
    printing.print_notes(result.notes)
    printing.print_result(result, COMPARISON_LEGEND)
    printing.print_notes([*describe_metric_outputs(result.results), "", *result.conclusion()])
    if report:
        click.echo(f"Wrote {report}")
