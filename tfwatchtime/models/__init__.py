"""The ready-made Ranker: training it, publishing it, comparing methods, and using an export on files."""

import lazy_loader

__all__ = [
    "Comparison", "ConflictError", "Evaluation", "GateError", "Ranker", "Settings", "evaluate_file", "inspect",
    "predict_file", "rollback",
]  # fmt: skip
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
