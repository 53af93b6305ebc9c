"""Prevents label leaks: a model's online history holds labels, so it is read only when a caller asks for it."""

import contextlib
import contextvars
import enum
from collections.abc import Iterator


class HistoryAccess(enum.StrEnum):
    """Which rows may read the online history."""

    NEVER = enum.auto()
    #: Rows that have point-in-time features from `Encoder.dataset` use them, and all others read the online history.
    RAW_ROWS = enum.auto()
    ALWAYS = enum.auto()


_access = contextvars.ContextVar("history_access", default=HistoryAccess.NEVER)


@contextlib.contextmanager
def enable_online_features(access: HistoryAccess) -> Iterator[None]:
    """Lets the layers that are called in the block read the online history. An outer `ALWAYS` takes priority."""
    token = _access.set(HistoryAccess.ALWAYS if _access.get() is HistoryAccess.ALWAYS else access)
    try:
        yield
    finally:
        _access.reset(token)


def get_history_access() -> HistoryAccess:
    """Returns the access that the enclosing `enable_online_features` block grants."""
    return _access.get()
