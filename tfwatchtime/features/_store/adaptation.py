"""Fits the state that is learned once, from a sample of the training rows, before the history has any play."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorflow as tf

from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.features._blocks.base import BlockContext
from tfwatchtime.features._blocks.block_set import BlockSet
from tfwatchtime.features.keys import Keys
from tfwatchtime.features.residualizer import Residualizer
from tfwatchtime.features.sequences import parse_sequence_keys_in_chunks

if TYPE_CHECKING:
    from tfwatchtime.data.log import Log


def adapt_layers(
    context: BlockContext, blocks: BlockSet, residualizer: Residualizer, log: Log, sample: PlayBatch
) -> None:
    """Fits the residualizer, every block and the sequences' item counts. The side tables must be filled."""
    inputs = blocks.join_side_tables(sample.features)
    residualizer.adapt(sample, inputs)
    for block in blocks.feature_blocks:
        block.adapt(inputs)
    if context.spec.columns.sequences and not context.sequences.items.is_adapted:
        _adapt_sequence_counts(context, blocks, log)


def _adapt_sequence_counts(context: BlockContext, blocks: BlockSet, log: Log) -> None:
    """Counts the items in the lists of each user's first row, which contain none of that user's labels."""
    first_plays = log.select_splits("train").select_first_play_per_user().read_rows()
    tensors = {
        name: tf.constant(values, tf.string if values.dtype == object else None)
        for name, values in first_plays.features.items()
    }
    inputs = blocks.join_side_tables(tensors)
    lists = []
    for column in context.spec.columns.sequences:
        if column.side is None:
            texts = first_plays.features[column.feature.name]
            lists.append(parse_sequence_keys_in_chunks(texts, column.feature.separators))
        else:
            lists.append(inputs.gather_sequence_keys(column, tf.range(len(first_plays))))
    context.sequences.adapt(*map(Keys, lists))
