"""Estimates ranks and quantiles among the plays of all buckets, from the bin table alone."""

import numpy as np

_WITHIN_BIN_LEVELS = (np.arange(16) + 0.5) / 16


def compute_global_ranks(edges: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns each bin's mean mid-rank among the plays of all buckets, from 0 to 1.

    A bin is modelled as evenly spaced points around its mean, extending to its nearer edge. So a bin whose plays all
    lie on one edge, as zeros do, remains one tied value.
    """
    upper_edges = np.append(edges[:, 1:], np.full((len(edges), 1), np.inf), axis=1)
    radius = np.minimum(means - edges, upper_edges - means)
    points = means[..., None] + radius[..., None] * (2 * _WITHIN_BIN_LEVELS - 1)
    _, tie_group = np.unique(points.reshape(-1), return_inverse=True)
    mass = np.bincount(tie_group, np.repeat(counts, len(_WITHIN_BIN_LEVELS))) / (counts.sum() * len(_WITHIN_BIN_LEVELS))
    return (np.cumsum(mass) - mass / 2)[tie_group].reshape(points.shape).mean(axis=-1)


def compute_global_quantile(edges: np.ndarray, means: np.ndarray, counts: np.ndarray, level: float) -> float:
    """Returns the `level` quantile of all watch times.

    A closed bin is modelled as a uniform distribution, and the last, open one as an exponential distribution.
    """
    points = edges[..., None] + np.diff(edges, append=0)[..., None] * _WITHIN_BIN_LEVELS
    points[:, -1] = edges[:, -1:] - (means - edges)[:, -1:] * np.log(1 - _WITHIN_BIN_LEVELS)
    order = np.argsort(points, axis=None)
    cumulative_counts = np.cumsum(np.repeat(counts, len(_WITHIN_BIN_LEVELS))[order])
    return float(points.reshape(-1)[order][np.searchsorted(cumulative_counts, level * cumulative_counts[-1])])
