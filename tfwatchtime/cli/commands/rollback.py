"""The command `rollback`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tfwatchtime._utils.version_directories import find_latest_version
from tfwatchtime.cli import options, parsing, printing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.registry.retention import KeepVersions


@click.command("rollback", cls=TensorFlowCommand)
@click.argument("model", type=Path, callback=parsing.validate_paths_exist)
@click.argument("version", type=click.IntRange(0), required=False)
@options.keep_versions
@create_option(
    HelpGroup.PUBLISHING,
    "--force",
    is_flag=True,
    help="Roll back even if that restores users or videos that were removed with forget.",
)
@options.as_json
def roll_back_model(
    *, model: Path, version: int | None, keep_versions: KeepVersions, force: bool, as_json: bool
) -> None:
    """Publish a copy of an earlier version as the newest.

    MODEL is a model directory. VERSION is the number of the version to restore; by default, the one before the newest.
    Repeating the command changes nothing, so give a VERSION to go back further. The model's history is rolled back too:
    add the later days again with `update`.
    """
    from tfwatchtime.models import GateError, inspect
    from tfwatchtime.registry.rollback import publish_rollback

    replaced_version = find_latest_version(model)
    try:
        result = publish_rollback(model, version, keep_versions=keep_versions, force=force)
    except GateError as error:
        publishing.exit_with_rejection(error, as_json=as_json)

    summary = inspect(result.path)
    if as_json:
        checks = publishing.serialize_checks(result.checks)
        printing.print_json({"published": result.is_published, **summary, "checks": checks})
    elif result.is_published:
        notes = [
            f"{result.path} is a copy of version {summary['rollback']['restores']}, and replaces {replaced_version}.",
            "It lacks the plays that were added after that version. Add the valid days again with update.",
            *publishing.describe_removed_versions(result),
        ]
        printing.print_notes(notes)
    else:
        state = f"a copy of version {summary['rollback']['restores']}" if summary.get("rollback") else "the newest"
        click.echo(f"Nothing changed: {result.path} is already {state}. To go back further, give a version number.")
