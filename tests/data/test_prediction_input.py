"""Reading the rows to predict for. DuckDB scans a large frame in parallel, which must not change its order."""

import numpy as np

from tests.data.support import LARGE_FRAME, ROW_NUMBERS
from tfwatchtime.data.prediction_input import PredictionInput
from tfwatchtime.data.schema import FeatureKind, FeatureSpec, InputSchema


def test_features_stay_aligned_with_raw_rows_in_a_large_frame():
    schema = InputSchema(None, features=(FeatureSpec("user", FeatureKind.TEXT), FeatureSpec("age", FeatureKind.NUMBER)))
    raw_batches, features = zip(*PredictionInput(LARGE_FRAME, schema, None).iter_rows_with_features(), strict=True)
    assert np.array_equal(np.concatenate([batch["user"].to_numpy() for batch in raw_batches]), LARGE_FRAME.user)
    assert np.array_equal(np.concatenate([batch["user"] for batch in features]), LARGE_FRAME.user)
    assert np.array_equal(np.concatenate([batch["age"] for batch in features]), ROW_NUMBERS)
