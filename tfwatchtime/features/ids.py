"""Parses the ids that a model is asked to delete."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import parse_integer_id, strip_ids
from tfwatchtime.data.schema import Entity, FeatureKind, InputSchema
from tfwatchtime.features.keys import compute_keys


def parse_deletion_keys(schema: InputSchema, entity: str, ids: Iterable[Any] | str | int) -> np.ndarray:
    """Returns the distinct keys of `ids` of the "user" or the "item". Empty ids are skipped.

    Raises:
        InputError: if `schema` has no column for `entity`, or an id cannot be a value of that column.
    """
    texts = strip_ids(ids)
    column = schema.user if entity == Entity.USER else schema.item
    if texts and not column:
        raise InputError(f"This model has no column of {entity}s, so it cannot forget any.")
    texts = [text for text in texts if text]
    if any(feature.name == column and feature.kind == FeatureKind.ID for feature in schema.features):
        texts = _parse_integer_ids(texts, str(column))
    if not texts:
        return np.zeros(0, np.int64)
    return np.unique(compute_keys(np.array(texts, object)))


def _parse_integer_ids(texts: list[str], column: str) -> list[str]:
    """Returns the canonical text of each integer, as the log's reader parses it. A header line is skipped."""
    integer_ids = []
    for text in texts:
        if text.casefold() == column.casefold():
            continue
        integer_id = parse_integer_id(text)
        if integer_id is None:
            raise InputError(f"The model takes {column!r} as integers, but {text[:60]!r} is not an integer.")
        integer_ids.append(integer_id)
    return integer_ids
