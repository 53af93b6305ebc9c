"""Debiased candidates: an item graph, two-hop walks and a popularity-aware item-to-item model."""

import lazy_loader

__all__ = [
    "Clicks", "FeedEvaluation", "ItemGraph", "Neighbours", "PopularityWeightedLogloss", "Recommender", "Settings",
    "evaluate_feed", "plot_trade_off", "ranking_figures", "read_clicks", "read_items", "republish", "text_vectors",
    "trade_off",
]  # fmt: skip
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
