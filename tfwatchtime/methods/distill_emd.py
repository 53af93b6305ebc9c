"""Distill softmax and EMD together."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfwatchtime.methods.distill_softmax import DistillSoftmax
from tfwatchtime.methods.emd import compute_emd_logloss
from tfwatchtime.table.bin_lookup import BinLookup


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillEMD(DistillSoftmax):
    """`DistillSoftmax`'s label and options, with the EMD logloss added to its cross-entropy."""

    name = "distill-emd"

    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return super().loss(labels, logits) + compute_emd_logloss(labels, logits)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        return loss / (np.log2(width) + width - 1)
