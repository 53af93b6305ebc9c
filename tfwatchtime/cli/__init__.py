"""The `tfwatchtime` command. To add a command, write a module in `commands/` and list it in `_COMMANDS`."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import NoReturn

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime.cli.commands import (
    candidates,
    classify_nodes,
    compare,
    evaluate,
    feed,
    forget,
    inspect,
    match,
    predict,
    rollback,
    train,
    update,
)
from tfwatchtime.cli.printing import LINE_WIDTH
from tfwatchtime.cli.signals import exit_on_signal
from tfwatchtime.cli.startup import Invocation

_COMMANDS = [
    train.train_ranker,
    update.update_ranker,
    forget.forget_ids,
    rollback.roll_back_model,
    compare.compare_methods,
    predict.predict_rows,
    evaluate.evaluate_model,
    inspect.inspect_model,
    candidates.find_candidates,
    feed.republish_feed,
    classify_nodes.classify_graph_nodes,
    match.match_queries,
]
_EXIT_INTERRUPTED = 130


@click.group(
    commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": LINE_WIDTH}
)
@click.version_option(package_name="tfwatchtime")
@click.option(
    "--import",
    "modules",
    metavar="MODULE",
    multiple=True,
    help="Import this Python module before running the command. Use it to load a model whose backbone has custom "
    "Keras layers. May be repeated.",
)
def main(modules: tuple[str, ...]) -> None:
    """Train, evaluate and run watch-time models on CSV, Parquet, JSON and TFRecord logs."""


def run(
    arguments: list[str] | None = None,
    *,
    start_time: float | None = None,
    initialize_package: Callable[[], None] | None = None,
) -> None:
    """Runs the command in `arguments`, or in `sys.argv`. Invalid input or an I/O error exits with a one-line message.

    `Invocation` describes `start_time` and `initialize_package`.
    """
    invocation = Invocation(start_time or time.monotonic(), initialize_package)
    try:
        with exit_on_signal(), warnings.catch_warnings(action="ignore"):
            main(arguments, "tfwatchtime", standalone_mode=False, obj=invocation)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _exit_with_error(error.format_message())
    except click.Abort:
        sys.exit(_EXIT_INTERRUPTED)
    except InputError as error:
        _exit_with_error(error.for_command_line())
    except OSError as error:
        _exit_with_error(str(error))


def _exit_with_error(message: str) -> NoReturn:
    sys.exit(f"Error: {' '.join(message.splitlines())}")
