"""The records that the gate's checks return, and the errors that the gate raises."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel, field_serializer

from tfwatchtime.storage.provenance import GateReport, GateStatus

_MAX_RESULTS_PER_SENTENCE = 3
_MAX_SENTENCES_PER_ERROR = 3


class CheckName(enum.StrEnum):
    """What a check tests."""

    # Compatibility and lineage
    SIGNATURE = "signature"
    REJECTED_PARENT = "rejected_parent"
    DELETIONS = "deletions"
    HISTORY = "history"
    SIMULATED_DATA = "simulated_data"
    # Data as a whole. A failure is reported under the name of a column check or a label check.
    TIME_GAP = "time_gap"
    NEW_ROWS = "new_rows"
    SIDE_TABLES = "side_tables"
    # Columns
    MISSING_VALUES = "missing_values"
    DOMINANT_VALUE = "dominant_value"
    UNSEEN_VALUES = "unseen_values"
    MAGNITUDE = "magnitude"
    MEDIAN = "median"
    # Labels
    TOTAL_WATCH_TIME = "total_watch_time"
    MEAN_WATCH_TIME = "mean_watch_time"
    ZERO_WATCH_TIME = "zero_watch_time"
    LABEL_RANKING = "label_ranking"
    TARGET_RATE = "target_rate"
    CHANGED_LABELS = "changed_labels"
    # Comparison with a baseline
    ACCURACY = "accuracy"
    BLEND = "blend"
    COMPARABILITY = "comparability"


class CheckStatus(enum.StrEnum):
    """The outcome of a check. `FAILED` and `CONFLICT` block publishing."""

    PASSED = "passed"
    FAILED = "failed"
    #: The serving version has data that the candidate lacks.
    CONFLICT = "conflict"
    SKIPPED = "skipped"
    INFO = "info"


class CheckResult(BaseModel, frozen=True):
    """The outcome of one check on one subject.

    Attributes:
        subject: the column, tensor, metric or version that was checked.
        observed: the subject's value.
        threshold: the limit that `observed` is compared with, or the value that it must equal.
        message: a sentence; or a clause, if there is a `context`.
        context: the start of the sentence that this result shares with others, such as the rows that were checked.
    """

    check: CheckName
    status: CheckStatus
    subject: str | None = None
    observed: float | str | None = None
    threshold: float | str | None = None
    message: str
    context: str | None = None

    def to_dict(self) -> dict[str, float | str | None]:
        """Returns the fields as JSON values."""
        return self.model_dump(mode="json")

    @field_serializer("observed", "threshold", when_used="json")
    def _serialize_value(self, value: float | str | None) -> float | str | None:
        """Returns None for NaN and infinity, which JSON cannot represent."""
        return None if isinstance(value, float) and not math.isfinite(value) else value


class GateError(RuntimeError):
    """A model was not published, because it failed one of the gate's checks. The message names the cause.

    Args:
        message: the reason.
        kept: the directory that holds the rejected model, if it was kept.
        checks: the result of each check, with its `check`, `status`, `subject`, `observed`, `threshold` and `message`.
    """

    def __init__(self, message: str, kept: Path | None = None, checks: Sequence[CheckResult] = ()) -> None:
        super().__init__(message)
        self.kept = kept
        self.checks = tuple(checks)


class ConflictError(GateError):
    """A model was not published, because the directory's latest version has changes that it lacks.

    This happens when two jobs overlap, for example. Load the latest version and try again.

    Args:
        message: the reason.
        kept: the directory that holds the model, if it was kept.
        checks: as in `GateError`.
    """


@dataclasses.dataclass(frozen=True)
class ValidationResult:
    """The results of all checks on one candidate.

    Attributes:
        success_status: the gate's status if no check blocks publishing.
    """

    checks: Sequence[CheckResult]
    success_status: GateStatus = GateStatus.PASSED

    @property
    def failures(self) -> list[CheckResult]:
        """The checks that failed."""
        return [result for result in self.checks if result.status == CheckStatus.FAILED]

    @property
    def conflicts(self) -> list[CheckResult]:
        """The checks that found data in the serving version which the candidate lacks."""
        return [result for result in self.checks if result.status == CheckStatus.CONFLICT]

    @property
    def blocking_checks(self) -> list[CheckResult]:
        """The failures, followed by the conflicts."""
        return self.failures + self.conflicts

    def resolve_status(self, *, force: bool) -> GateStatus:
        """Returns the gate's decision."""
        if not self.blocking_checks:
            return self.success_status
        if force:
            return GateStatus.FORCED
        return GateStatus.REJECTED if self.failures else GateStatus.BEHIND

    def build_report(self, *, force: bool) -> GateReport:
        """Returns the decision and the messages, as they are stored with the version."""
        blocking_checks = self.blocking_checks
        return GateReport(
            status=self.resolve_status(force=force),
            failure_messages=format_sentences(blocking_checks),
            info_messages=format_sentences(result for result in self.checks if result not in blocking_checks),
        )

    def build_error(self, rejected_path: Path | None) -> GateError:
        """Returns the error for a blocked candidate. `rejected_path` is where it was saved, if it was."""
        sentences = format_sentences(self.blocking_checks)[:_MAX_SENTENCES_PER_ERROR]
        if rejected_path:
            sentences.append(f"The unpublished model is saved in {rejected_path}.")
        error_class = GateError if self.failures else ConflictError
        return error_class(" ".join(sentences), rejected_path, self.checks)


def has_failure(results: Iterable[CheckResult]) -> bool:
    """Returns whether any of `results` has failed. A conflict does not count."""
    return any(result.status == CheckStatus.FAILED for result in results)


def add_context(results: Iterable[CheckResult], context: str) -> list[CheckResult]:
    """Returns copies of `results` that are reported in one sentence, which starts with `context`."""
    return [result.model_copy(update={"context": context}) for result in results]


def build_comparability_failure(subject: object, reason: str) -> CheckResult:
    """Returns the failure for a candidate that cannot be compared with the baseline `subject`."""
    return CheckResult(
        check=CheckName.COMPARABILITY,
        status=CheckStatus.FAILED,
        subject=str(subject),
        message=f"Not compared: {reason}",
    )


def format_sentences(results: Iterable[CheckResult]) -> list[str]:
    """Returns the messages as sentences. Consecutive results with the same `context` form one sentence."""
    sentences = []
    for context, group in itertools.groupby(results, key=lambda result: result.context):
        grouped_results = list(group)
        messages = [result.message for result in grouped_results]
        if context is None:
            sentences += messages
        elif grouped_results[0].check == CheckName.ACCURACY:  # There are few metrics, so all are listed.
            sentences.append(f"{context}: {', '.join(messages)}.")
        else:
            sentences.append(f"{context}: {'; '.join(_truncate_messages(messages))}.")
    return sentences


def _truncate_messages(messages: list[str]) -> list[str]:
    """Returns the first messages, followed by the count of the others if there are any."""
    omitted_count = len(messages) - _MAX_RESULTS_PER_SENTENCE
    if omitted_count <= 0:
        return messages
    return [*messages[:_MAX_RESULTS_PER_SENTENCE], f"and {omitted_count} more"]
