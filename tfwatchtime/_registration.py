"""Imports every module that registers a Keras class, because Keras loads a saved model only if its classes are known.

These imports must need no third-party package besides TensorFlow and NumPy. All other names load on first use.
"""

import tfwatchtime.candidates.loss
import tfwatchtime.candidates.neighbours
import tfwatchtime.features
import tfwatchtime.graph.layers
import tfwatchtime.layers
import tfwatchtime.layers.decoded
import tfwatchtime.losses
import tfwatchtime.matching.layers
import tfwatchtime.matching.model
import tfwatchtime.metrics
import tfwatchtime.storage.migrations.rankers
import tfwatchtime.tasks  # noqa: F401
