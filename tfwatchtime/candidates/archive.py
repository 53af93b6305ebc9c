"""The `.npz` file of a candidate model: the graph's arrays, the scorer's arrays and a JSON record."""

import json
import os
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import replace_file_atomically
from tfwatchtime._utils.ids import to_id_array
from tfwatchtime.candidates.clicks import ClickSchema
from tfwatchtime.candidates.item_graph import ItemGraph
from tfwatchtime.candidates.network import FeatureCross
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.candidates.scorers import SCORER_CLASSES
from tfwatchtime.candidates.settings import Settings
from tfwatchtime.storage.stored_model import Number, StoredModel

FORMAT_VERSION = 1
_RECORD_ARRAY_NAME = "record"
#: The names in the file, in the order of `ItemGraph`'s fields after `items`.
_GRAPH_ARRAY_NAMES = ("counts", "starts", "target", "figures")


class SettingsRecord(StoredModel):
    """The stored form of `Settings`. Each field's stored key is also its keyword in `Settings`."""

    popularity_exponent: Annotated[float, Field(alias="gamma")]
    time_scale: float | None
    max_click_distance: Annotated[int, Field(alias="window")]
    neighbours_per_hop: Annotated[int, Field(alias="hop")]
    path_aggregation: Annotated[str, Field(alias="paths")]
    neighbour_limits: Annotated[dict[str, Number], Field(alias="cuts")]
    history_length: Annotated[int, Field(alias="history")]
    pool_size: Annotated[int, Field(alias="pool")]
    scorer_kind: Annotated[str, Field(alias="model")]
    cross_rounds: int
    positive_weight: Annotated[float, Field(alias="beta")]
    rarity_exponent: Annotated[float, Field(alias="rarity")]
    rare_item_boost: Annotated[float, Field(alias="boost")]
    seed: int | None


class CandidateRecord(StoredModel):
    """The JSON record in the file. The fields with defaults are absent from the files of earlier releases."""

    format_version: Annotated[int, Field(alias="format")]
    settings: SettingsRecord
    item_ids: Annotated[list[int] | list[str], Field(alias="items")]
    crosses: list[FeatureCross]
    max_rare_click_count: Annotated[float, Field(alias="rare_clicks")]
    median_click_gap: Annotated[float, Field(alias="usual_gap")] = 0.0
    has_weights: bool = False
    has_times: bool = False
    column_names: dict[str, str] = Field(default_factory=dict)


def save_candidate_model(path: str | os.PathLike[str], retriever: Retriever, click_schema: ClickSchema) -> None:
    """Writes the file atomically, without pickle."""
    record = CandidateRecord(
        format_version=FORMAT_VERSION,
        settings=SettingsRecord.model_validate(retriever.settings, from_attributes=True),
        item_ids=retriever.graph.items.tolist(),
        crosses=list(retriever.crosses),
        max_rare_click_count=retriever.max_rare_click_count,
        median_click_gap=retriever.median_click_gap,
        has_weights=click_schema.has_weights,
        has_times=click_schema.has_times,
        column_names=dict(click_schema.column_names),
    )
    arrays: dict[str, Any] = {name: getattr(retriever.graph, name) for name in _GRAPH_ARRAY_NAMES}
    arrays[_RECORD_ARRAY_NAME] = np.frombuffer(json.dumps(record.to_stored()).encode(), np.uint8)
    if retriever.scorer:
        arrays |= retriever.scorer.arrays
    with replace_file_atomically(path) as staging_path, staging_path.open("wb") as file:
        np.savez(file, **arrays)


def load_candidate_model(path: str | os.PathLike[str]) -> tuple[Retriever, ClickSchema]:
    """Reads the file that `save_candidate_model` wrote.

    Raises:
        InputError: if the archive has no record, or has a later format version.
    """
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    if _RECORD_ARRAY_NAME not in arrays:
        raise InputError(f"{path} was not saved by Recommender.save: it has no array {_RECORD_ARRAY_NAME!r}.")
    record_json = json.loads(arrays.pop(_RECORD_ARRAY_NAME).tobytes())
    if record_json["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} was saved by a later tfwatchtime: it has format {record_json['format']}, and this release reads "
            f"formats up to {FORMAT_VERSION}."
        )
    record = CandidateRecord.from_stored(record_json)
    settings = Settings(**record.settings.to_stored())
    graph_arrays = [arrays.pop(name) for name in _GRAPH_ARRAY_NAMES]
    graph = ItemGraph(to_id_array(record.item_ids), *graph_arrays)
    # The remaining arrays are the scorer's.
    scorer = SCORER_CLASSES[settings.model](arrays) if arrays else None
    retriever = Retriever(settings, graph, scorer, record.crosses, record.max_rare_click_count, record.median_click_gap)
    return retriever, ClickSchema(record.has_weights, record.has_times, record.column_names)
