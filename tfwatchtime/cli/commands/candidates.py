"""The command `candidates`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.progress import log_progress
from tfwatchtime._utils.version_directories import validate_model_directory
from tfwatchtime.cli import feed_options, log_options, options, parsing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.data import Spelling
    from tfwatchtime.registry.retention import KeepVersions


@click.command("candidates", cls=TensorFlowCommand)
@click.argument("clicks", nargs=-1, required=True, metavar="CLICKS...")
@create_option(HelpGroup.COLUMNS, "--user", required=True, metavar="COL", help="The column with the user's id.")
@create_option(
    HelpGroup.COLUMNS,
    "--item",
    required=True,
    metavar="COL",
    help="The column with the item's id, in both CLICKS and --items.",
)
@create_option(
    HelpGroup.COLUMNS,
    "--order",
    required=True,
    metavar="COL",
    help="The column that orders each user's clicks: a position or a time.",
)
@create_option(
    HelpGroup.COLUMNS,
    "--time",
    "time_column",
    metavar="COL",
    help="The column with the time of the click. Items clicked close together in time are linked more strongly.",
)
@create_option(
    HelpGroup.COLUMNS, "--weight", metavar="COL", help="The column with each click's weight, such as its watch time."
)
@create_option(
    HelpGroup.INPUT,
    "--items",
    metavar="FILE",
    help="A table that describes items, so that those without clicks can be recommended too. Needs --text.",
)
@create_option(
    HelpGroup.INPUT,
    "--text",
    metavar="COL",
    multiple=True,
    help="A text column of --items, such as the title. May be repeated.",
)
@create_option(
    HelpGroup.RANKING,
    "--top",
    type=click.IntRange(1, 1000),
    default=50,
    metavar="N",
    show_default=True,
    help="How many candidates to find for each user.",
)
@create_option(
    HelpGroup.TRAINING,
    "--boost",
    type=float,
    metavar="X",
    help="Multiply the scores of rarely clicked items by X. 1 is no boost. [default: 1.5]",
)
@create_option(
    HelpGroup.TRAINING,
    "--lightgbm",
    is_flag=True,
    help="Score candidates with LightGBM instead of a small neural network. Cannot be used with --export.",
)
@options.seed
@create_option(
    HelpGroup.OUTPUT, "--out", metavar="FILE", help="The .csv or .parquet file to write each user's candidates to."
)
@create_option(
    HelpGroup.PUBLISHING,
    "--export",
    type=Path,
    metavar="DIR",
    help="Export the model for TF Serving, as the next version in this directory.",
)
@create_option(
    HelpGroup.PUBLISHING,
    "--ranker",
    metavar="DIR",
    callback=parsing.validate_paths_exist,
    help="With --export: the model directory of a Ranker (from train), which then orders the candidates.",
)
@create_option(
    HelpGroup.RANKING,
    "--shown",
    type=click.IntRange(1),
    metavar="K",
    help="With --export: how many videos each served list has. [default: the value of --top]",
)
@feed_options.add_feed_rule_options
@create_option(
    HelpGroup.RANKING,
    "--takes-exclude",
    is_flag=True,
    help="With --export: add an input named exclude, in which each request can list videos to exclude.",
)
@options.keep_versions
@options.force
@log_options.add_format_options
def find_candidates(
    *,
    clicks: tuple[str, ...],
    user: str,
    item: str,
    order: str,
    time_column: str | None,
    weight: str | None,
    items: str | None,
    text: tuple[str, ...],
    top: int,
    boost: float | None,
    lightgbm: bool,
    seed: int,
    out: str | None,
    export: Path | None,
    ranker: str | None,
    shown: int | None,
    rules: dict[str, Any],
    takes_exclude: bool,
    keep_versions: KeepVersions,
    force: bool,
    spelling: Spelling | None,
) -> None:
    """Find candidate videos for each user from a click log.

    CLICKS is one or more files with a row for each click. --out writes each user's candidates with their rank and
    score. --export writes a model that finds them at serving time. The options --length-weight, --max-per and
    --new-share need --export and --ranker, and --exclude needs --export.
    """
    from tfwatchtime.candidates import Recommender, compute_coverage, read_clicks, read_items, text_vectors
    from tfwatchtime.data.io.writing import validate_output_path, write_table
    from tfwatchtime.models import Ranker

    list_options = {**rules, "shown": shown, "takes_exclude": takes_exclude}
    _validate_column_options(user, item, items, text)
    _validate_export_options(out, export, ranker, lightgbm, list_options)
    if out:
        validate_output_path(out, *clicks, *filter(None, [items]))
    if export:
        validate_model_directory(export)
    loaded_ranker = Ranker.load(ranker) if ranker else None
    settings = options.drop_unset(boost=boost, seed=seed, model="lightgbm" if lightgbm else None)

    with show_progress():
        log_progress("Reading the clicks")
        log = read_clicks(clicks, user, item, order, time_column, weight, spelling)
        item_ids = item_vectors = None
        if items:
            item_ids, item_texts = read_items(items, item, list(text), spelling)
            item_vectors = text_vectors(item_texts)
        recommender = Recommender.fit(log, item_ids, item_vectors, progress=log_progress, **settings)
        click.echo(f"Read {len(log):,} clicks by {len(log.users):,} users.")
        if out:
            log_progress("Scoring each user's candidates")
            lists = recommender.recommend(log, top)
            row_count = write_table(lists.set_axis([user, item, "rank", "score"], axis=1), out)
            catalogue = recommender.graph.items
            coverage = compute_coverage(lists, catalogue)
            click.echo(f"Wrote {row_count:,} rows to {out}, covering {coverage:.0%} of the {len(catalogue):,} items.")
    if export:
        publishing.publish_and_print(
            lambda: recommender.export(
                export, ranker=loaded_ranker, top=top, keep_versions=keep_versions, force=force, **list_options
            )
        )


def _validate_column_options(user: str, item: str, items: str | None, text: tuple[str, ...]) -> None:
    """Raises if only one of --items and --text is given, or if the output's column names would collide."""
    from tfwatchtime.data.io.relation import normalize_column_name

    if bool(items) != bool(text):
        raise InputError("Give --items and --text together: --text names the columns of --items to read.")
    if len({normalize_column_name(user), normalize_column_name(item), "rank", "score"}) < 4:
        raise InputError(
            "--user and --item must be two different columns, and neither may be named rank or score; received "
            f"{user!r} and {item!r}."
        )


def _validate_export_options(
    out: str | None, export: Path | None, ranker: str | None, lightgbm: bool, list_options: dict[str, Any]
) -> None:
    """Raises if the command has no output, or if an option conflicts with --export or with its absence."""
    if not (out or export):
        raise InputError("Give --out to write the candidates to a file, --export to export the model, or both.")
    if ranker and not export:
        raise InputError("--ranker needs --export. To rank a file of candidates, use predict --top.")
    if export and lightgbm:
        raise InputError("A LightGBM model cannot be exported. Leave out either --lightgbm or --export.")
    has_list_options = any(list_options.values()) or list_options["length_weight"] is not None
    if has_list_options and not export:
        raise InputError(
            "--shown, --max-per, --new-share, --length-weight, --exclude and --takes-exclude need --export. To apply "
            "a feed's rules to a file of candidates, use predict --top."
        )
