"""Predictions and their rows' labels, validated and aligned."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.padding import select_valid_rows
from tfwatchtime.metrics.exact import encode_group_ids
from tfwatchtime.table import DurationSummary, Table, plays

_STANDARD_OUTPUT_NAMES = ("seconds", "median_seconds", "typical_seconds", "percentile", "duration_percentile")
_QUANTILE_NAME_PATTERN = re.compile(r"p(\d+(?:_\d+)?)_seconds")


@dataclasses.dataclass(frozen=True)
class ScoredRows:
    """The rows with a valid watch time.

    Attributes:
        outputs: the predictions by output name.
        watch_time: seconds.
        user: codes from 0, or None.
        bucket: indices into `bucket_names`.
        bucket_names: each duration bucket's name.
        weights: the rows' weights, or None if all are 1.
        targets: by name, values of 0 and 1, and NaN where one is missing.
        period: codes for the states of the model that scored the rows, or None.
        valid_mask: true for these rows among all the input rows.
    """

    outputs: dict[str, np.ndarray]
    watch_time: np.ndarray
    user: np.ndarray | None
    bucket: np.ndarray
    bucket_names: list[str]
    weights: np.ndarray | None
    targets: dict[str, np.ndarray]
    period: np.ndarray | None
    valid_mask: np.ndarray

    @classmethod
    def from_predictions(
        cls,
        predictions: Any,
        watch_time: ArrayLike,
        duration: ArrayLike | None = None,
        user: ArrayLike | None = None,
        buckets: int | Table | ArrayLike = 10,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        targets: Mapping[str, ArrayLike] | None = None,
        period: ArrayLike | None = None,
    ) -> ScoredRows:
        """Validates the arguments of `evaluate`, and returns the rows that have a valid watch time."""
        valid_mask, weights = select_valid_rows(watch_time, mask, sample_weight)
        if not valid_mask.any():
            raise InputError("There is no row with a valid watch time.")
        select_valid = functools.partial(_select_valid_values, valid_mask)

        targets = {} if targets is None else dict(targets)
        labels = {name: select_valid(name, values) for name, values in targets.items()}
        for name, values in labels.items():
            if not np.isin(values[~np.isnan(values)], (0, 1)).all():
                raise InputError(f"The target {name!r} has values other than 0 and 1.")
        named_outputs = _extract_named_outputs(predictions, labels)
        outputs = {name: select_valid(name, values) for name, values in named_outputs.items()}
        for name, values in outputs.items():
            if not np.isfinite(values).all():
                raise InputError(f"The predicted {name} is not finite in every row.")

        def encode_ids(name: str, ids: ArrayLike | None) -> np.ndarray | None:
            if ids is None:
                return None
            has_one_id_per_list = np.ndim(watch_time) > 1 and np.size(ids) == np.shape(watch_time)[0]
            if has_one_id_per_list:
                ids = np.repeat(np.asarray(ids), np.size(watch_time) // np.size(ids))
            return encode_group_ids(select_valid(name, ids, None))

        bucket = np.zeros(valid_mask.sum(), int)
        bucket_names = []
        if duration is not None:
            durations = select_valid("duration", duration, np.float32)
            edges = _resolve_bucket_edges(buckets, durations, weights)
            bucket = plays.bucketize_durations(durations, edges)
            bucket_names = plays.format_bucket_names(edges)
        return cls(
            outputs=outputs,
            watch_time=select_valid("watch_time", watch_time),
            user=encode_ids("user", user),
            bucket=bucket,
            bucket_names=bucket_names,
            weights=weights,
            targets=labels,
            period=encode_ids("period", period),
            valid_mask=valid_mask,
        )

    def align_column(self, name: str, values: ArrayLike) -> np.ndarray:
        """Returns `values`, which has an entry for each input row, as floats for the valid rows."""
        return _select_valid_values(self.valid_mask, name, values)

    def select_rows(self, row_mask: np.ndarray) -> ScoredRows:
        """Returns the rows where `row_mask` is true."""
        return dataclasses.replace(
            self,
            outputs={name: values[row_mask] for name, values in self.outputs.items()},
            watch_time=self.watch_time[row_mask],
            user=None if self.user is None else encode_group_ids(self.user[row_mask]),
            bucket=self.bucket[row_mask],
            weights=None if self.weights is None else self.weights[row_mask],
            targets={name: values[row_mask] for name, values in self.targets.items()},
            period=None if self.period is None else self.period[row_mask],
            valid_mask=row_mask,
        )

    def compute_user_period_codes(self) -> np.ndarray:
        """Returns a code from 0 for each row, which identifies its (user, period) pair."""
        assert self.user is not None
        return self.user if self.period is None else encode_group_ids(self.user * (self.period.max() + 1) + self.period)

    def apply_weights(self, values: np.ndarray | None = None) -> np.ndarray:
        """Returns `values` times the rows' weights, or the weights if `values` is None."""
        values = np.ones(len(self.watch_time)) if values is None else values
        return values if self.weights is None else values * self.weights

    def find_first_output(self, *names: str) -> str | None:
        """Returns the first of `names` that is an output, or None."""
        return next((name for name in names if name in self.outputs), None)

    def find_quantile_outputs(self) -> dict[float, str]:
        """Returns the names of the quantile outputs by level, in ascending order."""
        quantiles = []
        for name in self.outputs:
            if match := _QUANTILE_NAME_PATTERN.fullmatch(name):
                percent = float(match[1].replace("_", "."))
                quantiles.append((round(percent / 100, 8), name))
        return dict(sorted(quantiles))


def add_default_score(outputs: Any) -> Any:
    """Returns the DataFrame `outputs` with a `score` column, which is `seconds` if the model has no blend."""
    return outputs if "score" in outputs or "seconds" not in outputs else outputs.assign(score=outputs["seconds"])


def is_metric_output(name: Any) -> bool:
    """Returns whether `name` is a head's output that a metric uses."""
    return name in _STANDARD_OUTPUT_NAMES or bool(_QUANTILE_NAME_PATTERN.fullmatch(str(name)))


def is_head_output(name: str) -> bool:
    """Returns whether `name` is an output of a head or a blend."""
    return is_metric_output(name) or name in ("score", "completion") or name.startswith("beyond_")


def _select_valid_values(valid_mask: np.ndarray, name: str, values: ArrayLike, dtype: Any = float) -> np.ndarray:
    flat = np.asarray(values, dtype).reshape(-1)
    if len(flat) != len(valid_mask):
        raise InputError(f"There are {len(valid_mask)} watch times, but {len(flat)} values of {name}.")
    return flat[valid_mask]


def _extract_named_outputs(predictions: Any, targets: Iterable[str]) -> Mapping[str, Any]:
    """Returns the outputs in `predictions` that metrics use. An array is taken as `seconds`."""
    if not hasattr(predictions, "columns") and not isinstance(predictions, Mapping):
        return {"seconds": predictions}
    names = [name for name in predictions if is_metric_output(name)]
    if not names:
        raise InputError(f"The predictions have none of the outputs {', '.join(_STANDARD_OUTPUT_NAMES)}.")
    outputs = {name: predictions[name] for name in (*names, "score", "relative_seconds") if name in predictions}
    # A user's own model may name a probability after its target, without the prefix.
    for target in targets:
        for name in (target, f"p_{target}"):
            if name in predictions:
                outputs[f"p_{target}"] = predictions[name]
    return outputs


def _resolve_bucket_edges(
    buckets: int | Table | ArrayLike, durations: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    if isinstance(buckets, int | np.integer):
        summary = DurationSummary(durations, np.zeros_like(durations), sample_weight=weights)
        return summary.edges(int(buckets), min_rows=2)
    edges = buckets.duration_edges if isinstance(buckets, Table) else np.asarray(buckets, np.float32)
    if edges.ndim != 1 or not len(edges) or edges[0] != 0 or not (np.diff(edges) > 0).all():
        raise InputError(f"Bucket edges must rise from 0; received {edges.tolist()}.")
    return edges
