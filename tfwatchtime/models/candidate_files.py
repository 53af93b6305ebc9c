"""Completing files of user-item pairs, as `candidates` writes them, into requests for a Ranker."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfwatchtime._utils.ids import INTEGER_ID_PATTERN, format_id_column
from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.data.io.arrays import open_sources, read_frame
from tfwatchtime.data.io.nested import NestedLog
from tfwatchtime.data.io.relation import Spelling, normalize_column_name
from tfwatchtime.data.io.source import DataInput, DataSource
from tfwatchtime.data.schema import InputSchema
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.ranking.entity_features import EntityFeatures
from tfwatchtime.ranking.feed_ranking import FeedRules


def read_candidate_pairs(
    log: DataInput, schema: InputSchema, spelling: Spelling, user: str | None, item: str | None
) -> pd.DataFrame | None:
    """Returns the rows, with the user and the item as the first columns, or None unless every file holds candidates.

    A candidate file starts with two ids, `rank` and `score`, or has no other columns. Any other file is treated as a
    log, in which a missing column is an error. `user` and `item` name the id columns, if they differ from the model's.
    """
    sources = open_sources(log, [*(feature.name for feature in schema.inputs), "rank", "score"], spelling)
    id_columns_by_source = [_find_id_columns(source, user or schema.user, item or schema.item) for source in sources]
    if not (sources and schema.item and all(id_columns_by_source)):
        return None
    output_id_columns = id_columns_by_source[0]
    frames = []
    for source, id_columns in zip(sources, id_columns_by_source, strict=True):
        _, item_column = id_columns
        frame = read_frame([_unnest_candidate_lists(source, item_column, spelling)])
        new_names = {name: _normalize_rank_or_score_name(name) for name in frame.columns}
        new_names.update(zip(id_columns, output_id_columns, strict=True))
        frame = frame.rename(columns=new_names)
        frames.append(frame[[*output_id_columns, *frame.columns.drop(output_id_columns)]])
    if any(not frame.dtypes.equals(frames[0].dtypes) for frame in frames):
        frames = [frame.astype(object).map(str, na_action="ignore") for frame in frames]
    return pd.concat(frames, ignore_index=True)


def append_unplayed_candidates(
    pairs: pd.DataFrame, schema: InputSchema, entity_features: EntityFeatures, rules: FeedRules
) -> pd.DataFrame:
    """Appends some new videos, which nobody has played, to each user's candidates.

    They share the next rank, and take the inputs that do not describe a video from the user's first candidate.
    """
    user, item = pairs.columns[:2]
    item_inputs = entity_features.tables.get("item", ())
    context_inputs = {
        normalize_column_name(feature.name) for feature in schema.inputs if feature.name not in item_inputs
    }
    context_columns = [name for name in pairs.columns[2:] if normalize_column_name(name) in context_inputs]
    users = pairs.drop_duplicates(user)[[user, *context_columns]]
    keys = compute_keys(format_id_column(users[user])) if schema.user else np.zeros(len(users), np.int64)
    indices = rules.select_unplayed_indices(keys, len(entity_features.unplayed_item_ids)).numpy()
    if not indices.size:
        return pairs
    unplayed = users.iloc[np.arange(len(users)).repeat(indices.shape[1])].copy()
    unplayed[item] = entity_features.unplayed_item_ids[indices.ravel()]
    if pd.api.types.is_integer_dtype(pairs[item]) and unplayed[item].str.fullmatch(INTEGER_ID_PATTERN).all():
        unplayed[item] = unplayed[item].astype("int64")
    if "rank" in pairs:
        last_rank_by_user = pd.to_numeric(pairs["rank"]).groupby(pairs[user], dropna=False).max()
        unplayed["rank"] = unplayed[user].map(last_rank_by_user + 1)
    return _concatenate_frames(pairs, unplayed)


def _concatenate_frames(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of both frames. A column whose types differ is converted to text."""
    text_dtypes = {name: "string" for name in second if first[name].dtype.kind != second[name].dtype.kind}
    return pd.concat([first.astype(text_dtypes), second.astype(text_dtypes)], ignore_index=True)


def fill_missing_inputs(
    pairs: pd.DataFrame, schema: InputSchema, entity_features: EntityFeatures, progress: ProgressCallback
) -> pd.DataFrame:
    """Adds the model's other inputs to the pairs, and reports which were added."""
    rows = entity_features.join_features(schema, pairs, *pairs.columns[:2])
    added = [
        f"{name} = {entity_features.default_values[name]}" if name in entity_features.default_values else name
        for name in rows
        if name not in pairs
    ]
    if added:
        progress(f"Filled in inputs that the candidates lack, with values that the model has seen: {', '.join(added)}")
    return rows


def _unnest_candidate_lists(source: DataSource, item: str, spelling: Spelling) -> DataSource:
    nested = NestedLog.detect_from_items(source, item, "rank", spelling)
    if not nested:
        return source
    nested.validate_list_lengths(source.names)
    return nested.unnested_source


def _find_id_columns(source: DataSource, user: str | None, item: str | None) -> Sequence[str]:
    """Returns the names of the user and item columns, or no names if `source` does not hold candidates."""
    id_columns = [
        source.names[source.get_column_index(name)] for name in (user, item) if name and source.has_column(name)
    ]
    other_columns = [normalize_column_name(name) for name in source.names if name not in id_columns]
    if list(map(normalize_column_name, source.names[2:4])) == ["rank", "score"]:
        return id_columns if sorted(id_columns) == sorted(source.names[:2]) else source.names[:2]
    return id_columns if len(id_columns) == 2 and set(other_columns) <= {"rank", "score"} else ()


def _normalize_rank_or_score_name(name: str) -> str:
    return normalize_column_name(name) if normalize_column_name(name) in ("rank", "score") else name
