"""Writes a SavedModel for TF Serving, and runs one."""

from tfwatchtime.serving.session import Exported
from tfwatchtime.serving.verification import ExportError

__all__ = ["ExportError", "Exported"]
