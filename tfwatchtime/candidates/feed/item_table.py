"""The table of video attributes that the evaluation of a feed reads, indexed by id as a string."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tfwatchtime.candidates.feed.authors import find_author_column
from tfwatchtime.data.io.arrays import open_sources, read_source_columns
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import get_units_per_second
from tfwatchtime.models.top_k import IS_NEW_COLUMN

_ATTRIBUTE_COLUMNS = ["duration", "author", "is_new", "clicks"]


def read_item_attributes(data: DataInput, log: Log, author: str | None) -> pd.DataFrame:
    """Returns those of `duration` (in seconds), `author` and `is_new` that `data` has, under the log's column names."""
    item_column = str(log.schema.item)
    spelling = None if isinstance(data, Path) else log.layout.spelling
    sources = open_sources(data, [item_column], spelling)
    possible_columns = {
        "duration": log.schema.duration,
        "author": find_author_column(sources[0].names, author),
        "is_new": IS_NEW_COLUMN,
    }
    column_specs = {
        attribute: (name, "text" if attribute == "author" else "feature")
        for attribute, name in possible_columns.items()
        if name and sources[0].has_column(name)
    }
    item_ids, *columns = read_source_columns(sources, [(item_column, "text"), *column_specs.values()], spelling)
    attributes = pd.DataFrame(dict(zip(column_specs, columns, strict=True)), item_ids).replace("", None)
    if "duration" in attributes:
        durations = attributes.duration.where(attributes.duration > 0)
        attributes["duration"] = durations / get_units_per_second(log.schema.duration_unit)
    return attributes


def merge_item_attributes(
    feed_items: pd.DataFrame,
    side_attributes: Sequence[pd.DataFrame],
    later_plays: pd.DataFrame,
    earlier_plays: pd.DataFrame,
) -> pd.DataFrame:
    """Returns each video's `duration`, `author`, `is_new` and `clicks`, from the first argument that has the value."""
    other_tables = [*side_attributes, later_plays.set_index("item"), earlier_plays.set_index("item")]
    if "author" in feed_items:
        # A feed's authors are hashes, which match no other table's.
        other_tables = [table.drop(columns="author", errors="ignore") for table in other_tables]
    rows = pd.concat([table.filter(_ATTRIBUTE_COLUMNS) for table in (feed_items, *other_tables)])
    items = rows.groupby(level=0, sort=False).first().reindex(columns=_ATTRIBUTE_COLUMNS)
    if len(earlier_plays) and items.clicks.isna().all():
        items["clicks"] = earlier_plays.item.value_counts().reindex(items.index, fill_value=0)
    if items.clicks.notna().any():
        has_no_clicks = items.clicks.fillna(0) == 0
        items["is_new"] = items.is_new.astype(float).fillna(has_no_clicks.astype(float))
    return items.assign(duration=items.duration.where(items.duration > 0))
