"""The command `inspect`."""

import json

import click

from tfwatchtime.cli import options, parsing, printing
from tfwatchtime.cli.help_groups import GroupedCommand


@click.command("inspect", cls=GroupedCommand)
@click.argument("model", callback=parsing.validate_paths_exist)
@options.as_json
def inspect_model(*, model: str, as_json: bool) -> None:
    """Show a version's provenance, inputs and outputs.

    MODEL is a model directory, for its newest version, or one version's directory. This also shows the gate's results
    and an example request for TF Serving.
    """
    from tfwatchtime.registry.inspection import inspect  # `tfwatchtime.models.inspect` would import TensorFlow.
    from tfwatchtime.registry.summary import InspectionResult

    summary = InspectionResult(inspect(model))
    if as_json:
        printing.print_json(summary)
        return
    printing.print_key_value_lines(summary.format_summary_rows())
    click.echo("An example request for /v1/models/NAME:predict:")
    click.echo(json.dumps(summary["request"], ensure_ascii=False))
