"""The mean watch time as a smooth function of duration, fitted to a bin table's buckets."""

import numpy as np
import tensorflow as tf

from tfwatchtime.table.bin_lookup import bucketize_duration_tensor, clean_duration, compute_bin_statistics
from tfwatchtime.table.table import Table

#: A bucket's slope is fitted on this many buckets to each side.
_SLOPE_WINDOW_RADIUS = 2


def compute_reference_watch_time(table: Table, duration: tf.Tensor) -> tf.Tensor:
    """Returns the mean watch time of videos with the `[N]` `duration` in seconds.

    A bucket's mean alone would overrate the longest videos of each bucket, especially those of the last.
    """
    duration = clean_duration(tf.reshape(duration, [-1, 1]))
    lines = tf.gather(
        _fit_log_log_lines(table).astype(np.float32),
        bucketize_duration_tensor(duration, tf.constant(table.duration_edges)),
    )
    return tf.exp(lines[:, 0] + lines[:, 1] * tf.math.log(tf.maximum(duration[:, 0], 1e-3)))


def _fit_log_log_lines(table: Table) -> np.ndarray:
    """Returns, for each bucket, the intercept and the slope of log watch time against log duration.

    The last bucket is that of unknown durations, and stays flat. The first and second-last are open-ended.
    """
    means = np.log(compute_bin_statistics(table)["scale"][:, 0])
    lines = np.column_stack([means, np.zeros(len(means))])
    edges = np.log(table.duration_edges[1:].astype(float))
    centres = (edges[:-1] + edges[1:]) / 2
    inner_means = means[1:-2]
    if len(centres) < 2:
        return lines
    for i, centre in enumerate(centres):
        window = slice(max(i - _SLOPE_WINDOW_RADIUS, 0), i + _SLOPE_WINDOW_RADIUS + 1)
        slope = np.clip(np.polyfit(centres[window], inner_means[window], 1)[0], 0, 1)
        lines[i + 1] = inner_means[i] - slope * centre, slope
    lines[0], lines[-2] = lines[1], lines[-3]  # The outer buckets have no centre, so their neighbours' lines continue.
    return lines
