"""Each user's last plays, for rows that do not include their recent plays. No served graph reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfwatchtime._keras.layer import read_weight
from tfwatchtime.data.user_plays import UserPlays
from tfwatchtime.features.state import StateLayer

if TYPE_CHECKING:
    import pandas as pd


class LastPlayStore(StateLayer):
    """Stores each user's last `max_plays_per_user` plays as one serialised table, because ids may be text."""

    def __init__(self, max_plays_per_user: int, **options: Any) -> None:
        super().__init__(**options)
        self._max_plays_per_user = max_plays_per_user

    def clear_state(self) -> None:
        """Removes every play."""
        self.store_arrays(table=np.zeros(0, np.uint8))

    def load_plays(self) -> UserPlays | None:
        """Returns the stored plays; None if none were ever added."""
        stored = read_weight(self.table).tobytes()
        return UserPlays.from_bytes(stored) if stored else None

    def add_plays(self, frames: Sequence[pd.DataFrame]) -> None:
        """Adds the plays in `frames`, which may be in any order."""
        stored_plays = self.load_plays()
        if stored_plays:
            frames = [stored_plays.frame, *frames]
        self._store_plays(UserPlays.from_frames(frames).select_latest_plays(self._max_plays_per_user))

    def has_plays(self, entity: str, keys: np.ndarray) -> np.ndarray:
        """Returns whether each of the `keys` of the "user" or the "item" has a stored play."""
        plays = self.load_plays()
        return np.isin(keys, plays.compute_entity_keys(entity) if plays else [])

    def delete_plays(self, entity: str, keys: np.ndarray) -> None:
        """Deletes the plays of the `keys` of the "user" or the "item"."""
        if plays := self.load_plays():
            self._store_plays(UserPlays(plays.frame[~np.isin(plays.compute_entity_keys(entity), keys)]))

    def _store_plays(self, plays: UserPlays) -> None:
        self.store_arrays(table=np.frombuffer(plays.to_bytes(), np.uint8))
