"""Imports TensorFlow and the library for a command, after its arguments have been validated."""

import dataclasses
import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime.cli.help_groups import GroupedCommand

_SINGLE_PATH_FLAGS = ("--valid", "--test", "--history")
_STDERR_DESCRIPTOR = 2


@dataclasses.dataclass(frozen=True)
class Invocation:
    """What the launcher passes to a command, as Click's context object.

    Attributes:
        start_time: the `time.monotonic()` from which `--budget` counts.
        initialize_package: executes `tfwatchtime/__init__.py`, which the launcher defers because it imports
            TensorFlow. It is None if the package was imported normally.
    """

    start_time: float
    initialize_package: Callable[[], None] | None = None


class TensorFlowCommand(GroupedCommand):
    """A command that requires TensorFlow, which it imports only once its arguments are valid."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments = list(args)  # Click consumes `args`.
        remaining_arguments = super().parse_args(ctx, args)
        _validate_single_path_options(arguments, [str(log) for log in ctx.params.get("logs", ())])
        return remaining_arguments

    def invoke(self, ctx: click.Context) -> Any:
        if "tensorflow" not in sys.modules:
            _import_tensorflow_silently()
        import duckdb
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        invocation: Invocation = ctx.obj
        if invocation.initialize_package:
            invocation.initialize_package()
        _import_user_modules(ctx.find_root().params["modules"])
        try:
            return super().invoke(ctx)
        except (duckdb.IOException, tf.errors.ResourceExhaustedError) as error:
            raise click.ClickException(str(error)) from error


def _validate_single_path_options(arguments: list[str], logs: list[str]) -> None:
    """Raises if a log's path directly follows the value of an option that takes one path.

    A shell expands `LOG --valid day*.csv` to several files, and the extra ones would silently join the log.
    """
    for index, (flag, next_argument) in enumerate(zip(arguments, arguments[2:], strict=False)):
        follows_log = not set(arguments[:index]).isdisjoint(logs)
        if flag in _SINGLE_PATH_FLAGS and next_argument in logs and follows_log:
            raise InputError(
                f"{flag} takes one file or directory, and {next_argument} comes right after it. To give several "
                f"files, put them in one directory. If {next_argument} is part of the log, put it before {flag}."
            )


def _import_tensorflow_silently() -> None:
    """Imports TensorFlow with standard error discarded, because it logs before it reads its log level."""
    original_stderr = os.dup(_STDERR_DESCRIPTOR)
    with Path(os.devnull).open("w") as null_file:
        os.dup2(null_file.fileno(), _STDERR_DESCRIPTOR)
    gc.disable()  # The import creates a million permanent objects, and repeated collections over them take seconds.
    try:
        importlib.import_module("tensorflow")
    finally:
        gc.freeze()
        gc.enable()
        os.dup2(original_stderr, _STDERR_DESCRIPTOR)
        os.close(original_stderr)


def _import_user_modules(module_names: Iterable[str]) -> None:
    """Imports the modules that `--import` names."""
    for name in module_names:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(
                f"Cannot import {name}: {error}. Install it, or add its directory to PYTHONPATH."
            ) from error
