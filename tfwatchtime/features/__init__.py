"""Keras layers that learn from a log in `adapt`, and the `Encoder` that composes them."""

from tfwatchtime.features.encoder import Encoder
from tfwatchtime.features.history import History
from tfwatchtime.features.numbers import Numbers, Vectors
from tfwatchtime.features.recent_plays import RecentPlays
from tfwatchtime.features.sequences import Sequences
from tfwatchtime.features.side_table import SideTable
from tfwatchtime.features.vocabulary import Vocabulary

__all__ = ["Encoder", "History", "Numbers", "RecentPlays", "Sequences", "SideTable", "Vectors", "Vocabulary"]
