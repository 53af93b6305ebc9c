"""The command `match`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime._utils.version_directories import validate_model_directory
from tfwatchtime.cli import log_options, options, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.data import Spelling


@click.command("match", cls=TensorFlowCommand)
@click.argument("pairs")
@create_option(
    HelpGroup.INPUT,
    "--regions",
    required=True,
    metavar="FILE.npz",
    help="Each item's vectors: a NumPy file with the arrays item_ids, shaped [items], and regions, shaped [items, "
    "regions, width].",
)
@create_option(
    HelpGroup.INPUT,
    "--judged",
    required=True,
    metavar="FILE",
    help="A table of relevance labels, with the columns query, item_id and relevant (0 or 1).",
)
@create_option(
    HelpGroup.INPUT,
    "--score",
    required=True,
    metavar="FILE",
    help="A table of the pairs to score, with the columns query and item_id.",
)
@options.output_file
@create_option(
    HelpGroup.PUBLISHING,
    "--export",
    type=Path,
    metavar="DIR",
    help="Also export the model for TF Serving, as the next version in this directory.",
)
@options.force
@create_option(
    HelpGroup.TRAINING,
    "--members",
    type=click.IntRange(1),
    metavar="N",
    help="How many networks to train and average. [default: 3]",
)
@create_option(
    HelpGroup.TRAINING, "--trees", is_flag=True, help="Add a LightGBM model to the ensemble. Needs the lightgbm extra."
)
@options.seed
@log_options.add_format_options
def match_queries(
    *,
    pairs: str,
    regions: str,
    judged: str,
    score: str,
    out: str,
    export: Path | None,
    force: bool,
    spelling: Spelling | None,
    **settings: Any,
) -> None:
    """Train a query-to-item matching model and score pairs.

    PAIRS is a table of clicks, with the columns query, item_id and, optionally, the item's tag.
    """
    from tfwatchtime.data.io.writing import validate_output_path
    from tfwatchtime.matching import Matcher, Regions
    from tfwatchtime.matching.file_scoring import read_pairs_to_score, write_pair_scores

    validate_output_path(out, pairs, judged, score)
    if export:
        validate_model_directory(export)
    matcher = Matcher(**options.drop_unset(**settings))
    with show_progress():
        item_regions = Regions.from_source(regions)
        pairs_to_score = read_pairs_to_score(score, item_regions, spelling)
        log_progress("Training")
        matcher.fit(pairs, item_regions, judged, spelling=spelling, progress=log_progress)
        row_count = write_pair_scores(matcher, pairs_to_score, item_regions, out)

    click.echo(f"Wrote {row_count:,} rows to {out}.")
    if export:
        publishing.publish_and_print(lambda: matcher.export(export, force=force))
