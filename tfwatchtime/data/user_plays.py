"""Builds each row's list of its user's latest plays, as a client would have sent it at that row's time."""

from __future__ import annotations

import dataclasses
import functools
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import hash_ids
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime._utils.intervals import HOUR
from tfwatchtime.data.batch import Features
from tfwatchtime.data.schema import MAX_RECENT_AGE, Entity, InputSchema

if TYPE_CHECKING:  # `import tfwatchtime` loads this module, and must not load pandas.
    import pandas as pd

#: A play is an outlier if it ends more than this long after the `_INLIER_QUANTILE` quantile of all end times.
_OUTLIER_MARGIN_SECONDS = 3 * HOUR
_INLIER_QUANTILE = 0.99
#: By NumPy's `dtype.kind`.
_PADDING_VALUES = {"i": MISSING_ID, "f": np.nan, "O": ""}


def compute_id_keys(ids: np.ndarray) -> np.ndarray:
    """Hashes `[N]` integer or string ids to their keys."""
    return hash_ids(tf.constant(ids, tf.string if ids.dtype == object else tf.int64)).numpy()


@dataclasses.dataclass(frozen=True, eq=False)
class UserPlays:
    """Plays, sorted by user and then by end time.

    Attributes:
        frame: the key of each play's `user`, its `end` in seconds since 1970, and its values under the names of the
            request's lists. `is_earlier` marks the rows that came from `earlier_plays`.
        earlier_plays: the plays from before a log that have been added to the log's plays.
    """

    frame: pd.DataFrame
    earlier_plays: UserPlays | None = None

    @classmethod
    def from_frames(cls, frames: Sequence[pd.DataFrame]) -> UserPlays:
        """Merges and sorts frames with the columns of `frame`. A play that occurs twice keeps its first row."""
        import pandas as pd

        nonempty_frames = [frame for frame in frames if len(frame)]
        merged = pd.concat(nonempty_frames or frames[:1], ignore_index=True)
        merged = merged.drop_duplicates(["user", "recent_items", "recent_times", "recent_watch_times"])
        order = np.lexsort([merged.end, merged.user])
        return cls(merged.take(order).reset_index(drop=True))

    @staticmethod
    @functools.lru_cache(2)
    def from_bytes(content: bytes) -> UserPlays:
        """Parses the result of `to_bytes`."""
        import pandas as pd

        return UserPlays(pd.read_parquet(io.BytesIO(content)))

    def to_bytes(self) -> bytes:
        """Serialises `frame` as Parquet."""
        return self.frame.to_parquet(index=False)

    def with_earlier_plays(self, earlier_plays: UserPlays | None) -> UserPlays:
        """Returns the log's plays together with `earlier_plays`, which replace any that were added before."""
        if earlier_plays is self.earlier_plays:
            return self
        frames = [self.frame[~self.frame.is_earlier]]
        if earlier_plays:
            frames.append(earlier_plays.frame.assign(is_earlier=True))
        return UserPlays(UserPlays.from_frames(frames).frame, earlier_plays)

    def compute_last_end_time(self) -> float:
        """Returns when the last play ended, ignoring outliers whose time or watch time is far too large."""
        end_times = self.frame.end
        limit = end_times.quantile(_INLIER_QUANTILE, interpolation="lower") + _OUTLIER_MARGIN_SECONDS
        return float(end_times[end_times <= limit].max())

    def select_latest_plays(self, count: int) -> UserPlays:
        """Returns each user's last `count` plays, without those that are too old for any later request."""
        frame = self.frame.groupby("user").tail(count)
        return UserPlays(frame[frame.end >= self.compute_last_end_time() - MAX_RECENT_AGE])

    def compute_entity_keys(self, entity: str) -> np.ndarray:
        """Returns the key of each play's user or item, depending on `entity`."""
        if entity == Entity.USER:
            return self.frame.user.to_numpy()
        return compute_id_keys(self.frame.recent_items.to_numpy())

    def build_recent_inputs(self, schema: InputSchema, users: np.ndarray, times: np.ndarray) -> Features:
        """Returns the `schema.recent_inputs` of requests by `[B]` `users` at `[B]` `times`. Lists are oldest first."""
        row_indices = self.find_recent_row_indices(schema, users, times)
        inputs = {"recent_lengths": (row_indices >= 0).sum(axis=1), "request_time": times.astype(np.int64)}
        return inputs | {name: values[row_indices] for name, values in self._padded_columns.items()}

    def find_recent_row_indices(self, schema: InputSchema, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns the `[B, plays]` indices into `frame` of those requests' recent plays, padded with -1."""
        recent = schema.recent
        assert recent is not None
        user_indices = self._user_index.get_indexer(compute_id_keys(users))
        start = np.searchsorted(self._sort_keys, user_indices + 1j * (times - MAX_RECENT_AGE))
        stop = np.searchsorted(self._sort_keys, user_indices + 1j * (times - recent.delay), side="right")
        row_indices = np.maximum(start, stop - recent.plays)[:, None] + np.arange(recent.plays)
        return np.where(row_indices < stop[:, None], row_indices, -1)

    @functools.cached_property
    def _user_index(self) -> pd.Index:
        return self.frame.set_index("user").index.unique()

    @functools.cached_property
    def _sort_keys(self) -> np.ndarray:
        """`user index + 1j * end`. Complex numbers sort by real part first, so one search finds a user and a time."""
        return self._user_index.get_indexer(self.frame.user) + 1j * self.frame.end.to_numpy()

    @functools.cached_property
    def _padded_columns(self) -> Features:
        """The values of each list input, followed by the padding value, which the index -1 selects."""
        columns = {}
        for name, column in self.frame.drop(columns=["user", "end", "is_earlier"]).items():
            values = column.to_numpy()
            columns[name] = np.append(values, np.array(_PADDING_VALUES[values.dtype.kind], values.dtype))
        return columns
