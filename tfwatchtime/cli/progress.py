"""Shows the library's log messages on standard error, with a progress bar if that is a terminal."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tfwatchtime._utils.progress import LOGGER, ProgressEstimate, format_minutes

if TYPE_CHECKING:
    from rich.progress import Progress

#: The minimum time between the previous line and an estimate, when standard error is not a terminal.
_PLAIN_ESTIMATE_INTERVAL_SECONDS = 30


@contextlib.contextmanager
def show_progress() -> Iterator[None]:
    """Prints the messages of the logger `tfwatchtime` within the block, and removes any progress bar after it."""
    handler = _TerminalHandler() if sys.stderr.isatty() else _PlainHandler()
    original_level, original_propagate = LOGGER.level, LOGGER.propagate
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False  # TensorFlow may add a handler to the root logger, which would repeat each line.
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(original_level)
        LOGGER.propagate = original_propagate
        handler.close()


class _PlainHandler(logging.Handler):
    """Prints each message on its own line, after the elapsed time. It limits the rate of estimates."""

    def __init__(self) -> None:
        super().__init__()
        self._start_time = self._last_line_time = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        is_estimate = isinstance(record.msg, ProgressEstimate)
        if not is_estimate or now - self._last_line_time > _PLAIN_ESTIMATE_INTERVAL_SECONDS:
            click.echo(self._format_line(record.getMessage()), err=True)
            self._last_line_time = now

    def _format_line(self, text: str) -> str:
        return f"[{format_minutes(time.monotonic() - self._start_time)}] {text}"


class _TerminalHandler(_PlainHandler):
    """Draws estimates as a progress bar, which the next other message replaces."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(record.msg, ProgressEstimate):
            self._draw_bar(record.msg)
        else:
            self._remove_bar()
            super().emit(record)

    def close(self) -> None:
        self._remove_bar()
        super().close()

    def _draw_bar(self, estimate: ProgressEstimate) -> None:
        if self._bar is None:
            self._bar = _start_progress_bar()
        self._bar.update(
            self._bar.task_ids[0],
            description=self._format_line(estimate.label),
            completed=estimate.completed_fraction,
            remaining_time=format_minutes(round(estimate.remaining_seconds)),
            visible=True,
            refresh=True,
        )

    def _remove_bar(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


def _start_progress_bar() -> Progress:
    """Returns a running progress display with one hidden task, whose total is 1."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("about {task.fields[remaining_time]} left", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=1, visible=False)
    bar.start()
    bar.console.show_cursor()  # A signal ends the process without stopping the bar, which would leave it hidden.
    return bar
