"""Predicted distributions of watch time, one for each of `N` examples."""

import abc

import tensorflow as tf

from tfwatchtime.methods import ops
from tfwatchtime.table.bin_lookup import BinLookup, count_true_flags
from tfwatchtime.table.tolerance import add_tolerance, subtract_tolerance


class Distribution(abc.ABC):
    """A distribution of watch time. Times `t` and levels are `[N, J]`, and so are the results."""

    rows: BinLookup

    @abc.abstractmethod
    def compute_mean(self) -> tf.Tensor:
        """Returns `[N]` expected seconds."""

    @abc.abstractmethod
    def compute_survival(self, t: tf.Tensor) -> tf.Tensor:
        """Returns the probability of watching more than `t` seconds."""

    def compute_quantile(self, level: tf.Tensor) -> tf.Tensor:
        """Returns the time that a fraction `level` of plays does not exceed, by bisection on `log(1 + t)`."""

        def run_bisection_step(low: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.where(self.compute_survival(tf.exp(low + step) - 1) > 1 - level, low + step, low), step / 2

        initial_state = (tf.zeros_like(level), tf.constant(8.0))
        return tf.exp(tf.while_loop(lambda *_: True, run_bisection_step, initial_state, maximum_iterations=22)[0]) - 1

    def compute_bin_masses(self) -> tf.Tensor:
        """Returns the `[N, K]` probabilities of the bins."""
        return convert_survival_to_masses(self.compute_survival(self.rows.edges[:, 1:]))


def convert_survival_to_masses(survival: tf.Tensor) -> tf.Tensor:
    """Returns `[N, K]` bin probabilities from the `[N, K - 1]` probabilities of exceeding each inner edge."""
    return tf.pad(survival, [[0, 0], [1, 0]], constant_values=1.0) - tf.pad(survival, [[0, 0], [0, 1]])


class BinnedDistribution(Distribution):
    """A probability for each bin of the bin table.

    Within a bin, the time at level `u` is `low + (high - low) * u**power`, with the power that gives the
    bin its mean. So a bin whose plays all sit on its upper edge returns that edge. The open last bin
    is exponential.
    """

    def __init__(self, rows: BinLookup, masses: tf.Tensor) -> None:
        self.rows, self.masses = rows, masses

    def compute_bin_masses(self) -> tf.Tensor:
        return self.masses

    def compute_mean(self) -> tf.Tensor:
        return self.rows.compute_expectation("means", self.masses)

    def compute_survival(self, t: tf.Tensor) -> tf.Tensor:
        bin_index = count_true_flags(add_tolerance(t)[..., None] >= self.rows.edges[:, None]) - 1
        low, width, excess, is_last = self._gather_bin_parameters(bin_index)
        t = tf.where(subtract_tolerance(t) > low, t, low)
        # Finite in the open bin too, as tf2onnx turns a `where` into products.
        closed_bin_value = 1 - tf.pow(
            tf.math.divide_no_nan(t - low, width), excess / (abs(width - excess) + ops.EPSILON)
        )
        open_bin_value = tf.exp((low - t) / (excess + ops.EPSILON)) * tf.sign(excess)
        mass = ops.gather_per_row(self.masses, bin_index)
        later_mass = ops.gather_per_row(ops.compute_suffix_sums(self.masses), bin_index) - mass
        return tf.clip_by_value(later_mass + mass * tf.where(is_last, open_bin_value, closed_bin_value), 0.0, 1.0)

    def compute_quantile(self, level: tf.Tensor) -> tf.Tensor:
        cumulative_masses = ops.compute_prefix_sums(self.masses)
        bin_index = tf.minimum(
            count_true_flags(cumulative_masses[:, None] < level[..., None]), cumulative_masses.shape[1] - 1
        )
        fraction_above = tf.math.divide_no_nan(
            ops.gather_per_row(cumulative_masses, bin_index) - level, ops.gather_per_row(self.masses, bin_index)
        )
        fraction_above = tf.clip_by_value(fraction_above, 1e-6, 1.0)
        low, width, excess, is_last = self._gather_bin_parameters(bin_index)
        closed_bin_value = width * tf.pow(1 - fraction_above, abs(width - excess) / (excess + ops.EPSILON))
        return low + tf.where(is_last, -excess * tf.math.log(fraction_above), closed_bin_value)

    def _gather_bin_parameters(self, bin_index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each bin's lower edge, its width, its mean above that edge, and whether it is the open last bin."""
        last_index = self.masses.shape[1] - 1
        low = self.rows.gather_at_bins("edges", bin_index)
        high = self.rows.gather_at_bins("edges", tf.minimum(bin_index + 1, last_index))
        return low, high - low, self.rows.gather_at_bins("means", bin_index) - low, tf.equal(bin_index, last_index)
