"""Seeded clicked pairs and judged lists, for examples and tests."""

import dataclasses

import numpy as np
import pandas as pd

_ATTRIBUTE_VOCABULARIES = (
    ("sunny", "night", "snowy", "rainy"),
    ("beach", "city", "forest"),
    ("cooking", "dancing", "football", "music", "pets"),
)


@dataclasses.dataclass(frozen=True)
class SimulatedDataset:
    """The tables that `Matcher.fit` takes, and `test` lists. No item is in two of them."""

    pairs: pd.DataFrame
    regions: dict[int, np.ndarray]
    judged: pd.DataFrame
    test: pd.DataFrame


def simulate(items: int = 1500, *, width: int = 16, seed: int = 0) -> SimulatedDataset:
    """Simulates videos that each have a weather, a location and a topic, with queries for them.

    Each of a video's three to six frames is a noisy vector for one of those three. A judged list is a query's items
    with relevance labels. An item is relevant if it has the query's weather and topic.

    Args:
        items: the number of videos.
        width: the size of a frame's vector.
        seed: the random seed.

    Returns:
        An object with `pairs`, `regions` and `judged`, which `Matcher.fit` takes, and `test`: judged lists of other
        items, numbered by `list_id`.
    """
    rng = np.random.default_rng(seed)
    attributes = np.column_stack([rng.choice(words, items) for words in _ATTRIBUTE_VOCABULARIES])
    vector_by_word = {word: rng.normal(size=width) for words in _ATTRIBUTE_VOCABULARIES for word in words}
    regions = {}
    for item, item_attributes in enumerate(attributes):
        frame_words = rng.permutation([*item_attributes, *rng.choice(item_attributes, rng.integers(4))])
        regions[item] = np.asarray(
            [vector_by_word[word] + rng.normal(0, 0.7, width) for word in frame_words], np.float32
        )
    clicked, judged, test = np.split(np.arange(items), [items * 3 // 5, items * 4 // 5])

    def build_judged_lists(item_ids: np.ndarray) -> pd.DataFrame:
        rows = [
            (f"{weather} {attributes[item, 2]}", item, int(attributes[item, 0] == weather))
            for weather in _ATTRIBUTE_VOCABULARIES[0]
            for item in item_ids
        ]
        frame = pd.DataFrame(rows, columns=["query", "item_id", "relevant"]).sort_values("query", kind="stable")
        return frame.assign(list_id=pd.factorize(frame["query"])[0]).reset_index(drop=True)

    pairs = pd.DataFrame(
        {"query": list(map(" ".join, attributes[clicked])), "item_id": clicked, "tag": attributes[clicked, 2]}
    )
    return SimulatedDataset(pairs, regions, build_judged_lists(judged), build_judged_lists(test))
