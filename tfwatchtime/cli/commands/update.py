"""The command `update`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime._utils.version_directories import resolve_model_directory, validate_model_directory
from tfwatchtime.cli import log_options, options, parsing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.registry.retention import KeepVersions

_SKIPPED_VERSION_NOTE = (
    "Because of --force, the update skipped a corrupt version and continued from an earlier one. Plays that only the "
    "corrupt version had seen are lost."
)


@click.command("update", cls=TensorFlowCommand)
@click.argument("model", type=Path, callback=parsing.validate_paths_exist)
@click.argument("logs", nargs=-1, required=True, metavar="LOG...", callback=parsing.validate_paths_exist)
@log_options.join
@log_options.add_column_options
@options.blend
@options.length_weight
@create_option(
    HelpGroup.PUBLISHING,
    "--out",
    type=Path,
    metavar="DIR",
    help="The model directory to publish the next version in. [default: MODEL's own directory]",
)
@options.keep_versions
@options.force
@options.as_json
def update_ranker(
    *,
    model: Path,
    logs: tuple[str, ...],
    blend: dict[str, float] | None,
    length_weight: float | None,
    out: Path | None,
    keep_versions: KeepVersions,
    force: bool,
    as_json: bool,
    **read_options: Any,
) -> None:
    """Add new plays to a model's history, without training.

    MODEL is a model directory, and each LOG is a file or directory of new plays. This updates the model's history (its
    statistics of past plays) and its side tables, and publishes the next version. No weight changes.

    The model stores its columns, units and file format options, so you need not repeat them. Plays that it has already
    seen are skipped, so repeating the command changes nothing.

    The exit status is 3 if the gate (the checks before publishing) rejects the update. It is 75 if another job
    published a version in the meantime: run the command again.
    """
    from tfwatchtime.data.io.writing import reject_input_overlap
    from tfwatchtime.models import GateError, Ranker
    from tfwatchtime.models.version_fallback import load_newest_readable_ranker

    output_directory = out or resolve_model_directory(model)
    options.validate_score_options(blend, length_weight)
    validate_model_directory(output_directory)
    reject_input_overlap(output_directory, logs, read_options["join"])
    with show_progress():
        ranker, load_errors = load_newest_readable_ranker(model) if force else (Ranker.load(model), [])
        log = log_options.read_log_arguments(logs, like=ranker, valid=False, **read_options)
        ranker.update(log, progress=log_progress)
        log_progress("Exporting")

    assert ranker.last_result is not None
    notes = [f"{_SKIPPED_VERSION_NOTE} {error}" for error in load_errors]
    notes.extend(ranker.last_result.log_summary)
    diagnostics = ranker.last_result.diagnostics
    try:
        result = publishing.export_ranker(
            ranker, output_directory, blend=blend, length_weight=length_weight, keep_versions=keep_versions, force=force
        )
    except GateError as error:
        publishing.exit_with_rejection(error, notes, diagnostics, as_json=as_json)
    publishing.print_ranker_result(result, notes, diagnostics, as_json=as_json)
