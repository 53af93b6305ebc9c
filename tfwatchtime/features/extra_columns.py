"""Columns of a log that a dataset includes in addition to the encoder's inputs."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.aligned_columns import AlignedColumnReader
from tfwatchtime.data.log import Log


class ExtraColumns:
    """Holds some columns of one split of a log in memory."""

    def __init__(self, log: Log, split: str, names: list[str]) -> None:
        self._positions = log.select_splits(split).list_local_positions()
        reader = AlignedColumnReader(log, self._positions)
        self._columns = {name: _convert_arrow_to_tensor(name, reader.read_raw_column(name)) for name in names}

    def gather_rows(self, positions: np.ndarray) -> dict[str, Any]:
        """Returns the columns of the rows at `positions` in the log."""
        rows = np.searchsorted(self._positions, positions)
        return {name: tf.gather(column, rows) for name, column in self._columns.items()}


def _convert_arrow_to_tensor(name: str, column: pa.Array) -> tf.Tensor | tf.RaggedTensor:
    """Converts lists to ragged tensors, times to seconds, and nulls to NaN, "", false, `MISSING_ID` or []."""
    arrow_type = column.type
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        return tf.RaggedTensor.from_row_lengths(_convert_arrow_to_tensor(name, column.flatten()), lengths)
    if pa.types.is_dictionary(arrow_type):
        return _convert_arrow_to_tensor(name, column.dictionary_decode())
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        microseconds = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return tf.constant(microseconds.to_numpy(zero_copy_only=False) / 1e6)
    if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type):
        return _convert_arrow_to_tensor(name, column.cast(pa.float64()))
    if pa.types.is_integer(arrow_type) and arrow_type != pa.uint64():
        return tf.constant(column.cast(pa.int64()).fill_null(MISSING_ID).to_numpy())
    if (
        pa.types.is_nested(arrow_type)
        or pa.types.is_temporal(arrow_type)
        or (arrow_type == pa.uint64() and column.null_count)
    ):
        raise InputError(
            f"The extra column {name!r} has the type {arrow_type}. A tensor cannot hold that type, or cannot hold its "
            "missing values. Convert the column to numbers or text."
        )
    if column.null_count:
        column = column.fill_null(_get_null_replacement(arrow_type))
    values = column.to_numpy(zero_copy_only=False)
    return tf.constant(values, tf.string if values.dtype == object else None)


def _get_null_replacement(arrow_type: pa.DataType) -> bool | float | str:
    if pa.types.is_boolean(arrow_type):
        return False
    return np.nan if pa.types.is_floating(arrow_type) else ""
