"""Holds out rows of a table of plays, so that duplicates of one event are never in two splits."""

from collections.abc import Sequence
from typing import Literal

from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.interaction_query import InteractionQuery

SPLITS = ("train", "valid", "test")
HOLDOUT_FRACTIONS = {"valid": 0.1, "test": 0.15}
#: Rows with equal times stay together. If that would hold out more than this fraction, the split is random instead.
_MAX_HOLDOUT_FRACTION = 0.7


def assign_holdout_splits(plays: InteractionQuery, splits: Sequence[str]) -> list[Diagnostic]:
    """Moves training rows into each of `splits` in turn: the latest rows if there is a time, else random rows.

    Returns:
        A diagnostic for each split, in the reverse order of `splits`, which is chronological.
    """
    diagnostics = [_assign_holdout_split(plays, split) for split in splits]
    return diagnostics[::-1]


def drop_cross_split_duplicates(plays: InteractionQuery) -> list[Diagnostic]:
    """Deletes the held-out rows that are the same event as a row in an earlier split."""
    diagnostics = []
    for split, earlier_splits in (("valid", "('train')"), ("test", "('train', 'valid')")):
        is_duplicate = f"event IN (SELECT event {plays.from_where_sql} AND part IN {earlier_splits})"
        row_count = plays.filter_by_split(split).filter_rows(is_duplicate).delete_rows()
        if row_count:
            message = f"Dropped: {row_count:,} {split} rows that copy a row on the other side of the split."
            diagnostics.append(
                Diagnostic(code=DiagnosticCode.CROSS_SPLIT_DUPLICATES, row_count=row_count, message=message)
            )
    return diagnostics


def _assign_holdout_split(plays: InteractionQuery, split: str) -> Diagnostic:
    time_column = plays.layout.columns.time or None
    split_name = "validation" if split == "valid" else split
    if time_column and _move_last_rows(plays.filter_by_split("train"), split, "time"):
        message = f"The {split_name} rows are the latest by {time_column!r}."
        return Diagnostic(code=DiagnosticCode.TEMPORAL_SPLIT, column=time_column, message=message)
    _move_last_rows(plays.filter_by_split("train"), split, "event")
    reason = f"{time_column!r} has too few different values" if time_column else "no column of times was named or found"
    message = f"The {split_name} rows are chosen at random, because {reason}."
    return Diagnostic(code=DiagnosticCode.RANDOM_SPLIT, column=time_column, message=message)


def _move_last_rows(training: InteractionQuery, split: str, sort_column: Literal["time", "event"]) -> bool:
    """Moves the rows with the highest values of `sort_column` into `split`.

    Returns:
        Whether there was a threshold that leaves enough training rows. If not, no row was moved.
    """
    db = training.db
    values = training.gather_columns(sort_column)
    holdout_count = max(1, round(HOLDOUT_FRACTIONS[split] * len(training)))
    (minimum,) = db.fetch_row(f"SELECT min({sort_column}) FROM {values}")
    (threshold,) = db.fetch_row(f"FROM {values} ORDER BY {sort_column} DESC OFFSET {holdout_count - 1} LIMIT 1")
    sql_type = "DOUBLE" if sort_column == "time" else "UBIGINT"
    operator = ">" if threshold == minimum else ">="
    holdout = training.filter_rows(f"{sort_column} {operator} '{threshold!r}'::{sql_type}")
    if not 0 < len(holdout) <= _MAX_HOLDOUT_FRACTION * len(training):
        return False
    db.execute_sql(f"UPDATE {holdout.table} SET part = '{split}' WHERE {holdout.condition}")
    return True
