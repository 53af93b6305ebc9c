"""The Ranker's settings."""

import dataclasses

from tfwatchtime._utils.errors import InputError
from tfwatchtime.features.encoder import Encoder
from tfwatchtime.features.options import EncoderOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(EncoderOptions):
    """The keywords that `Ranker` and `compare` share, as `Ranker.settings` holds them.

    Args:
        seed: fixes the initial weights, the order of rows and the dropout.
        epochs: the maximum number of passes over the log.
        patience: training stops after this many epochs that improve the validation loss by under 0.03%.
        batch_size: by default from 64 to 4096, growing with the log.
        learning_rate, weight_decay: AdamW's. By default the rate is 0.002, or up to 0.008 if an epoch has few steps;
            and 0.0005 when training continues from an earlier model.
        layers: the widths of the hidden layers.
        dropout: the fraction of the head's inputs that training drops.
        refresh, embedding_size, embedding_rows, half_life_days, duration_buckets, bins, max_ratio: as in `Encoder`.
    """

    epochs: int = 30
    patience: int = 2
    batch_size: int | None = None
    learning_rate: float | None = None
    weight_decay: float = 0.05
    layers: tuple[int, ...] = (128,)
    dropout: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._validate_positive("epochs", "patience", "batch_size", "learning_rate")
        if not self.layers:
            raise InputError(f"The Ranker needs a hidden layer; received layers={self.layers}.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"The Ranker needs a dropout from 0 to below 1; received dropout={self.dropout}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The Ranker needs a seed from 0 to below 2^31; received seed={self.seed}.")

    def encoder(self) -> Encoder:
        """Makes the encoder that these settings describe.

        Returns:
            An `Encoder` that has not been adapted yet.
        """
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(EncoderOptions)}
        return Encoder(**options, name="encoder")
