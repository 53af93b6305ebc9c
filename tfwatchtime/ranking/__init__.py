"""The Ranker's network, trainer, state and request graph."""
