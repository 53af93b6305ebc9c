"""The command `feed`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfwatchtime.cli import feed_options, options, parsing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.registry.retention import KeepVersions


@click.command("feed", cls=TensorFlowCommand)
@click.argument("model", type=Path, metavar="FEED", callback=parsing.validate_paths_exist)
@create_option(
    HelpGroup.INPUT,
    "--ranker",
    metavar="DIR",
    callback=parsing.validate_paths_exist,
    help="The model directory of the Ranker to use. [default: the directory that the feed's current Ranker came from]",
)
@feed_options.exclude
@options.keep_versions
@options.force
def republish_feed(
    *, model: Path, ranker: str | None, exclude: str | None, keep_versions: KeepVersions, force: bool
) -> None:
    """Republish a feed with its Ranker's newest version.

    FEED is a directory that `candidates --export` wrote. Run this after you update or retrain the Ranker. The feed
    keeps its candidate model and its options, so nothing is trained. If you give --exclude, it replaces the earlier
    list of excluded videos.
    """
    from tfwatchtime.candidates import republish
    from tfwatchtime.data.io.ids import read_ids
    from tfwatchtime.models import Ranker

    loaded_ranker = Ranker.load(ranker) if ranker else None
    excluded_ids = read_ids(exclude) if exclude else None
    publishing.publish_and_print(
        lambda: republish(model, ranker=loaded_ranker, exclude=excluded_ids, keep_versions=keep_versions, force=force)
    )
