"""A TFRS model with three tasks, for the tests that run under Keras 2."""

import functools

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

import tfwatchtime as wt


def build_tower(ids):
    lookup = tf.keras.layers.StringLookup(vocabulary=np.unique(ids))
    return tf.keras.Sequential([lookup, tf.keras.layers.Embedding(lookup.vocabulary_size(), 8)])


class Model(tfrs.Model):
    def __init__(self, rows):
        super().__init__()
        self.users, self.videos = build_tower(rows["user"]), build_tower(rows["video"])
        self.click = tf.keras.layers.Dense(1, "sigmoid")
        self.head = wt.layers.Head(table=wt.Table.fit(rows["duration"], rows["watch_time"]))
        self.retrieval = tfrs.tasks.Retrieval()
        self.clicks = tfrs.tasks.Ranking(metrics=[tf.keras.metrics.AUC(name="auc")])
        self.watching = wt.tasks.WatchTime(self.head.loss(), metrics=[wt.metrics.MAE(), wt.metrics.XAUC()])

    def call(self, rows):
        embeddings = tf.concat([self.users(rows["user"]), self.videos(rows["video"])], axis=1)
        return {"click": self.click(embeddings), "watch": self.head((rows["duration"], embeddings))}

    def compute_loss(self, rows, training=False):
        outputs = self(rows)
        retrieval = self.retrieval(self.users(rows["user"]), self.videos(rows["video"]))
        clicks = self.clicks(tf.cast(rows["watch_time"] > 7, tf.float32), outputs["click"])
        return retrieval / 500 + clicks + self.watching(labels=rows["watch_time"], predictions=outputs["watch"])


@functools.cache
def train_model():
    log = wt.data.simulate(4000, users=50, items=50)
    rows = {"user": log.user_id.to_numpy(str), "video": log.video_id.to_numpy(str)}
    rows |= {name: log[name].to_numpy("float32") for name in ("duration", "watch_time")}
    model = Model(rows)
    model.compile(tf.keras.optimizers.Adam(0.03))
    return (model, rows, model.fit(tf.data.Dataset.from_tensor_slices(rows).batch(500), epochs=3, verbose=0).history)
