"""Writes the model directories of a simulated deployment, using only the public interface.

Between them, they set the options that are stored, so that a test fails if a later release drops one.
"""

import contextlib

import numpy as np
import pandas as pd
import tensorflow as tf

import tfwatchtime as wt

DAY_MS = 86_400_000
KEEP_VERSIONS = 20
TIME_FORMAT = "%d/%m/%Y %H:%M:%S"
FORGOTTEN_USER, FORGOTTEN_VIDEO, BANNED_VIDEO = 1, 2, 3
RANKER_SETTINGS = {"epochs": 2, "layers": (4,), "bins": 4, "duration_buckets": 2, "embedding_rows": 30, "seed": 1}


def write_inputs(directory):
    """Writes the logs and side tables. They are stored, so that the tests do not depend on the simulator."""
    directory.mkdir(parents=True)
    plays = wt.data.simulate(3600, users=24, items=30, days=6, likes=True, lists=3, mood=1)
    users = plays[["user_id", "watched", "finished"]].drop_duplicates()
    users["age"] = 20 + users.user_id
    videos = plays.groupby("video_id", as_index=False)[["category", "duration"]].first()
    unplayed = pd.DataFrame({"video_id": [100, 101], "category": [1, 2], "duration": [12.0, 80.0]})
    videos = pd.concat([videos, unplayed])
    videos["author_id"] = videos.video_id % 7
    plays = plays[["user_id", "video_id", "time_ms", "duration", "watch_time", "is_like"]].copy()
    plays["hour"] = plays.time_ms // 3_600_000 % 24
    plays["surface"] = np.random.default_rng(0).choice(["home", "search"], len(plays), p=[0.7, 0.3])
    plays["plan"] = np.where(plays.user_id % 3 == 0, "premium", "free")
    day_index = (plays.time_ms - plays.time_ms.min()) // DAY_MS
    tables = {"users": users, "videos": videos, "train": plays[day_index < 3]}
    tables |= {f"day{index + 1}": plays[day_index == index] for index in (3, 4, 5)}
    for name, table in tables.items():
        table.to_parquet(directory / f"{name}.parquet", index=False, compression="zstd")


def read_input(root, name):
    return pd.read_parquet(root / "inputs" / f"{name}.parquet")


def read_as_text(root, name):
    """Returns a log with ids such as `v12`, times as text, a list column and no durations."""
    plays = read_input(root, name)
    return plays.drop(columns=["time_ms", "duration"]).assign(
        user_id="u" + plays.user_id.astype(str),
        video_id="v" + plays.video_id.astype(str),
        played_at=pd.to_datetime(plays.time_ms, unit="ms").dt.strftime(TIME_FORMAT),
        tags=plays.surface + "|caf\N{LATIN SMALL LETTER E WITH ACUTE}",
    )


def write_european_csv(plays, path):
    plays.to_csv(path, sep=";", decimal=",", encoding="latin-1", index=False)


def scale_watch_times(plays, factor):
    return plays.assign(watch_time=plays.watch_time * factor)


def update_ranker(directory, plays, **export_options):
    ranker = wt.models.Ranker.load(directory)
    ranker.update(wt.data.read_log(plays, like=ranker, valid=False))
    return ranker.export(directory, **export_options)


def write_ranker(root):
    """Writes five versions (training, update, forced update, rollback, deletion) and a rejected update."""
    directory = root / "ranker"
    log = wt.data.read_log(
        read_input(root, "train"),
        unit="s",
        join=[read_input(root, "users"), read_input(root, "videos")],
        features=["hour", "surface", "plan"],
        categorical=["category", "author_id"],
        sequences=["watched", "finished"],
        targets=["is_like"],
    )
    ranker = wt.models.Ranker(**RANKER_SETTINGS).fit(log, known_before=["plan"])
    blend = wt.layers.Blend({"seconds": 1.0, "p_is_like": 0.5}, kind="product")
    ranker.export(directory, quantiles=[0.9], beyond=[30], completion=True, blend=blend, keep_versions=KEEP_VERSIONS)
    update_ranker(directory, read_input(root, "day4"))
    update_ranker(directory, scale_watch_times(read_input(root, "day5"), 4), force=True)
    wt.models.rollback(directory)
    wt.models.Ranker.load(directory).forget(users=[FORGOTTEN_USER], items=[FORGOTTEN_VIDEO]).export(directory)
    with contextlib.suppress(wt.models.GateError):
        update_ranker(directory, scale_watch_times(read_input(root, "day5"), 0.01))


def write_feed(root):
    """Writes a feed on the Ranker's version 2, and a second one after the deletion."""
    plays = wt.data.simulate(3000, users=600, items=30)  # The scorer needs this many users.
    clicks = wt.candidates.read_clicks(plays, "user_id", "video_id", "time_ms", time="time_ms", weight="watch_time")
    recommender = wt.candidates.Recommender.fit(clicks, history=5, pool=20, boost=2.0, cross_rounds=1)
    recommender.export(
        root / "feed",
        ranker=wt.models.Ranker.load(root / "ranker" / "2"),
        top=12,
        shown=4,
        max_per={"author_id": 1},
        new_share=0.25,
        exclude=[BANNED_VIDEO],
        takes_exclude=True,
        keep_versions=1,
    )
    wt.candidates.republish(root / "feed")


def write_recent_ranker(root):
    """Writes a Ranker with recent plays, and with the column kinds, file options and settings that the first lacks."""
    path = root / "train.csv"
    write_european_csv(read_as_text(root, "train"), path)
    videos = read_input(root, "videos")
    side_table = {
        "video_id": "v" + videos.video_id.astype(str),
        "duration": videos.duration * 1000,
        "uploaded": pd.Timestamp("2025-12-01") + pd.to_timedelta(videos.video_id % 20, unit="D"),
        "content": [[0.5, category, category % 3] for category in videos.category],
    }
    log = wt.data.read_log(
        path.name,
        unit="ms,s",
        time="played_at",
        join=[pd.DataFrame(side_table)],
        features=["hour", "tags"],
        numeric=["hour"],
        multi_valued=["tags"],
        targets=["is_like"],
        recent=4,
        recent_delay="2m",
        spelling=wt.data.Spelling(decimal=",", time_format=TIME_FORMAT, encoding="latin-1"),
    )
    settings = {"refresh": "6h", "half_life_days": 5.0, "max_ratio": 3.0, "embedding_size": 2, "batch_size": 128}
    settings |= {"learning_rate": 0.01, "patience": 3, "dropout": 0.1, "weight_decay": 0.01}
    wt.models.Ranker("cread", **RANKER_SETTINGS, **settings).fit(log).export(root / "recent_ranker")
    path.unlink()


def write_backbone_ranker(root):
    """Writes a Ranker with a backbone, which only the Keras mode that trained it can load."""
    backbone = tf.keras.Sequential([tf.keras.layers.Dense(3, "tanh"), tf.keras.layers.BatchNormalization()])
    settings = {name: value for name, value in RANKER_SETTINGS.items() if name != "layers"}
    log = wt.data.read_log(read_input(root, "train"), unit="s")
    wt.models.Ranker(backbone=backbone, **settings).fit(log).export(root / "backbone_ranker")


def extract_features(plays):
    return {"video_id": plays.video_id.to_numpy(), "duration": plays.duration.to_numpy("float32")}


def export_custom_model(root, model):
    """Exports the model as the next version, with day 4 as the gate's validation data."""
    plays = read_input(root, "day4")
    features = extract_features(plays)
    validation_data = (features, plays.watch_time.to_numpy())
    options = {"quantiles": [0.9], "blend": {"seconds": 1.0, "median_seconds": 2.0}, "validation_data": validation_data}
    return wt.export(model, root / "own_model", example=features, **options)


def write_custom_model(root):
    """Writes a user's calibrated Keras model, as a `.keras` file and as an export."""
    plays = read_input(root, "train")
    features, watch_times = extract_features(plays), plays.watch_time.to_numpy()
    video_id = tf.keras.Input((), dtype="int64", name="video_id")
    duration = tf.keras.Input((), name="duration")
    head = wt.layers.Head(table=wt.Table.fit(plays.duration, plays.watch_time, duration_buckets=2, bins=4))
    output = head((duration, tf.keras.layers.Embedding(30, 2)(video_id)))
    model = tf.keras.Model({"video_id": video_id, "duration": duration}, output)
    model.compile(tf.keras.optimizers.Adam(0.03), head.loss())
    model.fit(features, watch_times, batch_size=256, epochs=2, verbose=0)
    head.calibrate(model.predict(features, verbose=0), watch_times)
    model.save(root / "own_model.keras")
    export_custom_model(root, model)


def write_matcher(root):
    data = wt.matching.simulate(100, width=4)
    matcher = wt.matching.Matcher(members=1, units=4, epochs=1, fusions=["kronecker"], trees=True)
    matcher.fit(data.pairs, data.regions, data.judged).export(root / "matcher")
