"""Evaluation of a feed on later plays. The feed is an export, or the file that `predict --top` wrote."""

import dataclasses
import functools
import os
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.files import to_local_path
from tfwatchtime._utils.ids import MISSING_ID, format_id_column
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime._utils.version_directories import is_version_directory
from tfwatchtime.candidates.clicks import ClickSchema
from tfwatchtime.candidates.feed import assets, replay
from tfwatchtime.candidates.feed.authors import find_author_column
from tfwatchtime.candidates.feed.item_table import merge_item_attributes, read_item_attributes
from tfwatchtime.candidates.feed.result import CANDIDATE_ORDER_LABEL, FEED_LABEL, FeedEvaluation
from tfwatchtime.data.aligned_columns import AlignedColumnReader
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.io.arrays import open_sources, read_source_columns
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.log import Log
from tfwatchtime.data.reading import read_log
from tfwatchtime.data.schema import get_units_per_second
from tfwatchtime.models.top_k import CANDIDATES_PICK_COLUMN, FEED_SCORE_COLUMN, RANK_COLUMN
from tfwatchtime.registry.model_registry import ModelRegistry
from tfwatchtime.storage.version_directory import VersionDirectory

_MAX_HISTORY_LENGTH = 1000


def evaluate_feed(
    feed: str | os.PathLike[str],
    log: DataInput,
    *,
    history: DataInput | None = None,
    join: Sequence[DataInput] = (),
    author: str | None = None,
    duration: str | None = None,
    watch_time: str | None = None,
    unit: str | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | Literal[False] | None = None,
    spelling: Spelling | None = None,
    skip_checks: bool = False,
    progress: ProgressCallback = log_progress,
) -> FeedEvaluation:
    """Evaluates each user's list against the videos that they played later.

    The feed is compared with two baselines: the most popular videos, and the candidates in their original order.

    Args:
        feed: the directory of an exported feed, or a file that `predict_file` wrote with `top`.
        log: the plays that came after the lists were made.
        history: the plays from before `log`. They show which videos were popular and which are new, and are sent to an
            exported feed as each user's history. Without them, the feed is sent the rows of `log` that its Ranker had
            seen or, if there are none, the first half of each user's rows.
        join: tables about the videos, for their durations and authors.
        author: the column with the video's author. By default, one with a name like "author_id".
        duration, watch_time, unit, user, item, time, spelling, skip_checks: as in `read_log`. A feed with a Ranker
            stores them.
        progress: a function that is called with each progress message, such as `print`.

    Returns:
        A `FeedEvaluation`.

    Raises:
        InputError: if `feed` is not a feed, the log cannot be read, or no user has both a list and a later play.
    """
    path = to_local_path(feed)
    if not is_feed(path):
        raise InputError(
            f"{path} is not a feed. Give a directory from candidates --export, or a file from predict --top."
        )
    version = VersionDirectory.resolve_latest(path) if path.is_dir() else None
    manifest = assets.load_manifest(version) if version else None
    like = None
    if version and manifest and manifest.ranker_layout:
        like = types.SimpleNamespace(layout=_load_ranker_layout(version, manifest.ranker_layout))
    read_plays = functools.partial(
        read_log, valid=False, like=like, join=() if like else join, duration=duration, watch_time=watch_time,
        unit=unit, user=user, item=item, time=time, spelling=spelling, skip_checks=skip_checks,
    )  # fmt: skip

    progress("Reading the log")
    later_log = earlier_log = read_plays(log)
    if history is not None:
        earlier_log = read_plays(history)
        later_log = later_log.with_earlier_plays(earlier_log.user_plays)
    later_rows = later_log.select_splits("train").read_rows()
    later_plays = _build_play_table(later_log, later_rows, author)
    if history is None:
        earlier_rows = later_rows
        earlier_plays = later_plays[:0]
    else:
        earlier_rows = earlier_log.select_splits("train").read_rows()
        earlier_plays = _build_play_table(earlier_log, earlier_rows, author)
    side_attributes = [read_item_attributes(table, later_log, author) for table in join]

    notes: list[str] = []
    if version and manifest:
        seen_plays, later_plays = _split_plays_at_cutoff(later_plays, manifest.latest_play_time)
        if history is None:
            earlier_plays, later_plays, history_note = _select_fallback_history(seen_plays, later_plays)
            notes.append(history_note)
        elif len(seen_plays):
            notes.append(f"Dropped: {len(seen_plays):,} plays that the feed's Ranker had seen.")
        retriever, click_schema = assets.load_candidates(version)
        click_columns, fallback_notes = _read_click_columns(click_schema, earlier_log, earlier_rows)
        notes += fallback_notes
        # Each user's list is requested once, with the context of their first later play.
        first_plays = later_plays.drop_duplicates("user")
        user_ids = first_plays.user.to_numpy(object)
        context = later_rows[first_plays.index.to_numpy()].features
        histories = _select_user_histories(earlier_plays.join(click_columns), user_ids)
        feed_lists, list_length = replay.request_feed_lists(version.path, user_ids, context, histories, progress)
        candidate_lists = replay.generate_candidate_lists(retriever, click_schema, user_ids, histories, list_length)
        lists_by_label = {FEED_LABEL: feed_lists, CANDIDATE_ORDER_LABEL: candidate_lists}
        feed_items = assets.load_item_table(version)
    else:
        lists_by_label, list_length = _read_lists_from_file(path, later_log)
        later_plays = later_plays[later_plays.user.isin(lists_by_label[FEED_LABEL].user)]
        side_attributes.append(read_item_attributes(path, later_log, author))
        feed_items = pd.DataFrame()
    if later_plays.empty:
        raise InputError(
            "No user has both a list and a later play. Check that the feed and the log use the same user ids, which "
            "are compared as text."
        )

    item_table = merge_item_attributes(feed_items, side_attributes, later_plays, earlier_plays)
    lists_by_label = {label: lists[lists.user.isin(later_plays.user)] for label, lists in lists_by_label.items()}
    lists_by_label |= _build_popularity_baseline(item_table, later_plays, earlier_plays, list_length)
    if CANDIDATE_ORDER_LABEL not in lists_by_label:
        notes.append(
            "The feed was not compared with the candidates' own order, because its rows did not come from the "
            "candidates command."
        )
    notes.insert(0, f"Scored {version.path if version else path} on {len(later_plays):,} later plays.")
    return FeedEvaluation.from_lists(lists_by_label, later_plays, item_table, list_length, notes)


def is_feed(path: Path) -> bool:
    """Returns whether `path` holds an exported feed, or lists that `predict` wrote."""
    if path.is_dir():
        version = VersionDirectory(path) if is_version_directory(path) else ModelRegistry(path).find_latest_version()
        return version is not None and assets.load_manifest(version) is not None
    sources = open_sources(path, [FEED_SCORE_COLUMN, RANK_COLUMN, "seconds"], None)
    return any(source.has_column(FEED_SCORE_COLUMN) for source in sources)


def _load_ranker_layout(version: VersionDirectory, layout_config: dict[str, Any]) -> DatasetLayout:
    """Returns the layout of a feed's Ranker. Durations that came from a side table are read from the feed's items."""
    layout = DatasetLayout.from_config(layout_config)
    schema = layout.schema
    if schema.duration_side is None or schema.sides[schema.duration_side].key != schema.item:
        return layout
    durations = assets.load_item_table(version).duration * get_units_per_second(schema.duration_unit)
    return dataclasses.replace(layout, lookup_durations=lambda ids: durations.reindex(format_id_column(ids)))


def _build_play_table(log: Log, rows: PlayBatch, author: str | None) -> pd.DataFrame:
    """Returns the distinct plays that have a user and an item, in time order, indexed by their row in `rows`."""
    if not (log.schema.user and log.schema.item):
        raise InputError(
            "A feed is scored by user and video. Name their columns with ", Option("user"), " and ", Option("item"), "."
        )
    plays = pd.DataFrame(
        {
            "user": format_id_column(rows.features[log.schema.user]),
            "item": format_id_column(rows.features[log.schema.item]),
            "watch_time": rows.watch_time,
            "time": rows.time,
            "duration": np.where(rows.duration > 0, rows.duration, np.nan),
        }
    )
    author_column = find_author_column(log.sources[0].names, author)
    if author_column:
        authors = AlignedColumnReader(log, rows.position).read_strings(author_column)
        plays["author"] = pd.Series(authors).replace("", None)
    has_ids = ~plays[["user", "item"]].isin(["", str(MISSING_ID)]).any(axis=1)
    return plays[has_ids & ~rows.is_copy].sort_values("time", kind="stable")


def _read_click_columns(click_schema: ClickSchema, log: Log, rows: PlayBatch) -> tuple[pd.DataFrame, list[str]]:
    """Returns each row's `click_weight` and `click_time`, from the columns that the candidate model was fitted on.

    If such a column is unknown or not in the log, the watch time or the log's time is used, and a note reports it.
    """
    column_by_role = {role: name for role, name in click_schema.column_names.items() if log.sources[0].has_column(name)}
    notes = []
    if click_schema.has_weights and "weight" not in column_by_role:
        notes.append("The log lacks the candidate model's weight column, so the watch time was used instead.")
    if click_schema.has_times and "time" not in column_by_role:
        notes.append("The log lacks the candidate model's time column, so the log's own time was used instead.")
    reader = AlignedColumnReader(log, rows.position)
    weight_column = column_by_role.get("weight")
    time_column = column_by_role.get("time", log.columns.time)
    columns = {
        "click_weight": np.nan_to_num(reader.read_numbers(weight_column)) if weight_column else rows.watch_time,
        "click_time": reader.read_times(time_column) if time_column else 0.0,
    }
    return pd.DataFrame(columns), notes


def _split_plays_at_cutoff(plays: pd.DataFrame, cutoff_time: float | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the plays up to `cutoff_time`, which the feed's Ranker has seen, and the plays after it."""
    is_seen = plays.time <= (-np.inf if cutoff_time is None else cutoff_time)
    if is_seen.all():
        raise InputError("The feed's Ranker has already seen all of these rows. Evaluate it on later rows.")
    return plays[is_seen], plays[~is_seen]


def _select_fallback_history(
    seen_plays: pd.DataFrame, later_plays: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """Returns the plays to use as the users' histories, the plays to score, and a note that reports the choice."""
    note = "No history was given, so the feed was sent {} instead."
    if len(seen_plays):
        return seen_plays, later_plays, note.format("the plays that the feed's Ranker had seen")
    plays_by_user = later_plays.groupby("user")
    is_first_half = plays_by_user.cumcount() < plays_by_user.user.transform("size") // 2
    return later_plays[is_first_half], later_plays[~is_first_half], note.format("the first half of each user's plays")


def _select_user_histories(earlier_plays: pd.DataFrame, user_ids: np.ndarray) -> pd.DataFrame:
    """Returns the latest `_MAX_HISTORY_LENGTH` plays of each of `user_ids`. Raises `InputError` if there are none."""
    histories = earlier_plays[earlier_plays.user.isin(user_ids)].groupby("user").tail(_MAX_HISTORY_LENGTH)
    if histories.empty:
        raise InputError(
            "No user has both an earlier and a later play. Give the earlier ones with ", Option("history"), "."
        )
    return histories


def _read_lists_from_file(path: Path, log: Log) -> tuple[dict[str, pd.DataFrame], int]:
    """Returns the lists in a file from `predict --top`, by label, and the length of a full list."""
    sources = open_sources(path, [FEED_SCORE_COLUMN, RANK_COLUMN], None)
    item_column_by_label = {FEED_LABEL: str(log.schema.item)}
    if sources[0].has_column(CANDIDATES_PICK_COLUMN):
        item_column_by_label[CANDIDATE_ORDER_LABEL] = CANDIDATES_PICK_COLUMN
    column_specs = [(str(log.schema.user), "text"), (RANK_COLUMN, "number")]
    column_specs += [(name, "text") for name in item_column_by_label.values()]
    user_ids, ranks, *item_columns = read_source_columns(sources, column_specs, None)
    lists_by_label = {
        label: pd.DataFrame({"user": user_ids, "item": item_ids, "rank": ranks}).query("item != ''")
        for label, item_ids in zip(item_column_by_label, item_columns, strict=True)
    }
    return lists_by_label, int(ranks.max())


def _build_popularity_baseline(
    item_table: pd.DataFrame, later_plays: pd.DataFrame, earlier_plays: pd.DataFrame, list_length: int
) -> dict[str, pd.DataFrame]:
    """Returns lists of each user's most popular unseen videos, by label. Without earlier counts, it uses later ones."""
    if item_table.clicks.notna().any():
        label = "the most popular"
        play_counts = item_table.clicks.dropna()
    else:
        label = "the most popular in hindsight"
        play_counts = later_plays.item.value_counts()
    popular_items = play_counts.sort_index().sort_values(ascending=False, kind="stable").index.tolist()
    seen_items_by_user = earlier_plays.groupby("user").item.agg(set)
    entries = []
    for user in later_plays.user.unique():
        seen_items = seen_items_by_user.get(user, ())
        unseen_items = [item for item in popular_items[: list_length + len(seen_items)] if item not in seen_items]
        entries += [(user, item, rank) for rank, item in enumerate(unseen_items[:list_length], 1)]
    return {label: pd.DataFrame(entries, columns=["user", "item", "rank"])}
