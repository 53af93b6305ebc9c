"""Exact metrics for any model's predictions, their uncertainty, and plots of them."""

import lazy_loader

__all__ = ["QUANTILES", "analyze", "blend_trade_offs", "importance", "paired_intervals", "top_picks"]
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
