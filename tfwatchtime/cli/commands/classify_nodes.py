"""The command `classify-nodes`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli import log_options, options, printing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import Invocation, TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.data import Spelling

#: Reserved from --budget for writing the result and ending the process.
_EXIT_SECONDS = 2.0
_MIN_BUDGET_SECONDS = 0.5


@click.command("classify-nodes", cls=TensorFlowCommand)
@click.argument("edges")
@create_option(
    HelpGroup.INPUT,
    "--labels",
    required=True,
    metavar="FILE",
    help="A table of the known labels, with the columns node and label.",
)
@create_option(
    HelpGroup.INPUT,
    "--features",
    metavar="FILE",
    help="A table of node features, with the column node and numeric columns.",
)
@create_option(
    HelpGroup.TRAINING,
    "--budget",
    required=True,
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="The time limit for the whole command, in seconds.",
)
@options.seed
@options.output_file
@create_option(
    HelpGroup.OUTPUT,
    "--embeddings",
    metavar="FILE",
    help="Also write every node's embedding to this .csv or .parquet file.",
)
@log_options.add_format_options
@click.pass_obj
def classify_graph_nodes(
    invocation: Invocation,
    *,
    edges: str,
    labels: str,
    features: str | None,
    budget: float,
    seed: int,
    out: str,
    embeddings: str | None,
    spelling: Spelling | None,
) -> None:
    """Predict labels for a graph's unlabelled nodes.

    EDGES is a table with the columns source, target and, optionally, weight.
    """
    from tfwatchtime.data.io.writing import validate_output_path, write_table
    from tfwatchtime.graph import classify_nodes

    input_paths = list(filter(None, (edges, labels, features)))
    for output_path in filter(None, (out, embeddings)):
        validate_output_path(output_path, *input_paths)
    if embeddings and Path(embeddings).resolve() == Path(out).resolve():
        raise InputError(f"--embeddings and --out must be different files; both are {out}.")

    elapsed_seconds = time.monotonic() - invocation.start_time
    remaining_seconds = max(budget - elapsed_seconds - _EXIT_SECONDS, _MIN_BUDGET_SECONDS)
    with show_progress():
        result = classify_nodes(
            edges, labels, features, budget=remaining_seconds, seed=seed, spelling=spelling, progress=log_progress
        )
    row_count = write_table(result.labels, out)
    if embeddings:
        write_table(result.embeddings, embeddings)

    training_runs = result.record.query("stage == 'train'")
    scores = training_runs.groupby("network").score.agg(runs="size", validation="mean")
    printing.print_table(scores.rename_axis(None), missing_text="not measured")
    click.echo(f"Wrote {row_count:,} rows to {out}.")
