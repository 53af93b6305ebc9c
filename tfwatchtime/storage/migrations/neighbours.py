"""Migrates the retrieval layer of format 1, which stored each item's blended links, with the boosts in their scores."""

from typing import Any

import numpy as np

from tfwatchtime._utils import upgrades

#: Since format 2 a link has this many scores, of which the blend is the first.
_SCORES_PER_LINK = 9


@upgrades.register_migration(upgrades.LoadStage.CONFIG, "Neighbours")
def _migrate_config(class_and_config: tuple[type, dict[str, Any]]) -> tuple[type, dict[str, Any]]:
    layer_class, config = class_and_config
    if "width" not in config:
        return class_and_config
    arrays: dict[str, Any] = {name: ["int64"] for name in ("counts", "starts", "target", "popular")}
    arrays |= {"scores": ["float32", _SCORES_PER_LINK], "boosts": ["float32"]}
    kept_config = {name: value for name, value in config.items() if name != "width"}
    return layer_class, {**kept_config, "history": 2**31, "pool": 1, "arrays": arrays}


@upgrades.register_migration(upgrades.LoadStage.WEIGHTS, "Neighbours")
def _migrate_weights(store: Any, layer: Any) -> Any:
    if "starts" in list(store.keys()):
        return store
    lists, scores, popular = (store[key][...] for key in "234")
    is_link = scores > 0
    boosts = np.ones(len(popular), np.float32)
    boosts[popular] += 1e-6 / np.arange(1, len(popular) + 1)  # Popularity broke ties.
    return {
        "counts": np.ones(len(popular), np.int64),
        "starts": np.append(0, is_link[:-1].sum(axis=1).cumsum()),
        "target": lists[is_link],
        "scores": np.pad(scores[is_link][:, None], [(0, 0), (0, _SCORES_PER_LINK - 1)]),
        "popular": popular,
        "boosts": boosts,
    }
