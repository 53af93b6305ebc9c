"""The watch-time head for any Keras recommender: seconds in, seconds out."""

import lazy_loader

from tfwatchtime import _registration  # noqa: F401
from tfwatchtime._utils.version import VERSION

__version__ = VERSION
__all__ = [
    "InputError", "Table", "callbacks", "candidates", "compare", "data", "decoded", "evaluate", "evaluation", "export",
    "features", "graph", "layers", "losses", "matching", "methods", "metrics", "models", "plots", "serving", "table",
    "tasks",
]  # fmt: skip
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
