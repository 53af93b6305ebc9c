"""Plots. Each function returns a Matplotlib figure, which a notebook shows and `savefig` writes.

Given `ax`, a function draws on those axes, and returns their figure.
"""

from tfwatchtime.evaluation.plots.metrics import comparison, over_time
from tfwatchtime.evaluation.plots.predictions import bias_by_duration, calibration, distribution
from tfwatchtime.evaluation.plots.trade_offs import blend_trade_offs, trade_off
from tfwatchtime.evaluation.plots.watch_times import table_edges, watch_time_by_duration

__all__ = [
    "bias_by_duration",
    "blend_trade_offs",
    "calibration",
    "comparison",
    "distribution",
    "over_time",
    "table_edges",
    "trade_off",
    "watch_time_by_duration",
]
