"""The arguments and options that describe a log: its files, columns, format and features."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli import options, parsing
from tfwatchtime.cli.help_groups import CommandFunction, HelpGroup, OptionDecorator, create_option

if TYPE_CHECKING:
    from tfwatchtime.data import Log
    from tfwatchtime.models import Ranker

join = create_option(
    HelpGroup.INPUT,
    "--join",
    metavar="FILE",
    multiple=True,
    callback=parsing.validate_paths_exist,
    help="A side table to join to the log, with one row for each user, video or other id. May be repeated.",
)
skip_checks = create_option(
    HelpGroup.FORMAT,
    "--skip-checks",
    is_flag=True,
    help="Accept data that looks wrong: times that seem to be in another unit, a row that seems to be a total, or "
    "several rows for each play.",
)
_UNIT_HELP = (
    "The unit of the duration and the watch time: s or ms. If they differ, give the duration's and then the watch "
    "time's, such as ms,s. A watch time may also be a share of the duration: s,ratio or s,percent."
)


def add_format_options(command: CommandFunction) -> CommandFunction:
    """Adds the format options for text files. `command` receives them as `spelling`, or None if none is given."""

    @functools.wraps(command)
    def call_with_spelling(
        decimal: str | None, time_format: str | None, encoding: str | None, **other_options: Any
    ) -> None:
        from tfwatchtime.data import Spelling

        format_options = options.drop_unset(decimal=decimal, time_format=time_format, encoding=encoding)
        command(spelling=Spelling(**format_options) if format_options else None, **other_options)

    return options.add_options(
        call_with_spelling,
        create_option(
            HelpGroup.FORMAT,
            "--decimal",
            type=click.Choice([".", ","]),
            help="The decimal mark in text files, if it is ambiguous.",
        ),
        create_option(
            HelpGroup.FORMAT,
            "--time-format",
            metavar="PATTERN",
            help="The strptime format of dates and times in text files, such as '%d/%m/%Y %H:%M'.",
        ),
        create_option(
            HelpGroup.FORMAT,
            "--encoding",
            type=click.Choice(["utf-8", "utf-16", "latin-1"]),
            help="The text encoding of CSV files.",
        ),
    )


def add_column_options(command: CommandFunction) -> CommandFunction:
    """Adds the options that assign roles to columns, and the format options. --no-time becomes `time=False`."""

    @functools.wraps(command)
    def call_with_time(time: str | None, no_time: bool, **other_options: Any) -> None:
        if time and no_time:
            raise InputError("Give either --time or --no-time, not both.")
        command(time=False if no_time else time, **other_options)

    return options.add_options(
        call_with_time,
        create_option(
            HelpGroup.COLUMNS,
            "--duration",
            metavar="COL",
            help="The column with the video's length, in the log or a side table. [default: duration]",
        ),
        create_option(
            HelpGroup.COLUMNS,
            "--watch-time",
            metavar="COL",
            help="The column with the watch time, which is the label. [default: watch_time]",
        ),
        create_option(HelpGroup.COLUMNS, "--unit", type=click.Choice(parsing.UNITS), metavar="U[,V]", help=_UNIT_HELP),
        create_option(
            HelpGroup.COLUMNS, "--user", metavar="COL", help="The column with the user's id. [default: user_id]"
        ),
        create_option(
            HelpGroup.COLUMNS,
            "--item",
            metavar="COL",
            help="The column with the video's id. [default: video_id or item_id]",
        ),
        create_option(
            HelpGroup.COLUMNS,
            "--time",
            metavar="COL",
            help="The column with the time of the play. [default: detected from the columns' names and types]",
        ),
        create_option(
            HelpGroup.COLUMNS,
            "--no-time",
            is_flag=True,
            help="Treat the log as having no time column. Any held-out rows are then chosen at random.",
        ),
        add_format_options,
        skip_checks,
    )


def add_log_options(command: CommandFunction) -> CommandFunction:
    """Adds the argument LOG, and an option for each keyword of `read_log`."""
    return options.add_options(
        command,
        click.argument("logs", nargs=-1, metavar="[LOG]...", callback=parsing.validate_paths_exist),
        create_option(
            HelpGroup.INPUT,
            "--valid",
            metavar="FILE",
            callback=parsing.validate_paths_exist,
            help="A file or directory of validation rows. [default: the last 10% of the log]",
        ),
        join,
        add_column_options,
        _create_column_list_option(
            "--features", "More columns to use as features. Their values must be known before the play."
        ),
        _create_column_list_option(
            "--categorical", "Features to treat as categories, even if their values look like numbers."
        ),
        _create_column_list_option("--numeric", "Features to treat as numbers, even if their values look like ids."),
        _create_column_list_option("--multi-valued", "Features with several values in each row, such as 3,17 or a|b."),
        _create_column_list_option(
            "--sequences", "Columns of the log or a side table whose values list video ids, oldest first."
        ),
        _create_column_list_option(
            "--targets", "Columns of 0 and 1 to predict as well as watch time, such as is_like."
        ),
        create_option(
            HelpGroup.FEATURES,
            "--recent",
            type=click.IntRange(1),
            metavar="N",
            help="Use each user's last N plays as features. Every serving request must then include them.",
        ),
        create_option(
            HelpGroup.FEATURES,
            "--recent-delay",
            metavar="TIME",
            help="With --recent: how long after a play ends it becomes available to requests, such as 30s or 5m. "
            "[default: 1m]",
        ),
        _create_column_list_option(
            "--known-before",
            "Features to exempt from the label leakage check, because you are sure that they are known before the "
            "play.",
        ),
    )


def read_log_arguments(
    logs: tuple[str, ...], *, like: Ranker | None = None, test: str | bool | None = None, **read_options: Any
) -> Log:
    """Reads the files `logs`. If there are none, returns a simulated log, or raises if an option requires files."""
    from tfwatchtime.data import read_log
    from tfwatchtime.models.simulated_log import read_simulated_log

    if logs:
        log_progress("Reading the log")
        return read_log(logs, test=test, like=like, **read_options)
    if like or isinstance(test, str) or any(read_options.values()):
        raise InputError("Some of these options need a log, but none was given. Give the log's files as arguments.")
    log_progress("No log was given, so this uses the built-in simulator")
    return read_simulated_log(test=test)


def _create_column_list_option(flag: str, help_text: str) -> OptionDecorator:
    return create_option(HelpGroup.FEATURES, flag, metavar="A,B", callback=parsing.parse_list, help=help_text)
