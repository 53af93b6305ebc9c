"""Detects that a model has trained since its head was calibrated."""

import itertools
import weakref
import zlib
from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._keras.private.graphs import list_watched_variables

#: Stored as the weights' checksum if they have changed since the calibration.
_STALE_CHECKSUM = -1
#: The smallest weights upstream of the head are tracked, up to this many values. They are read at each prediction.
_MAX_TRACKED_VALUES = 200_000


class CalibrationFingerprint:
    """Checksums of a calibration, and of some weights as they were when that calibration was first seen.

    They are not Keras weights, so that stored weights keep their layout. A calibration that a checkpoint restores
    is first seen when the head is next called or traced, which is before any training.

    Args:
        calibration_checksum, weights_checksum: the result of `serialize_checksums`.
    """

    def __init__(self, calibration_checksum: int | None = None, weights_checksum: int | None = None) -> None:
        self._calibration_checksum = calibration_checksum
        self._weights_checksum = weights_checksum
        self._upstream_checksums: dict[int, tuple[weakref.ref[tf.Variable], int]] = {}

    def track_graph_variables(self) -> None:
        """Tracks the weights that the graph being traced has read. They may train while the head is frozen."""
        variables = sorted(list_watched_variables(), key=_count_elements)
        for variable, cumulative_size in zip(
            variables, itertools.accumulate(map(_count_elements, variables)), strict=True
        ):
            if cumulative_size <= _MAX_TRACKED_VALUES and id(variable) not in self._upstream_checksums:
                self._upstream_checksums[id(variable)] = weakref.ref(variable), _compute_checksum([variable])

    def record_checksums_if_new(self, calibration: Sequence[tf.Variable], weights: Sequence[tf.Variable]) -> None:
        """Records the checksums if `calibration` has changed, assuming that it was fitted to the current weights."""
        if self._calibration_checksum != _compute_checksum(calibration):
            self.record_checksums(calibration, weights)

    def record_checksums(self, calibration: Sequence[tf.Variable], weights: Sequence[tf.Variable]) -> None:
        """Records that a calibration was fitted to the current weights."""
        self._calibration_checksum = _compute_checksum(calibration)
        self._weights_checksum = _compute_checksum(weights)
        self._upstream_checksums = {
            id(variable): (weakref.ref(variable), _compute_checksum([variable]))
            for variable, _ in self._list_tracked_variables()
        }

    def is_up_to_date(self, weights: Sequence[tf.Variable]) -> bool:
        """Returns whether `weights` and the tracked variables still have their recorded checksums."""
        is_upstream_unchanged = all(
            _compute_checksum([variable]) == checksum for variable, checksum in self._list_tracked_variables()
        )
        return is_upstream_unchanged and self._weights_checksum == _compute_checksum(weights)

    def serialize_checksums(self, weights: Sequence[tf.Variable]) -> list[int | None]:
        """Returns the checksums of the calibration and of the weights, as a weights file stores them."""
        return [self._calibration_checksum, self._weights_checksum if self.is_up_to_date(weights) else _STALE_CHECKSUM]

    def _list_tracked_variables(self) -> list[tuple[tf.Variable, int]]:
        variables = [(reference(), checksum) for reference, checksum in self._upstream_checksums.values()]
        return [(variable, checksum) for variable, checksum in variables if variable is not None]

    def __reduce__(self) -> tuple[type, tuple[int | None, int | None]]:
        # The upstream checksums are omitted, because a weak reference cannot be copied.
        return CalibrationFingerprint, (self._calibration_checksum, self._weights_checksum)


def _count_elements(variable: tf.Variable) -> int:
    return variable.shape.num_elements() or 0


def _compute_checksum(weights: Iterable[tf.Variable]) -> int:
    return zlib.crc32(b"".join(read_weight(weight).tobytes() for weight in weights))
