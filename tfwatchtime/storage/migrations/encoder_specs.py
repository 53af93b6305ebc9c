"""Migrates the encoder specs of formats 1 and 2, which named columns by index and ordered the features differently."""

import dataclasses
import json
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from tfwatchtime.data.schema import FeatureKind, InputSchema
from tfwatchtime.features._blocks.base import format_feature_names
from tfwatchtime.features._blocks.floats import MAX_RAMPED_COLUMNS, RAMP_NAMES, list_component_names
from tfwatchtime.features._blocks.histories import list_statistic_names
from tfwatchtime.features.columns import Column, ColumnSet
from tfwatchtime.features.encoder_spec import EncoderSpec
from tfwatchtime.features.history import PRIOR_PLAYS

#: The spec values that every network trained before format 3 expects.
LEGACY_SPEC_FIELDS: dict[str, Any] = {
    "grid": None,
    "embedded_after": MappingProxyType({}),
    "prior_plays": PRIOR_PLAYS,
    "known_step": 0.0,
    "with_empty_cells": (),
    "knows_owners": False,
}


def migrate_encoder_spec(
    layout: dict[str, Any], table: Any, half_life: float | None, legacy_plan: Mapping[str, Any]
) -> EncoderSpec:
    """Returns the current spec, without `order` and without `contexts`, which the residualizer's arrays determine."""
    categorical = [column.name for column in ColumnSet(InputSchema.from_config(layout["schema"])).categorical]
    config = {
        "layout": layout,
        "table_config": table,
        "half_life": half_life,
        "embedded": [categorical[index] for index in legacy_plan["embedded"]],
        "vocabulary": legacy_plan["vocabulary"],
        "histories": [[categorical[index] for index in history] for history in legacy_plan["remembered"]],
        "contexts": [],
        "matched": [categorical[index] for index in legacy_plan.get("matched", ())],
    }
    return EncoderSpec.from_config(config | LEGACY_SPEC_FIELDS)


def serialize_empty_structure(spec: EncoderSpec) -> str:
    """Returns the `adapted` argument of an encoder that has `spec` and no state."""
    return json.dumps({"plan": spec.get_config(), "arrays": {}})


def apply_format_1_feature_order(spec: EncoderSpec, embedding_size: int) -> EncoderSpec:
    """Returns `spec` with format 1's order: the ranks of all tables' numbers first, then all their flags."""
    columns = spec.columns
    tables = [None, *range(len(spec.schema.sides))]
    numbers = [
        columns.duration,
        *(column for table in tables for column in columns.select_by_kind(table, FeatureKind.NUMBER)),
    ]
    return _apply_feature_order(
        spec, [*_list_number_feature_names(numbers), f"{columns.duration.name}.log"], embedding_size
    )


def apply_format_2_feature_order(spec: EncoderSpec, embedding_size: int) -> EncoderSpec:
    """Returns `spec` with format 2's order, which kept each table's ranks, flags and vectors together."""
    columns = spec.columns
    float_names = _list_number_feature_names([columns.duration, *columns.select_by_kind(None, FeatureKind.NUMBER)])
    float_names += [
        *list_component_names(columns.select_by_kind(None, FeatureKind.VECTOR)),
        f"{columns.duration.name}.log",
    ]
    for side in range(len(spec.schema.sides)):
        float_names += _list_number_feature_names(columns.select_by_kind(side, FeatureKind.NUMBER))
        float_names += list_component_names(columns.select_by_kind(side, FeatureKind.VECTOR))
    return _apply_feature_order(spec, float_names, embedding_size)


def _apply_feature_order(spec: EncoderSpec, float_names: list[str], embedding_size: int) -> EncoderSpec:
    columns = spec.columns
    histories = format_feature_names(["*".join(history) for history in spec.histories], list_statistic_names(spec))
    ramped = [columns.duration, *columns.select_by_kind(None, FeatureKind.NUMBER)[:MAX_RAMPED_COLUMNS]]
    ramps = format_feature_names([column.name for column in ramped], RAMP_NAMES)
    embeddings = format_feature_names(spec.embedded, [f"embedding_{i}" for i in range(embedding_size)])
    return dataclasses.replace(
        spec, order=(*float_names, *histories, *_list_sequence_feature_names(spec), *ramps, *embeddings)
    )


def _list_number_feature_names(numbers: list[Column]) -> list[str]:
    return [f"{column.name}.{statistic}" for statistic in ("rank", "is_missing") for column in numbers]


def _list_sequence_feature_names(spec: EncoderSpec) -> list[str]:
    lists = [column.name for column in spec.columns.sequences]
    shares = [f"{share}_in_{other}" for share in ("share", "excess") for other in lists]
    names = format_feature_names(lists, ["entries", *shares, *list_statistic_names(spec)])
    names += format_feature_names(lists, [f"item_in_{other}" for other in lists])
    names += [f"{name}.same_{column}" for column in (spec.schema.item, *spec.matched) for name in lists]
    if spec.item_vector_sides:
        names += format_feature_names(lists, ["likeness"])
    return names
