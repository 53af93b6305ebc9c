"""The settings of the item graph and of the model on top of it."""

import dataclasses
from collections.abc import Mapping

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.extras import import_lightgbm

#: How many neighbours of an item each relation keeps. A relation "a>b" is a hop of kind a, then one of kind b.
DEFAULT_NEIGHBOUR_LIMITS = {
    "click": 100,
    "content": 60,
    "click>click": 40,
    "click>content": 20,
    "content>click": 20,
    "content>content": 10,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `Recommender.fit`, as one value that `ItemGraph.build` takes too.

    Args:
        gamma: the popularity penalty. A click edge's weight is divided by the product of its two items' click counts,
            raised to this power.
        time_scale: two clicks this far apart in time count 1/e as much. By default, ten times the median gap.
        window: two clicks of one user make no edge if they are more than this many clicks apart.
        hop: how many neighbours each hop of a walk follows.
        paths: whether a walk's score is the "sum" or the "mean" of its paths.
        cuts: by name, how many neighbours of an item a relation keeps. The relations are "click", "content" and
            the two-hop walks "click>click", "click>content", "content>click" and "content>content".
        history: how many of a user's latest clicks propose candidates.
        pool: how many candidates of each user the model scores.
        model: "network", or "lightgbm" with that extra installed.
        cross_rounds: how many rounds to search for feature crosses, which are products and quotients of features.
        beta, rarity: the weight of positives, as in `PopularityWeightedLogloss`.
        boost: multiplies the scores of rare items. 1 is no boost.
        seed: the random seed for sampling negatives and training the model.
    """

    gamma: float = 0.2
    time_scale: float | None = None
    window: int = 256
    hop: int = 100
    paths: str = "sum"
    cuts: Mapping[str, int] = dataclasses.field(default_factory=dict)
    history: int = 15
    pool: int = 250
    model: str = "network"
    cross_rounds: int = 2
    beta: float = 1.5
    rarity: float = 0.25
    boost: float = 1.5
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("time_scale", "window", "hop", "history", "pool", "beta", "boost"):
            value = getattr(self, name)
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"{name} must be positive; received {value}.")
        for name, choices in (("paths", ("sum", "mean")), ("model", ("network", "lightgbm"))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be {' or '.join(choices)}; received {getattr(self, name)!r}.")
        if self.model == "lightgbm":
            import_lightgbm()
        if set(self.cuts) - set(DEFAULT_NEIGHBOUR_LIMITS) or min(self.cuts.values(), default=0) < 0:
            raise InputError(
                "cuts must map relations to counts of 0 or more, and the relations are "
                f"{', '.join(DEFAULT_NEIGHBOUR_LIMITS)}; received {self.cuts}."
            )


def resolve_neighbour_limits(settings: Settings) -> dict[str, int]:
    """Returns each relation's limit: the value in `settings.cuts`, or the default."""
    return {**DEFAULT_NEIGHBOUR_LIMITS, **settings.cuts}
