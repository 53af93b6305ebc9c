"""Writes rows to the side tables, and records which tables have been written."""

from collections.abc import Sequence

import tensorflow as tf

from tfwatchtime.data.batch import Features
from tfwatchtime.features._blocks.base import BlockContext
from tfwatchtime.features._blocks.side import SideBlock
from tfwatchtime.features.deduplication_index import DeduplicationIndex
from tfwatchtime.features.keys import Keys
from tfwatchtime.features.log_inspection import SideTables, compute_side_table_checksums


class SideTableWriter:
    """Upserts or inserts side rows, and keeps the item counts of the side tables' sequences current."""

    def __init__(
        self, context: BlockContext, side_blocks: Sequence[SideBlock], deduplication_index: DeduplicationIndex
    ) -> None:
        self._sequence_columns = context.spec.columns.sequences
        self._sequences = context.sequences
        self._side_blocks = side_blocks
        self._deduplication_index = deduplication_index

    def upsert_rows(self, tables: SideTables) -> None:
        """Writes the rows of `tables`, which replace stored rows of the same ids."""
        self._write_rows(tables)
        self._deduplication_index.add_side_tables(compute_side_table_checksums(tables))

    def insert_missing_rows(self, tables: SideTables) -> None:
        """Writes only the rows of `tables` whose ids have no stored row."""
        pairs = zip(self._side_blocks, tables, strict=True)
        self._write_rows([_select_missing_rows(block, table) if table else None for block, table in pairs])
        self._deduplication_index.add_side_tables(_compute_insert_checksums(tables))

    def has_upserted(self, tables: SideTables) -> bool:
        """Returns whether `upsert_rows` has received all of `tables`."""
        return self._deduplication_index.has_side_tables(compute_side_table_checksums(tables))

    def has_inserted(self, tables: SideTables) -> bool:
        """Returns whether `insert_missing_rows` has received all of `tables`."""
        return self._deduplication_index.has_side_tables(_compute_insert_checksums(tables))

    def _write_rows(self, tables: SideTables) -> None:
        sequence_sides = {column.side for column in self._sequence_columns}
        for block, table in zip(self._side_blocks, tables, strict=True):
            if table is None or not len(table[block.key]):
                continue
            block.upsert_rows(table)
            if sequence_sides == {block.side}:
                self._count_sequence_items(block)

    def _count_sequence_items(self, block: SideBlock) -> None:
        row_numbers = tf.range(block.table.index.size()) + 1
        lists = [block.table.gather_column(column.identifier, row_numbers) for column in self._sequence_columns]
        self._sequences.adapt(*map(Keys, lists))


def _select_missing_rows(block: SideBlock, table: Features) -> Features:
    is_missing = block.table.lookup_row_numbers(table[block.key]).numpy() == 0
    return {name: values[is_missing] for name, values in table.items()}


def _compute_insert_checksums(tables: SideTables) -> list[int]:
    """Returns checksums that differ from those of an upsert, because the same table may still be upserted later."""
    return [~checksum for checksum in compute_side_table_checksums(tables)]
