"""Checks that a new version derives from valid data, and reverts neither an update nor a deletion."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tfwatchtime._utils.intervals import DAY, HOUR
from tfwatchtime._utils.timestamps import truncate_to_seconds
from tfwatchtime.data.interaction_query import format_utc_time
from tfwatchtime.ranking.state import ParentVersion, RankerState
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.storage.provenance import GateStatus
from tfwatchtime.storage.training_metadata import parse_provenance
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus

#: A retrain's log may be a sample, or lack some users. So an update counts as missing only if the retrain's coverage of
#: its plays is below this fraction of its coverage of other updates, and `_MIN_EXPECTED_PLAYS` plays were expected.
_MIN_RELATIVE_COVERAGE = 0.5
_MIN_EXPECTED_PLAYS = 10
_MAX_LISTED_DATES = 5


def check_parent_not_rejected(parent: ParentVersion) -> list[CheckResult]:
    """Fails if the parent was rejected. Its rows are already in the history, where no other check tests them."""
    report = parse_provenance(parent.state.metadata).gate
    if report is None or report.status != GateStatus.REJECTED:
        return []
    failure = CheckResult(
        check=CheckName.REJECTED_PARENT,
        status=CheckStatus.FAILED,
        subject=str(parent.directory),
        message=f"Lineage check failed: this model continues from {parent.directory}, which was rejected. Start from "
        "a published version instead.",
    )
    return [failure]


def check_deletions_applied(
    candidate: TrainingMetadata, deletions: Mapping[str, str], model_directory: Path
) -> list[CheckResult]:
    """Fails if the candidate lacks one of `deletions`, which were applied to the latest version."""
    applied_deletions = candidate.merge_applied_deletions(deletions)
    missing_times = [time for digest, time in deletions.items() if digest not in applied_deletions]
    if not missing_times:
        return []
    failure = CheckResult(
        check=CheckName.DELETIONS,
        status=CheckStatus.FAILED,
        subject=str(model_directory),
        observed=len(missing_times),
        threshold=0,
        message=f"Deletion check failed: some ids were removed from {model_directory} with forget at "
        f"{truncate_to_seconds(min(missing_times))}, and this model would bring back their data. Run the same forget "
        "on this model, either before you publish it or immediately after you publish it with force.",
    )
    return [failure]


def check_not_simulated(candidate: RankerState, serving: RankerState, serving_path: Path) -> list[CheckResult]:
    """Fails if a model of simulated data would replace a model of real data."""
    if parse_provenance(serving.metadata).is_simulated or not parse_provenance(candidate.metadata).is_simulated:
        return []
    failure = CheckResult(
        check=CheckName.SIMULATED_DATA,
        status=CheckStatus.FAILED,
        subject=str(serving_path),
        message="This model was trained on simulated data because no log was given, and it would replace "
        f"{serving_path}, which was not. Pass a log, or use another directory.",
    )
    return [failure]


def check_history_complete(candidate: RankerState, serving: RankerState, serving_path: Path) -> list[CheckResult]:
    """Reports a conflict if a candidate that shares the serving model's history lacks a play or a side table of it."""
    candidate_store = candidate.model.encoder.get_feature_store()
    serving_store = serving.model.encoder.get_feature_store()
    _, play_counts, shared_counts = serving_store.count_overlap_by_day(candidate_store)
    missing_count = int(play_counts.sum() - shared_counts.sum())
    has_side_tables = np.isin(
        serving_store.get_side_table_checksums(), candidate_store.get_side_table_checksums()
    ).all()
    if not missing_count and has_side_tables:
        return []
    missing_data = f"{missing_count:,} plays" if missing_count else "a side table"
    message = f"{serving_path} has seen {missing_data} that this model lacks. Continue from that version instead."
    return [_build_history_conflict(serving_path, message, observed=missing_count, threshold=0)]


def check_retrain_coverage(candidate: RankerState, serving: RankerState, serving_path: Path) -> list[CheckResult]:
    """Reports a conflict if a retrain lacks an update of the serving model. It may omit the oldest updates."""
    candidate_store = candidate.model.encoder.get_feature_store()
    serving_store = serving.model.encoder.get_feature_store()
    advice = "Train on the missing plays too, or add them to this model with update."
    candidate_time, serving_time = candidate_store.latest_time, serving_store.latest_time
    if serving_time > candidate_time + HOUR:
        candidate_end, serving_end = format_utc_time(candidate_time), format_utc_time(serving_time)
        message = f"{serving_path} has seen plays up to {serving_end}, but this model only up to {candidate_end}."
        return [_build_history_conflict(serving_path, f"{message} {advice}", candidate_end, serving_end)]

    days, play_counts, shared_counts = serving_store.count_overlap_by_day(candidate_store)
    is_missing = _find_missing_updates(play_counts, shared_counts)
    if not is_missing.any():
        return []
    missing_count = int((play_counts - shared_counts)[is_missing].sum())
    missing_data = f"{missing_count:,} plays"
    missing_days = np.unique(days[is_missing & (days > 0)])[:_MAX_LISTED_DATES]
    if len(missing_days):
        dates = ", ".join(format_utc_time(day * DAY)[:10] for day in missing_days)
        missing_data += f" of {dates} (UTC)"
    message = f"{serving_path} has seen {missing_data} that this model lacks. {advice}"
    return [_build_history_conflict(serving_path, message, observed=missing_count, threshold=0)]


def _find_missing_updates(play_counts: np.ndarray, shared_counts: np.ndarray) -> np.ndarray:
    """Returns a mask of the updates that the retrain does not cover, after the first large one that it does."""
    is_large = play_counts >= _MIN_EXPECTED_PLAYS
    best_coverage = (shared_counts / play_counts)[is_large].max(initial=0)
    is_covered = shared_counts >= _MIN_RELATIVE_COVERAGE * best_coverage * play_counts
    is_after_start = np.cumsum(is_covered & is_large) > 0
    return ~is_covered & is_after_start & (best_coverage * play_counts >= _MIN_EXPECTED_PLAYS)


def _build_history_conflict(
    serving_path: Path, message: str, observed: float | str, threshold: float | str
) -> CheckResult:
    return CheckResult(
        check=CheckName.HISTORY,
        status=CheckStatus.CONFLICT,
        subject=str(serving_path),
        observed=observed,
        threshold=threshold,
        message=message,
    )
