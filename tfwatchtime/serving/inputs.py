"""Maps a model's features to and from the dense tensors of a request.

REST sends only rectangular lists. So a ragged feature `history` is served as `history`, padded with anything, and
`history_lengths`. A sparse one also has `history_indices`: the column of each value.
"""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfwatchtime._utils.errors import InputError

TensorDict = dict[str, tf.Tensor]
TensorSpecDict = dict[str, tf.TensorSpec]


class TensorKind(enum.StrEnum):
    """The kinds of tensor that a model can take."""

    DENSE = "dense"
    RAGGED = "ragged"
    SPARSE = "sparse"


_KIND_BY_TYPE = {tf.RaggedTensor: TensorKind.RAGGED, tf.SparseTensor: TensorKind.SPARSE}


@dataclasses.dataclass(frozen=True)
class ServingInput:
    """One feature, as the model takes it."""

    name: str
    kind: TensorKind
    shape: tf.TensorShape
    dtype: tf.DType

    @classmethod
    def from_example(cls, name: str, value: Any, shape: Any = None) -> ServingInput:
        """Returns the input for batches like `value`, with the shape `shape` if one is passed, and any batch size."""
        kind = _KIND_BY_TYPE.get(type(value), TensorKind.DENSE)
        if (kind == TensorKind.RAGGED and value.ragged_rank > 1) or (
            kind == TensorKind.SPARSE and len(value.shape) != 2
        ):
            raise InputError(
                f"The input {name!r} is {kind} in more than one dimension, which a request cannot hold. You need to "
                "pad it to a dense tensor."
            )
        return cls(name, kind, tf.TensorShape([None, *(value.shape if shape is None else shape)[1:]]), value.dtype)

    def build_tensor_specs(self) -> TensorSpecDict:
        """Returns the specs of the request's tensors. Half precision, which REST cannot send, becomes float32."""
        dtype = tf.float32 if self.dtype in (tf.float16, tf.bfloat16) else self.dtype
        if self.kind == TensorKind.DENSE:
            return {self.name: tf.TensorSpec(self.shape, dtype)}
        specs = {self.name: tf.TensorSpec([None, None, *self.shape[2:]], dtype)}
        if self.kind == TensorKind.SPARSE:
            specs[f"{self.name}_indices"] = tf.TensorSpec([None, None], tf.int64)
        return {**specs, f"{self.name}_lengths": tf.TensorSpec([None], tf.int64)}

    def decode_feature(self, request: Mapping[str, tf.Tensor]) -> Any:
        """Returns the feature, assembled from the tensors in `request`."""
        values = tf.cast(request[self.name], self.dtype)
        if self.kind == TensorKind.DENSE:
            return values
        lengths = request[f"{self.name}_lengths"]
        lists = tf.RaggedTensor.from_tensor(values, lengths)
        if self.kind == TensorKind.RAGGED:
            return lists
        columns = tf.RaggedTensor.from_tensor(request[f"{self.name}_indices"], lengths).values
        width = self.shape[1] or tf.reduce_max(tf.concat([columns, [0]], axis=0)) + 1
        shape = tf.stack([tf.size(lengths, tf.int64), tf.cast(width, tf.int64)])
        sparse = tf.sparse.reorder(tf.SparseTensor(tf.stack([lists.value_rowids(), columns], 1), lists.values, shape))
        sparse.set_shape(self.shape)
        return sparse


def to_request_tensors(features: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `features` with each ragged or sparse one replaced by its dense tensors."""
    request = {}
    for name, value in features.items():
        if isinstance(value, tf.SparseTensor):
            value = tf.sparse.reorder(value)
            row_partition = value.indices[:, 0], value.dense_shape[0]
            request[f"{name}_indices"] = tf.RaggedTensor.from_value_rowids(
                value.indices[:, 1], *row_partition
            ).to_tensor()
            value = tf.RaggedTensor.from_value_rowids(value.values, *row_partition)
        if isinstance(value, tf.RaggedTensor):
            request[f"{name}_lengths"] = tf.cast(value.row_lengths(), tf.int64)
            value = value.to_tensor()
        request[name] = value
    return request
