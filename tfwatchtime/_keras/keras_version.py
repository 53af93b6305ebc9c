"""Which Keras `tf.keras` is: Keras 3, or tf-keras (Keras 2) under `TF_USE_LEGACY_KERAS=1`."""

import tensorflow as tf

IS_KERAS_3 = hasattr(tf.keras, "ops")
