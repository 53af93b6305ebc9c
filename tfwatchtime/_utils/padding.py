"""Applies masks and sample weights to arrays, and rejects unmasked padding, which would be counted as plays."""

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError


def select_valid_rows(
    watch_time: ArrayLike, mask: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns a flat mask of the rows with a valid watch time and a positive weight, and those rows' weights.

    The weights are None if all of them are 1.
    """
    times = np.asarray(watch_time, float)
    is_valid = (np.isfinite(times) & (times >= 0)).reshape(-1)
    weights = compute_flat_weights(times, mask, sample_weight)
    if weights is None:
        return is_valid, None
    is_valid &= weights > 0
    valid_weights = weights[is_valid]
    return is_valid, None if (valid_weights == 1).all() else valid_weights


def compute_flat_weights(
    watch_time: ArrayLike, mask: ArrayLike | None, sample_weight: ArrayLike | None
) -> np.ndarray | None:
    """Returns one weight for each watch time, 0 where it is masked; None if `mask` and `sample_weight` are None.

    Each of the two is a scalar, a value for each list, or a value for each watch time.
    """
    if mask is None and sample_weight is None:
        reject_unmasked_padding(np.asarray(watch_time))
        return None
    shape = _drop_trailing_unit_axis(np.shape(watch_time))
    is_unmasked = _broadcast_to_shape("mask", True if mask is None else mask, shape) != 0
    weights = _broadcast_to_shape("sample_weight", 1 if sample_weight is None else sample_weight, shape)
    weights = np.where(is_unmasked, weights, 0)
    if mask is None and np.asarray(sample_weight).size < weights.size:
        reject_unmasked_padding(np.asarray(watch_time))
    invalid_weights = weights[~(np.isfinite(weights) & (weights >= 0))]
    if invalid_weights.size:
        raise InputError(f"sample_weight must be finite and not negative; received {invalid_weights[0]}.")
    return weights.reshape(-1)


def reject_unmasked_padding(watch_time: np.ndarray) -> None:
    """Raises `InputError` for lists that may be padded with zeros, which are indistinguishable from skipped videos."""
    shape = _drop_trailing_unit_axis(watch_time.shape)
    if len(shape) < 2:
        return
    lists = watch_time.reshape(-1, shape[-1])
    end_values = lists[:, [0, -1]]
    zero_count = (end_values == 0).sum(axis=0).max()
    invalid_count = (~(end_values >= 0)).sum(axis=0).max()
    # Invalid watch times are the padding if they occur at only one end, and more often than 0 does at either end.
    validity_changes = np.diff((lists >= 0).astype(np.int8), axis=1)
    is_invalid_at_one_end = (validity_changes > 0).any() != (validity_changes < 0).any()
    is_padded_with_invalid = is_invalid_at_one_end and invalid_count > zero_count
    if zero_count and not is_padded_with_invalid:
        raise InputError(
            f"The watch times are lists of shape {list(shape)}, and some start or end with 0, which may be padding. "
            "Give mask= an array that is true for the real rows, or pass mask=True if all rows are real."
        )


def _drop_trailing_unit_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def _broadcast_to_shape(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values, float)
    if array.size == np.prod(shape) and (array.ndim == 1 or _drop_trailing_unit_axis(array.shape) == shape):
        return array.reshape(shape)
    if array.ndim and _drop_trailing_unit_axis(array.shape) != shape[:1]:
        raise InputError(
            f"{name} has shape {list(array.shape)}, but the watch times have shape {list(shape)}. "
            "Give one value for each watch time or for each list."
        )
    return np.broadcast_to(array.reshape(-1, *[1] * (len(shape) - 1)), shape)
