"""Ends a command on SIGINT or SIGTERM."""

import contextlib
import os
import signal
from collections.abc import Iterator
from types import FrameType

from tfwatchtime._utils.temporary_directory import remove_temporary_directories


@contextlib.contextmanager
def exit_on_signal() -> Iterator[None]:
    """Makes SIGINT and SIGTERM remove the temporary directories, and exit with status 128 plus the signal's number.

    The handler raises no exception, because DuckDB and TensorFlow would wrap it in their own errors, or wait for their
    threads. A signal that is ignored stays ignored.
    """
    original_handlers = {}
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            original_handlers[signal_number] = signal.signal(signal_number, _handle_signal)
    try:
        yield
    finally:
        for signal_number, handler in original_handlers.items():
            signal.signal(signal_number, handler)


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    remove_temporary_directories()
    os._exit(128 + signal_number)
