"""The blocks of one `EncoderSpec`, which together map a batch to its features."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.features._blocks.base import Block, BlockContext
from tfwatchtime.features._blocks.embeddings import EmbeddingBlock
from tfwatchtime.features._blocks.floats import DurationBlock, NumbersBlock
from tfwatchtime.features._blocks.histories import HistoryBlock
from tfwatchtime.features._blocks.lists import ListHistoryBlock, ListMatchBlock, ListPopularityBlock, ListSummaryBlock
from tfwatchtime.features._blocks.recent import RecentMatchBlock, RecentSummaryBlock
from tfwatchtime.features._blocks.side import SideBlock
from tfwatchtime.features.columns import FEATURE_GROUPS
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.recent_plays import RecentPlays
from tfwatchtime.features.shards import ColumnArrays

#: A tensor for each block, by block name.
TensorsByBlock = dict[str, tf.Tensor]

#: The maximum number of floats that one batch occupies while it passes through the blocks.
_MAX_BATCH_FLOATS = 20_000_000
#: Encoded floats and embedding indices are stored at half their size.
_STORAGE_DTYPES = {"float32": np.float16, "int32": np.int16}


class BlockSet:
    """Creates the blocks and runs them. It is not a layer, so Keras does not track the blocks a second time.

    Attributes:
        feature_blocks: the blocks that have features, ordered by group.
        side_blocks: the block of each side table, whether or not it has features.
    """

    def __init__(self, context: BlockContext, recent_plays: RecentPlays | None) -> None:
        self._spec = context.spec
        self._recent_plays = recent_plays
        self.side_blocks = [SideBlock(context, side) for side in range(len(self._spec.schema.sides))]
        self.duration_block = DurationBlock(context)
        self.numbers_block = NumbersBlock(context)

        blocks: list[Block] = [self.duration_block, self.numbers_block, *self.side_blocks]
        blocks += [HistoryBlock(context, group) for group in FEATURE_GROUPS]
        blocks += [EmbeddingBlock(context, group) for group in FEATURE_GROUPS]
        if self._spec.columns.sequences:
            list_block_classes = (ListSummaryBlock, ListHistoryBlock, ListPopularityBlock, ListMatchBlock)
            blocks += [block_class(context) for block_class in list_block_classes]
        if recent_plays is not None:
            blocks += [RecentSummaryBlock(context), RecentMatchBlock(context)]
        blocks.sort(key=lambda block: FEATURE_GROUPS.index(block.group))
        self.feature_blocks = [block for block in blocks if block.feature_names]
        if not self._spec.embedded:  # Optimizers warn about a weight that has no gradient.
            self.feature_blocks.append(EmbeddingBlock(context, "both"))

    @property
    def max_batch_size(self) -> int:
        """The number of rows to encode at once, so that long lists need no more memory than short ones."""
        floats_per_row = sum(block.floats_per_row for block in self.feature_blocks)
        return max(_MAX_BATCH_FLOATS // floats_per_row, 1)

    def split_batch(self, plays: PlayBatch) -> Iterator[PlayBatch]:
        """Yields `plays` in batches of at most `max_batch_size` rows."""
        batch_size = self.max_batch_size
        return (plays[start : start + batch_size] for start in range(0, len(plays), batch_size))

    def select_blocks(self, group: str | None) -> list[Block]:
        """Returns the feature blocks of `group`, or all of them if it is None."""
        return [block for block in self.feature_blocks if group in (None, block.group)]

    def list_feature_names(self, group: str | None = None) -> list[str]:
        """Returns the feature names of `group`, or of all groups, in block order."""
        return [name for block in self.select_blocks(group) for name in block.feature_names]

    def join_side_tables(self, columns: Mapping[str, Any]) -> FeatureInputs:
        """Returns the blocks' input for a batch of the log's columns."""
        side_tables = [block.table for block in self.side_blocks]
        return FeatureInputs(self._spec, side_tables, columns, self._recent_plays)

    def read_history(self, inputs: FeatureInputs, group: str | None = None) -> TensorsByBlock:
        """Returns every label-dependent value, read from the online history."""
        return {block.name: block.read_history(inputs) for block in self.select_blocks(group) if block.history_names}

    def compute_features(self, inputs: FeatureInputs, history: TensorsByBlock, group: str | None) -> list[tf.Tensor]:
        """Returns the features of each block of `group`."""
        return [block.call(inputs, history.get(block.name)) for block in self.select_blocks(group)]

    def concatenate_features(self, features: list[tf.Tensor]) -> tf.Tensor:
        """Returns `[B, width]` features in output order, from tensors that are in block order."""
        concatenated = tf.concat(features, axis=1)
        if not self._spec.order:
            return concatenated
        indices = {name: index for index, name in enumerate(self.list_feature_names())}
        return tf.gather(concatenated, [indices[name] for name in self._spec.order], axis=1)

    def encode_rows(self, inputs: FeatureInputs, history: TensorsByBlock) -> ColumnArrays:
        """Returns every value that does not train, as one half-size `[B, n]` array for each dtype."""
        arrays = {}
        for dtype, storage_dtype in _STORAGE_DTYPES.items():
            tensors = [block.encode_inputs(inputs, history.get(block.name)) for block in self._select_by_dtype(dtype)]
            concatenated = tf.concat([tf.zeros([inputs.row_count, 0], dtype), *tensors], axis=1)
            arrays[dtype] = tf.cast(concatenated, storage_dtype).numpy()
        return arrays

    def expand_rows(self, rows: ColumnArrays) -> tf.Tensor:
        """Returns the `[B, width]` features for a result of `encode_rows`."""
        encoded: TensorsByBlock = {}
        for dtype in _STORAGE_DTYPES:
            blocks = self._select_by_dtype(dtype)
            if blocks:
                tensors = tf.split(tf.cast(rows[dtype], dtype), [block.encoded_width for block in blocks], axis=1)
                encoded |= {block.name: tensor for block, tensor in zip(blocks, tensors, strict=True)}
        return self.concatenate_features([block.expand_encoded(encoded[block.name]) for block in self.feature_blocks])

    def _select_by_dtype(self, dtype: str) -> list[Block]:
        return [block for block in self.feature_blocks if block.encoded_dtype == dtype]
