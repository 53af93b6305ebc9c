"""Normalisation and lookup of user and item ids.

Ids compare as text: 7 matches "7" and never "007". The functions that need pandas import it when they are called,
because the head imports this module for its constants.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError

#: The sentinel for a missing integer id.
MISSING_ID = -(2**63)
#: Matches the canonical text of an integer that always fits in an int64.
INTEGER_ID_PATTERN = r"0|-?[1-9]\d{0,17}"
#: Matches an integer of any length, with an optional fraction of zeros, such as "7.0". Group 1 is the integer.
#: Python and DuckDB both accept this syntax.
WHOLE_NUMBER_PATTERN = r"(0|-?[1-9]\d*)(\.0+)?"


def parse_integer_id(text: str) -> str | None:
    """Returns the canonical text of the integer in `text`, or None if `text` is not a whole number.

    >>> [parse_integer_id(text) for text in ("7", "7.0", "007", "7.5")]
    ['7', '7', None, None]
    """
    match = re.fullmatch(WHOLE_NUMBER_PATTERN, text)
    return match[1] if match else None


def strip_ids(ids: Iterable[object] | str | int) -> list[str]:
    """Returns one id or several as a list of strings without surrounding whitespace.

    >>> strip_ids([7, " 7.0"]), strip_ids("abc")
    (['7', '7.0'], ['abc'])
    """
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    return [str(value).strip() for value in ids]


def to_id_strings(ids: Iterable[object] | str | int) -> list[str]:
    """Returns one id or several as the strings by which they compare. A spreadsheet's "7.0" becomes "7".

    >>> to_id_strings([7, " 7.0", "007"])
    ['7', '7', '007']
    """
    return [parse_integer_id(text) or text for text in strip_ids(ids)]


def format_id_column(ids: ArrayLike) -> np.ndarray:
    """Returns a column of ids as an object array of strings. A null becomes "", and the float 7.0 becomes "7".

    >>> format_id_column([7.0, None]).tolist()
    ['7', '']
    """
    import pandas as pd

    column = pd.Series(ids)
    if column.dtype.kind == "f":
        column = column.astype("Int64")
    return column.astype("string").fillna("").to_numpy(object)


def to_id_array(ids: ArrayLike) -> np.ndarray:
    """Returns `ids` as an int64 array, or as an object array of strings if their dtype does not fit in an int64.

    Raises:
        InputError: if an id is null, or is a float that has a fraction or is large enough to have been rounded.
    """
    import pandas as pd

    array = np.asarray(ids)
    null_indices = np.flatnonzero(pd.isna(array))
    if len(null_indices):
        raise InputError(
            f"Ids must not be missing; received {len(null_indices)} null ids, the first at index {null_indices[0]}."
        )
    if array.dtype.kind == "f":
        _validate_float_ids(array)
        return array.astype(np.int64)
    if np.can_cast(array.dtype, np.int64):
        return array.astype(np.int64)
    return array.astype(str).astype(object)


def merge_unique_ids(*id_arrays: np.ndarray) -> np.ndarray:
    """Returns the distinct ids of all `id_arrays`, in order of first appearance."""
    import pandas as pd

    nonempty_arrays = [array for array in id_arrays if len(array)]
    return pd.unique(np.concatenate(_cast_to_common_dtype(*nonempty_arrays)))


def find_id_indices(known_ids: np.ndarray, requested_ids: np.ndarray) -> np.ndarray:
    """Returns the index of each requested id in `known_ids`, which are distinct, or -1 if it is absent."""
    import pandas as pd

    known_ids, requested_ids = _cast_to_common_dtype(known_ids, requested_ids)
    return pd.Index(known_ids).get_indexer(requested_ids)


def validate_unique_ids(ids: np.ndarray, source_name: str) -> None:
    """Raises `InputError` if `ids` has a duplicate. The message calls the ids' table or parameter `source_name`."""
    import pandas as pd

    is_duplicate = pd.Index(ids).duplicated()
    if is_duplicate.any():
        raise InputError(f"{ids[is_duplicate][0]} is listed twice in {source_name}.")


def _validate_float_ids(ids: np.ndarray) -> None:
    exact_integer_limit = 2 ** (np.finfo(ids.dtype).nmant + 1)
    is_exact_integer = (ids == ids.round()) & (abs(ids) < exact_integer_limit)
    if not is_exact_integer.all():
        raise InputError(
            "Ids must be integers or text; received floats, which may have lost digits, "
            f"such as {ids[~is_exact_integer][0]}."
        )


def _cast_to_common_dtype(*id_arrays: np.ndarray) -> list[np.ndarray]:
    if all(array.dtype.kind == "i" for array in id_arrays):
        return list(id_arrays)
    return [array.astype(str).astype(object) for array in id_arrays]
