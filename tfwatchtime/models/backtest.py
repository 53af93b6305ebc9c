"""Backtesting: what a Ranker would have predicted if it had been updated at regular intervals."""

from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.intervals import DAY, parse_interval_seconds
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.time_windows import compute_time_resolution
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.predictor import predict_for_evaluation

PERIOD_COLUMN = "period"


def run_backtest(
    model: RankerModel,
    output_options: dict[str, Any],
    plays: InteractionQuery,
    positions: np.ndarray,
    update_every: str,
    progress: ProgressCallback,
) -> pd.DataFrame:
    """Predicts each period of `plays`, and then adds it to a copy of the model's history.

    Returns:
        The outputs for the plays at `positions`, in file order, with each play's period index in `PERIOD_COLUMN`.
    """
    period_seconds = parse_interval_seconds(update_every, "update_every")
    if not plays.has_dates or period_seconds < 0.9 * min(compute_time_resolution(plays), DAY):
        raise InputError(
            Option("update_every", update_every),
            " needs dates of the plays that are at least that precise. Use a log with such times, or choose a longer "
            "period.",
        )  # fmt: skip
    model = model.copy()
    feature_store = model.encoder.get_feature_store()
    feature_store.validate_time_gap(plays)
    predictions = []
    windows = feature_store.replay_windows(plays, period_seconds, should_record_plays=False)
    periods = iterate_with_progress(windows, len(plays), "Predicting and updating", progress)
    for period_index, period in enumerate(periods):
        for batch in period.iter_local_batches():
            rows = batch[np.isin(batch.position, positions)]
            if len(rows):
                outputs = predict_for_evaluation(model, rows.features, **output_options)
                predictions.append(outputs.assign(**{PERIOD_COLUMN: period_index}).set_axis(rows.position))
    return pd.concat(predictions).sort_index().reset_index(drop=True)
