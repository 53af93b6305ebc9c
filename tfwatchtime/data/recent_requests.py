"""Builds the recent plays of the rows to predict for."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime.data import event_time
from tfwatchtime.data.batch import Features, PlayBatch
from tfwatchtime.data.interaction_query import InteractionQuery
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.plays import create_plays_table
from tfwatchtime.data.recent import IS_LABELLED_SQL, build_user_plays, validate_time_resolution
from tfwatchtime.data.schema import MIN_UNIX_TIMESTAMP, InputSchema


def extract_recent_inputs(data: DataInput, schema: InputSchema) -> Features:
    """Returns the `schema.recent_inputs` of `data` if it is a dict that has them, as a request does, and else `{}`.

    Raises:
        InputError: if one of those inputs is missing, or has the wrong type or shape.
    """
    if not (schema.recent and isinstance(data, Mapping) and "recent_items" in data):
        return {}
    missing_names = [feature.name for feature in schema.recent_inputs if feature.name not in data]
    if missing_names:
        raise InputError(f"The rows have recent_items, so the model also needs {', '.join(missing_names)}.")
    row_count = len(data.get(str(schema.user), ()))
    inputs = {}
    for feature in schema.recent_inputs:
        expected_value = "a list of the same length" if feature.shape else "a value"
        requirement = f"{feature.name} needs {expected_value} for each of {row_count} rows"
        try:
            values = np.asarray(data[feature.name], tf.as_dtype(feature.dtype).as_numpy_dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{requirement}, in {feature.dtype}: {error}") from error
        if values.shape[:1] != (row_count,) or values.ndim != 1 + len(feature.shape):
            raise InputError(f"{requirement}; received the shape {values.shape}.")
        inputs[feature.name] = values
    return inputs


def clear_recent_plays(features: Features) -> Features:
    """Returns a copy of `features` in which every list of recent plays is empty."""
    return features | {"recent_lengths": np.zeros_like(features["recent_lengths"])}


def get_request_times(batch: PlayBatch, *schemas: InputSchema) -> np.ndarray | None:
    """Returns the `period` argument for `evaluate`: the rows' times if one of `schemas` has recent plays, else None.

    A later play's list contains the earlier plays' watch times. So a user's plays can be ranked against each other only
    if they came in one request.
    """
    return batch.time if any(schema.recent for schema in schemas) else None


def create_recent_inputs_builder(
    data: DataInput, input_table: StagingTable, layout: DatasetLayout
) -> Callable[[Features, slice], Features]:
    """Returns a function that takes a batch's other inputs and its slice of the rows, and returns its recent plays.

    Unless `data` has the lists already, they are built from the rows that have a time and a watch time, and from the
    model's last plays. A row without a time is treated as coming right after all of those.
    """
    schema = layout.schema
    assert schema.recent is not None
    if recent_inputs := extract_recent_inputs(data, schema):
        return lambda features, rows: {name: values[rows] for name, values in recent_inputs.items()}
    plays = _load_plays(input_table, layout)
    labelled_plays = plays.filter_rows(IS_LABELLED_SQL)
    if len(labelled_plays):
        validate_time_resolution(labelled_plays, schema.recent)
    user_plays = build_user_plays(labelled_plays)
    (times,) = plays.db.fetch_arrays(f"SELECT coalesce(time, 'nan') FROM {plays.table} ORDER BY source, place")
    default_time = np.fmax(user_plays.compute_last_end_time(), MIN_UNIX_TIMESTAMP) + schema.recent.delay
    times = np.where(np.isfinite(times), times, default_time)
    return lambda features, rows: user_plays.build_recent_inputs(schema, features[str(schema.user)], times[rows])


def _load_plays(input_table: StagingTable, layout: DatasetLayout) -> InteractionQuery:
    """Loads the rows of `input_table` as a table of plays. The time, the watch time and the targets may be absent."""
    schema, columns = layout.schema, layout.columns
    time_columns = event_time.list_time_columns(input_table.sources[0], str(columns.time))
    optional_columns = [*time_columns, str(columns.watch_time), *columns.targets]
    sources = [source.add_null_columns(optional_columns) for source in input_table.sources]
    input_names = [feature.name for feature in schema.inputs]
    staging_table = StagingTable(sources, [*input_names, *optional_columns], input_table.spelling)
    return create_plays_table(staging_table, layout, [None] * len(schema.sides), ["train"] * len(sources))
