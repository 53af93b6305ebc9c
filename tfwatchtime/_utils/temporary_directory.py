"""Temporary directories that are removed even after a crash, because they contain users' data."""

import contextlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable
from pathlib import Path

_LOCK_FILE = ".lock"
_CLAIM_MARKER_FILE = ".claimed"
_active_directories: weakref.WeakSet[TemporaryDirectory] = weakref.WeakSet()


class TemporaryDirectory:
    """A new directory, which is deleted by `remove`, on garbage collection, or else when a later run creates a sibling.

    By default it is in the system's temporary directory. With a `parent`, it is a hidden staging directory in `parent`.
    Its name ends with `suffix`.
    """

    def __init__(self, parent: Path | None = None, suffix: str = "") -> None:
        from filelock import FileLock  # Deferred, so that `import tfwatchtime` does not load it.

        if parent:
            prefix, mode = ".draft-", 0o777
        else:
            parent = Path(tempfile.gettempdir())
            prefix, mode = "tfwatchtime-", 0o700
        parent.mkdir(parents=True, exist_ok=True)
        _delete_abandoned_directories(parent, prefix)
        self.path = parent / f"{prefix}{uuid.uuid4().hex}{suffix}"
        self.path.mkdir(mode)
        lock = FileLock(self.path / _LOCK_FILE, thread_local=False)
        lock.acquire()
        (self.path / _CLAIM_MARKER_FILE).touch()
        self.remove = weakref.finalize(self, _finalize_directory, self.path, lock.release, os.getpid())
        _active_directories.add(self)


def remove_temporary_directories() -> None:
    """Removes this process's temporary directories. Call it before exiting without unwinding the stack."""
    for directory in list(_active_directories):
        directory.remove()


def _delete_abandoned_directories(parent: Path, prefix: str) -> None:
    """Deletes the directories in `parent` whose name starts with `prefix` and whose process has ended.

    The operating system releases a killed process's lock. `_CLAIM_MARKER_FILE` is created after the lock is acquired,
    so a directory that is still being created is skipped.
    """
    from filelock import FileLock

    for directory in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):  # It is locked, or belongs to another user.
            if not directory.is_symlink() and (directory / _CLAIM_MARKER_FILE).exists():
                with FileLock(directory / _LOCK_FILE, timeout=0):
                    _delete_directory(directory)


def _finalize_directory(path: Path, release_lock: Callable[[], None], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked worker shares the directory, and must not delete it.
        release_lock()
        for _ in range(2):  # Another thread may add a file meanwhile.
            _delete_directory(path)


def _delete_directory(path: Path) -> None:
    """Deletes `path`, with `_CLAIM_MARKER_FILE` last, so that the next run completes an interrupted deletion."""
    with contextlib.suppress(OSError):
        for entry in path.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name not in (_LOCK_FILE, _CLAIM_MARKER_FILE):
                entry.unlink()
    shutil.rmtree(path, ignore_errors=True)
