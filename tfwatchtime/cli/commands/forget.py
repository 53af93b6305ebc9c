"""The command `forget`."""

from pathlib import Path

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.version_directories import resolve_model_directory
from tfwatchtime.cli import options, parsing, printing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.startup import TensorFlowCommand


@click.command("forget", cls=TensorFlowCommand)
@click.argument("model", type=Path, callback=parsing.validate_paths_exist)
@create_option(
    HelpGroup.INPUT,
    "--users",
    metavar="FILE",
    callback=parsing.validate_paths_exist,
    help="A file of the user ids to forget, one per line.",
)
@create_option(
    HelpGroup.INPUT,
    "--items",
    metavar="FILE",
    callback=parsing.validate_paths_exist,
    help="A file of the video ids to forget, one per line.",
)
@options.as_json
def forget_ids(*, model: Path, users: str | None, items: str | None, as_json: bool) -> None:
    """Remove some users or videos from a model.

    MODEL is a model directory. This publishes a version that treats them as new users or new videos: their history,
    side table rows, sequences, embeddings and catalogue entries are removed. Older versions still contain their data.
    The command lists those versions, so that you can delete them.
    """
    from tfwatchtime.data.io.ids import read_ids
    from tfwatchtime.models import GateError, Ranker
    from tfwatchtime.models.ranker import find_versions_containing_ids

    if not (users or items):
        raise InputError("Give the ids to forget with --users, --items or both.")
    ids = {"users": read_ids(users) if users else [], "items": read_ids(items) if items else []}
    model_directory = resolve_model_directory(model)
    ranker = Ranker.load(model).forget(**ids)
    try:
        result = publishing.export_ranker(ranker, model_directory)
    except GateError as error:
        publishing.exit_with_rejection(error, as_json=as_json)
    remaining_versions = [str(path) for path in find_versions_containing_ids(model_directory, **ids)]

    assert ranker.last_result is not None
    deleted_counts = dict(ranker.last_result.deleted_id_counts)
    if as_json:
        checks = publishing.serialize_checks(result.checks)
        printing.print_json(
            {
                "path": str(result.path),
                "forgotten": deleted_counts,
                "still_held_by": remaining_versions,
                "checks": checks,
            }
        )
        return
    notes = [f"Forgot {deleted_counts[name]:,} of the {len(ids[name]):,} {name} listed." for name in ids if ids[name]]
    notes.extend(publishing.describe_removed_versions(result))
    if remaining_versions:
        notes.append(
            f"Delete these versions, which still hold data on some of the ids: {', '.join(remaining_versions)}."
        )
    printing.print_notes(notes)
    if ranker.last_result.has_changes:
        click.echo(f"Exported to {result.path}")
    else:
        click.echo(f"Nothing changed: {result.path} holds none of these ids.")
