"""Requests to an exported feed, and to its candidate model, for the lists of a log's users."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime._utils.ids import INTEGER_ID_PATTERN, MISSING_ID, format_id_column
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress
from tfwatchtime.candidates.clicks import Clicks, ClickSchema
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.data.batch import Features
from tfwatchtime.serving import Exported

_USERS_PER_REQUEST = 128


def request_feed_lists(
    version_path: Path, user_ids: np.ndarray, inputs: Features, history: pd.DataFrame, progress: ProgressCallback
) -> tuple[pd.DataFrame, int]:
    """Returns the `user`, `item` and `rank` of each entry in the feed's lists, and the length of a full list.

    Args:
        version_path: the directory of the feed's version.
        user_ids: the users to request lists for.
        inputs: the Ranker's inputs, with one row for each user.
        history: the users' earlier plays in time order, with `click_weight` and `click_time`.
        progress: receives the progress messages.
    """
    feed = Exported(version_path)
    history_rows_by_user = history.groupby("user").indices

    def iterate_list_batches() -> Iterator[pd.DataFrame]:
        for start in range(0, len(user_ids), _USERS_PER_REQUEST):
            batch = slice(start, start + _USERS_PER_REQUEST)
            history_rows = [history_rows_by_user.get(user_id, np.zeros(0, int)) for user_id in user_ids[batch]]
            request = {name: values[batch] for name, values in inputs.items()}
            request |= _build_history_inputs(feed.inputs["history"], history, history_rows)
            response = feed(request)
            yield _convert_response_to_lists(user_ids[batch], response["items"], response["lengths"])

    batch_count = math.ceil(len(user_ids) / _USERS_PER_REQUEST)
    list_batches = iterate_with_progress(
        iterate_list_batches(), batch_count, "Getting each user's list from the feed", progress, lambda _: 1
    )
    list_length = feed.describe()["serving_default"]["outputs"]["items"]["shape"][1]
    return pd.concat(list_batches, ignore_index=True), list_length


def generate_candidate_lists(
    retriever: Retriever, click_schema: ClickSchema, user_ids: np.ndarray, history: pd.DataFrame, list_length: int
) -> pd.DataFrame:
    """Returns the `user`, `item` and `rank` of each entry in the lists of the candidate model alone."""
    time = history.click_time if click_schema.has_times else None
    weight = history.click_weight if click_schema.has_weights else None
    clicks = Clicks.of(history.user, history.item, np.arange(len(history)), time, weight)
    lists = retriever.recommend_items(clicks, list_length, retriever.settings.boost, user_ids)
    return pd.DataFrame(
        {"user": format_id_column(lists.user), "item": format_id_column(lists.item), "rank": lists["rank"]}
    )


def _convert_response_to_lists(user_ids: np.ndarray, padded_items: np.ndarray, lengths: np.ndarray) -> pd.DataFrame:
    rows, columns = np.nonzero(np.arange(padded_items.shape[1]) < lengths[:, None])
    items = padded_items[rows, columns]
    item_ids = [item.decode() for item in items] if items.dtype == object else format_id_column(items)
    return pd.DataFrame({"user": user_ids[rows], "item": item_ids, "rank": columns + 1})


def _build_history_inputs(
    id_dtype: tf.DType, history: pd.DataFrame, history_rows: list[np.ndarray]
) -> dict[str, tf.Tensor]:
    """Returns a request's history inputs. `history_rows` has each user's row indices in `history`."""
    plays = history.iloc[np.concatenate(history_rows)]
    if id_dtype == tf.string:
        item_ids = plays.item.to_numpy(object)
    else:
        is_integer = plays.item.str.fullmatch(INTEGER_ID_PATTERN)
        item_ids = plays.item.where(is_integer, str(MISSING_ID)).to_numpy().astype(np.int64)
    ragged_ids = tf.RaggedTensor.from_row_lengths(tf.constant(item_ids, id_dtype), list(map(len, history_rows)))
    return {
        "history": ragged_ids,
        "exclude": ragged_ids[:, :0],
        "history_weights": ragged_ids.with_values(plays.click_weight.to_numpy(float)).to_tensor(),
        "history_times": ragged_ids.with_values(plays.click_time.to_numpy(float)).to_tensor(),
    }
