"""Evaluating a Ranker, an export, or a file of predictions, on a labelled log."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.names import to_name_list
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime.data.interaction_query import format_utc_time
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.reading import read_log
from tfwatchtime.data.recent_requests import get_request_times
from tfwatchtime.evaluation import analyze, blend_trade_offs, top_picks
from tfwatchtime.evaluation.result import Evaluation
from tfwatchtime.models.backtest import PERIOD_COLUMN
from tfwatchtime.models.evaluation_set import EvaluationSet, PredictionSource
from tfwatchtime.models.importance import compute_feature_importance
from tfwatchtime.models.ranker import Ranker

_COLD_START_GROUPS = ["known", "new"]


def evaluate_file(
    model: Ranker | str | os.PathLike[str],
    log: DataInput | None = None,
    *,
    against: Ranker | str | os.PathLike[str] | None = None,
    by: Sequence[str] = (),
    importance: bool = False,
    update_every: str | None = None,
    max_rows: int = 1_500_000,
    duration: str | None = None,
    watch_time: str | None = None,
    unit: str | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | Literal[False] | None = None,
    spelling: Spelling | None = None,
    skip_checks: bool = False,
    progress: ProgressCallback = log_progress,
) -> Evaluation:
    """Evaluates a model on a labelled log. Rows that a Ranker has already seen are skipped.

    Args:
        model: a Ranker; the directory of an export; or a file of predictions, with the column names of `decoded`.
        log: the plays, as files or a DataFrame. Omit it if `model` is a file of predictions that also holds the
            labels, as one from `predict_file` does. Any other file of predictions must have the same rows as the log,
            in the same order.
        against: a second model of any of these kinds. The two are compared with paired confidence intervals.
        by: columns of the log to break the metrics down by.
        importance: also measure the permutation importance of each of a Ranker's features and side tables.
        update_every: a length of time such as "1h", for a backtest: each period of the log is predicted, and then added
            to a copy of the Ranker's history. The result is compared with the same Ranker without updates, or with
            `against` if you give it. If `against` is a Ranker, it is updated in the same way. Nothing is saved.
        max_rows: if the log has more rows than this, a random sample of the users is evaluated.
        duration, watch_time, unit, user, item, time, spelling, skip_checks: as in `read_log`. A Ranker remembers them.
        progress: a function that is called with each progress message, such as `print`.

    Returns:
        An `Evaluation`.

    Raises:
        InputError: if the log cannot be read, has no row that is new to the model, or does not match the predictions.
    """
    sources = [PredictionSource.from_ranker_or_path(value) for value in (model, against) if value is not None]
    candidate = sources[0]
    rankers = [source.ranker for source in sources if source.ranker]
    data = candidate.path if log is None and not candidate.is_export else log
    if data is None:
        raise InputError("Give the labelled log to evaluate the model on.")
    if (importance or update_every) and not candidate.ranker:
        raise InputError(
            Option("importance", True) if importance else Option("update_every"),
            f" works only with a Ranker, and {candidate.name} is not one.",
        )
    progress("Reading the log")
    labelled_log = read_log(
        data, valid=False, like=rankers[0] if rankers else None, duration=duration, watch_time=watch_time, unit=unit,
        user=user, item=item, time=time, spelling=spelling, skip_checks=skip_checks,
    )  # fmt: skip
    evaluation_set = EvaluationSet(labelled_log, data, rankers, max_rows)
    rows = evaluation_set.rows
    cold_start_groups = _build_cold_start_groups(candidate.ranker, evaluation_set) if candidate.ranker else {}
    groups = cold_start_groups | {name: evaluation_set.read_grouping_column(name) for name in to_name_list(by)}

    progress("Predicting")
    predictions = [
        evaluation_set.run_backtest(source.ranker, update_every, progress)
        if update_every and source.ranker
        else evaluation_set.compute_predictions(source)
        for source in sources
    ]
    is_against_itself = bool(update_every) and against is None
    if is_against_itself:
        predictions.append(evaluation_set.compute_predictions(candidate))

    progress("Resampling")
    request_times = get_request_times(rows, *(ranker.layout.schema for ranker in rankers))
    result = analyze(
        predictions[0],
        rows.watch_time,
        against=predictions[1] if len(predictions) > 1 else None,
        duration=rows.duration,
        user=rows.features.get(labelled_log.schema.user or ""),
        targets=evaluation_set.read_targets(predictions[0]),
        by=groups,
        time=rows.time if evaluation_set.has_dates else None,
        period=predictions[0].get(PERIOD_COLUMN) if request_times is None else request_times,
    )
    cold_start_metrics = {
        name: _fill_missing_groups(result.by[name]) for name in cold_start_groups if name not in to_name_list(by)
    }
    if candidate.ranker and _has_recent_plays(candidate.ranker):
        result = _replace_top_pick_metrics(
            evaluation_set.predict_without_recent_plays(candidate.ranker), evaluation_set, result
        )
    if candidate.ranker and importance:
        result = dataclasses.replace(
            result, importance=compute_feature_importance(candidate.ranker.model, rows, progress)
        )
    return dataclasses.replace(
        result,
        by=result.by | cold_start_metrics,
        diagnostics=tuple(labelled_log.diagnostics),
        notes=_build_notes(sources, evaluation_set, update_every),
        other="the same model without updates" if is_against_itself else result.other,
    )


def _has_recent_plays(ranker: Ranker | None) -> bool:
    return bool(ranker and ranker.layout.schema.recent)


def _replace_top_pick_metrics(outputs: pd.DataFrame, evaluation_set: EvaluationSet, result: Evaluation) -> Evaluation:
    """Returns `result` with top picks computed from `outputs`, which were predicted without recent plays.

    Top picks need several rows of a user that one request could have ranked, and few rows share a list of recent plays.
    """
    rows = evaluation_set.rows
    user = rows.features[str(evaluation_set.log.schema.user)]
    targets = evaluation_set.read_targets(outputs)
    picks = top_picks(outputs, rows.watch_time, user=user, duration=rows.duration, targets=targets)
    blends = blend_trade_offs(outputs, rows.watch_time, user=user, duration=rows.duration, targets=targets)
    return dataclasses.replace(result, picks=picks, blends=blends)


def _build_notes(sources: list[PredictionSource], evaluation_set: EvaluationSet, update_every: str | None) -> list[str]:
    times = evaluation_set.rows.time
    time_range = ""
    if evaluation_set.has_dates:
        time_range = f" from {format_utc_time(times.min())} to {format_utc_time(times.max())}"
    notes = [f"Scored {sources[0].name} on {len(times):,} rows{time_range}."]
    if evaluation_set.seen_row_count:
        notes.append(f"Dropped: {evaluation_set.seen_row_count:,} rows that the model has already seen.")
    if len(times) < evaluation_set.unseen_row_count:
        notes.append(f"The metrics were computed on a random sample of the {evaluation_set.unseen_row_count:,} rows.")
    notes += [diagnostic.message for diagnostic in evaluation_set.log.diagnostics if diagnostic.is_exclusion]
    notes += [f"The other model is {other.name}." for other in sources[1:]]
    if update_every:
        notes.append(f"The history was updated every {update_every}. A user's plays are compared within each period.")
    if any(_has_recent_plays(source.ranker) for source in sources):
        notes.append("With recent plays, XGAUC needs plays of one user with the same time, as on one page.")
    if _has_recent_plays(sources[0].ranker):
        notes.append("Top picks come from the model as it is, with empty lists of recent plays.")
    if not all(source.ranker for source in sources):
        notes.append(
            "Only a Ranker records which rows, users and items it has seen. For any other model or file, make sure "
            "that it was not trained on these rows."
        )
    return notes


def _build_cold_start_groups(ranker: Ranker, evaluation_set: EvaluationSet) -> dict[str, pd.Categorical]:
    encoder = ranker.model.encoder
    groups = {}
    for title, name in {"users": encoder.schema.user, "items": encoder.schema.item}.items():
        if name:
            is_known = encoder.get_feature_store().has_history(name, evaluation_set.rows.features[name])
            groups[title] = pd.Categorical(np.where(is_known, *_COLD_START_GROUPS), _COLD_START_GROUPS)
    return groups


def _fill_missing_groups(metrics: pd.DataFrame) -> pd.DataFrame:
    """Returns `metrics` with a row for both "known" and "new", even if one has no plays."""
    return metrics.reindex(_COLD_START_GROUPS).fillna({"rows": 0}).astype({"rows": int})
