"""The named outputs of a method's logits."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.methods.base import Method
from tfwatchtime.table.bin_lookup import BinLookup
from tfwatchtime.table.tolerance import add_tolerance


def has_distribution(method: Method) -> bool:
    """Returns whether `method` predicts a distribution.

    An `as_published` method does not, since its bins are not those that the bin table's statistics describe.
    """
    return method.has_distribution and not method.as_published


def has_seconds(method: Method) -> bool:
    """Returns whether the method's decode is named `seconds`, so that it has that output without calibration."""
    return method.is_mean or bool(method.as_published)


def compute_standard_outputs(method: Method, rows: BinLookup, logits: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns the `[N]` values of each output that the method has without calibration."""
    decode_name = "seconds" if has_seconds(method) else "typical_seconds"
    outputs = {decode_name: method.capped(rows, method.decode(rows, logits))}
    if has_distribution(method):
        distribution = method.distribution(rows, logits)
        median = distribution.compute_quantile(tf.fill(tf.shape(rows.duration), 0.5))
        masses = distribution.compute_bin_masses()
        outputs["median_seconds"] = tf.minimum(median, rows.cap)[:, 0]
        outputs["percentile"] = rows.compute_expectation("ranks", masses)
        outputs["duration_percentile"] = rows.compute_expectation("duration_ranks", masses)
    elif (rank := method.duration_percentile(rows, logits)) is not None:
        outputs["duration_percentile"] = rank
    return outputs


@dataclasses.dataclass(frozen=True)
class ExtraOutputs:
    """Extra outputs to request from a method with a distribution. `decoded` describes them."""

    quantiles: Sequence[float] = ()
    beyond: Sequence[float] = ()
    completion: bool = False

    def __post_init__(self) -> None:
        if not all(0 < level < 1 for level in self.quantiles):
            raise InputError(
                f"Quantile levels in `quantiles` must lie between 0 and 1; received {list(self.quantiles)}."
            )
        if not all(0 <= seconds < float("inf") for seconds in self.beyond):
            raise InputError(
                f"The times in beyond must be finite, and 0 or more seconds; received {list(self.beyond)}."
            )

    def __bool__(self) -> bool:
        return bool(len(self.quantiles) or len(self.beyond) or self.completion)

    def validate_method(self, method: Method) -> None:
        """Raises `InputError` if `method` cannot compute these outputs."""
        if self and not has_distribution(method):
            description = f"{method.name} as published" if method.as_published else method.name
            raise InputError(
                "The extra outputs (quantiles, beyond and completion) need a method that predicts a distribution; "
                f"{description} has none. Omit them, or use a method such as emd."
            )

    def compute_outputs(self, method: Method, rows: BinLookup, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the `[N]` values of each requested output."""
        self.validate_method(method)
        if not self:
            return {}
        distribution, ones = method.distribution(rows, logits), tf.ones_like(rows.cap)

        def compute_capped_survival(t: tf.Tensor) -> tf.Tensor:
            return tf.where(add_tolerance(t) < rows.cap, distribution.compute_survival(t), 0.0)

        outputs: dict[str, tf.Tensor] = {}
        if len(self.quantiles):
            times = tf.minimum(distribution.compute_quantile(ones * list(map(float, self.quantiles))), rows.cap)
            outputs.update(zip(map(format_quantile_name, self.quantiles), tf.unstack(times, axis=1), strict=True))
        for seconds in self.beyond:
            survival = compute_capped_survival(tf.fill(tf.shape(ones), float(seconds)))
            outputs[f"beyond_{_format_number_for_name(seconds)}s"] = survival[:, 0]
        if self.completion:
            # Just under the duration, so that a play which stops exactly at the end counts.
            outputs["completion"] = (compute_capped_survival(rows.duration * (1 - 1e-6)) * tf.sign(rows.duration))[:, 0]
        return outputs


def format_quantile_name(level: float) -> str:
    """Returns the name of the output that holds the quantile at `level`.

    >>> format_quantile_name(0.9), format_quantile_name(0.025)
    ('p90_seconds', 'p2_5_seconds')
    """
    return f"p{_format_number_for_name(100 * level)}_seconds"


def _format_number_for_name(number: float) -> str:
    return f"{number:.6f}".rstrip("0").rstrip(".").replace(".", "_")
