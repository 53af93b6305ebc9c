"""Reading and splitting logs, the simulator, and public data sets."""

import lazy_loader

__all__ = [
    "Log",
    "PublicLog",
    "Spelling",
    "kuairand_pure",
    "kuairec",
    "kuairec_captions",
    "log_files",
    "read_log",
    "simulate",
]
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
