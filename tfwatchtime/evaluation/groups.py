"""Groups rows by the values of any column, so that metrics can be computed for each group."""

import decimal
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.names import is_id_column_name

_MAX_GROUPS = 30
_MAX_DAYS = 100
_QUANTILE_GROUP_COUNT = 10
_MISSING_GROUP = "missing"
_OVERFLOW_GROUP = "all others"


def group_columns(columns: Any, shape: tuple[int, ...]) -> dict[str, pd.Categorical]:
    """Returns the flattened groups of each column of a dict, DataFrame or Series. `shape` is that of the labels."""
    if isinstance(columns, pd.Series):
        columns = {columns.name or "group": columns}
    if not isinstance(columns, Mapping | pd.DataFrame):
        raise InputError(f"by takes a dict or a DataFrame of columns; received a {type(columns).__name__}.")
    return {str(name): group_values(str(name), _broadcast_to_rows(str(name), columns[name], shape)) for name in columns}


def group_values(name: str, values: pd.Series) -> pd.Categorical:
    """Groups times by day (or month, if there are many days), numbers by rough deciles, and the rest by value.

    >>> group_values("purchases", pd.Series([0] * 900 + list(range(1, 101)))).value_counts().to_dict()
    {'0': 900, '1 to 34': 34, '35 to 67': 33, '68 to 100': 33}
    """
    if isinstance(values.dtype, pd.CategoricalDtype) and len(values.cat.categories) <= _MAX_GROUPS:
        return _add_missing_group(values.cat.rename_categories(str).array)
    if pd.api.types.is_datetime64_any_dtype(values):
        time_format = "%Y-%m-%d" if values.dt.normalize().nunique() <= _MAX_DAYS else "%Y-%m"
        return _add_missing_group(pd.Categorical(values.dt.strftime(time_format)))
    is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    if is_number and not is_id_column_name(name):
        if values.dtype == np.float32:
            values = values.astype(str).astype(float)  # A direct cast would turn 0.1 into 0.100000001.
        return _group_by_range(values.to_numpy(float, na_value=np.nan))
    return _group_by_frequent_values(values)


def _broadcast_to_rows(name: str, column: Any, shape: tuple[int, ...]) -> pd.Series:
    """Returns `column` with one value for each row. A value for a whole list is repeated for each of its rows."""
    values = pd.Series(column if isinstance(column, pd.Series | pd.Categorical) else np.ravel(column))
    row_count = int(np.prod(shape))
    if len(values) not in (row_count, shape[0]):
        raise InputError(f"There are {row_count} watch times, but {len(values)} values of {name}.")
    return values.repeat(row_count // len(values))


def _group_by_range(values: np.ndarray) -> pd.Categorical:
    """Returns approximate deciles, each named by its minimum and maximum.

    A value has its own group if it is infinite or fills a decile, as 0 may, or if there are few distinct values.
    """
    is_present = ~np.isnan(values)
    distinct, distinct_indices, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    fills_decile = counts * _QUANTILE_GROUP_COUNT >= counts.sum()
    is_singleton = np.isinf(distinct) | fills_decile | (len(distinct) <= _MAX_GROUPS)
    pooled_counts = np.where(is_singleton, 0, counts)
    range_count = max(round(_QUANTILE_GROUP_COUNT * pooled_counts.sum() / max(int(counts.sum()), 1)), 3)
    range_indices = (pooled_counts.cumsum() - pooled_counts) * range_count // max(pooled_counts.sum(), 1)
    follows_boundary = np.append(True, is_singleton[:-1] | (np.diff(range_indices) > 0))[: len(distinct)]
    is_group_start = is_singleton | follows_boundary
    codes = np.full(len(values), -1)
    codes[is_present] = (is_group_start.cumsum() - 1)[distinct_indices]
    names = _format_range_names(distinct[is_group_start], distinct[np.roll(is_group_start, -1)])
    return _add_missing_group(pd.Categorical.from_codes(codes, names))


def _format_range_names(lows: np.ndarray, highs: np.ndarray) -> list[str]:
    """Returns the ranges' names, with the fewest digits at which the ranges, rounded outward, do not overlap."""
    for digits in range(3, 18):
        starts = [_round_significant_digits(low, digits, decimal.ROUND_FLOOR) for low in lows]
        ends = [_round_significant_digits(high, digits, decimal.ROUND_CEILING) for high in highs]
        if all(end < start for end, start in zip(ends, starts[1:], strict=False)):
            break
    ranges = zip(lows, highs, starts, ends, strict=True)
    return [
        _format_range_bound(low) if low == high else f"{_format_range_bound(start)} to {_format_range_bound(end)}"
        for low, high, start, end in ranges
    ]


def _round_significant_digits(value: float, digits: int, rounding: str) -> float:
    if value.is_integer() or np.isinf(value):
        return value
    return float(decimal.Context(digits, rounding).create_decimal(str(value)))


def _format_range_bound(value: float) -> str:
    return f"{int(value):,}" if value.is_integer() and abs(value) >= 10_000 else str(value + 0).removesuffix(".0")


def _group_by_frequent_values(values: pd.Series) -> pd.Categorical:
    """Returns a group for each of the `_MAX_GROUPS` most frequent values, and one for all other values."""
    text = values.convert_dtypes().astype(object).map(_to_string, na_action="ignore")
    text = text.mask(text == "")
    frequent_values = text.value_counts().index[:_MAX_GROUPS]
    sorted_values = sorted(frequent_values, key=lambda value: (len(value) if value.isdecimal() else 0, value))
    groups = text.where(text.isin(frequent_values) | text.isna(), _OVERFLOW_GROUP)
    return _add_missing_group(pd.Categorical(groups, list(dict.fromkeys([*sorted_values, _OVERFLOW_GROUP]))))


def _to_string(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _add_missing_group(groups: pd.Categorical) -> pd.Categorical:
    """Returns `groups` with a last group for the missing values, and without empty groups."""
    if _MISSING_GROUP not in groups.categories:
        groups = groups.add_categories(_MISSING_GROUP)
    return groups.fillna(_MISSING_GROUP).remove_unused_categories()
