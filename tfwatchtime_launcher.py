"""Starts the `tfwatchtime` command without importing TensorFlow.

`tfwatchtime/__init__.py` imports TensorFlow to register the Keras classes, which takes seconds. So the launcher
creates the package's module without executing it, and a command that needs TensorFlow executes it later.
"""

import functools
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable


def main() -> None:
    """Runs the command line."""
    start_time = time.monotonic()
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        # Ctrl-C during the imports must not print a traceback.
        signal.signal(signal.SIGINT, lambda signal_number, _: os._exit(128 + signal_number))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    initialize_package = _defer_package_initialization("tfwatchtime")
    from tfwatchtime.cli import run

    run(start_time=start_time, initialize_package=initialize_package)


def _defer_package_initialization(name: str) -> Callable[[], None]:
    """Makes the submodules of the package `name` importable, and returns a function that executes its `__init__`."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    package = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    return functools.partial(spec.loader.exec_module, package)
