"""Users' clicks, sorted by user and order."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import find_id_indices, to_id_array
from tfwatchtime.candidates.pool import ClickTensors

_CLICKS_PER_BATCH = 4000


@dataclasses.dataclass(frozen=True)
class ClickSchema:
    """The optional columns of the clicks that a model was fitted on.

    Attributes:
        has_weights, has_times: whether the clicks differed in weight and in time.
        column_names: as in `Clicks`.
    """

    has_weights: bool
    has_times: bool
    column_names: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Clicks:
    """Clicks sorted by user and then order. Make them with `of` or `read_clicks`.

    Attributes:
        users, items: the distinct ids.
        user, item: each click's index in `users` and in `items`.
        time: each click's time; 0 if unknown.
        weight: each click's weight.
        column_names: the names of the "time" and "weight" columns, if they are known.
    """

    users: np.ndarray
    items: np.ndarray
    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    weight: np.ndarray
    column_names: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        user: ArrayLike,
        item: ArrayLike,
        order: ArrayLike,
        time: ArrayLike | None = None,
        weight: ArrayLike | None = None,
    ) -> Clicks:
        """Makes clicks from arrays. Rows with the same user, item and order count once.

        Args:
            user, item: `[N]` ids, as integers or text.
            order: `[N]` values that order each user's clicks. Ties stay in the order given.
            time: `[N]` numbers or timestamps. Clicks that are close in time link more strongly.
            weight: `[N]` weights, such as watch time. Only their proportions matter.

        Returns:
            The clicks, sorted by user and then order.

        Raises:
            InputError: if the arrays are empty or differ in length, a value is missing or infinite, a weight is
                negative, or all weights are 0.
        """
        columns = {"user": to_id_array(user), "item": to_id_array(item), "order": np.asarray(order)}
        column_names = {}
        for role, values in {"time": time, "weight": weight}.items():
            if values is not None:
                columns[role] = np.asarray(values)
            series_name = getattr(values, "name", None)
            if isinstance(series_name, str):
                column_names[role] = series_name
        shapes = {values.shape for values in columns.values()}
        if len(shapes) > 1 or not len(columns["user"]):
            raise InputError(f"Clicks need columns of one length, and at least one row; received the shapes {shapes}.")

        rows = pd.DataFrame({"time": 0.0, "weight": 1.0, **columns}).drop_duplicates(["user", "item", "order"])
        times = np.asarray(pd.to_numeric(rows.time), float)
        weights = rows.weight.to_numpy(float)
        is_invalid = rows.isna().any(axis=1) | ~np.isfinite(times) | ~np.isfinite(weights) | (weights < 0)
        if is_invalid.any():
            raise InputError(
                "Every click needs an order, a finite time, and a finite weight of 0 or more; "
                f"{is_invalid.sum():,} do not, the first at index {is_invalid.idxmax()}."
            )
        if not weights.any():
            raise InputError("Every click's weight is 0. Give some positive weights, or omit weight.")

        user_indices, users = pd.factorize(rows.user.to_numpy())
        item_indices, items = pd.factorize(rows.item.to_numpy())
        row_order = np.lexsort([pd.factorize(rows.order, sort=True)[0], user_indices])
        unsorted_clicks = cls(users, items, user_indices, item_indices, times, weights, column_names)
        return unsorted_clicks.where(row_order)

    def __len__(self) -> int:
        return len(self.user)

    @functools.cached_property
    def age(self) -> np.ndarray:
        """For each click, the number of later clicks by the same user."""
        return np.cumsum(np.bincount(self.user))[self.user] - 1 - np.arange(len(self))

    def counts(self) -> np.ndarray:
        """Counts each item's clicks.

        Returns:
            `[items]` counts, in the order of `items`.
        """
        return np.bincount(self.item, minlength=len(self.items))

    def where(self, chosen: np.ndarray | slice) -> Clicks:
        """Selects clicks by an `[N]` mask, by indices or by a slice.

        Returns:
            Those clicks, with the same `users` and `items`.
        """
        columns = {name: getattr(self, name)[chosen] for name in ("user", "item", "time", "weight")}
        return dataclasses.replace(self, **columns)

    def hold_out_last(self) -> tuple[Clicks, Clicks]:
        """Splits the clicks for leave-last-out evaluation.

        Returns:
            The earlier clicks, and the last click of each user who has more than one.
        """
        is_last = (self.age == 0) & (np.bincount(self.user)[self.user] > 1)
        return self.where(~is_last), self.where(is_last)

    def iterate_user_batches(self) -> Iterator[tuple[np.ndarray, ClickTensors]]:
        """Yields batches of whole users: their indices in `users`, and their clicks as tensors."""
        batch_starts = np.searchsorted(self.user, self.user[::_CLICKS_PER_BATCH])
        for start, stop in itertools.pairwise(np.unique([*batch_starts, len(self)])):
            batch = self.where(slice(start, stop))
            user_indices, local_user_indices = np.unique(batch.user, return_inverse=True)
            relative_weights = batch.weight / (self.weight.mean() or 1)
            tensors = ClickTensors(
                user_count=len(user_indices),
                user=tf.constant(np.int64(local_user_indices)),
                item=tf.constant(np.int64(batch.item)),
                time=tf.constant(batch.time),
                weight=tf.constant(np.float32(relative_weights)),
            )
            yield user_indices, tensors

    def among(self, items: np.ndarray) -> Clicks:
        """Restricts the clicks to a catalogue, given as an array of distinct ids.

        Returns:
            The clicks on those items, with that array as their `items`.
        """
        item_indices = find_id_indices(items, self.items)[self.item]
        return dataclasses.replace(self, items=items, item=item_indices).where(item_indices >= 0)


def compute_click_gaps(clicks: Clicks) -> np.ndarray:
    """Returns the time between each two consecutive clicks of one user."""
    has_next_click = clicks.age[:-1] > 0
    return abs(np.diff(clicks.time))[has_next_click]
