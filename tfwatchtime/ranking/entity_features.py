"""The latest feature values of each item and user, which complete user-item pairs into requests."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime._utils.ids import MISSING_ID, format_id_column
from tfwatchtime.data.batch import Features
from tfwatchtime.data.entity_values import compute_default_values, query_latest_values
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.lists import format_list, parse_list
from tfwatchtime.data.log import Log
from tfwatchtime.data.schema import ENTITIES, MISSING_VALUE_BY_KIND, FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.features.feature_store import FeatureStore
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.features.sequences import parse_sequence_keys_in_chunks
from tfwatchtime.ranking.entity_inference import infer_feature_entities

_SAMPLE_ROWS = 200_000
_MAX_UNPLAYED_ITEMS = 100_000


@dataclasses.dataclass(frozen=True)
class EntityFeatures:
    """A model's inputs that describe an item or a user.

    Attributes:
        tables: for "item" and "user", the latest values of the columns that describe it, by the key of its id.
        default_values: the most common value, or the median, of each other column, such as the surface.
        value_times: in the layout of `tables`, the time of the play that each value came from.
        unplayed_item_ids: as text, the ids of the videos that are in a side table but have no play, newest first.
    """

    tables: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    default_values: dict[str, Any] = dataclasses.field(default_factory=dict)
    value_times: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    unplayed_item_ids: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, object))

    def merge_log(self, log: Log, feature_store: FeatureStore) -> EntityFeatures:
        """Returns a copy that includes a log's plays and side tables, which `feature_store` has already ingested."""
        merged = self.merge_plays(log.select_splits(*log.parts_in_history)) if log.parts_in_history else self
        item_column = log.schema.item
        side_tables = zip(log.schema.sides, log.side_tables, strict=True)
        item_tables = [table for side, table in side_tables if table and side.key == item_column]
        for table in item_tables:
            merged = merged._merge_side_table_durations(log.schema, table)
        id_columns = [format_id_column(table[str(item_column)]) for table in item_tables]
        table_ids = np.concatenate([np.zeros(0, object), *id_columns])
        added_ids = pd.Index(table_ids[::-1]).difference(self.unplayed_item_ids, sort=False)
        item_ids = np.concatenate([added_ids.to_numpy(object), self.unplayed_item_ids])
        if not (item_column and len(item_ids)):
            return merged
        unplayed_ids = item_ids[~feature_store.has_history(item_column, item_ids)]
        return dataclasses.replace(merged, unplayed_item_ids=unplayed_ids[:_MAX_UNPLAYED_ITEMS])

    def merge_plays(self, plays: InteractionQuery) -> EntityFeatures:
        """Returns a copy with the latest values in `plays`.

        The first log determines each column's entity: one day has too few rows to infer it, and a feed's inputs depend
        on it.
        """
        schema = plays.layout.schema
        features = [feature for feature in schema.inputs if feature.name not in (schema.user, schema.item)]
        entities = {name: entity for entity, table in self.tables.items() for name in table}
        if not (self.tables or self.default_values):
            entities = infer_feature_entities(schema, features, plays.sample_rows(_SAMPLE_ROWS).read_rows())
        tables: dict[str, pd.DataFrame] = {}
        times: dict[str, pd.DataFrame] = {}
        for entity in map(str, ENTITIES):
            entity_features = [feature for feature in features if entities.get(feature.name) == entity]
            latest = {feature.name: self._merge_latest_values(plays, entity, feature) for feature in entity_features}
            if latest:
                tables[entity] = pd.DataFrame({name: rows.value for name, rows in latest.items()})
                times[entity] = pd.DataFrame({name: rows.time for name, rows in latest.items()})
        default_values = compute_default_values(
            plays, [feature for feature in features if feature.name not in entities]
        )
        return dataclasses.replace(self, tables=tables, default_values=default_values, value_times=times)

    def contains_keys(self, schema: InputSchema, entity: str, keys: np.ndarray) -> np.ndarray:
        """Returns whether each key of `entity` ("user" or "item") has an entry, or is in a list."""
        is_stored = np.isin(keys, self.tables[entity].index if entity in self.tables else [])
        if entity == "item":
            is_stored |= np.isin(keys, self._compute_unplayed_keys())
            for sequence in self._list_sequence_features(schema):
                lists = self.tables["user"][sequence.name].to_numpy(object)
                is_stored |= np.isin(keys, parse_sequence_keys_in_chunks(lists, sequence.separators).values)
        return is_stored

    def drop_entities(self, schema: InputSchema, entity: str, keys: np.ndarray) -> EntityFeatures:
        """Returns a copy without the entries of `keys`. An item is also removed from the users' lists."""
        tables, times = dict(self.tables), dict(self.value_times)
        for frames in (tables, times):
            if entity in frames:
                frames[entity] = frames[entity].drop(keys, errors="ignore")
        unplayed_ids = self.unplayed_item_ids
        if entity == "item":
            for sequence in self._list_sequence_features(schema):
                lists = _remove_keys_from_lists(tables["user"][sequence.name], sequence.separators, keys)
                tables["user"] = tables["user"].assign(**{sequence.name: lists})
            unplayed_ids = unplayed_ids[~np.isin(self._compute_unplayed_keys(), keys)]
        return EntityFeatures(tables, self.default_values, times, unplayed_ids)

    def join_features(self, schema: InputSchema, pairs: pd.DataFrame, user: str, item: str) -> pd.DataFrame:
        """Returns `pairs` with the model's other inputs. Those of an unseen item or user are missing."""
        columns: dict[Any, Any] = {schema.user: pairs[user], schema.item: pairs[item], **self.default_values}
        for entity, table in self.tables.items():
            ids = pairs[item if entity == "item" else user]
            keys = compute_keys(format_id_column(ids)).numpy()
            nullable_table = table.astype({name: "Int64" for name in table if table[name].dtype == np.int64})
            columns |= {name: values.set_axis(pairs.index) for name, values in nullable_table.reindex(keys).items()}
        added = pd.DataFrame(
            {name: values for name, values in columns.items() if name and name not in pairs}, pairs.index
        )
        return pd.concat([pairs, added.mask(added.isin([MISSING_ID]))], axis=1)

    def _merge_side_table_durations(self, schema: InputSchema, side_table: Features) -> EntityFeatures:
        """Adds the side table's durations for videos without a play, if both it and the log have durations."""
        item_table, duration_column = self.tables.get("item", pd.DataFrame()), str(schema.duration)
        if (
            duration_column not in item_table
            or duration_column not in side_table
            or side_table[duration_column].dtype.kind != "f"
        ):
            return self
        durations = pd.Series(side_table[duration_column], compute_keys(side_table[str(schema.item)]).numpy())
        durations = durations[~durations.index.isin(item_table.index)]
        missing = {
            feature.name: _build_missing_values(feature, len(durations))
            for feature in schema.inputs
            if feature.name in item_table
        }
        rows = pd.DataFrame({**missing, duration_column: durations}, durations.index)
        times = self.value_times.get("item", pd.DataFrame(0.0, item_table.index, item_table.columns))
        times = pd.concat([times, pd.DataFrame(-np.inf, rows.index, rows.columns)])
        tables = {**self.tables, "item": pd.concat([item_table, rows])}
        return dataclasses.replace(self, tables=tables, value_times={**self.value_times, "item": times})

    def _merge_latest_values(self, plays: InteractionQuery, entity: str, feature: FeatureSpec) -> pd.DataFrame:
        """Returns each id's latest non-missing `value` and its `time`, from `plays` or from the existing table."""
        ids, values, is_known, times = query_latest_values(plays, getattr(plays.layout.schema, entity), feature)
        latest_values = pd.DataFrame(
            {"value": list(values) if values.ndim > 1 else values, "time": times}, compute_keys(ids).numpy()
        )
        frames = [latest_values.assign(time=latest_values.time.where(is_known, -np.inf))]
        if feature.name in self.tables.get(entity, ()):
            time = self.value_times[entity][feature.name] if entity in self.value_times else 0.0
            frames.append(pd.DataFrame({"value": self.tables[entity][feature.name], "time": time}))
        newest_first = pd.concat(frames).sort_values("time", ascending=False, kind="stable")
        return newest_first[~newest_first.index.duplicated()]

    def _compute_unplayed_keys(self) -> np.ndarray:
        return compute_keys(tf.constant(self.unplayed_item_ids, tf.string)).numpy()

    def _list_sequence_features(self, schema: InputSchema) -> list[FeatureSpec]:
        user_columns = self.tables.get("user", ())
        return [
            feature
            for feature in schema.features
            if feature.kind == FeatureKind.SEQUENCE and feature.name in user_columns
        ]


def _build_missing_values(feature: FeatureSpec, row_count: int) -> Any:
    values = np.full(
        (row_count, feature.slots) if feature.shape else row_count,
        MISSING_VALUE_BY_KIND[feature.kind],
        tf.as_dtype(feature.dtype).as_numpy_dtype,
    )
    return list(values) if feature.shape else values


def _remove_keys_from_lists(lists: pd.Series, separators: str, keys: np.ndarray) -> pd.Series:
    items = lists.map(lambda text: parse_list(text, separators)).explode().dropna()
    is_kept = ~np.isin(compute_keys(items.to_numpy(object)), keys)
    return items[is_kept].groupby(level=0).agg(format_list).reindex(lists.index, fill_value="")
