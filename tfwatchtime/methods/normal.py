"""The normal distribution, in operations that LiteRT and ONNX have: they lack `erfc` and `ndtri`.

The polynomials are least-squares fits to the distribution function's log odds, and to their inverse. Both
functions are within 5e-6 of the exact ones.
"""

import functools

import numpy as np
import tensorflow as tf

_CDF_COEFFICIENTS = (2.07653424e-06, -5.9232191e-05, -0.000250700127, 0.0729099046, 1.59569275)
_QUANTILE_COEFFICIENTS = (1.51890778e-05, -0.000211769408, 0.00104981436, 0.00427284465, -0.111971914, 0.626646731)


def compute_cdf(z: tf.Tensor) -> tf.Tensor:
    """Returns the standard normal CDF at `z`."""
    z = tf.clip_by_value(z, -8.0, 8.0)
    return tf.sigmoid(z * _evaluate_polynomial(_CDF_COEFFICIENTS, tf.square(z)))


def compute_quantile(level: tf.Tensor) -> tf.Tensor:
    """Returns the inverse of the standard normal CDF, for levels from 1e-7 to 1 - 1e-7."""
    log_odds = tf.math.log(level / (1 - level))
    return log_odds * _evaluate_polynomial(_QUANTILE_COEFFICIENTS, tf.math.log(1 + tf.square(log_odds) / 10))


def compute_log_pdf(x: tf.Tensor, mean: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    """Returns the normal log density at `x`."""
    return -0.5 * tf.square((x - mean) / sigma) - tf.math.log(sigma) - 0.5 * np.log(2 * np.pi)


def _evaluate_polynomial(coefficients: tuple[float, ...], x: tf.Tensor) -> tf.Tensor:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)
