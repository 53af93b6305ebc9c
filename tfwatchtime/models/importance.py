"""The permutation importance of a Ranker's features and side tables."""

import pandas as pd

from tfwatchtime import evaluation
from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.data.batch import Features, PlayBatch
from tfwatchtime.data.recent_requests import get_request_times
from tfwatchtime.features.feature_inputs import format_join_override_name
from tfwatchtime.ranking.model import RankerModel
from tfwatchtime.ranking.predictor import predict_outputs


def compute_feature_importance(model: RankerModel, rows: PlayBatch, progress: ProgressCallback) -> pd.DataFrame:
    """Returns the permutation importance of each input and each side table.

    An id and its side tables are permuted separately, so the id's importance is that of its history and embedding.
    """
    schema = model.encoder.schema
    features = rows.features | {
        format_join_override_name(side_index): rows.features[side.key] for side_index, side in enumerate(schema.sides)
    }
    columns: dict[str, str | list[str]] = {feature.name: feature.name for feature in schema.inputs}
    if schema.recent:
        columns["recent plays"] = [feature.name for feature in schema.recent_inputs]
    for side_index, side in enumerate(schema.sides):
        column_names = [feature.name for feature in side.features] or [str(schema.duration)]
        displayed_names = column_names if len(column_names) <= 2 else [*column_names[:2], "..."]
        columns[f"side table {side_index + 1}, on {side.key} ({', '.join(displayed_names)})"] = (
            format_join_override_name(side_index)
        )

    def predict(permuted_features: Features) -> pd.DataFrame:
        return predict_outputs(model, [permuted_features])

    user = features.get(schema.user or "")
    period = get_request_times(rows, schema)
    return evaluation.importance(
        predict, features, rows.watch_time, user=user, period=period, columns=columns, progress=progress
    )
