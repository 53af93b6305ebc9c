"""A model that the gate compares a candidate with."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfwatchtime.data.log import Log
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.state import RankerState


@dataclasses.dataclass(frozen=True)
class BaselineModel:
    """The candidate's parent, or the serving version.

    Attributes:
        name: how messages refer to the model.
        unseen_logs: the candidate's logs in this model's layout, without the rows that it has seen. No log is empty.
    """

    name: str
    state: RankerState
    unseen_logs: Sequence[Log]

    @classmethod
    def from_candidate_logs(cls, name: str, state: RankerState, logs: Sequence[Log]) -> BaselineModel:
        """Builds the baseline for a model other than the parent, which may have other side tables or targets."""
        feature_store = state.model.encoder.get_feature_store()
        unseen_logs = []
        for log in logs:
            if not feature_store.has_matching_schema(log):
                log = log.plays_as(feature_store.layout)
            unseen_log = feature_store.drop_seen_rows(log)
            if unseen_log.parts_in_history:
                unseen_logs.append(unseen_log)
        return cls(name, state, unseen_logs)

    def build_prediction_sample(self, play_hashes: np.ndarray) -> PredictionSample:
        """Returns the model's stored sample, extended by its predictions for the unseen plays in `play_hashes`."""
        sample = self.state.prediction_sample
        for log in self.unseen_logs:
            plays = log.select_splits(*log.parts_in_history).filter_by_hashes(play_hashes)
            sample += PredictionSample.from_unseen_plays(self.state.model, plays)
        return sample
