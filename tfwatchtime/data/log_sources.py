"""The first step of reading a log: opens its files, and resolves the role of each column from their headers."""

import dataclasses
from collections.abc import Mapping, Sequence

from tfwatchtime._utils.communicator import Communicator
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data import event_time
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.io.database import Database
from tfwatchtime.data.io.nested import NestedLog
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput, DataSource, open_data_sources
from tfwatchtime.data.io.staging_table import StagingTable

_ROW_LEVEL_LIST_HINT = (
    " If the list describes all of the row's plays, name its column in ", Option("multi_valued"), " or ",
    Option("sequences"), ".",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class LogSources:
    """The opened files of a log, before their rows are loaded.

    Attributes:
        sources_by_split: the sources of each split that was passed as data, as they are in the files.
        play_sources: the same sources in the same order, unnested where necessary so that each row is one play.
        side_sources: the sources of each side table.
        nested_logs: the sources that have a list of plays in each row.
        columns: the resolved role of each column.
        reference_source: the one of `play_sources` whose header defines the log's columns.
    """

    sources_by_split: Mapping[str, Sequence[DataSource]]
    play_sources: Sequence[DataSource]
    side_sources: Sequence[Sequence[DataSource]]
    nested_logs: Sequence[NestedLog]
    columns: ColumnRoles
    reference_source: DataSource

    def list_source_splits(self) -> list[str]:
        """Returns the split of each of `play_sources`."""
        return [split for split, sources in self.sources_by_split.items() for _ in sources]

    def list_side_files(self) -> list[str]:
        """Returns the labels of all side tables' sources."""
        return [source.label for sources in self.side_sources for source in sources]

    def create_staging_table(self, spelling: Spelling, peers: Communicator) -> StagingTable:
        """Loads every column that has a role into a staging table."""
        columns = self.columns
        names = [str(columns.watch_time), *columns.id_columns, *columns.features, *columns.targets]
        if columns.duration and self.reference_source.has_column(columns.duration):
            names.insert(0, columns.duration)
        if columns.time:
            names += event_time.list_time_columns(self.reference_source, columns.time)
        for nested_log in self.nested_logs:
            nested_log.validate_list_lengths(names, *_ROW_LEVEL_LIST_HINT)
        return StagingTable(self.play_sources, names, spelling, peers)


def open_log_sources(
    data_by_split: Mapping[str, DataInput],
    side_data: Sequence[DataInput],
    columns: ColumnRoles,
    spelling: Spelling,
    peers: Communicator,
    *,
    resolve_duration: bool,
) -> LogSources | None:
    """Opens a log's files in a new database, and fills in the roles that `columns` lacks.

    Args:
        data_by_split: the data of "train", and optionally of "valid" and "test".
        side_data: the data of each side table.
        columns: the roles that the user or an existing model has set.
        spelling: the format options.
        peers: the workers that divide the log's files among them.
        resolve_duration: False keeps the duration and the unit of `columns`, without looking for them in the files.

    Returns:
        The sources, or None if there are several `peers` and the log cannot be divided among them. That needs one play
        in each row, with a user, an item and a time. Otherwise a play is identified by its neighbouring rows.
    """
    db = Database()
    is_sharded = peers.worker_count > 1
    expected_columns = columns.list_header_candidates()
    sources_by_split = {
        split: open_data_sources(db, data, expected_columns, spelling, peers) for split, data in data_by_split.items()
    }
    if not sources_by_split.get("train"):
        raise InputError("No log was given.")
    sources = [source for split_sources in sources_by_split.values() for source in split_sources]
    # With the widest header as the reference, a source that lacks a column is rejected, and the column not ignored.
    reference_source = max(sources, key=lambda source: len(source.names))
    columns = columns.resolve_label_and_features(reference_source)

    nested_logs = _detect_nested_logs(sources, columns, spelling)
    if nested_logs and is_sharded:
        return None
    unnested_sources = {source: nested_log.unnested_source for source, nested_log in nested_logs.items()}
    play_sources = [unnested_sources.get(source, source) for source in sources]
    reference_source = unnested_sources.get(reference_source, reference_source)

    key_columns = list(dict.fromkeys((*columns.id_columns, *columns.features)))
    side_sources = [open_data_sources(db, data, key_columns, spelling) for data in side_data]
    if resolve_duration:
        columns = columns.resolve_duration_and_unit(reference_source, [side[0] for side in side_sources])
    columns = columns.resolve_time_column([reference_source, *play_sources], spelling)
    if is_sharded and not (columns.user and columns.item and columns.time):
        return None
    return LogSources(
        sources_by_split, play_sources, side_sources, list(nested_logs.values()), columns, reference_source
    )


def _detect_nested_logs(
    sources: Sequence[DataSource], columns: ColumnRoles, spelling: Spelling
) -> dict[DataSource, NestedLog]:
    """Returns a `NestedLog` for each source whose rows hold lists of plays."""
    nested_logs = {}
    for source in sources:
        nested_log = NestedLog.detect_from_column(
            source, str(columns.watch_time), columns.item, spelling, columns.declared_list_columns
        )
        if nested_log:
            nested_logs[source] = nested_log
    return nested_logs
