"""Data and helpers that the tests of the feature layers share."""

import numpy as np
import pandas as pd
import tensorflow as tf

import tfwatchtime as wt
from tests.support import convert_to_tensors
from tfwatchtime.data import read_log
from tfwatchtime.features import Encoder

DAY_MS = 86_400_000
START_MS = 1_767_225_600_000
PLAYS = wt.data.simulate(9000, users=100, items=60, days=9, likes=True, lists=8)
_CATEGORIES = PLAYS[["video_id", "category"]].drop_duplicates()
VIDEOS = pd.DataFrame(
    {
        "video_id": _CATEGORIES.video_id,
        "author_id": _CATEGORIES.category,
        "look": [[0.5, category, category % 3] for category in _CATEGORIES.category],
    }
)


def adapt_encoder(frame, encoder=None, **keywords):
    log = read_log(frame, unit="s", **keywords)
    encoder = encoder or Encoder()
    encoder.adapt(log)
    return encoder, log


def compute_online_features(encoder, columns):
    """Returns the online features of raw `columns`, by name."""
    inputs = {feature.name: np.asarray(columns[feature.name]) for feature in encoder.schema.inputs}
    return pd.DataFrame(encoder(convert_to_tensors(inputs), new_rows=True).numpy(), columns=encoder.feature_names)


def compute_replayed_features(encoder, log, part="train"):
    """Returns a split's point-in-time features by name, and its raw columns."""
    columns, *_ = next(iter(encoder.dataset(log, part, batch_size=log.rows[part])))
    raw = pd.DataFrame({name: x.numpy() for name, x in columns.items() if len(x.shape) == 1})
    return pd.DataFrame(encoder(columns).numpy(), columns=encoder.feature_names), raw


def count_plays(encoder, column, ids):
    """Returns the decayed play counts of some users or items."""
    return encoder.get_feature_store().count_plays(column, ids).numpy()


class Subclassed(tf.keras.Model):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.dense = encoder, tf.keras.layers.Dense(16, "swish")
        self.head = wt.layers.Head(table=encoder.table)

    def call(self, columns):
        return self.head((self.encoder.duration(columns), self.dense(self.encoder(columns))))


def build_functional_model(encoder):
    inputs, head = encoder.inputs(), wt.layers.Head(table=encoder.table)
    return tf.keras.Model(inputs, head((encoder.duration(inputs), tf.keras.layers.Dense(16, "swish")(encoder(inputs)))))
