"""The output and the exit statuses of the commands that publish a version."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from tfwatchtime.cli import printing

if TYPE_CHECKING:
    import pandas as pd

    from tfwatchtime.data.diagnostics import Diagnostic
    from tfwatchtime.models import GateError, Ranker
    from tfwatchtime.registry.model_registry import PublishResult
    from tfwatchtime.validation.result import CheckResult

#: The exit status when the gate rejects a model. Invalid input gives 1.
EXIT_REJECTED = 3
#: The exit status when running the command again may succeed (EX_TEMPFAIL).
EXIT_TRY_AGAIN = 75


def export_ranker(ranker: Ranker, model_directory: Path, **export_options: Any) -> PublishResult:
    """Calls `ranker.export`, and returns the record of what it published."""
    ranker.export(model_directory, **export_options)
    assert ranker.last_publish_result is not None
    return ranker.last_publish_result


def publish_and_print(publish: Callable[[], Path]) -> None:
    """Calls `publish` and prints the version's path that it returns, or exits if the gate rejects the version."""
    from tfwatchtime.models import GateError

    try:
        path = publish()
    except GateError as error:
        exit_with_rejection(error)
    click.echo(f"Exported to {path}")


def print_ranker_result(
    result: PublishResult,
    notes: Sequence[str],
    diagnostics: Iterable[Diagnostic],
    metrics: pd.DataFrame | None = None,
    *,
    as_json: bool,
) -> None:
    """Prints the result of `train` or `update`. `metrics` are the validation metrics of a trained model."""
    from tfwatchtime.models import inspect

    summary = inspect(result.path)
    notes = [*notes, *describe_removed_versions(result)]
    if as_json:
        records = _serialize_records(notes, diagnostics, result.checks)
        printing.print_json({"published": result.is_published, **summary, **records})
    elif result.is_published:
        overridden_checks = [f"Overridden by --force: {message}" for message in summary["gate"]["failed"]]
        printing.print_notes([*notes, *overridden_checks, *summary["gate"]["notes"]])
        if metrics is not None:
            printing.print_table(metrics)
            click.echo()
        click.echo(f"Exported to {result.path}")
    else:
        printing.print_notes(notes)
        click.echo(f"Nothing is new, so no version was published. {result.path} is still the newest.")


def exit_with_rejection(
    error: GateError, notes: Sequence[str] = (), diagnostics: Iterable[Diagnostic] = (), *, as_json: bool = False
) -> NoReturn:
    """Prints `error`, and exits with `EXIT_TRY_AGAIN` for a `ConflictError` or else with `EXIT_REJECTED`."""
    from tfwatchtime.models import ConflictError, inspect

    if as_json:
        summary: dict[str, Any] = inspect(error.kept) if error.kept else {}
        records = _serialize_records(notes, diagnostics, error.checks)
        printing.print_json({"published": False, "reason": str(error), **summary, **records})
    if isinstance(error, ConflictError):
        click.echo(f"Not published: {error}", err=True)
        sys.exit(EXIT_TRY_AGAIN)
    has_force_option = any(option.name == "force" for option in click.get_current_context().command.params)
    advice = "Fix the cause and run the command again"
    advice += ", or pass --force to publish anyway." if has_force_option else "."
    if error.kept:
        advice += f" To see all of the gate's results, run: tfwatchtime inspect {error.kept}"
    click.echo(f"Rejected: {error} {advice}", err=True)
    sys.exit(EXIT_REJECTED)


def describe_removed_versions(result: PublishResult) -> list[str]:
    """Returns a note that lists the versions that --keep-versions deleted, or no note if there are none."""
    names = ", ".join(version.name for version in result.removed_versions)
    return [f"Deleted old versions because of --keep-versions: {names}."] if names else []


def serialize_checks(checks: Iterable[CheckResult]) -> list[dict[str, Any]]:
    """Returns the value of the JSON key "checks"."""
    return [check.to_dict() for check in checks]


def _serialize_records(
    notes: Sequence[str], diagnostics: Iterable[Diagnostic], checks: Iterable[CheckResult]
) -> dict[str, Any]:
    return {
        "notes": notes,
        "diagnostics": printing.serialize_diagnostics(diagnostics),
        "checks": serialize_checks(checks),
    }
