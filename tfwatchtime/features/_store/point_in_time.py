"""The column that holds a training row's point-in-time features: the history as it was at the row's own time.

The history's floats are followed by two checksum bytes for each segment, computed from the ids that the segment
describes. Integers below 256 survive the casts of mixed precision when they are stored as floats.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime.features._blocks.base import Block
from tfwatchtime.features._blocks.block_set import BlockSet, TensorsByBlock
from tfwatchtime.features.feature_inputs import FeatureInputs

_CHECKSUM_BYTE_COUNT = 2


def build_point_in_time_column(blocks: BlockSet, inputs: FeatureInputs) -> np.ndarray:
    """Returns the `[B, n]` column for a batch, from the online history."""
    tensors = [tf.zeros([inputs.row_count, 0]), *blocks.read_history(inputs).values()]
    for block in _select_history_blocks(blocks):
        tensors.append(tf.reshape(_compute_checksum_bytes(block, inputs), [inputs.row_count, -1]))
    return tf.concat(tensors, axis=1).numpy()


def read_point_in_time_features(
    blocks: BlockSet, inputs: FeatureInputs, column: Any, group: str | None = None
) -> TensorsByBlock:
    """Returns the history that `column` holds. A row whose id has since been replaced gets that of an unseen id."""
    history_blocks = _select_history_blocks(blocks)
    history_widths = [len(block.history_names) for block in history_blocks]
    checksum_widths = [_CHECKSUM_BYTE_COUNT * block.history_segment_count for block in history_blocks]
    tensors = tf.split(tf.cast(column, tf.float32), history_widths + checksum_widths, axis=1)
    histories, checksums = tensors[: len(history_blocks)], tensors[len(history_blocks) :]
    return {
        block.name: _mask_changed_segments(block, inputs, history, stored_checksums)
        for block, history, stored_checksums in zip(history_blocks, histories, checksums, strict=True)
        if group in (None, block.group)
    }


def _select_history_blocks(blocks: BlockSet) -> list[Block]:
    return [block for block in blocks.feature_blocks if block.history_names]


def _mask_changed_segments(
    block: Block, inputs: FeatureInputs, history: tf.Tensor, stored_checksums: tf.Tensor
) -> tf.Tensor:
    segment_count, width = block.history_segment_count, history.shape[1]
    stored_checksums = tf.reshape(stored_checksums, [-1, segment_count, _CHECKSUM_BYTE_COUNT])
    is_unchanged = tf.reduce_all(_compute_checksum_bytes(block, inputs) == stored_checksums, axis=2)
    segments = tf.reshape(history, [-1, segment_count, width // segment_count])
    return tf.reshape(segments * tf.cast(is_unchanged, tf.float32)[..., None], [-1, width])


def _compute_checksum_bytes(block: Block, inputs: FeatureInputs) -> tf.Tensor:
    """Returns `[B, history_segment_count, 2]` floats."""
    checksum_bytes = tf.bitcast(block.compute_history_checksums(inputs), tf.uint8)
    return tf.cast(checksum_bytes[..., :_CHECKSUM_BYTE_COUNT], tf.float32)
