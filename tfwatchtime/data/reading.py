"""Reads files into a `Log`.

The steps are: open the files (`log_sources`), infer the schema (`schema_inference`), load the typed rows (`plays`),
validate them (`validation`, `duplicates`), split them (`splitting`) and identify each play (`identity`).
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal, Protocol

from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.timestamps import get_utc_timestamp
from tfwatchtime.data import data_quality, duplicates, schema_inference, sharding, splitting, validation
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.diagnostics import Diagnostic
from tfwatchtime.data.identity import assign_play_hashes
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.log import Log
from tfwatchtime.data.log_sources import LogSources, open_log_sources
from tfwatchtime.data.plays import assign_event_hashes, create_plays_table, has_fine_event_time
from tfwatchtime.data.recent import build_user_plays, validate_time_resolution
from tfwatchtime.data.side_tables import SideTableData


class HasLayout(Protocol):
    """A `Ranker`, an `Encoder` or a `Log`."""

    @property
    def layout(self) -> DatasetLayout | None:
        """How its log was read."""


def read_log(
    train: DataInput,
    *,
    valid: DataInput | bool | None = None,
    test: DataInput | bool | None = None,
    join: Sequence[DataInput] = (),
    duration: str | None = None,
    watch_time: str | None = None,
    unit: str | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | Literal[False] | None = None,
    features: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    multi_valued: Sequence[str] = (),
    sequences: Sequence[str] = (),
    targets: Sequence[str] = (),
    recent: int | None = None,
    recent_delay: str | None = None,
    spelling: Spelling | None = None,
    columns: ColumnRoles | None = None,
    like: HasLayout | None = None,
    skip_checks: bool = False,
) -> Log:
    """Reads a watch log, checks it and splits it. A KuaiRand or KuaiRec log needs no keywords.

    Args:
        train: the log, with one row for each play: a CSV, Parquet, JSON or TFRecord file, a directory of them, a
            DataFrame, a dict of `[N]` arrays, or a list of those.
        valid: validation rows, which choose the best epoch and fit the calibration. By default the log's last tenth by
            time or, without a time column, a random tenth. False holds out none.
        test: test rows, which are used only for scoring. True holds out the last 15% of the log in the same way.
        join: side tables. Each is joined on the column that it shares with the log: the user, the item or another
            categorical feature.
        duration: the column of the video's length, in the log or a side table. By default "duration", if there is one.
        watch_time: the label's column. By default, "watch_time".
        unit: "s" or "ms" for both the duration and the watch time, or one unit for each in that order, as in "ms,s". A
            watch time may be relative to the duration: "s,ratio" or "s,percent". Times such as 00:45:00 need no unit.
        user, item: the columns of the user id and the video id. By default, "user_id", and "video_id" or "item_id", if
            present.
        time: the column of when the play happened, or False if there is none. By default it is detected from the
            columns' names and types. It orders the rows for the split, and is not a feature.
        features: further columns that are known before the play.
        categorical, numeric, multi_valued: set the kind of a feature or side table column, where it cannot be inferred
            from the values. For example, a category stored as a number needs `categorical`.
        sequences: columns of the log or a side table that list item ids, oldest first.
        targets: columns of 0 and 1 that are known after the play, such as likes. They are never features.
        recent: how many of its user's latest plays each row gets as extra inputs. Requests must then send them too.
        recent_delay: a row sees only the plays that ended at least this long before it, such as "30s" or "5m". By
            default "1m".
        spelling: format options, for text files whose decimal mark, dates or encoding are not the defaults.
        columns: an earlier log's `columns`. Keywords replace its roles, and add to its lists.
        like: a `Ranker`, an `Encoder` or an earlier `Log`. Its columns, units, format options and types are reused, so
            no other keyword is needed. Its side tables may be omitted, or hold new rows only.
        skip_checks: accept times that seem to be in the wrong unit, a row that looks like a total, and runs of equal
            rows in a log without a precise time.

    Returns:
        A `Log`, whose `diagnostics` and `summary` say which rows were dropped.

    Raises:
        InputError: if a file, column or value cannot be read; the unit is missing or looks wrong; several columns
            could be the time; over 5% of a split's rows have no usable watch time or time; or too few rows are left.

    >>> from tfwatchtime.data import simulate
    >>> read_log(simulate(1000), unit="s").rows
    {'train': 900, 'valid': 100}
    """
    files = log_files(
        train, valid=valid, test=test, join=join, duration=duration, watch_time=watch_time, unit=unit, user=user,
        item=item, time=time, features=features, categorical=categorical, numeric=numeric, multi_valued=multi_valued,
        sequences=sequences, targets=targets, recent=recent, recent_delay=recent_delay, spelling=spelling,
        columns=columns, skip_checks=skip_checks,
    )  # fmt: skip
    return files.read(like.layout if like else None)


def log_files(
    train: DataInput,
    *,
    valid: DataInput | bool | None = None,
    test: DataInput | bool | None = None,
    join: Sequence[DataInput] = (),
    duration: str | None = None,
    watch_time: str | None = None,
    unit: str | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | Literal[False] | None = None,
    features: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    multi_valued: Sequence[str] = (),
    sequences: Sequence[str] = (),
    targets: Sequence[str] = (),
    recent: int | None = None,
    recent_delay: str | None = None,
    spelling: Spelling | None = None,
    columns: ColumnRoles | None = None,
    skip_checks: bool = False,
) -> LogFiles:
    """Describes a log for `Ranker.fit` to read later. With several workers, each reads only its shard of the files.

    Args:
        train, valid, test, join, duration, watch_time, unit, user, item, time: as in `read_log`.
        features, categorical, numeric, multi_valued, sequences, targets, recent, recent_delay: likewise.
        spelling, columns, skip_checks: likewise.

    Returns:
        An object that `Ranker.fit` accepts instead of a `Log`. No file has been opened yet.
    """
    side_tables = list(join) if isinstance(join, list | tuple) else [join]
    keyword_roles = ColumnRoles(
        duration, watch_time, unit, user, item, time, features, categorical, numeric, multi_valued, sequences, targets,
        recent, recent_delay,
    )  # fmt: skip
    roles = (columns or ColumnRoles()).merge_roles(keyword_roles)
    return LogFiles(train, valid, test, side_tables, roles, spelling, skip_checks)


@dataclasses.dataclass(frozen=True)
class LogFiles:
    """The arguments of `read_log`, before any file is opened. `spelling` is None if the user passed none."""

    train: DataInput
    valid: DataInput | bool | None
    test: DataInput | bool | None
    join: Sequence[DataInput]
    columns: ColumnRoles
    spelling: Spelling | None = None
    skip_checks: bool = False

    def read(self, like: DatasetLayout | None = None, peers: Communicator = LOCAL_COMMUNICATOR) -> Log:
        """Reads, validates and splits the log.

        Args:
            like: an existing model's layout. The columns are then read as that model takes them.
            peers: the workers that read the log together. Each reads some of the files, and ends with the rows of its
                users. If the log cannot be divided in that way, each reads all of it.
        """
        read_at = get_utc_timestamp()
        spelling = self.spelling or (like.spelling if like else Spelling())
        sources = self._open_sources(like, spelling, peers)
        if sources is None:
            return self.read(like)
        staging_table = sources.create_staging_table(spelling, peers)
        validation.reject_prediction_files(sources.play_sources)
        layout, side_tables = self._resolve_layout(like, sources, staging_table)

        side_columns = [side_table.columns if side_table else None for side_table in side_tables]
        new_side_tables = [side_table for side_table in side_tables if side_table]
        plays = create_plays_table(staging_table, layout, side_columns, sources.list_source_splits())
        diagnostics = data_quality.collect_value_diagnostics(staging_table, layout.schema, new_side_tables)
        plays.db.execute_sql(f"DROP TABLE {staging_table.table}")
        diagnostics += self._validate_rows(plays, staging_table)

        has_fine_time = has_fine_event_time(plays)
        assign_event_hashes(plays, has_fine_time=has_fine_time)
        sharding.redistribute_rows(plays)
        duplicate_diagnostics = self._deduplicate_rows(plays, has_fine_time=has_fine_time)
        diagnostics += self._split_rows(plays, has_fine_time=has_fine_time)
        row_counts = self._count_split_rows(plays, sources)
        diagnostics += duplicate_diagnostics
        diagnostics += data_quality.collect_play_diagnostics(plays, new_side_tables, is_update=like is not None)

        identity = assign_play_hashes(plays, has_fine_time=has_fine_time)
        user_plays = None
        if layout.schema.recent:
            validate_time_resolution(plays, layout.schema.recent)
            user_plays = build_user_plays(plays)
        plays.db.release_memory()
        return Log(
            db=plays.db,
            layout=dataclasses.replace(layout, load_last_plays=lambda: user_plays),
            side_tables=side_columns,
            rows=row_counts,
            diagnostics=diagnostics,
            sources=sources.play_sources,
            side_files=sources.list_side_files(),
            identity=identity,
            held_out=self._list_holdout_splits(),
            read_as=self.read,
            plays_as=self.read_plays,
            read_at=read_at,
            peers=peers,
            user_plays=user_plays,
        )

    def read_plays(self, like: DatasetLayout) -> Log:
        """Reads the same plays as an unrelated model takes them. Only the watch time, unit and time are reused."""
        columns = ColumnRoles(watch_time=self.columns.watch_time, unit=self.columns.unit, time=self.columns.time)
        return dataclasses.replace(self, join=(), columns=columns).read(like)

    def _open_sources(self, like: DatasetLayout | None, spelling: Spelling, peers: Communicator) -> LogSources | None:
        arguments = {"train": self.train, "valid": self.valid, "test": self.test}
        data_by_split = {
            split: data for split, data in arguments.items() if data is not None and not isinstance(data, bool)
        }
        columns = like.columns.merge_roles(self.columns) if like else self.columns
        # If an existing model stores the durations in a side table, none of these files needs to have them.
        resolve_duration = like is None or like.schema.duration_side is None
        return open_log_sources(data_by_split, self.join, columns, spelling, peers, resolve_duration=resolve_duration)

    def _resolve_layout(
        self, like: DatasetLayout | None, sources: LogSources, staging_table: StagingTable
    ) -> tuple[DatasetLayout, list[SideTableData | None]]:
        """Returns the log's layout, with an inferred schema or that of `like`, and the rows of each side table."""
        columns, spelling = sources.columns, staging_table.spelling
        if like is None:
            schema, side_tables = schema_inference.infer_schema(staging_table, columns, sources.side_sources)
            return DatasetLayout(columns, schema, spelling), side_tables
        side_tables = schema_inference.apply_existing_schema(like, staging_table, columns, sources.side_sources)
        if not self.skip_checks:
            validation.validate_integer_ids(staging_table, like.schema)
        return dataclasses.replace(like, columns=columns, spelling=spelling), side_tables

    def _validate_rows(self, plays: InteractionQuery, staging_table: StagingTable) -> list[Diagnostic]:
        """Drops the invalid rows, and raises if the others are implausible or too few to train on."""
        if not self.skip_checks:
            validation.reject_total_rows(plays, staging_table)
        diagnostics = validation.drop_invalid_rows(plays, staging_table)
        if self.valid is not False:
            validation.validate_training_rows(plays)
        if not self.skip_checks:
            validation.validate_log_units(plays, staging_table)
        return diagnostics

    def _deduplicate_rows(self, plays: InteractionQuery, *, has_fine_time: bool) -> list[Diagnostic]:
        duplicates.reject_exploded_rows(plays, has_fine_time=has_fine_time)
        if not (has_fine_time or self.skip_checks):
            duplicates.reject_consecutive_duplicates(plays)
        return duplicates.drop_duplicate_rows(plays, has_fine_time=has_fine_time)

    def _split_rows(self, plays: InteractionQuery, *, has_fine_time: bool) -> list[Diagnostic]:
        diagnostics = splitting.assign_holdout_splits(plays, self._list_holdout_splits())
        if has_fine_time:
            diagnostics += splitting.drop_cross_split_duplicates(plays)
        return diagnostics

    def _list_holdout_splits(self) -> list[str]:
        """Returns the splits to hold out of the training rows, in the order in which they are taken."""
        splits = []
        if self.test is True:
            splits.append("test")
        if self.valid is True or self.valid is None:
            splits.append("valid")
        return splits

    def _count_split_rows(self, plays: InteractionQuery, sources: LogSources) -> dict[str, int]:
        """Returns the number of rows in each split that was passed or held out. Raises if one is empty."""
        actual_counts = plays.count_rows_by_split()
        expected_splits = {*sources.sources_by_split, *self._list_holdout_splits()}
        row_counts = {}
        for split in splitting.SPLITS:
            if split not in expected_splits:
                continue
            split_sources = sources.sources_by_split.get(split, sources.play_sources)
            if not any(source.preview_rows for source in split_sources):
                raise InputError(f"{split_sources[0].label} has no rows.")
            if split not in actual_counts:
                raise InputError(
                    f"No usable row is left for {split} after removing bad rows and duplicates. Check that the {split} "
                    "rows have valid watch times and are not duplicates of the other splits' rows."
                )
            row_counts[split] = actual_counts[split]
        return row_counts
