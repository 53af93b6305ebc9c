"""The hooks through which `storage/migrations` converts a layer's stored data to the current format.

Keras, and not this library, opens a `.keras` file, and it calls each layer directly. So the layers pass what they are
given through `apply_migration`, and `storage/migrations` registers a step for each thing that has changed.
"""

import enum
from collections.abc import Callable
from typing import Any


class LoadStage(enum.StrEnum):
    """When a migration step runs, which determines its signature."""

    #: The step takes and returns `(class, config)`.
    CONFIG = enum.auto()
    #: The step takes the layer's store and the layer, and returns a store.
    WEIGHTS = enum.auto()
    #: The step takes a layer that a checkpoint may have been read into.
    CHECKPOINT = enum.auto()


_migration_steps: dict[tuple[LoadStage, str], Callable[..., Any]] = {}


def register_migration[Step: Callable[..., Any]](stage: LoadStage, class_name: str) -> Callable[[Step], Step]:
    """Returns a decorator that registers the `stage` migration of one of this library's classes and its subclasses."""

    def register_step(function: Step) -> Step:
        _migration_steps[stage, class_name] = function
        return function

    return register_step


def apply_migration(stage: LoadStage, cls: type, value: Any, *context: Any) -> Any:
    """Returns `value` in the current format. A value that is already in that format is returned unchanged."""
    for base in cls.__mro__:
        if base.__module__.startswith("tfwatchtime.") and (stage, base.__name__) in _migration_steps:
            return _migration_steps[stage, base.__name__](value, *context)
    return value
