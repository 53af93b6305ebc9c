"""Compares the accuracy of two exports of any model, on the user's `validation_data`."""

from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd
import tensorflow as tf

from tfwatchtime._keras.labelled_batches import LabelledBatch
from tfwatchtime._utils.errors import InputError
from tfwatchtime.evaluation.scored_rows import add_default_score, is_head_output, is_metric_output
from tfwatchtime.layers.blend import Blend
from tfwatchtime.ranking.validation_predictions import MAX_CHECKED_ROWS
from tfwatchtime.serving import Exported
from tfwatchtime.storage.training_metadata import deserialize_blend
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.validation.checks import accuracy
from tfwatchtime.validation.result import CheckResult, build_comparability_failure

#: The ratio between the predicted and the true total that indicates another unit.
_UNIT_MISMATCH_FACTOR = 30


def check_export_accuracy(
    candidate: Exported,
    serving_version: VersionDirectory,
    batches: Iterable[LabelledBatch],
    *,
    user_feature: str | None,
    candidate_blend: Blend | None,
) -> list[CheckResult]:
    """Runs both exports on `batches` as TF Serving would, and compares their accuracy.

    Raises:
        InputError: if `batches` has no valid watch time, or lacks `user_feature`.
    """
    serving, serving_name = Exported(serving_version.path), str(serving_version.path)
    serving_blend = _read_version_blend(serving_version)
    results = accuracy.check_blend_change(candidate_blend, serving_blend, serving_name)
    labels, candidate_outputs, serving_outputs = _predict_labeled_rows(candidate, serving, batches, user_feature)
    mismatch = _describe_mismatch(labels, candidate_outputs, serving_outputs, serving_name)
    if mismatch:
        return [*results, build_comparability_failure(serving_name, mismatch)]
    ground_truth = accuracy.GroundTruth(
        watch_time=labels.watch_time.to_numpy(),
        targets={name.removeprefix("p_"): labels[name].to_numpy() for name in labels if name.startswith("p_")},
        user=labels.user.to_numpy() if user_feature else None,
    )
    return results + accuracy.check_paired_accuracy(
        add_default_score(candidate_outputs),
        add_default_score(serving_outputs),
        ground_truth,
        objectives=accuracy.select_score_objectives(candidate_blend, serving_blend),
        baseline_name=serving_name,
        plays_description="validation plays",
    )


def _predict_labeled_rows(
    candidate: Exported, serving: Exported, batches: Iterable[LabelledBatch], user_feature: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Returns the labels, the candidate's outputs and the serving outputs, for the rows with a valid watch time."""
    label_frames, candidate_frames, serving_frames = [], [], []
    row_count = 0
    for batch in batches:
        labels = _build_label_frame(batch, user_feature)
        label_frames.append(labels)
        candidate_frames.append(_build_output_frame(candidate(batch.features), len(labels), batch.watch_time_key))
        serving_frames.append(_build_output_frame(serving(batch.features), len(labels), batch.watch_time_key))
        row_count += len(labels)
        if row_count >= MAX_CHECKED_ROWS:
            break
    if not any((labels.watch_time >= 0).any() for labels in label_frames):
        raise InputError(
            "validation_data has no row with a valid watch time. Pass some rows with a label of 0 seconds or more and "
            "a weight above 0."
        )
    labels = pd.concat(label_frames, ignore_index=True)
    valid_indices = labels.index[labels.watch_time >= 0]
    # `reindex`, unlike a mask, also accepts the empty frame of a model that has no per-play output.
    candidate_outputs = pd.concat(candidate_frames, ignore_index=True).reindex(valid_indices)
    serving_outputs = pd.concat(serving_frames, ignore_index=True).reindex(valid_indices)
    return labels.loc[valid_indices], candidate_outputs, serving_outputs


def _describe_mismatch(
    labels: pd.DataFrame, candidate_outputs: pd.DataFrame, serving_outputs: pd.DataFrame, serving_name: str
) -> str | None:
    """Returns why the outputs cannot be compared on these labels, or None if they can."""
    shared_names = candidate_outputs.columns.intersection(serving_outputs.columns)
    if not any(is_metric_output(name) for name in shared_names):
        return f"the new model and {serving_name} have no watch-time output in common, such as seconds."
    if "seconds" in serving_outputs:
        ratio = serving_outputs.seconds.sum() / max(labels.watch_time.sum(), 1e-9)
        if not 1 / _UNIT_MISMATCH_FACTOR < ratio < _UNIT_MISMATCH_FACTOR:
            return (
                f"{serving_name} predicts {ratio:.3g} times the labels' total (expected about 1). The labels must be "
                "in seconds."
            )
    targets = [name.removeprefix("p_") for name in labels if name.startswith("p_")]
    target_outputs = [name for name in candidate_outputs if not is_head_output(name)]
    unmatched_targets = [name for name in targets if {name, f"p_{name}"}.isdisjoint(candidate_outputs.columns)]
    unlabeled_outputs = [name for name in target_outputs if name.removeprefix("p_") not in targets]
    if unmatched_targets and unlabeled_outputs:
        return (
            f"the label {unmatched_targets[0]!r} matches no output, and the output {unlabeled_outputs[0]!r} has no "
            "label. Name each target's label like its output."
        )
    return None


def _build_label_frame(batch: LabelledBatch, user_feature: str | None) -> pd.DataFrame:
    """Returns one row per play: `watch_time`, each target as `p_<name>`, and `user`. A label of weight 0 is NaN."""
    shape = np.shape(batch.watch_time)

    def flatten_to_plays(values: npt.ArrayLike) -> np.ndarray:
        values_by_list = np.reshape(values, [shape[0], -1])
        list_length = int(np.prod(shape[1:]))
        return np.broadcast_to(values_by_list, [shape[0], list_length]).ravel()

    def mask_unweighted_labels(name: str) -> np.ndarray:
        weights = flatten_to_plays(batch.weights.get(name, np.ones(shape)))
        return np.where(weights > 0, flatten_to_plays(batch.labels[name]), np.nan)

    columns = {"watch_time": mask_unweighted_labels(batch.watch_time_key)}
    for name, values in batch.labels.items():
        if name != batch.watch_time_key and _is_binary_target(values, shape):
            labels = mask_unweighted_labels(name)
            columns[f"p_{name.removeprefix('p_')}"] = np.where(labels < 0, np.nan, labels)
    if user_feature:
        if user_feature not in batch.features:
            raise InputError(
                f"validation_data has no feature {user_feature!r}. Set user= to the feature that holds the user's id."
            )
        columns["user"] = flatten_to_plays(batch.features[user_feature])
    return pd.DataFrame(columns)


def _is_binary_target(values: object, shape: tuple[int, ...]) -> bool:
    """Returns whether `values` holds one label of 0 or 1 per play, with -1 or NaN for a missing label."""
    if isinstance(values, tf.RaggedTensor | tf.SparseTensor):
        return False
    array = np.asarray(values)
    if array.size != np.prod(shape) or array.dtype.kind not in "bif":
        return False
    return bool(np.isin(np.nan_to_num(array), (-1, 0, 1)).all())


def _build_output_frame(outputs: Mapping[str, np.ndarray], row_count: int, watch_time_key: str) -> pd.DataFrame:
    """Returns the outputs with one float per play. Of several heads, the one named `watch_time_key` is unprefixed."""
    columns = {}
    for name, values in outputs.items():
        if values.size == row_count and values.dtype.kind == "f":
            columns[name.removeprefix(f"{watch_time_key}_")] = values.ravel()
    return pd.DataFrame(columns)


def _read_version_blend(version: VersionDirectory) -> Blend | None:
    manifest = version.read_ranker_manifest() or version.read_provenance()
    return deserialize_blend(manifest.blend) if manifest else None
