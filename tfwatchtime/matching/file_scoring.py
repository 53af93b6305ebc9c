"""Scores a file of (query, item) pairs with a Matcher."""

from tfwatchtime._utils.ids import to_id_array
from tfwatchtime.data import Spelling
from tfwatchtime.data.io.writing import write_table
from tfwatchtime.data.prediction_input import PredictionInput, append_predictions
from tfwatchtime.data.schema import FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.matching.matcher import Matcher
from tfwatchtime.matching.regions import Regions


def read_pairs_to_score(path: str, regions: Regions, spelling: Spelling | None = None) -> PredictionInput:
    """Opens a table with the columns query and item_id. Raises if an item is not in `regions`."""
    features = (FeatureSpec("query", FeatureKind.TEXT), FeatureSpec("item_id", FeatureKind.TEXT))
    pairs = PredictionInput(path, InputSchema(None, features=features), spelling)
    for batch in pairs.iter_feature_batches():
        regions.find_item_rows(to_id_array(batch["item_id"]))
    return pairs


def write_pair_scores(matcher: Matcher, pairs: PredictionInput, regions: Regions, output_path: str) -> int:
    """Writes `pairs` to `output_path` with the additional column score, and returns the row count."""
    tables = append_predictions(pairs, lambda rows: {"score": matcher.score(rows["query"], rows["item_id"], regions)})
    return write_table(tables, output_path)
