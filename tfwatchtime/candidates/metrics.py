"""Metrics of lists of next items, for all users and for those whose next click was a rare item."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfwatchtime._stages.ndcg import compute_rank_discount
from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError
from tfwatchtime.candidates.clicks import Clicks
from tfwatchtime.candidates.recommender import Recommender
from tfwatchtime.evaluation.plots.figures import prepare_axes


def ranking_figures(lists: pd.DataFrame, targets: Clicks, history: Clicks, k: int = 50) -> dict[str, float]:
    """Scores lists of next items, on all targets ("full") and on the rarer ones ("half").

    A target is a held-out click. It is in "half" if its item's click count in `history` is at most the median among the
    targets, ties included.

    Args:
        lists: `user`, `item` and `rank`, as `Recommender.recommend` gives them.
        targets: the clicks to predict, as `Clicks.hold_out_last` gives them.
        history: the clicks before those. Its items are the catalogue.
        k: only the top `k` ranks count.

    Returns:
        `ndcg_full`, `ndcg_half`, `hit_rate_full`, `hit_rate_half`, and `coverage`: the share of the catalogue that
        some list holds.

    Raises:
        InputError: if there is no target.
    """
    if not len(targets):
        raise InputError("targets has no click to score.")
    lists = lists[lists["rank"] <= k]
    user_indices = ids.find_id_indices(targets.users, ids.to_id_array(lists.user))
    item_indices = ids.find_id_indices(targets.items, ids.to_id_array(lists.item))
    rank_by_pair = pd.Series(lists["rank"].to_numpy(float), [user_indices, item_indices]).groupby(level=[0, 1]).min()
    target_pairs = pd.MultiIndex.from_arrays([targets.user, targets.item])
    target_ranks = rank_by_pair.reindex(target_pairs, fill_value=np.inf).to_numpy()

    # An item that is not in `history` has the index -1, which selects the appended 0.
    history_indices = ids.find_id_indices(history.items, targets.items)[targets.item]
    click_counts = np.append(history.counts(), 0)[history_indices]
    is_rare = click_counts <= np.sort(click_counts)[len(click_counts) // 2]
    subsets = {"full": target_ranks, "half": target_ranks[is_rare]}
    metrics = {f"ndcg_{name}": float(compute_rank_discount(ranks, k).mean()) for name, ranks in subsets.items()}
    metrics |= {f"hit_rate_{name}": float(np.mean(ranks <= k)) for name, ranks in subsets.items()}
    return {**metrics, "coverage": compute_coverage(lists, history.items)}


def compute_coverage(lists: pd.DataFrame, catalogue: np.ndarray) -> float:
    """Returns the share of the items in `catalogue` that some list holds."""
    listed_items = ids.to_id_array(lists.item.unique())
    return float(np.mean(ids.find_id_indices(listed_items, ids.to_id_array(catalogue)) >= 0))


def trade_off(
    model: Recommender, history: Clicks, targets: Clicks, boosts: Sequence[float] = (0.5, 1, 1.5, 2, 3, 5), k: int = 50
) -> pd.DataFrame:
    """Scores a model at several values of `boost`.

    Args:
        model: a `Recommender` that was fitted without the targets.
        history, targets, k: as in `ranking_figures`.
        boosts: the values to try.

    Returns:
        A row for each boost, and a column for each metric of `ranking_figures`.
    """
    pool = model.recommend(history, max(k, model.settings.pool), boost=1)
    item_indices = ids.find_id_indices(model.graph.items, ids.to_id_array(pool.item))
    is_rare = model.graph.counts[item_indices] <= model.rare_clicks
    metrics_by_boost = {}
    for boost in boosts:
        rank = (pool.score * np.where(is_rare, boost, 1)).groupby(pool.user).rank("first", ascending=False)
        metrics_by_boost[boost] = ranking_figures(pool.assign(rank=rank), targets, history, k)
    return pd.DataFrame(metrics_by_boost).T.rename_axis("boost")


def plot_trade_off(figures: pd.DataFrame, *, ax: Axes | None = None) -> Figure:
    """Plots the result of `trade_off`: NDCG on rare targets against NDCG on all. It draws on `ax`, if given.

    Returns:
        A Matplotlib figure, with a point for each boost.
    """
    figure, axes = prepare_axes(
        ax, "Boosting rare items: the trade-off", "NDCG, all targets", "NDCG, rarer half of the targets"
    )
    axes.plot(figures.ndcg_full, figures.ndcg_half, marker="o")
    for row in figures.itertuples():
        label = f"boost {row.Index:g}, coverage {row.coverage:.0%}"
        axes.annotate(label, (row.ndcg_full, row.ndcg_half), (6, 4), textcoords="offset points", fontsize="small")
    axes.margins(x=0.3, y=0.1)
    return figure
