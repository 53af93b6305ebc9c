"""A user's latest plays, with their watch times, as features."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime._utils.intervals import DAY, HOUR, MINUTE
from tfwatchtime.data.schema import MAX_RECENT_AGE, MAX_RECENT_DELAY
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.layers import Labels
from tfwatchtime.methods.ops import compute_bin_index
from tfwatchtime.table import Table
from tfwatchtime.table.bin_lookup import clean_duration
from tfwatchtime.table.tolerance import add_tolerance

#: In each window, a play of this age counts 1/e.
DECAY_WINDOWS = {"5m": 5 * MINUTE, "30m": 30 * MINUTE, "6h": 6 * HOUR, "2d": 2 * DAY}
#: The fraction of training rows whose list is dropped, so that a model also learns to predict without one.
RECENT_PLAYS_DROPOUT_RATE = 0.5
#: A play may seem to end this many seconds after its request. One that ends later has a wrong time or unit.
_MAX_CLOCK_SKEW_SECONDS = 30.0
_LAST_PLAY_COUNT = 3
_PRIOR_PLAYS = 1.0


class RecentPlayTensors(NamedTuple):
    """`[U, N]` values for the plays of `U` lists, the latest first. Padding has values of 0.

    Attributes:
        items: keys.
        durations: seconds; 0 where unknown.
        freshness: falls from 1, for a play that has just ended, to 0 at `MAX_RECENT_AGE`.
        values: `[U, N, 1 + n]`: 1 for a play, then the values of `list_play_value_names`.
        weights: `[U, windows, N]`.
    """

    items: tf.Tensor
    durations: tf.Tensor
    freshness: tf.Tensor
    values: tf.Tensor
    weights: tf.Tensor


def compute_weighted_statistics(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Returns `[U, K, 1 + n]`: the log total of `[U, K, N]` weights, and the weighted means shrunk toward 0."""
    count, sums = tf.split(weights @ values, [1, -1], axis=2)
    return tf.concat([tf.math.log1p(count), sums / (count + _PRIOR_PLAYS)], axis=2)


@register_serializable
class RecentPlays(ExactLayer):
    """Turns a dict with a user's latest plays into `[B, len(feature_names)]` features, which are 0 for an empty list.

    The dict has `[B, L]` `recent_items`, `recent_durations`, `recent_watch_times` (both in seconds), `recent_times`
    (whole seconds since 1970) and `recent_<target>`; and the `[B]` `recent_lengths` and `request_time`. The rows of
    `read_log(..., recent=20)` have them all. A play is dropped if it has no valid watch time, would end after the
    request, or ended over a week before it.

    The features are the last three plays, and means over windows from five minutes to two days: of the watch time's
    rank among plays of that duration, of skips, of completions and of each target.

    Args:
        table: the bin table (`wt.Table`) that makes the model's labels.
        plays: how many of the latest plays to read.
        delay: the minimum age of a recent play in training, in seconds. A more recent play is treated as this old.
        targets: the names of the targets that a play has.

    Raises:
        InputError: if `plays` or `delay` is out of range.

    >>> layer = RecentPlays(Table.fit([10.0] * 400, [0.0, 4.0, 6.0, 10.0] * 100, bins=5))
    >>> skip = {"items": [[7]], "durations": [[10.0]], "watch_times": [[0.0]], "times": [[10**9]], "lengths": [1]}
    >>> request = {f"recent_{name}": np.array(x) for name, x in skip.items()}
    >>> features = layer({**request, "request_time": np.array([10**9 + 60])})
    >>> float(features[0, layer.feature_names.index("recent.last_1.skipped")])
    1.0
    """

    def __init__(
        self,
        table: Table | dict[str, Any],
        plays: int = 20,
        delay: float = MINUTE,
        targets: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not (plays >= 1 and 0 < delay <= MAX_RECENT_DELAY):
            raise InputError(
                f"plays and delay must be positive, and delay at most {MAX_RECENT_DELAY} s; received plays={plays} and "
                f"delay={delay}."
            )
        self.ranks = Labels("emd", table, name="ranks")
        self.ranks.build(None)
        self.plays = plays
        self.delay = delay
        self.targets = tuple(targets)
        self.supports_jit = False
        self.built = True

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of the output."""
        return list_summary_names(self.plays, self.targets)

    @disable_autograph
    def call(self, request: Any) -> tf.Tensor:
        return summarize_recent_plays(self.select_recent_plays(request))

    def select_recent_plays(self, request: Mapping[str, Any]) -> RecentPlayTensors:
        """Returns the latest `plays` valid plays of each list in `request`."""
        names = ["recent_watch_times", "recent_durations", *(f"recent_{name}" for name in self.targets)]
        required_names = [*names, "recent_items", "recent_times", "recent_lengths", "request_time"]
        missing_names = [name for name in required_names if name not in request]
        if missing_names:
            raise InputError(f"Recent plays need the inputs {', '.join(missing_names)}.")
        width = tf.maximum(tf.shape(request["recent_items"])[1], self.plays)
        floats = [_pad_to_width(tf.cast(request[name], tf.float32), width, np.nan) for name in names]
        ages = self._compute_play_ages(request, floats[0], width)
        newest = tf.math.top_k(-ages, self.plays)
        is_play = newest.values > -MAX_RECENT_AGE
        items = tf.gather(_pad_to_width(compute_keys(request["recent_items"]), width, 0), newest.indices, batch_dims=1)
        selected = tf.gather(tf.stack(floats, axis=2), newest.indices, batch_dims=1)
        watch_times, durations, *targets = tf.unstack(tf.where(is_play[..., None], selected, 0.0), axis=2)
        durations = clean_duration(durations)
        present = tf.cast(is_play, tf.float32)
        ages = tf.maximum(-newest.values, self.delay)
        return RecentPlayTensors(
            items=items,
            durations=durations,
            freshness=1 - tf.math.log(ages / self.delay) / np.float32(np.log(MAX_RECENT_AGE / self.delay)),
            values=self._compute_play_values(durations, watch_times, targets) * present[..., None],
            weights=tf.exp(ages[:, None] / -np.array([*DECAY_WINDOWS.values()], np.float32)[:, None]),
        )

    def get_config(self) -> dict[str, Any]:
        config = {"table": self.ranks.table.get_config(), "plays": self.plays, "delay": self.delay}
        return {**super().get_config(), **config, "targets": list(self.targets)}

    def _compute_play_ages(self, request: Mapping[str, Any], watch_times: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        """Returns `[U, width]` seconds since each play ended; `MAX_RECENT_AGE` for padding and invalid plays."""
        request_time = tf.reshape(tf.cast(request["request_time"], tf.float64), [-1, 1])
        since_start = tf.cast(
            request_time - _pad_to_width(tf.cast(request["recent_times"], tf.float64), width, np.nan), tf.float32
        )
        lengths = tf.reshape(tf.cast(request["recent_lengths"], tf.int64), [-1, 1])
        is_listed = (tf.range(width, dtype=tf.int64) < lengths) | (lengths == MISSING_ID)
        ages = since_start - watch_times
        is_valid = (watch_times >= 0) & (since_start >= 0) & (ages >= -_MAX_CLOCK_SKEW_SECONDS)
        return tf.minimum(tf.where(is_listed & is_valid, ages, np.inf), MAX_RECENT_AGE)

    def _compute_play_values(
        self, durations: tf.Tensor, watch_times: tf.Tensor, targets: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        rows = self.ranks.rows(tf.reshape(durations, [-1, 1]))
        capped_watch_times = tf.minimum(tf.reshape(watch_times, [-1, 1]), rows.cap)
        rank = rows.gather_at_bins("duration_ranks", compute_bin_index(rows, capped_watch_times))
        rank = np.float32(np.sqrt(12)) * (tf.reshape(rank, [-1, self.plays]) - 0.5)
        is_completed = (add_tolerance(watch_times) >= durations) & (durations > 0)
        flags = [watch_times == 0, is_completed, *(target == 1 for target in targets)]
        return tf.stack([tf.ones_like(rank), rank, *(tf.cast(flag, tf.float32) for flag in flags)], axis=2)


def list_play_value_names(targets: Sequence[str]) -> list[str]:
    """Returns the names of the values that are computed for each play."""
    return ["rank", "skipped", "completed", *targets]


def list_summary_names(plays: int, targets: Sequence[str]) -> list[str]:
    """Returns the names of the columns of `summarize_recent_plays`."""
    values = list_play_value_names(targets)
    windows = [f"recent.{window}.{name}" for window in DECAY_WINDOWS for name in ("plays", *values)]
    positions = range(1, min(plays, _LAST_PLAY_COUNT) + 1)
    return windows + [f"recent.last_{position}.{name}" for position in positions for name in ("freshness", *values)]


def summarize_recent_plays(recent_plays: RecentPlayTensors) -> tf.Tensor:
    """Returns the `[U, n]` features that depend only on the list."""
    windows = compute_weighted_statistics(recent_plays.weights, recent_plays.values)
    last = recent_plays.values[:, :_LAST_PLAY_COUNT] * recent_plays.freshness[:, :_LAST_PLAY_COUNT, None]
    features = tf.concat([windows, last], axis=1)
    return tf.reshape(features, [-1, features.shape[1] * features.shape[2]])


def _pad_to_width(values: tf.Tensor, width: tf.Tensor, padding: float) -> tf.Tensor:
    """Pads or truncates `values` to `width` columns. A client may omit a whole list, such as that of a target."""
    return tf.pad(values, [[0, 0], [0, width]], constant_values=tf.constant(padding, values.dtype))[:, :width]
