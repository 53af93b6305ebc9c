"""The interface that every method implements."""

import abc
import dataclasses
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.upgrades import LoadStage, apply_migration
from tfwatchtime.methods.distributions import Distribution
from tfwatchtime.table import Table
from tfwatchtime.table.bin_lookup import BinLookup, compute_bin_statistics

METHODS_BY_NAME: dict[str, type[Method]] = {}
DEFAULT_METHOD_NAME = "emd"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(abc.ABC):
    """One way to learn watch time: a label, a loss and a decode (logits to seconds), as stateless TensorFlow ops.

    In all of them, `t` is `[N, 1]` watch time in seconds (valid, and capped if the bin table has a `max_ratio`),
    `logits` is `[N, width]`, and `rows` holds each example's row of the bin table.

    Args:
        as_published: use exactly the label, loss and decode of the method's published source (a paper, its code or a
            survey), and return that decode as `seconds`.
    """

    name: ClassVar[str]
    #: The statistics of `BinLookup` that `label` and `head_loss` read. The head packs them for its loss.
    required_statistics: ClassVar[tuple[str, ...]] = ()
    #: The published method's cap, as a multiple of the duration. A bin table's own `max_ratio` takes priority.
    published_max_ratio: ClassVar[float | None] = None
    has_distribution: ClassVar[bool] = True
    #: Whether `label` needs a bin table with bin means and counts.
    label_requires_bin_means: ClassVar[bool] = False

    as_published: bool | str = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METHODS_BY_NAME[cls.name] = cls

    @property
    def is_mean(self) -> bool:
        """Whether `decode` is the expected watch time, so that predicted totals match true ones."""
        return True

    @property
    def follows_source(self) -> bool:
        """Whether the formulas are exactly the published ones. A string for `as_published` names an earlier variant."""
        return bool(self.as_published) and not isinstance(self.as_published, str)

    @property
    def averages_groups(self) -> bool:
        """Whether the loss is a sum of two means: over the rows whose last label is 0, and over the rest."""
        return False

    def statistics(self, table: Table) -> dict[str, np.ndarray]:
        """Computes what `rows` holds for a bin table: arrays by name, with one row for each bucket.

        Returns:
            The bin table's own statistics, unless the method replaces one.
        """
        return compute_bin_statistics(table)

    @abc.abstractmethod
    def width(self, bins: int) -> int:
        """Computes the method's size for a bin table with `bins` bins.

        Returns:
            The number of logits.
        """

    def start(self, rows: BinLookup, raw: tf.Tensor) -> tf.Tensor:
        """Shifts a dense layer's output, so that an output of zeros predicts roughly the bucket's watch times.

        Returns:
            `[N, width]` logits.
        """
        return raw

    @abc.abstractmethod
    def label(self, rows: BinLookup, t: tf.Tensor) -> tf.Tensor:
        """Encodes watch times.

        Returns:
            `[N, any]` training targets, none of them negative.
        """

    @abc.abstractmethod
    def loss(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Compares logits with labels.

        Returns:
            `[N]` losses, before `rescale`.
        """

    def head_loss(self, rows: BinLookup, t: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Computes `loss`, plus any term that needs the bin table.

        Returns:
            `[N]` losses, before `rescale`.
        """
        return self.loss(self.label(rows, t), logits)

    def rescale(self, loss: tf.Tensor, width: int, rows: BinLookup | None) -> tf.Tensor:
        """Scales losses to about the size of a binary logloss, so that they do not dominate other tasks' losses.

        `width` is the number of logits. `rows` is None where the loss is computed from labels alone.

        Returns:
            `[N]` losses.
        """
        return loss

    def distribution(self, rows: BinLookup, logits: tf.Tensor) -> Distribution:
        """Converts logits into a distribution. Only for a method whose `has_distribution` is true.

        Returns:
            The predicted distribution of watch time.
        """
        raise NotImplementedError

    def decode(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor:
        """Converts logits into seconds, by the method's own formula.

        Returns:
            `[N]` seconds.
        """
        return self.distribution(rows, logits).compute_mean()

    def capped(self, rows: BinLookup, seconds: tf.Tensor) -> tf.Tensor:
        """Limits decoded seconds to the cap on watch time.

        Returns:
            `[N]` seconds.
        """
        return tf.minimum(seconds, rows.cap[:, 0])

    def duration_percentile(self, rows: BinLookup, logits: tf.Tensor) -> tf.Tensor | None:
        """Computes the predicted rank, for a method that predicts a rank but no distribution.

        Returns:
            `[N]` ranks within the bucket, or None.
        """
        return None

    def get_config(self) -> dict[str, Any]:
        """Describes the method for a saved model.

        Returns:
            Its name and options. A layer takes this dict instead of the method.
        """
        config = {"name": self.name, **dataclasses.asdict(self)}
        if self.as_published:
            config["format"] = 2
        return config

    def _validate_choice(self, option: str, *choices: str) -> None:
        value = getattr(self, option)
        if value not in choices:
            raise InputError(f"{option} must be one of {', '.join(choices)}; received {value!r}.")

    def _validate_positive(self, *options: str) -> None:
        for option in options:
            value = getattr(self, option)
            if not value > 0:
                raise InputError(f"{option} must be positive; received {value!r}.")


MethodLike = Method | str | dict[str, Any] | None


def resolve_method(method: MethodLike = None) -> Method:
    """Returns the method for an instance, a name or a config, and the default method for None.

    >>> resolve_method("cread").name
    'cread'
    """
    if isinstance(method, Method):
        return method
    options = dict(method) if isinstance(method, dict) else {"name": DEFAULT_METHOD_NAME if method is None else method}
    name = options.pop("name")
    if name not in METHODS_BY_NAME:
        raise InputError(f"Unknown method {name!r}. Choose from {', '.join(sorted(METHODS_BY_NAME))}.")
    options = apply_migration(LoadStage.CONFIG, Method, options, name)
    options.pop("format", None)
    return METHODS_BY_NAME[name](**options)
