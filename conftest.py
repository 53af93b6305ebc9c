"""Settings for the tests and the doctests, which must come before TensorFlow starts."""

import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["AUTOGRAPH_STRICT_CONVERSION"] = "1"

import tensorflow as tf

# Two logical devices, for the tests of distribution strategies.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

# Tracing makes millions of objects, and by default the collector walks all of TensorFlow's again and again.
gc.freeze()
gc.set_threshold(100_000)
