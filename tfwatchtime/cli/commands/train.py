"""The command `train`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime._utils.version_directories import validate_model_directory
from tfwatchtime.cli import cluster, log_options, options, parsing, publishing
from tfwatchtime.cli.help_groups import HelpGroup, create_option
from tfwatchtime.cli.progress import show_progress
from tfwatchtime.cli.startup import TensorFlowCommand

if TYPE_CHECKING:
    from tfwatchtime.registry.retention import KeepVersions

_CHECKPOINT_FILE = ".checkpoint.npz"


@click.command("train", cls=TensorFlowCommand)
@log_options.add_log_options
@create_option(
    HelpGroup.TRAINING,
    "--method",
    metavar="NAME",
    callback=parsing.validate_method,
    help=f"The method for learning watch time: one of {', '.join(parsing.METHODS)}. [default: emd]",
)
@options.max_ratio
@options.epochs
@options.refresh
@options.seed
@create_option(
    HelpGroup.TRAINING,
    "--from",
    "initial_model",
    metavar="DIR",
    help="Continue training from the model in this directory, using only the rows that it has not seen.",
)
@create_option(
    HelpGroup.MODEL_OUTPUTS,
    "--quantiles",
    metavar="P,Q",
    callback=parsing.parse_numbers,
    help="Add outputs for these quantiles of watch time, such as 0.1,0.9.",
)
@create_option(
    HelpGroup.MODEL_OUTPUTS,
    "--beyond",
    metavar="S,T",
    callback=parsing.parse_numbers,
    help="Add outputs for the probability of watching longer than these numbers of seconds, such as 10,30.",
)
@create_option(
    HelpGroup.MODEL_OUTPUTS,
    "--completion",
    is_flag=True,
    default=None,
    help="Add an output for the probability of watching to the end of the video.",
)
@options.blend
@options.length_weight
@create_option(
    HelpGroup.MODEL_OUTPUTS,
    "--outputs",
    metavar="A,B",
    callback=parsing.parse_list,
    help="Export only these outputs, such as seconds,score. Serving is then faster.",
)
@create_option(
    HelpGroup.PUBLISHING,
    "--out",
    type=Path,
    metavar="DIR",
    default="saved_models/ranker",
    show_default=True,
    help="The model directory to publish the next version in.",
)
@options.keep_versions
@options.force
@options.as_json
def train_ranker(
    *,
    logs: tuple[str, ...],
    method: str | None,
    max_ratio: float | None,
    epochs: int | None,
    refresh: str | None,
    seed: int,
    known_before: tuple[str, ...],
    initial_model: str | None,
    quantiles: list[float] | None,
    beyond: list[float] | None,
    completion: bool | None,
    blend: dict[str, float] | None,
    length_weight: float | None,
    outputs: tuple[str, ...],
    out: Path,
    keep_versions: KeepVersions,
    force: bool,
    as_json: bool,
    **read_options: Any,
) -> None:
    """Train a model and export it for TF Serving.

    Each LOG is a CSV, Parquet, JSON or TFRecord file, or a directory of them, with one row for each play. Without a
    LOG, the model trains on simulated data. KuaiRand and KuaiRec files need no options. If training is interrupted, run
    the same command again to resume.

    If --out already contains a version, the new model must pass the gate: checks of its inputs and outputs, its data
    and its accuracy. The exit status is 3 if the gate rejects the model, and 75 if the serving version has seen plays
    that the new model lacks.
    """
    from tfwatchtime.data import log_files
    from tfwatchtime.data.io.writing import reject_input_overlap
    from tfwatchtime.models import GateError, Ranker
    from tfwatchtime.registry.publishing import validate_output_options

    options.validate_score_options(blend, length_weight)
    output_options = options.drop_unset(
        quantiles=quantiles, beyond=beyond, completion=completion or None, blend=blend, outputs=outputs or None
    )
    checkpoint = out / _CHECKPOINT_FILE
    with show_progress():
        cluster.join_workers()
        ranker = Ranker(method, seed=seed, **options.drop_unset(max_ratio=max_ratio, epochs=epochs, refresh=refresh))
        start_from = Ranker.load(initial_model) if initial_model else None
        targets = start_from.model.targets if start_from else read_options["targets"]
        validate_output_options((start_from or ranker).method, targets, output_options)
        validate_model_directory(out)
        reject_input_overlap(out, logs, read_options["valid"], read_options["join"])
        log = (
            log_files(logs, **read_options)
            if logs
            else log_options.read_log_arguments(logs, like=start_from, **read_options)
        )
        with cluster.exit_on_lost_worker():
            ranker.fit(
                log, start_from=start_from, checkpoint=checkpoint, known_before=known_before, progress=log_progress
            )
        if not ranker.workers.is_chief:
            return
        log_progress("Exporting")

    assert ranker.last_result is not None
    best_epoch = ranker.losses.index(min(ranker.losses)) + 1
    notes = [
        *ranker.last_result.log_summary,
        f"Method: {ranker.method.name}, best at epoch {best_epoch} of {len(ranker.losses)}.",
    ]
    diagnostics = ranker.last_result.diagnostics
    try:
        result = publishing.export_ranker(
            ranker, out, length_weight=length_weight, keep_versions=keep_versions, force=force, **output_options
        )
    except GateError as error:
        checkpoint.unlink(missing_ok=True)
        publishing.exit_with_rejection(error, notes, diagnostics, as_json=as_json)
    checkpoint.unlink(missing_ok=True)
    publishing.print_ranker_result(result, notes, diagnostics, ranker.validation, as_json=as_json)
