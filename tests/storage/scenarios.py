"""What a team does with the directories of `deployment.py` after an upgrade.

Each scenario takes a copy of those directories and returns plain values. `make_stored.py` records what the release that
wrote the directories returns, and `test_deployment.py` requires the same of the current code. A scenario's
name is its key in `expected.json`, so it cannot be renamed.
"""

import json

import numpy as np
import pandas as pd
import tensorflow as tf

import tfwatchtime as wt
from tests.storage import deployment
from tests.storage.deployment import read_as_text, read_input, update_ranker

ROW_COUNT = 8
FEED_REQUEST = {
    "user_id": [4, 9, 999],
    "hour": [3.0, 20.0, 12.0],
    "surface": ["home", "search", "home"],
    "plan": ["free", "premium", "free"],
    "history": [[5, 6], [7, 0], [0, 0]],
    "history_lengths": [2, 1, 0],
    "history_weights": [[9.0, 1.0], [4.0, 0.0], [0.0, 0.0]],
    "history_times": [[1.7674e12, 1.7675e12], [1.7675e12, 0.0], [0.0, 0.0]],
    "exclude": [[8], [0], [0]],
    "exclude_lengths": [1, 0, 0],
}
MATCHER_REQUEST = {"query": ["sunny pets", ""], "regions": np.linspace(-1, 1, 16, dtype="float32").reshape(2, 2, 4)}


def convert_to_lists(columns):
    return {str(name): np.asarray(values).tolist() for name, values in columns.items()}


def predict_rows(directory, rows):
    """Returns the outputs of `Ranker.predict` and of the export, for the first rows."""
    rows = rows.head(ROW_COUNT)
    output_path = directory.parent / "predictions.parquet"
    _, output_names = wt.models.predict_file(directory, rows, output_path)
    return {
        "loaded": convert_to_lists(wt.models.Ranker.load(directory).predict(rows)),
        "exported": convert_to_lists(pd.read_parquet(output_path)[output_names]),
    }


def predict_with_ranker(root):
    return predict_rows(root / "ranker", read_input(root, "day6"))


def predict_with_rejected_ranker(root):
    return predict_rows(root / "ranker" / "rejected", read_input(root, "day6"))


def update_ranker_with_overlapping_logs(root):
    """Day 4 is already in the history, so only day 5 may count."""
    version = update_ranker(root / "ranker", [read_input(root, "day4"), read_input(root, "day5")])
    description = wt.models.inspect(version)
    return {
        "version": version.name,
        "keep_versions": description["keep_versions"],
        "seen_row_count": description["sources"][0]["left_out"],
        "predictions": predict_rows(version, read_input(root, "day6")),
    }


def delete_another_user(root):
    rows = read_input(root, "day6").head(ROW_COUNT)
    ranker = wt.models.Ranker.load(root / "ranker").forget(users=[rows.user_id.iloc[0]])
    return convert_to_lists(ranker.predict(rows))


def rank_bare_candidates(root):
    """Needs the stored column values of users and videos, and the videos that have no play."""
    candidates = pd.DataFrame({"user_id": [3, 3, 3, 4, 4, 4], "video_id": [5, 6, 7] * 2, "rank": [1, 2, 3] * 2})
    wt.models.predict_file(root / "ranker", candidates, root / "lists.parquet", top=3, new_share=0.3)
    return convert_to_lists(pd.read_parquet(root / "lists.parquet")[["user_id", "video_id", "seconds", "feed_score"]])


def compute_blend_trade_offs(root):
    """Needs the stored sample of predictions."""
    return convert_to_lists(wt.models.Ranker.load(root / "ranker").blend_trade_offs().select_dtypes("number"))


def inspect_versions(root):
    paths = ["ranker/1", "ranker/2", "ranker/3", "ranker/4", "ranker/5", "ranker/rejected", "feed", "matcher"]
    descriptions = {path: json.loads(json.dumps(wt.models.inspect(root / path))) for path in paths}
    for description in descriptions.values():
        del description["path"]
    return descriptions


def request_feed(root):
    return convert_to_lists(wt.serving.Exported(root / "feed")(FEED_REQUEST))


def republish_feed_after_update(root):
    update_ranker(root / "ranker", read_input(root, "day5"))
    version = wt.candidates.republish(root / "feed", ranker=wt.models.Ranker.load(root / "ranker"))
    return {"version": version.name, "response": request_feed(root)}


def evaluate_feed(root):
    """The feed's Ranker has seen day 4, so only day 6 may be scored."""
    plays = [read_input(root, "day4"), read_input(root, "day6")]
    result = wt.candidates.evaluate_feed(root / "feed", plays, history=read_input(root, "train")[:40])
    return convert_to_lists(result.metrics)


def request_matcher(root):
    return convert_to_lists(wt.serving.Exported(root / "matcher")(MATCHER_REQUEST))


def predict_with_stored_recent_plays(root):
    """Rows without watch times get their lists from the stored plays alone."""
    return predict_rows(root / "recent_ranker", read_as_text(root, "day4").drop(columns="watch_time"))


def update_recent_ranker(root):
    """The file needs the stored decimal mark, time format and encoding."""
    deployment.write_european_csv(read_as_text(root, "day4"), root / "day4.csv")
    version = update_ranker(root / "recent_ranker", root / "day4.csv")
    return predict_rows(version, read_as_text(root, "day5").drop(columns="watch_time"))


def update_backbone_ranker(root):
    version = update_ranker(root / "backbone_ranker", read_input(root, "day4"))
    return predict_rows(version, read_input(root, "day5"))


def update_example(root):
    """The rows come from another simulation than the example's, so the gate is overridden."""
    plays = read_input(root, "day6").merge(read_input(root, "videos")[["video_id", "category"]])
    plays["time_ms"] += 5 * deployment.DAY_MS
    predictions_before = predict_rows(root / "example", plays)
    version = update_ranker(root / "example", plays, force=True)
    return {"before": predictions_before, "after": predict_rows(version, plays)}


def request_own_model(root):
    features = deployment.extract_features(read_input(root, "day6").head(ROW_COUNT))
    return convert_to_lists(wt.serving.Exported(root / "own_model")(features))


def export_own_model_again(root):
    stored_score = wt.models.inspect(root / "own_model")["score"]
    version = deployment.export_custom_model(root, tf.keras.models.load_model(root / "own_model.keras"))
    return {"stored_score": stored_score, "version": version.name, "response": request_own_model(root)}


#: By the Keras mode that wrote their directories, the scenarios that run in either mode.
PORTABLE_SCENARIOS = {
    "keras3": [
        predict_with_ranker,
        predict_with_rejected_ranker,
        update_ranker_with_overlapping_logs,
        delete_another_user,
        rank_bare_candidates,
        compute_blend_trade_offs,
        inspect_versions,
        request_feed,
        republish_feed_after_update,
        evaluate_feed,
        request_matcher,
        update_example,
        request_own_model,
    ],
    "keras2": [predict_with_stored_recent_plays, update_recent_ranker, request_own_model],
}
#: The scenarios that run only in the Keras mode that wrote their directories.
SAME_MODE_SCENARIOS = [update_backbone_ranker, export_own_model_again]
