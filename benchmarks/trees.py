"""LightGBM and CatBoost on an encoder's own features: the replayed history, side tables and sequences."""

import catboost
import lightgbm
import numpy as np
from scipy.stats import rankdata

#: By the output that each is best at.
OBJECTIVES = {
    "LightGBM": {"seconds": "tweedie", "median_seconds": "l1", "percentile": "l2"},
    "CatBoost": {"seconds": "RMSE", "median_seconds": "MAE", "percentile": "RMSE"},
}


def build_feature_matrix(encoder, columns):
    """Returns the duration, the floats, then the categories: of raw columns, or of a batch of `encoder.dataset`."""
    rows = encoder.get_feature_store().encode_rows(columns)
    return np.column_stack([rows["duration"], rows["float32"], rows["int32"] + 1]).astype("float32")


def build_examples(encoder, log, split):
    """Returns a feature matrix, and the labels by name."""
    rows, labels = [], []
    for columns, batch_labels, *_ in encoder.dataset(log, split, batch_size=encoder.get_feature_store().max_batch_size):
        rows.append(build_feature_matrix(encoder, columns))
        labels.append(batch_labels if isinstance(batch_labels, dict) else {"watch_time": batch_labels})
    return np.concatenate(rows), {name: np.concatenate([values[name] for values in labels]) for name in labels[0]}


def fit_booster(library, objective, train, valid, category_count):
    """Returns a `predict` function. The tree count and LightGBM's leaf count are chosen on the validation rows."""
    if library == "CatBoost":
        model = catboost.CatBoostRegressor(
            1500, 0.06, loss_function=objective, rsm=0.2, border_count=64, verbose=0, allow_writing_files=False
        )
        return model.fit(*train, eval_set=valid, early_stopping_rounds=40).predict
    width = train[0].shape[1]
    rows = lightgbm.Dataset(*train, categorical_feature=list(range(width - category_count, width)))
    settings = {"objective": objective, "learning_rate": 0.04, "min_data_in_leaf": 100, "feature_fraction": 0.4}
    settings |= {"lambda_l2": 10, "verbose": -1, "early_stopping_round": 40}
    valid_sets = [rows.create_valid(*valid)]
    boosters = [lightgbm.train({**settings, "num_leaves": leaves}, rows, 2000, valid_sets) for leaves in (15, 63)]
    return min(boosters, key=lambda model: min(model.best_score["valid_0"].values())).predict


def fit_models(library, encoder, log, outputs):
    """Returns a `predict` function for each output. `percentile` is trained on ranks, and targets with logloss."""
    (matrix, labels), (valid_matrix, valid_labels) = (
        build_examples(encoder, log, split) for split in ("train", "valid")
    )
    watch_times, predictors = labels["watch_time"], {}
    ranks, order = rankdata(watch_times) / len(watch_times), np.argsort(watch_times)
    category_count = encoder.get_feature_store().encode_rows(log.arrays("valid")[0])["int32"].shape[1]
    for name in outputs:
        train_labels, valid_targets = (values.get(name, values["watch_time"]) for values in (labels, valid_labels))
        if name == "percentile":
            train_labels, valid_targets = ranks, np.interp(valid_targets, watch_times[order], ranks[order])
        objective = OBJECTIVES[library].get(name, "binary")
        predictors[name] = fit_booster(
            library, objective, (matrix, train_labels), (valid_matrix, valid_targets), category_count
        )
    return predictors
