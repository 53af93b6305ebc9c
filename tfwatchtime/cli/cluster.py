"""Connects a command to the other workers that `TF_CONFIG` lists."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

import click

from tfwatchtime._utils.progress import log_progress
from tfwatchtime.cli.publishing import EXIT_TRY_AGAIN


def join_workers() -> None:
    """Blocks until all workers in `TF_CONFIG` have connected. Does nothing if it is not set."""
    from tfwatchtime.ranking.workers import WorkerGroup

    if not os.environ.get("TF_CONFIG"):
        return
    log_progress("Waiting for the other workers listed in TF_CONFIG")
    original_handler = signal.getsignal(signal.SIGTERM)
    WorkerGroup()
    signal.signal(signal.SIGTERM, original_handler)  # TensorFlow has replaced it with one that does not exit.


@contextlib.contextmanager
def exit_on_lost_worker() -> Iterator[None]:
    """Exits with `EXIT_TRY_AGAIN` if a worker disconnects. Only communication between workers raises these errors."""
    import tensorflow as tf

    try:
        yield
    except tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError:
        click.echo("Stopped: lost contact with another worker. Restart all workers to resume training.", err=True)
        sys.exit(EXIT_TRY_AGAIN)
