"""The permutation importance of each of a model's inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.names import to_name_list
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress, log_progress
from tfwatchtime.evaluation.bootstrap import paired_intervals

_MAX_SAMPLE_ROWS = 100_000
#: The model name of the predictions on unshuffled features.
_UNSHUFFLED = ""


def importance(
    predict: Callable[[dict[str, np.ndarray]], Any],
    features: Any,
    watch_time: ArrayLike,
    *,
    user: ArrayLike | None = None,
    period: ArrayLike | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    progress: ProgressCallback = log_progress,
) -> pd.DataFrame:
    """Measures how much worse each metric gets when one input is shuffled across the rows, on up to 100,000 rows.

    Args:
        predict: takes a dict of the features, and returns predictions as `evaluate` takes them. For example, pass
            `wt.decoded(model)` or `wt.serving.Exported(path)`.
        features: a dict or DataFrame of `[N, ...]` inputs.
        watch_time, user, period: `[N]` values, as in `evaluate`.
        columns: a dict from a name to show in the result to the feature to shuffle, or to a list of features to shuffle
            together. By default, each feature on its own.
        progress: a function that is called with each progress message, such as `print`.

    Returns:
        A table of `feature`, `metric`, `value` (how much worse the metric gets), and `low` and `high` (its 95%
        interval). The most useful feature is first.

    Raises:
        InputError: if the sizes differ.
    """
    row_count = np.size(watch_time)
    for name in features:
        if len(features[name]) != row_count:
            raise InputError(
                f"Each feature needs a row for each of the {row_count} watch times; {name!r} has {len(features[name])}."
            )
    rng = np.random.default_rng(0)
    sample_indices = np.sort(rng.permutation(row_count)[:_MAX_SAMPLE_ROWS])
    features = {name: np.asarray(features[name])[sample_indices] for name in features}
    columns = columns or {name: name for name in features}
    permutation = rng.permutation(len(sample_indices))
    predictions = {_UNSHUFFLED: predict(features)}
    for label in iterate_with_progress(columns, len(columns), "Shuffling each input", progress, lambda _: 1):
        shuffled_features = {name: features[name][permutation] for name in to_name_list(columns[label])}
        predictions[label] = predict(features | shuffled_features)
    intervals = paired_intervals(
        predictions,
        np.asarray(watch_time)[sample_indices],
        user=None if user is None else np.asarray(user)[sample_indices],
        period=None if period is None else np.asarray(period)[sample_indices],
        against=[_UNSHUFFLED],
        resamples=200,
    )
    gaps = intervals[(intervals.model != _UNSHUFFLED) & intervals.metric.isin(["xauc", "xgauc", "mae"])]
    losses = gaps.assign(feature=gaps.model, value=-gaps.gap, low=-gaps.gap_high, high=-gaps.gap_low)
    xauc_losses = losses[losses.metric == "xauc"].set_index("feature").value
    losses = losses.sort_values("feature", key=lambda names: -names.map(xauc_losses), kind="stable")
    return losses[["feature", "metric", "value", "low", "high"]].reset_index(drop=True)
