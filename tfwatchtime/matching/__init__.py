"""Query-to-item matching: a curriculum of negatives, two-way attention and distillation."""

import lazy_loader

__all__ = [
    "ConcatenationFusion", "GatedProjection", "KroneckerFusion", "Matcher", "Negatives", "SelfAttentionFusion",
    "Settings", "TwoWayAttention", "ndcg", "simulate",
]  # fmt: skip
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
