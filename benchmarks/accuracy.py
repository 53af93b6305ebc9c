"""The Ranker against its peers on a real log, with paired intervals over users.

python benchmarks/accuracy.py kuairand|kuairec [--lists] [--targets] [--peers LightGBM,CatBoost,own] [--methods]
"""

import argparse

import numpy as np
import pandas as pd
import tensorflow as tf
import trees
from common import find_data_directory, print_table

import tfwatchtime as wt
from tfwatchtime.evaluation import formatting, paired_intervals

SIDE_TABLES = {
    "kuairand": ["user_features_pure.csv", "video_features_basic_pure.csv"],
    "kuairec": ["user_features.csv", "item_categories.csv"],
}
LISTS, TARGETS = ["watched", "long_viewed", "liked"], ["is_click", "long_view", "is_like"]


def read_public_log(name, *, lists=False, targets=False, recent=None):
    directory = find_data_directory(name)
    split_paths = {split: directory / f"{split}.parquet" for split in ("train", "valid", "test")}
    side_table_paths = [directory / file_name for file_name in SIDE_TABLES[name]]
    if lists:
        side_table_paths.append(directory / "user_history.parquet")
    return wt.data.read_log(
        **split_paths,
        join=side_table_paths,
        sequences=LISTS if lists else (),
        targets=TARGETS if targets else (),
        recent=recent,
    )


def train_custom_model(encoder, log):
    """Trains the model of docs/features.md."""
    tf.keras.utils.set_random_seed(0)
    inputs, head = encoder.inputs(), wt.layers.Head(table=encoder.table)
    hidden = tf.keras.layers.Dense(256, "swish")(encoder(inputs))
    model = tf.keras.Model(inputs, head((encoder.duration(inputs), hidden)))
    model.compile("adam", head.loss())
    valid, early_stopping = (
        encoder.dataset(log, "valid"),
        tf.keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
    )
    model.fit(encoder.dataset(log), validation_data=valid, epochs=30, callbacks=[early_stopping], verbose=0)
    head.calibrate(model.predict(valid, verbose=0), log.arrays("valid")[1])
    return wt.decoded(model)


def train_predictors(log, peers):
    """Returns the prediction functions by name, and the objects whose history can be updated."""
    ranker, encoder = wt.models.Ranker().fit(log), wt.features.Encoder()
    encoder.adapt(log)
    predictors = {"Ranker": lambda columns: dict(ranker.predict(columns))}
    outputs = [f"p_{name}" for name in log.columns.targets] or ["seconds", "median_seconds", "percentile"]
    for peer in peers:
        if peer == "own":
            model = train_custom_model(encoder, log)
            predictors["Encoder and stock fit"] = lambda columns, model=model: model(
                tf.nest.map_structure(tf.constant, columns)
            )
        else:
            models = trees.fit_models(peer, encoder, log, outputs)
            predictors[peer] = lambda columns, models=models: {
                name: model(trees.build_feature_matrix(encoder, columns)) for name, model in models.items()
            }
    encoder.update(log, parts=["valid"])
    return predictors, [ranker, encoder]


def print_comparison(title, predictions, rows, user):
    watch_time_predictions = {name: outputs for name, outputs in predictions.items() if "seconds" in outputs}
    intervals = paired_intervals(watch_time_predictions, rows.watch_time, user=user, resamples=200)
    table = formatting.format_comparison_table(intervals)
    for target in (name[2:] for name in predictions["Ranker"] if name.startswith("p_")):
        aucs = {name: f"{wt.metrics.xauc(rows[target], x[f'p_{target}']):.4f}" for name, x in predictions.items()}
        table = table.join(pd.Series(aucs, name=target), how="outer").fillna("")
    print_table(table, title)


def print_top_picks(outputs, rows, duration):
    scores = outputs[["seconds", "percentile", "duration_percentile"]]
    picks = wt.evaluation.top_picks(scores, rows.watch_time, user=rows.user_id, duration=duration)
    print_table(picks.round(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", choices=SIDE_TABLES)
    parser.add_argument("--lists", action="store_true", help="Join KuaiRand's user histories as sequences.")
    parser.add_argument("--targets", action="store_true", help="Also predict KuaiRand's targets.")
    parser.add_argument("--peers", default="LightGBM,CatBoost", help="Of LightGBM, CatBoost and own.")
    parser.add_argument("--methods", action="store_true", help="Compare the thirteen methods instead.")
    arguments = parser.parse_args()
    log = read_public_log(arguments.log, lists=arguments.lists, targets=arguments.targets)
    if arguments.methods:
        print_table(formatting.format_comparison_table(wt.compare(log).results))
        return
    models, histories = train_predictors(log, filter(None, arguments.peers.split(",")))
    rows = pd.read_parquet(find_data_directory(arguments.log) / "test.parquet")
    rows = rows.sort_values("date", kind="stable") if "date" in rows else rows

    def predict_rows(plays):
        columns = wt.data.read_log(plays, like=log, valid=False).arrays("train")[0]
        return {name: pd.DataFrame(model(columns)) for name, model in models.items()}

    truth = rows.assign(watch_time=rows[log.columns.watch_time] / 1000)
    print_comparison("Trained once", static_predictions := predict_rows(rows), truth, rows.user_id)
    print_top_picks(static_predictions["Ranker"], truth, rows[log.columns.duration] / 1000)
    if "date" in rows and not arguments.targets:
        days = []
        for _, day in rows.groupby("date"):
            days.append(predict_rows(day))
            for history in histories:
                history.update(wt.data.read_log(day, like=log))
        daily = {name: pd.concat([day[name] for day in days]) for name in models}
        print_comparison(
            "Updated daily",
            daily | {"Ranker, not updated": static_predictions["Ranker"]},
            truth,
            rows.user_id * 10**8 + np.int64(rows.date),
        )


if __name__ == "__main__":
    main()
