"""Aggregates of a log's features for each user or item, or over all plays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.interaction_query import HAS_DURATION_SQL, InteractionQuery
from tfwatchtime.data.schema import FeatureKind, FeatureSpec


def query_latest_values(plays: InteractionQuery, key: str, feature: FeatureSpec) -> list[np.ndarray]:
    """Returns the latest value of `feature` for each id in the column `key`, preferring values that are not missing.

    Returns:
        Four arrays: the ids, their values, whether each value is known, and its time. In a sharded log, an id occurs
        once for each shard that has plays of it.
    """
    schema = plays.layout.schema
    value = schema.get_sql_column(feature.name)
    is_known = HAS_DURATION_SQL if feature.name == schema.duration else _build_has_value_sql(feature, value)
    order = f"({is_known}, time, source, place)"
    aggregates = f"arg_max({value}, {order}), bool_or({is_known}), arg_max(time, {order})"
    latest_values = plays.gather_columns(f"{schema.get_sql_column(key)}, {aggregates}", "GROUP BY 1")
    return plays.db.fetch_arrays(f"FROM {latest_values}")


def compute_default_values(plays: InteractionQuery, features: Sequence[FeatureSpec]) -> dict[str, Any]:
    """Returns by name the median of each number, None for each vector, and the mode of each other feature."""
    if not features:
        return {}
    partial_aggregates, final_aggregates = [], []
    for index, feature in enumerate(features):
        column, alias = plays.layout.schema.get_sql_column(feature.name), f"v{index}"
        if feature.kind == FeatureKind.NUMBER:
            partial_aggregates.append(f"approx_quantile({column}, 0.5) FILTER (isfinite({column})) AS {alias}")
            final_aggregates.append(f"round(median({alias}), 2)")
        else:
            aggregate = "any_value(NULL)" if feature.kind == FeatureKind.VECTOR else f"mode({column})"
            partial_aggregates.append(f"{aggregate} AS {alias}")
            final_aggregates.append(f"mode({alias})")
    partial_results = plays.gather_columns(", ".join(partial_aggregates))
    values = plays.db.fetch_row(f"SELECT {', '.join(final_aggregates)} FROM {partial_results}")
    return {feature.name: value for feature, value in zip(features, values, strict=True)}


def compute_unseen_fraction(plays: InteractionQuery, name: str, since: float) -> float:
    """Returns the fraction of the rows after the time `since` whose value of `name` occurs in no row up to then."""
    column = plays.layout.schema.get_sql_column(name)
    counts = plays.gather_columns(f"{column}, count(*) FILTER (time > {since!r}) AS later, count(*) AS n", "GROUP BY 1")
    by_value = f"SELECT sum(later) AS later, sum(later) = sum(n) AS is_new FROM {counts} GROUP BY {column}"
    return plays.db.fetch_row(f"SELECT sum(later * is_new::INT) / sum(later) FROM ({by_value})")[0]


def _build_has_value_sql(feature: FeatureSpec, column: str) -> str:
    match feature.kind:
        case FeatureKind.ID:
            return f"{column} != {MISSING_ID}"
        case FeatureKind.NUMBER:
            return f"isfinite({column})"
        case FeatureKind.VECTOR:
            return f"isfinite({column}[1])"
        case _:
            return f"{column} != ''"
