"""The encoder's options."""

import dataclasses

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.intervals import parse_interval_seconds

#: The number of rows that `adapt` samples.
ADAPT_SAMPLE_SIZE = 200_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """The keywords of `Encoder`."""

    refresh: str = "1d"
    embedding_size: int = 8
    embedding_rows: int = 300
    half_life_days: float | None = None
    duration_buckets: int | None = None
    bins: int = 50
    max_ratio: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        parse_interval_seconds(self.refresh, "refresh")
        self._validate_positive("embedding_size", "half_life_days")

    @property
    def refresh_seconds(self) -> int:
        """The length of a replay window, in seconds."""
        return parse_interval_seconds(self.refresh, "refresh")

    def _validate_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be positive; received {value}.")
