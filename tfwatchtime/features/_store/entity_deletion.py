"""Finds and deletes everything that a feature store holds about some users or items."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import hash_key_pairs
from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.schema import ENTITIES, Entity
from tfwatchtime.features._blocks.base import BlockContext
from tfwatchtime.features._blocks.side import SideBlock
from tfwatchtime.features._store import lookups
from tfwatchtime.features.columns import Column
from tfwatchtime.features.keys import Keys
from tfwatchtime.features.last_plays import LastPlayStore
from tfwatchtime.features.side_table import SideTable


class EntityDeleter:
    """Deletes users or items. In every method, `entity` is "user" or "item", and `keys` are the keys of its ids."""

    def __init__(
        self, context: BlockContext, side_blocks: Sequence[SideBlock], last_plays: LastPlayStore | None
    ) -> None:
        self._context = context
        self._spec = context.spec
        self._side_blocks = side_blocks
        self._last_plays = last_plays

    def has_entity_data(self, entity: str, keys: np.ndarray) -> np.ndarray:
        """Returns whether anything is stored about each key."""
        column = self._get_entity_column(entity)
        is_stored = lookups.has_history(self._context, column.name, Keys(keys))
        if self._spec.knows_owners:
            is_stored |= np.isin(keys, read_weight(self._context.history.owners)[:, ENTITIES.index(Entity(entity))])
        is_stored |= lookups.has_embedding(self._context, column.name, Keys(keys))
        for table in self._select_tables_by_key(column):
            is_stored |= table.lookup_row_numbers(Keys(keys)).numpy() > 0
        for table, name in self._list_sequence_columns(entity):
            is_stored |= np.isin(keys, table.gather_column(name, tf.range(table.index.size() + 1)).values)
        if self._last_plays is not None:
            is_stored |= self._last_plays.has_plays(entity, keys)
        return is_stored

    def delete_entities(self, entity: str, keys: np.ndarray) -> None:
        """Deletes the keys' sums, embeddings, side rows, list entries and last plays."""
        if not self._spec.knows_owners:
            raise InputError(
                "This model's history does not record the user and video that each statistic belongs to. Retrain from "
                "scratch on a log without those ids. The new model will be able to forget ids."
            )
        column = self._get_entity_column(entity)
        keys_by_column = {column: keys, **self._find_identifying_values(column, keys)}
        self._delete_sums(entity, keys, keys_by_column)
        self._delete_embeddings(keys_by_column)
        for table in self._select_tables_by_key(column):
            table.forget(Keys(keys))
        for table, name in self._list_sequence_columns(entity):
            table.remove_from_lists(name, keys)
        if self._last_plays is not None:
            self._last_plays.delete_plays(entity, keys)

    def _delete_sums(self, entity: str, keys: np.ndarray, keys_by_column: dict[Column, np.ndarray]) -> None:
        history_keys = [
            hash_key_pairs(column_keys, self._spec.get_history_salt(column.name))
            for column, column_keys in keys_by_column.items()
            if self._spec.has_history(column.name)
        ]
        self._context.history.delete_sums(ENTITIES.index(Entity(entity)), keys, np.concatenate(history_keys))

    def _delete_embeddings(self, keys_by_column: dict[Column, np.ndarray]) -> None:
        embeddings = read_weight(self._context.embedding.embeddings).copy()
        for column, column_keys in keys_by_column.items():
            embedding_keys = lookups.compute_embedding_keys(self._context, column.name, Keys(column_keys))
            embeddings[self._context.vocabulary.forget(embedding_keys)] = 0
        self._context.embedding.embeddings.assign(embeddings)

    def _get_entity_column(self, entity: str) -> Column:
        column = self._spec.columns.get_id_column(entity)
        if column is None:
            raise InputError(f"This model has no column of {entity}s, so it cannot forget any.")
        return column

    def _find_identifying_values(self, id_column: Column, keys: np.ndarray) -> dict[Column, np.ndarray]:
        """Returns the values in the keys' side rows that no other id has, such as a user's device."""
        columns = self._spec.columns
        values_by_column = {}
        for block in self._select_side_blocks(id_column):
            stored_keys = block.table.gather_column("keys", tf.range(block.table.index.size()) + 1).numpy()
            is_deleted = np.isin(block.table.index.export_keys(), keys)
            for column in columns.select_categorical(block.side):
                offset = columns.compute_slot_offset(column)
                values = stored_keys[:, offset : offset + column.slots]
                values_by_column[column] = np.setdiff1d(values[is_deleted], values[~is_deleted])
        return values_by_column

    def _select_side_blocks(self, id_column: Column) -> list[SideBlock]:
        return [block for block in self._side_blocks if block.key == id_column.name]

    def _select_tables_by_key(self, id_column: Column) -> list[SideTable]:
        tables = [block.table for block in self._select_side_blocks(id_column)]
        if id_column == self._spec.columns.item and self._spec.columns.sequences:
            tables.append(self._context.sequences.items)
        return tables

    def _list_sequence_columns(self, entity: str) -> list[tuple[SideTable, str]]:
        """Returns the table and column name of each stored list of ids of `entity`. Only items are listed."""
        if entity != Entity.ITEM:
            return []
        return [
            (self._side_blocks[column.side].table, column.identifier)
            for column in self._spec.columns.sequences
            if column.side is not None
        ]
