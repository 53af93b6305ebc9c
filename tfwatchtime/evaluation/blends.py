"""Measures how each weight of a blend changes the row that ranks first for each user."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation.picks import RANDOM_RANKING, compute_top_picks
from tfwatchtime.evaluation.scored_rows import ScoredRows
from tfwatchtime.layers.blend import DEFAULT_LENGTH_WEIGHT, RELATIVE_SECONDS

LENGTH_WEIGHT_TERM = "length_weight"
_LENGTH_WEIGHTS = (0.0, DEFAULT_LENGTH_WEIGHT, 0.25, 0.5, 0.75, 1.0)
#: A target's term is scaled to these multiples of the standard deviation of the seconds.
_STD_MULTIPLIERS = (0, 0.25, 0.5, 1, 2, 4, 8)


def blend_trade_offs(
    predictions: Any,
    watch_time: ArrayLike,
    *,
    user: ArrayLike,
    duration: ArrayLike | None = None,
    targets: Mapping[str, ArrayLike] | None = None,
) -> pd.DataFrame:
    """Shows how users' top picks change with the weight in the blend `seconds + weight * p_<target>`.

    For each target, it tries weights from 0 up to one at which the target dominates the score.

    Args:
        predictions: a dict or DataFrame of `[N]` outputs. With `relative_seconds`, it tries `length_weight` too.
        watch_time, user, duration, targets: as in `top_picks`. Use validation rows.

    Returns:
        The table of `top_picks`, with the `term` and its `weight` instead of `ranked_by`.

    Raises:
        InputError: if there are no `seconds`, or the sizes differ.

    >>> outputs = {"seconds": [30.0, 10.0] * 3, "p_like": [0.1, 0.5] * 3}
    >>> table = blend_trade_offs(outputs, [20, 5] * 3, user=[1] * 6, targets={"like": [0, 1] * 3})
    >>> table.pivot(index="weight", columns="measure", values="value").loc[[0, 100]].to_numpy().tolist()
    [[0.0, 20.0], [1.0, 5.0]]
    """
    targets = None if targets is None else dict(targets)
    outputs = ScoredRows.from_predictions(predictions, np.zeros(np.shape(watch_time)), targets=targets).outputs
    if "seconds" not in outputs:
        raise InputError("Trying blend weights needs the output seconds, which these predictions lack.")
    seconds = outputs["seconds"]
    scores: dict[tuple[str, float], np.ndarray] = {}
    if RELATIVE_SECONDS in outputs:
        for weight in _LENGTH_WEIGHTS:
            scores[LENGTH_WEIGHT_TERM, weight] = outputs[RELATIVE_SECONDS] ** (1 - weight) * seconds**weight
    for target in targets or ():
        name = f"p_{target}"
        if name in outputs and outputs[name].std() > 0:
            for multiplier in _STD_MULTIPLIERS:
                weight = float(f"{multiplier * seconds.std() / outputs[name].std():.1g}")  # One significant digit.
                scores[name, weight] = seconds + weight * outputs[name]
    picks = compute_top_picks(scores, watch_time, user=user, duration=duration, targets=targets)
    picks = picks[picks.ranked_by != RANDOM_RANKING]
    terms = pd.DataFrame(picks.ranked_by.tolist(), picks.index, ["term", "weight"])
    return terms.join(picks.drop(columns="ranked_by")).reset_index(drop=True)
