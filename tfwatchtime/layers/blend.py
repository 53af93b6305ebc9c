"""The layer that combines several predictions into one ranking score."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfwatchtime._keras.layer import ExactLayer, register_serializable
from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils.errors import InputError, Option

#: An output for blends only: a head's `seconds`, divided by the mean watch time of videos of the same length.
RELATIVE_SECONDS = "relative_seconds"
#: The default of `build_length_blend`. On KuaiRand's validation day, 0 favours short videos a little.
DEFAULT_LENGTH_WEIGHT = 0.05


@register_serializable
class Blend(ExactLayer):
    """Combines a dict of named outputs into one float32 score, `[B]` or `[B, L]`.

    Each output may have a last axis of size 1, as from `Dense(1)`. Outputs that are not in `weights` are ignored.

    Args:
        weights: by output name, a weight or a power.
        kind: "sum" for the weighted sum, or "product" for the product of powers. A product takes seconds and
            probabilities, not logits: a negative value gives NaN.

    Raises:
        InputError: if there are no weights; or, when called, if a named output is missing or the outputs' shapes
            differ.

    >>> outputs = {"seconds": tf.constant([16.0, 9.0]), "like": tf.constant([[0.5], [1.0]])}
    >>> Blend({"seconds": 1, "like": 30})(outputs).numpy().tolist()
    [31.0, 39.0]
    >>> Blend({"seconds": 0.5, "like": 1}, kind="product")(outputs).numpy().round(4).tolist()
    [2.0, 3.0]
    """

    def __init__(self, weights: Mapping[str, float], *, kind: str = "sum", **options: Any) -> None:
        super().__init__(**options)
        if kind not in ("sum", "product"):
            raise InputError(f"kind must be 'sum' or 'product'; received {kind!r}.")
        if (
            not isinstance(weights, Mapping)
            or not any(weights.values())
            or not all(map(math.isfinite, weights.values()))
        ):
            raise InputError(
                f"A blend takes a dict of output names and finite weights, not all 0; received {weights!r}."
            )
        self.kind = kind
        self.terms = tuple((name, float(weight)) for name, weight in weights.items() if weight)

    @disable_autograph
    def call(self, outputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        if missing_names := [name for name, _ in self.terms if name not in outputs]:
            hint = ""
            if "typical_seconds" in outputs and "seconds" in missing_names:
                hint = " Calibrate the head to get `seconds`."
            raise InputError(f"The blend names {missing_names[0]!r}, but the outputs are {', '.join(outputs)}.{hint}")
        values = {name: tf.cast(outputs[name], tf.float32) for name, _ in self.terms}
        rank = min(len(value.shape) for value in values.values())
        if all(len(value.shape) > 1 and value.shape[-1] == 1 for value in values.values()):
            rank = max(len(value.shape) for value in values.values()) - 1
        values = {name: value[..., 0] if value.shape[rank:] == [1] else value for name, value in values.items()}
        first_value = next(iter(values.values()))
        if not all(first_value.shape.is_compatible_with(value.shape) for value in values.values()):
            shapes = ", ".join(f"{name} is {outputs[name].shape}" for name in values)
            raise InputError(f"A blend needs one value of each output for each row; {shapes}.")
        if self.kind == "sum":
            return functools.reduce(operator.add, (weight * values[name] for name, weight in self.terms))
        return functools.reduce(
            operator.mul, (_compute_safe_power(values[name], weight) for name, weight in self.terms)
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weights": [list(term) for term in self.terms], "kind": self.kind}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Blend:
        return cls(**{**config, "weights": dict(config["weights"])})


def as_blend(blend: Mapping[str, float] | Blend | None) -> Blend | None:
    """Returns `blend` as a `Blend` layer, or None if it is None."""
    return blend if blend is None or isinstance(blend, Blend) else Blend(blend)


def build_length_blend(weight: float) -> Blend:
    """Returns the default blend: `relative_seconds` at `weight` 0, which is neutral to length, and `seconds` at 1."""
    if not 0 <= weight <= 1:
        raise InputError(Option("length_weight"), f" must be from 0 to 1; received {weight}.")
    return Blend({RELATIVE_SECONDS: round(1 - weight, 12), "seconds": weight}, kind="product")


def extract_length_weight(blend: Blend) -> float | None:
    """Returns the `weight` of a blend from `build_length_blend`, or None for any other blend."""
    terms = dict(blend.terms)
    if blend.kind != "product" or not set(terms) <= {RELATIVE_SECONDS, "seconds"}:
        return None
    if not math.isclose(sum(terms.values()), 1) or min(terms.values()) <= 0:
        return None
    return terms.get("seconds", 0.0)


def has_relative_seconds_term(blend: Blend | None) -> bool:
    """Returns whether `blend` names a head's `relative_seconds`."""
    return blend is not None and any(name.endswith(RELATIVE_SECONDS) for name, _ in blend.terms)


def _compute_safe_power(value: tf.Tensor, power: float) -> tf.Tensor:
    """Returns `value ** power`, or NaN for a negative value.

    Under a negative power, 0 counts as 1e-7, the least that a float32 probability can differ from 1.
    """
    root = tf.sqrt(value)  # NaN for a negative value, whatever the power.
    if power < 0:
        root += 1e-7**0.5 * tf.cast(value == 0, tf.float32)
    return tf.pow(root, 2 * power)
