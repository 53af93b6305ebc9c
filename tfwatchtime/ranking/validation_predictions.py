"""A newly trained model's predictions for its validation rows, made before those rows joined its history."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.log import Log
from tfwatchtime.data.recent_requests import get_request_times
from tfwatchtime.evaluation import evaluate
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.predictor import predict_outputs

#: A check samples its rows if there are more than this.
MAX_CHECKED_ROWS = 200_000


@dataclasses.dataclass(frozen=True)
class ValidationPredictions:
    """A sample of a log's validation `rows`, in file order, and the model's `outputs` for them."""

    log: Log
    rows: PlayBatch
    outputs: pd.DataFrame

    @classmethod
    def from_encoded_log(cls, model: RankerModel, encoded_log: EncodedLog) -> ValidationPredictions:
        """Predicts the validation rows, as the replay encoded them."""
        rows = encoded_log.log.select_splits("valid").sample_rows(MAX_CHECKED_ROWS, by_user=True).read_rows()
        outputs = predict_outputs(model, encoded_log.gather_validation_inputs(rows), is_encoded=True)
        return cls(encoded_log.log, rows, outputs)

    def compute_metrics(self) -> dict[str, dict[str, float]]:
        """Returns the metrics of the "model" and of a "constant" prediction.

        The constant is the training rows' median for MAE, and their mean for the other metrics.
        """
        targets = self.log.extract_targets(self.rows)
        mean, median = self.log.mean_and_median()
        constant = {"seconds": mean, "median_seconds": median, **{f"p_{name}": 0.5 for name in targets}}
        user = self.rows.features.get(self.log.schema.user or "")
        predictions = {"model": self.outputs, "constant": pd.DataFrame(constant, self.outputs.index)}
        period = get_request_times(self.rows, self.log.schema)
        return {
            name: compute_metrics_by_name(outputs, self.rows.watch_time, user, targets, period)
            for name, outputs in predictions.items()
        }


def compute_metrics_by_name(
    outputs: pd.DataFrame,
    watch_time: np.ndarray,
    user: np.ndarray | None = None,
    targets: Mapping[str, np.ndarray] | None = None,
    period: np.ndarray | None = None,
) -> dict[str, float]:
    """Returns the result of `evaluate` as a dict from each metric's name to its value."""
    metrics = evaluate(outputs, watch_time, user=user, targets=targets, period=period)
    return dict(zip(metrics.metric, metrics.value, strict=True))
