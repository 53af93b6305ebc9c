"""Imports optional dependencies."""

from types import ModuleType

from tfwatchtime._utils.errors import InputError


def import_lightgbm() -> ModuleType:
    """Returns the module `lightgbm`. Raises an `InputError` with installation advice if it is not installed."""
    try:
        import lightgbm
    except ImportError as error:
        raise InputError(
            "This needs LightGBM, which is not installed. Install tfwatchtime with its lightgbm extra."
        ) from error
    return lightgbm
