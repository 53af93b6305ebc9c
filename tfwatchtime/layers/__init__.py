"""Keras layers: seconds to labels, logits to seconds, the head that does both, and layers that order a feed."""

from tfwatchtime.layers.blend import Blend
from tfwatchtime.layers.calibration import Calibration
from tfwatchtime.layers.decode import Decode
from tfwatchtime.layers.head import Head
from tfwatchtime.layers.labels import Labels
from tfwatchtime.layers.rerank import Rerank

__all__ = ["Blend", "Calibration", "Decode", "Head", "Labels", "Rerank"]
