"""Records of what the reader dropped, replaced or decided.

This module imports pydantic, so `import tfwatchtime` must not load it.
"""

import enum

import pydantic


class DiagnosticCode(enum.StrEnum):
    """The condition that a `Diagnostic` reports."""

    #: Rows were dropped because their watch time is missing, negative or infinite.
    INVALID_WATCH_TIME = enum.auto()
    #: Rows were dropped because they have no event time.
    MISSING_TIME = enum.auto()
    #: Rows were dropped because they duplicate an earlier row of the same split.
    DUPLICATES_DROPPED = enum.auto()
    #: Rows duplicate an earlier row, but were kept because they are few or may be separate plays.
    DUPLICATES_KEPT = enum.auto()
    #: Held-out rows were dropped because they duplicate a row of an earlier split.
    CROSS_SPLIT_DUPLICATES = enum.auto()
    #: Rows were dropped because the model has seen them, or they are older than its history.
    SEEN_PLAYS = enum.auto()
    #: Columns of a side table were dropped because the existing model does not have them.
    UNKNOWN_SIDE_COLUMNS = enum.auto()
    #: Ids were read as missing because the model takes integers.
    NON_INTEGER_IDS = enum.auto()
    #: Some lists are longer than the feature's maximum length.
    LIST_TRUNCATED = enum.auto()
    #: The log has no duration column.
    NO_DURATION_COLUMN = enum.auto()
    #: Rows without a valid duration were kept.
    UNKNOWN_DURATION = enum.auto()
    #: A side table was joined. `row_count` is the number of the log's rows that match it.
    SIDE_TABLE_JOINED = enum.auto()
    #: An existing model's side table gets new rows. `row_count` is the number of side rows to add or replace.
    SIDE_TABLE_UPDATED = enum.auto()
    #: The latest rows were held out.
    TEMPORAL_SPLIT = enum.auto()
    #: Random rows were held out.
    RANDOM_SPLIT = enum.auto()


_EXCLUSION_CODES = frozenset(
    {
        DiagnosticCode.INVALID_WATCH_TIME,
        DiagnosticCode.MISSING_TIME,
        DiagnosticCode.DUPLICATES_DROPPED,
        DiagnosticCode.CROSS_SPLIT_DUPLICATES,
        DiagnosticCode.SEEN_PLAYS,
        DiagnosticCode.UNKNOWN_SIDE_COLUMNS,
        DiagnosticCode.NON_INTEGER_IDS,
    }
)


class Diagnostic(pydantic.BaseModel, frozen=True):
    """One finding about data that was read.

    Attributes:
        code: the condition that was found. Select diagnostics by this, and not by `message`.
        column: the column concerned, or None unless there is exactly one.
        row_count: the number of rows concerned, or None if they are not counted.
        message: a sentence for the user.
    """

    code: DiagnosticCode
    column: str | None = None
    row_count: int | None = None
    message: str

    @property
    def is_exclusion(self) -> bool:
        """Whether rows or columns were dropped, or values were read as missing."""
        return self.code in _EXCLUSION_CODES
