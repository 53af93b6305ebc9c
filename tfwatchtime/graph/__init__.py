"""Node classification under a time budget: four graph networks, a quick search and an ensemble."""

import lazy_loader

__all__ = ["GAT", "GCN", "GraphSAGE", "NodeResult", "TAGConv", "classify_nodes"]
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # Reads __init__.pyi.
