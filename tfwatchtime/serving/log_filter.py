"""Suppresses the message that TensorFlow logs for each SavedModel it writes or loads, which clutters notebooks."""

import contextlib
import logging
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def suppress_info_logs() -> Iterator[None]:
    """Limits TensorFlow's logger to warnings and errors within the context."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    tf.get_logger().addFilter(is_warning)
    try:
        yield
    finally:
        tf.get_logger().removeFilter(is_warning)
