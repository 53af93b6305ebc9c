"""Clicks and item texts from files."""

import numpy as np
import pandas as pd

from tfwatchtime.candidates.clicks import Clicks
from tfwatchtime.data.io.arrays import open_sources, read_columns, read_source_columns
from tfwatchtime.data.io.nested import NestedLog
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput


def read_clicks(
    data: DataInput,
    user: str,
    item: str,
    order: str,
    time: str | None = None,
    weight: str | None = None,
    spelling: Spelling | None = None,
) -> Clicks:
    """Reads clicks from a table.

    Args:
        data: CSV or Parquet files, or a DataFrame. A row may also hold lists, with a value for each of a user's clicks.
        user, item: the ids' columns.
        order: a column of numbers or times that orders each user's clicks.
        time, weight: further columns, as in `Clicks.of`.
        spelling: the files' format options, as in `read_log`.

    Returns:
        The `Clicks`.

    Raises:
        InputError: if a column is missing or unreadable, or `Clicks.of` rejects its values.
    """
    column_specs = {"user": (user, "id"), "item": (item, "id"), "order": (order, "order")}
    if time:
        column_specs["time"] = (time, "time")
    if weight:
        column_specs["weight"] = (weight, "number")
    column_names = [name for name, _ in column_specs.values()]
    sources = open_sources(data, column_names, spelling)
    for index, source in enumerate(sources):
        nested_log = NestedLog.detect_from_column(source, order, item, spelling or Spelling())
        if nested_log:
            nested_log.validate_list_lengths(column_names)
            sources[index] = nested_log.unnested_source
    columns = read_source_columns(sources, list(column_specs.values()), spelling)
    series_by_role = {
        role: pd.Series(values, name=name)
        for role, name, values in zip(column_specs, column_names, columns, strict=True)
    }
    return Clicks.of(**series_by_role)


def read_items(
    data: DataInput, item: str, text: list[str], spelling: Spelling | None = None
) -> tuple[np.ndarray, list[str]]:
    """Reads items' descriptions from a table. Duplicate rows count once.

    Args:
        data: CSV or Parquet files, or a DataFrame.
        item: the id's column.
        text: the columns that describe an item.
        spelling: the files' format options, as in `read_log`.

    Returns:
        `[N]` ids, and for each its columns' text joined by spaces, for `text_vectors`.

    Raises:
        InputError: if a column is missing or unreadable.
    """
    column_specs = [(item, "id"), *((name, "text") for name in text)]
    item_ids, *text_columns = read_columns(data, column_specs, spelling)
    descriptions = map(" ".join, zip(*text_columns, strict=True))
    distinct_rows = dict.fromkeys(zip(item_ids.tolist(), descriptions, strict=True))
    distinct_ids = np.array([item_id for item_id, _ in distinct_rows], item_ids.dtype)
    return distinct_ids, [description for _, description in distinct_rows]
