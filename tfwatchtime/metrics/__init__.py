"""Streaming Keras metrics, and exact ones for arrays."""

from tfwatchtime.metrics.errors import MAE, RMSE, TotalRatio
from tfwatchtime.metrics.exact import xauc, xgauc
from tfwatchtime.metrics.streaming_xauc import XAUC

__all__ = ["MAE", "RMSE", "XAUC", "TotalRatio", "xauc", "xgauc"]
