"""Binning strategies. Each takes one bucket's histogram of watch times, and returns `bins - 1` inner edges."""

from collections.abc import Callable

import numpy as np

_ALPHA_GRID = np.linspace(0, 12, 241)


def _compute_quantiles(values: np.ndarray, counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    cumulative_counts = np.cumsum(counts)
    return values[np.minimum(np.searchsorted(cumulative_counts, levels * cumulative_counts[-1]), len(values) - 1)]


def compute_equal_frequency_edges(values: np.ndarray, counts: np.ndarray, bins: int, beta: float) -> np.ndarray:
    """Returns edges that give every bin the same fraction of the plays."""
    return _compute_quantiles(values, counts, np.arange(1, bins) / bins)


def compute_equal_width_edges(values: np.ndarray, counts: np.ndarray, bins: int, beta: float) -> np.ndarray:
    """Returns evenly spaced edges up to the 99.9th percentile, so that outliers affect only the last bin."""
    return _compute_quantiles(values, counts, np.array([0.999])) * np.arange(1, bins) / bins


def compute_error_adaptive_edges(values: np.ndarray, counts: np.ndarray, bins: int, beta: float) -> np.ndarray:
    """Returns CREAD's edges: quantiles warped toward the tail by the `alpha` with the lowest error bound."""
    alpha = select_best_alpha(values, counts, bins, beta)
    return _compute_quantiles(values, counts, compute_warped_levels(alpha, bins)[1:-1])


def compute_warped_levels(alpha: float, bins: int) -> np.ndarray:
    """Returns `(1 - exp(-alpha x)) / (1 - exp(-alpha))` at `x = 0, 1/bins, ..., 1`."""
    uniform_levels = np.linspace(0, 1, bins + 1)
    return np.expm1(-alpha * uniform_levels) / np.expm1(-alpha) if alpha else uniform_levels


def select_best_alpha(values: np.ndarray, counts: np.ndarray, bins: int, beta: float) -> float:
    """Returns the `alpha` that minimises `A_w + beta * A_b`, CREAD's bounds on learning and restoration error."""

    def compute_error_bound(alpha: float) -> float:
        levels = compute_warped_levels(alpha, bins)
        masses = np.diff(levels)
        widths = np.diff(_compute_quantiles(values, counts, levels[1:]), prepend=0)
        return float((masses**2).sum() * (widths**2 * (1 / masses + beta)).sum())

    return float(min(_ALPHA_GRID, key=compute_error_bound))


BINNING_STRATEGIES: dict[str, Callable[[np.ndarray, np.ndarray, int, float], np.ndarray]] = {
    "equal-frequency": compute_equal_frequency_edges,
    "equal-width": compute_equal_width_edges,
    "error-adaptive": compute_error_adaptive_edges,
}
