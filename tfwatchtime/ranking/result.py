"""The result of a call of `Ranker.fit`, `Ranker.update` or `Ranker.forget`."""

import dataclasses

from tfwatchtime.data.diagnostics import Diagnostic
from tfwatchtime.ranking.state import RankerChange


@dataclasses.dataclass(frozen=True, kw_only=True)
class RankerResult:
    """What one call of `fit`, `update` or `forget` changed.

    Attributes:
        added_row_count: the number of plays that were added to the history.
        seen_row_count: the number of the log's rows that were skipped because the model had already seen them.
        has_changed_side_tables: whether the log's side tables were merged into the model's.
        deleted_id_counts: the numbers of "users" and of "items" that were deleted.
        diagnostics: the log's records of dropped and unusual rows. It is empty after `forget`.
        log_summary: `Log.summary()` of the rows that were new to the model. It is empty after `forget`.
    """

    added_row_count: int
    seen_row_count: int
    has_changed_side_tables: bool
    deleted_id_counts: dict[str, int]
    diagnostics: tuple[Diagnostic, ...]
    log_summary: tuple[str, ...]

    @classmethod
    def from_change(cls, change: RankerChange) -> RankerResult:
        """Summarizes `change`, and keeps no reference to its logs."""
        log = change.new_rows_log
        return cls(
            added_row_count=sum(log.rows[split] for split in log.parts_in_history) if log else 0,
            seen_row_count=log.left_out if log else 0,
            has_changed_side_tables=change.has_side_tables,
            deleted_id_counts={"users": 0, "items": 0} | change.deleted_id_counts,
            diagnostics=tuple(log.diagnostics) if log else (),
            log_summary=tuple(log.summary()) if log else (),
        )

    @property
    def has_changes(self) -> bool:
        """Whether the call changed the model."""
        return self.added_row_count > 0 or self.has_changed_side_tables or any(self.deleted_id_counts.values())
