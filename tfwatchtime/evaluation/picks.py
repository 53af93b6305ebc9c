"""Describes the row that each score ranks first for each user, and whether the score favours long videos."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime.metrics.exact import encode_group_ids

RANDOM_RANKING = "nothing"
_RANKING_OUTPUT_NAMES = (
    "seconds",
    "median_seconds",
    "typical_seconds",
    "percentile",
    "duration_percentile",
    "relative_seconds",
    "score",
)
#: With fewer rows, a user's top pick depends little on the score.
MIN_ROWS_PER_USER = 5
_COLUMNS = ["ranked_by", "measure", "value", "low", "high", "users"]


def top_picks(
    predictions: Any,
    watch_time: ArrayLike,
    *,
    user: ArrayLike,
    duration: ArrayLike | None = None,
    targets: Mapping[str, ArrayLike] | None = None,
    min_rows: int = MIN_ROWS_PER_USER,
) -> pd.DataFrame:
    """Shows what each output would rank first: the mean duration, watch time and targets of users' top picks.

    A top pick is the row with the highest value among one user's rows. Tied rows are averaged.

    Args:
        predictions: a dict or DataFrame of `[N]` outputs, named as `decoded` names them.
        watch_time, user, duration: `[N]` values, as in `evaluate`. Unknown durations are excluded from the mean.
        targets: by name, `[N]` values of 0 and 1.
        min_rows: users with fewer rows are excluded.

    Returns:
        A table of `ranked_by`, `measure` ("duration", "watch_time" or a target), `value`, `low`, `high` (its 95%
        interval over users) and `users`. Ranking by "nothing" is a random pick. The table is empty if no user has
        enough rows.

    Raises:
        InputError: if the sizes differ.

    >>> picks = top_picks({"seconds": [1, 2, 2, 1]}, [10, 20, 60, 30], user=[7, 7, 8, 8], min_rows=2)
    >>> picks[["ranked_by", "value"]].to_numpy().tolist()
    [['nothing', 30.0], ['seconds', 40.0]]
    """
    probability_names = [f"p_{target}" for target in targets or ()]
    scores = {name: predictions[name] for name in (*_RANKING_OUTPUT_NAMES, *probability_names) if name in predictions}
    return compute_top_picks(scores, watch_time, user=user, duration=duration, targets=targets, min_rows=min_rows)


def compute_top_picks(
    scores: Mapping[Any, ArrayLike],
    watch_time: ArrayLike,
    *,
    user: ArrayLike,
    duration: ArrayLike | None,
    targets: Mapping[str, ArrayLike] | None,
    min_rows: int = MIN_ROWS_PER_USER,
) -> pd.DataFrame:
    """Returns the table of `top_picks`, for arbitrary `scores` by name."""
    truth = np.asarray(watch_time, float)
    user_codes = encode_group_ids(user)
    measures = {}
    if duration is not None:
        has_duration = np.isfinite(np.asarray(duration, float)) & np.greater(duration, 0)
        if has_duration.any():
            measures["duration"] = np.where(has_duration, duration, np.nan)
    measures["watch_time"] = truth
    measures |= {name: np.asarray(labels, float) for name, labels in (targets or {}).items()}
    rankings = {RANDOM_RANKING: np.zeros(len(truth))}
    rankings |= {name: np.asarray(score, float) for name, score in scores.items()}
    lengths = {len(values) for values in (user_codes, *measures.values(), *rankings.values())}
    if len(lengths) > 1:
        raise InputError(
            "The predictions, watch times, users, durations and targets need one value for each row; received the "
            f"lengths {sorted(lengths)}."
        )
    is_valid = np.isfinite(truth) & (truth >= 0)
    is_valid &= np.bincount(user_codes, is_valid)[user_codes] >= min_rows
    if not is_valid.any():
        return pd.DataFrame([], columns=_COLUMNS)

    rows = pd.DataFrame(measures)[is_valid]
    user_codes = user_codes[is_valid]
    records = []
    for name, score in rankings.items():
        is_top = score[is_valid] == pd.Series(score[is_valid]).groupby(user_codes).transform("max").to_numpy()
        for measure, user_means in rows[is_top].groupby(user_codes[is_top]).mean().items():
            mean = user_means.mean()
            margin = 1.96 * np.nan_to_num(user_means.sem())
            records.append((name, measure, mean, mean - margin, mean + margin, user_means.count()))
    return pd.DataFrame(records, columns=_COLUMNS)


def summarize_top_picks(picks: pd.DataFrame) -> list[str]:
    """Returns sentences on which score gives the most watch time, and whether it favours long videos."""
    if picks.empty or not picks.ranked_by.isin(_RANKING_OUTPUT_NAMES).any():
        return []
    means = picks.pivot(index="ranked_by", columns="measure", values="value")
    score_names = [name for name in means.index if name in _RANKING_OUTPUT_NAMES]
    watch_times = means.watch_time[score_names]

    def describe_pick(name: str) -> str:
        length = f", on videos of {means.duration[name]:.0f} s" if "duration" in means else ""
        return f"{means.watch_time[name]:.1f} s watched{length}"

    best_name = watch_times.idxmax()
    sentences = [
        f"Ranking by {best_name} gives the most watch time: a user's top pick gets {describe_pick(best_name)}. "
        f"A random pick gets {describe_pick(RANDOM_RANKING)}."
    ]
    if "duration" not in means:
        return sentences
    upper_bounds = picks.pivot(index="ranked_by", columns="measure", values="high")
    max_unbiased_duration = max(upper_bounds.duration[RANDOM_RANKING], 1.1 * means.duration[RANDOM_RANKING])
    unbiased_watch_times = watch_times[means.duration[score_names] <= max_unbiased_duration]
    if best_name in unbiased_watch_times:
        sentences.append("It does not favour long videos.")
    elif len(unbiased_watch_times):
        name = unbiased_watch_times.idxmax()
        sentences.append(f"It favours long videos. The best score that does not is {name}: {describe_pick(name)}.")
    else:
        sentences.append("Every score favours long videos.")
    return sentences
