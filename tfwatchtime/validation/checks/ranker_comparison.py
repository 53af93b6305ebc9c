"""Compares the accuracy of two Rankers, from their prediction samples."""

import numpy as np
import pandas as pd

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime.evaluation.scored_rows import add_default_score
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.state import RankerState
from tfwatchtime.ranking.training_metadata import select_extra_output_options
from tfwatchtime.ranking.validation_predictions import compute_metrics_by_name
from tfwatchtime.validation.baseline import BaselineModel
from tfwatchtime.validation.checks import accuracy
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus, has_failure

#: With fewer shared plays, an unpaired comparison on each model's own sample is more informative.
_MIN_SHARED_PLAYS = 30
#: A sample stores logits as float16, so one model's outputs from two batches can differ by this relative amount.
_FLOAT16_RELATIVE_TOLERANCE = 0.005
_MAX_CHANGED_LABEL_FRACTION = 0.01


def check_shared_play_accuracy(
    candidate: RankerState,
    baseline: BaselineModel,
    candidate_sample: PredictionSample,
    baseline_sample: PredictionSample,
) -> list[CheckResult] | None:
    """Compares the models on the plays that are in both samples. Returns None if there are too few such plays.

    The baseline's labels are the ground truth, since a model trained on invalid labels would score well on those.
    """
    _, candidate_indices, baseline_indices = np.intersect1d(
        candidate_sample.play_hashes, baseline_sample.play_hashes, return_indices=True
    )
    min_play_count = max(min(_MIN_SHARED_PLAYS, len(candidate_sample)), 1)
    if len(candidate_indices) < min_play_count:
        return None
    candidate_sample, baseline_sample = candidate_sample[candidate_indices], baseline_sample[baseline_indices]
    user_keys = baseline_sample.arrays["user"]
    ground_truth = accuracy.GroundTruth(
        watch_time=baseline_sample.arrays["watch_time"],
        targets=baseline_sample.get_targets_by_name(baseline.state.model),
        user=None if (user_keys == MISSING_KEY).all() else user_keys,
    )
    results = accuracy.check_paired_accuracy(
        _decode_scored_outputs(candidate, candidate_sample),
        _decode_scored_outputs(baseline.state, baseline_sample),
        ground_truth,
        objectives=_select_ranker_objectives(candidate, baseline.state),
        baseline_name=baseline.name,
        plays_description="plays that both predicted before seeing their labels",
        relative_tolerance=_FLOAT16_RELATIVE_TOLERANCE,
    )
    if has_failure(results):
        results += _check_labels_unchanged(candidate, candidate_sample.arrays["watch_time"], ground_truth.watch_time)
    return results


def check_separate_play_accuracy(candidate: RankerState, baseline: BaselineModel) -> list[CheckResult] | None:
    """Compares the models on their own latest plays. Returns None if either has no stored predictions or metrics."""
    candidate_metrics, baseline_metrics = _compute_recent_metrics(candidate), _compute_recent_metrics(baseline.state)
    if "ratio" not in candidate_metrics or "ratio" not in baseline_metrics:
        return None
    return accuracy.check_unpaired_accuracy(
        candidate_metrics,
        baseline_metrics,
        objectives=_select_ranker_objectives(candidate, baseline.state),
        baseline_name=baseline.name,
    )


def _check_labels_unchanged(
    candidate: RankerState, candidate_labels: np.ndarray, baseline_labels: np.ndarray
) -> list[CheckResult]:
    """Fails if the two models' logs have different watch times for the same plays."""
    changed_fraction = 1 - np.isclose(candidate_labels, baseline_labels, atol=0.01).mean()
    if changed_fraction <= _MAX_CHANGED_LABEL_FRACTION:
        return []
    column = candidate.model.encoder.layout.columns.watch_time
    failure = CheckResult(
        check=CheckName.CHANGED_LABELS,
        status=CheckStatus.FAILED,
        subject=column,
        observed=changed_fraction,
        threshold=_MAX_CHANGED_LABEL_FRACTION,
        message=f"In the new model's log, {changed_fraction:.0%} of these plays have a different {column!r} than "
        "before. Check whether the way it is logged has changed.",
    )
    return [failure]


def _select_ranker_objectives(candidate: RankerState, baseline: RankerState) -> dict[str, float]:
    return accuracy.select_score_objectives(
        candidate.metadata.outputs.get("blend"), baseline.metadata.outputs.get("blend")
    )


def _decode_scored_outputs(state: RankerState, sample: PredictionSample) -> pd.DataFrame:
    output_options = select_extra_output_options(state.metadata.outputs)
    return add_default_score(sample.decode_outputs(state.model, **output_options))


def _compute_recent_metrics(state: RankerState) -> dict[str, float]:
    """Returns the metrics on the prediction sample or, if the model has none, its stored validation metrics."""
    sample = state.prediction_sample
    if not sample:
        return {**state.metadata.validation.get("model", {}), "rows": state.metadata.validation_rows}
    outputs = _decode_scored_outputs(state, sample)
    metrics = compute_metrics_by_name(outputs, sample.arrays["watch_time"])
    return {**metrics, "rows": len(sample), "mean": outputs.seconds.mean()}
