"""A user's model on an encoder with every kind of column, and one on the standalone feature layers."""

import numpy as np
import tensorflow as tf

import tfwatchtime as wt

PLAYS = wt.data.simulate(900, users=12, items=40, days=9, likes=True, lists=3)
PLAYS["surface"] = np.resize(["home", "search", None, "home", "profile"], len(PLAYS))
PLAYS["hour"] = PLAYS.time_ms // 3_600_000 % 24
IDS = {"id": np.array([1, 2, 9]), "list": np.array(["1,2", "", "3"], object), "x": np.float32([[1, 2], [3, 1], [0, 0]])}


def read_plays(plays):
    users = PLAYS[["user_id", "watched", "finished"]].drop_duplicates()
    users["age"] = (20 + users.user_id).where(users.user_id % 4 > 0)
    videos = PLAYS[["video_id", "category"]].drop_duplicates()
    videos["tags"] = [f"t{category % 3}|all" if category else "" for category in videos.category]
    videos["look"] = [[0.5, category, category % 3] for category in videos.category]
    return wt.data.read_log(
        plays.drop(columns=["watched", "finished", "category"]),
        unit="s",
        join=[users, videos],
        features=["surface", "hour"],
        categorical="category",
        sequences=["watched", "finished"],
        targets="is_like",
    )


def build_encoder_model(log):
    """Returns an encoder that is adapted on `log`, and a compiled model that uses it."""
    encoder = wt.features.Encoder(bins=4, duration_buckets=2, embedding_size=2, name="encoder")
    encoder.adapt(log)
    inputs = encoder.inputs()
    hidden = tf.keras.layers.Dense(3, "tanh")(encoder(inputs))
    head = wt.layers.Head(table=encoder.table)
    like = tf.keras.layers.Dense(1, "sigmoid")(hidden)
    model = tf.keras.Model(inputs, {"watch_time": head((encoder.duration(inputs), hidden)), "p_is_like": like})
    model.compile(tf.keras.optimizers.Adam(0.03), {"watch_time": head.loss(), "p_is_like": "binary_crossentropy"})
    return encoder, model


def build_feature_layer_model():
    history = wt.features.History()
    history.adapt([1, 1, 2], [1.0, 2.0, -1.0])
    history.update([2, 3], [4.0, 1.0])
    vocabulary = wt.features.Vocabulary()
    vocabulary.adapt([1, 2, 2])
    table = wt.features.SideTable()
    table.adapt([1, 2], {"age": [30.0, 40.0]})
    sequences = wt.features.Sequences()
    sequences.adapt(["1,2", "2,3"])
    numbers = wt.features.Numbers()
    numbers.adapt(IDS["x"])
    vectors = wt.features.Vectors()
    vectors.adapt(IDS["x"])
    inputs = {
        "id": tf.keras.Input((), dtype="int64", name="id"),
        "list": tf.keras.Input((), dtype="string", name="list"),
        "x": tf.keras.Input((2,), name="x"),
    }
    outputs = {
        "history": history(inputs["id"]),
        "vocabulary": vocabulary(inputs["id"]),
        "age": table(inputs["id"])["age"],
        "sequences": sequences((inputs["id"], inputs["list"])),
        "numbers": numbers(inputs["x"]),
        "vectors": vectors(inputs["x"]),
    }
    return tf.keras.Model(inputs, outputs)
