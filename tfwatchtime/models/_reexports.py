"""The public names of `wt.models` that lower packages define. `__init__.pyi` can import only from this package."""

from tfwatchtime.evaluation.result import Evaluation
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.registry.rollback import rollback
from tfwatchtime.validation.result import ConflictError, GateError

__all__ = ["ConflictError", "Evaluation", "GateError", "Settings", "rollback"]
