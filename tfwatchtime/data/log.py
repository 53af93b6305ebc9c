"""A watch log that has been read, checked and split."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from tfwatchtime._utils import display
from tfwatchtime._utils.communicator import LOCAL_COMMUNICATOR, Communicator
from tfwatchtime.data import sharding, splitting
from tfwatchtime.data.batch import Features, PlayBatch
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.identity import DeduplicationKey, SeenPlays, build_is_seen_sql
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.io.database import Database
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.schema import InputSchema, format_feature_list, get_units_per_second
from tfwatchtime.data.user_plays import UserPlays


@dataclasses.dataclass(frozen=True)
class Log:
    """The result of `read_log`. Its rows stay on disk, in the splits "train", "valid" and optionally "test".

    Attributes:
        side_tables: the columns of each of `schema.sides`; None for a side table that the earlier model has but that
            was not passed with this log.
        rows: the number of rows in each split.
        diagnostics: how the rows were split, and which were dropped or are unusual.
        sources, side_files: the files that were read.
        identity: how a play is recognised if it appears again in another log.
        held_out: the splits that were held out of the training rows, rather than passed as files.
        read_as: reads the same files again, with another layout.
        plays_as: likewise, but without the side tables, and with the other layout's features and targets.
        read_at: the UTC time at which the files were opened.
        table: the name of the database table that holds its plays.
        left_out: how many of the files' rows were dropped because a model has already seen them.
        peers: the workers that each hold a shard of the rows, while a Ranker trains.
        user_plays: with `recent`, the plays from which each row's recent plays are taken.
    """

    db: Database = dataclasses.field(repr=False)
    layout: DatasetLayout = dataclasses.field(repr=False)
    side_tables: list[Features | None] = dataclasses.field(repr=False)
    rows: dict[str, int]
    diagnostics: list[Diagnostic]
    sources: Sequence[DataSource] = dataclasses.field(repr=False)
    side_files: list[str] = dataclasses.field(repr=False)
    identity: DeduplicationKey = dataclasses.field(repr=False)
    held_out: Sequence[str] = dataclasses.field(repr=False)
    read_as: Callable[[DatasetLayout], Log] = dataclasses.field(repr=False)
    plays_as: Callable[[DatasetLayout], Log] = dataclasses.field(repr=False)
    read_at: str = dataclasses.field(repr=False)
    table: str = dataclasses.field(default="plays", repr=False)
    left_out: int = dataclasses.field(default=0, repr=False)
    peers: Communicator = dataclasses.field(default=LOCAL_COMMUNICATOR, repr=False)
    user_plays: UserPlays | None = dataclasses.field(default=None, repr=False)

    @property
    def columns(self) -> ColumnRoles:
        """The roles of the log's columns."""
        return self.layout.columns

    @property
    def schema(self) -> InputSchema:
        """A model's inputs: the features, their kinds and the side tables."""
        return self.layout.schema

    @property
    def notes(self) -> list[str]:
        """The message of each of the `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    def batches(self, part: str) -> Iterator[tuple[Features, np.ndarray]]:
        """Streams a split from disk.

        Args:
            part: "train", "valid" or "test".

        Yields:
            A dict of `[B]` features, in the log's own names and units, and the `[B]` watch times in seconds.

        Raises:
            KeyError: if the log has no such split.
        """
        for batch in self.select_splits(part).iter_local_batches():
            yield batch.features, batch.watch_time

    def arrays(self, part: str) -> tuple[Features, np.ndarray]:
        """Reads a whole split into memory.

        Args:
            part: "train", "valid" or "test".

        Returns:
            A dict of `[N]` features, in the log's own names and units, and the `[N]` watch times in seconds.

        Raises:
            KeyError: if the log has no such split.
        """
        batch = self.select_splits(part).read_rows()
        return batch.features, batch.watch_time

    def plays(self, part: str = "train") -> WatchTimeBatches:
        """Returns a split's durations and watch times, for `Table.fit`.

        Returns:
            Batches of `(duration, watch_time)`, each `[B]` seconds, that can be read any number of times.
        """
        return WatchTimeBatches(self.select_splits(part))

    def seconds(self, features: Features) -> np.ndarray:
        """Looks up the durations of features from `arrays` or `batches`.

        Returns:
            `[N]` durations in seconds, whatever the log's unit.
        """
        schema = self.schema
        if schema.duration_side is None:
            row_count = len(next(iter(features.values())))
            durations = features.get(str(schema.duration), np.full(row_count, np.nan, np.float32))
            return durations / np.float32(get_units_per_second(schema.duration_unit))
        key = schema.sides[schema.duration_side].key
        keys, seconds = self.db.fetch_arrays(
            f"SELECT DISTINCT {schema.get_sql_column(key)}, duration FROM {self.table}"
        )
        return pd.Series(seconds, keys).reindex(features[key]).to_numpy()

    def mean_and_median(self) -> tuple[float, float]:
        """Summarises the training rows' watch times.

        Returns:
            Their mean and their approximate median, in seconds.
        """
        watch_times = self.select_splits("train").gather_columns("watch_time")
        return self.db.fetch_row(f"SELECT avg(watch_time), approx_quantile(watch_time, 0.5) FROM {watch_times}")

    def summary(self) -> list[str]:
        """Describes what was read.

        Returns:
            Sentences on the row counts and the features, then the `notes`.
        """
        return [self._describe_rows(), self._describe_features(), *self.notes]

    def _repr_html_(self) -> str:
        columns = self.columns
        fields = [
            ("Inputs", format_feature_list(self.schema.inputs)),
            ("Watch time", f"{columns.watch_time} ({columns.watch_time_unit})"),
        ]
        if columns.time:
            fields.append(("Time", columns.time))
        if columns.targets:
            fields.append(("Targets", ", ".join(columns.targets)))
        for side in self.schema.sides:
            fields.append((f"Side table on {side.key}", f"{side.rows:,} rows: {format_feature_list(side.features)}"))
        return display.render_page(
            display.render_conclusion(self.summary()[:1]),
            display.render_key_value_table(fields),
            display.render_footnotes(self.notes),
        )

    @property
    def parts_in_history(self) -> list[str]:
        """The splits whose plays are added to a model's history: every split except "test"."""
        return [split for split in self.rows if split != "test"]

    def select_splits(self, *splits: str) -> InteractionQuery:
        """Returns a query for the rows in `splits`. Raises `KeyError` if the log lacks one of them."""
        for split in splits:
            if split not in self.rows:
                raise KeyError(f"This log has no {split!r} part. Its parts are {', '.join(self.rows)}.")
        return self._all_rows_query.filter_rows(f"part IN {list(splits)}")

    def extract_targets(self, batch: PlayBatch) -> dict[str, np.ndarray]:
        """Returns the `[B]` values of each target in a batch of this log's rows, by name."""
        return dict(zip(self.columns.targets, batch.targets.T, strict=True))

    def drop_seen_plays(self, seen_plays: SeenPlays, splits: Sequence[str]) -> Log:
        """Returns a copy without the rows of `splits` that are in `seen_plays`, and without any split left empty."""
        candidates = self.select_splits(*splits)
        seen_rows = candidates.filter_rows(build_is_seen_sql(self._all_rows_query, self.identity, seen_plays))
        seen_count = len(seen_rows)
        if not seen_count:
            return self
        table = self.db.generate_table_name()
        self.db.execute_sql(
            f"CREATE TABLE {table} AS FROM {self.table} WHERE NOT ({seen_rows.condition}) ORDER BY source, place"
        )
        message = f"Dropped: {seen_count:,} rows that the model has seen already, or that are older than its history."
        diagnostic = Diagnostic(code=DiagnosticCode.SEEN_PLAYS, row_count=seen_count, message=message)
        log = self._replace_table(table, [*self.diagnostics, diagnostic])
        return dataclasses.replace(log, left_out=seen_count)

    def rebuild_validation_split(self) -> Log:
        """Returns a copy whose validation rows are held out anew, from the training and validation rows together."""
        table = self.db.generate_table_name()
        merged_split = "CASE WHEN part = 'valid' THEN 'train' ELSE part END"
        self.db.execute_sql(f"CREATE TABLE {table} AS SELECT * REPLACE ({merged_split} AS part) FROM {self.table}")
        plays = dataclasses.replace(self._all_rows_query, table=table)
        diagnostics = [*self.diagnostics, *splitting.assign_holdout_splits(plays, ["valid"])]
        return self._replace_table(table, list(dict.fromkeys(diagnostics)))

    def shard_rows(self, peers: Communicator) -> Log:
        """Returns a log with only this worker's rows. Each of `peers` must have the whole log, or its shard already."""
        if peers.worker_count == self.peers.worker_count:
            return self
        return dataclasses.replace(self, table=sharding.create_shard_table(self._all_rows_query, peers), peers=peers)

    def gather_sample(self, row_count: int, play_hashes: np.ndarray) -> Log:
        """Samples about `row_count` rows from all workers, into a log that one worker can use without the others.

        The sample also has the plays with `play_hashes`, and the first and the last row of each file and day. The
        attribute `rows` keeps the full counts. A log that is not sharded is returned as it is.
        """
        if self.peers.worker_count == 1:
            return self
        sample = sharding.gather_row_sample(self._all_rows_query, row_count, play_hashes)
        return dataclasses.replace(self, table=sample.table, peers=sample.peers, user_plays=sample.user_plays)

    def with_earlier_plays(self, earlier_plays: UserPlays | None) -> Log:
        """Returns a log whose lists of recent plays also draw on `earlier_plays`. It has no effect without `recent`."""
        if self.user_plays is None:
            return self
        user_plays = self.user_plays.with_earlier_plays(earlier_plays)
        return self if user_plays is self.user_plays else dataclasses.replace(self, user_plays=user_plays)

    @property
    def _all_rows_query(self) -> InteractionQuery:
        return InteractionQuery(self.db, self.layout, self.table, peers=self.peers, user_plays=self.user_plays)

    def _replace_table(self, table: str, diagnostics: list[Diagnostic]) -> Log:
        counts = dataclasses.replace(self._all_rows_query, table=table).count_rows_by_split()
        rows: dict[str, int] = {split: counts[split] for split in splitting.SPLITS if split in counts}
        return dataclasses.replace(self, table=table, rows=rows, diagnostics=diagnostics)

    def _describe_rows(self) -> str:
        if not self.rows:
            return "Rows: none."
        if list(self.rows) == ["train"]:
            counts = f"{self.rows['train']:,}"
        else:
            counts = ", ".join(f"{count:,} {split}" for split, count in self.rows.items())
        date_range = self.select_splits(*self.rows).format_date_range()
        if date_range is None:
            return f"Rows: {counts}."
        return f"Rows: {counts}, from {date_range[0]} to {date_range[1]}."

    def _describe_features(self) -> str:
        text = f"Features: {', '.join(feature.name for feature in self.schema.inputs)}."
        if recent := self.schema.recent:
            text += (
                f" Each row also has its user's last {recent.plays} plays that ended "
                f"at least {recent.delay:.0f} s before it."
            )
        return text


@dataclasses.dataclass(frozen=True)
class WatchTimeBatches:
    """Batches of `(duration, watch_time)` that can be iterated any number of times."""

    query: InteractionQuery

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((duration, watch_time) for duration, watch_time in self.query.iter_durations_and_watch_times())
