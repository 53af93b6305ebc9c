"""The second step of reading a log: infers its schema or applies an existing one, and reads its side tables."""

import dataclasses
from collections.abc import Iterable, Sequence

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.data.columns import ColumnRoles
from tfwatchtime.data.io.column_validation import validate_id_precision, validate_utf8
from tfwatchtime.data.io.kind_inference import ColumnKind, infer_feature_spec
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.lists import ALL_SEPARATORS, select_id_separators
from tfwatchtime.data.recent import parse_recent_options
from tfwatchtime.data.schema import MAX_FEATURES, MAX_LIST_LENGTH, FeatureKind, FeatureSpec, InputSchema
from tfwatchtime.data.side_tables import SideTableData, read_side_table, read_side_table_update

#: A list feature's capacity exceeds its longest training list by that list's length plus the first, up to the second.
_MIN_EXTRA_LIST_SLOTS, _MAX_EXTRA_LIST_SLOTS = 4, 32


def infer_schema(
    staging_table: StagingTable, columns: ColumnRoles, side_sources: Sequence[Sequence[DataSource]]
) -> tuple[InputSchema, list[SideTableData | None]]:
    """Infers each feature's kind from its values, and reads the side tables.

    Returns:
        The schema, and the rows of each of its side tables.

    Raises:
        InputError: if no model can take the schema, or a column with a declared kind is not a feature.
    """
    features = [infer_feature_spec(staging_table, name, ColumnKind.CATEGORICAL) for name in columns.id_columns]
    item_separators = _infer_item_separators(staging_table, columns)
    for name in columns.features:
        feature = infer_feature_spec(staging_table, name, columns.resolve_kind(name), item_separators)
        features.append(_add_list_capacity(feature))
    for feature in features:
        validate_utf8(staging_table.sources, feature.name)

    duration_side = None
    if columns.duration and not staging_table.sources[0].has_column(columns.duration):
        duration_side = [sources[0].has_column(columns.duration) for sources in side_sources].index(True)
    side_tables = []
    for index, sources in enumerate(side_sources):
        duration = columns.duration if index == duration_side else None
        side_tables.append(
            read_side_table(sources, features, columns, staging_table.spelling, duration, item_separators)
        )

    schema = InputSchema(
        duration=columns.duration,
        duration_unit=columns.duration_unit,
        user=columns.user,
        item=columns.item,
        features=tuple(features),
        sides=tuple(side_table.spec for side_table in side_tables),
        duration_side=duration_side,
        recent=parse_recent_options(columns),
    )
    _validate_schema(schema, columns)
    return schema, list(side_tables)


def apply_existing_schema(
    layout: DatasetLayout,
    staging_table: StagingTable,
    columns: ColumnRoles,
    side_sources: Sequence[Sequence[DataSource]],
) -> list[SideTableData | None]:
    """Checks that `columns` agree with an existing model's `layout`, and reads the updates of its side tables.

    Returns:
        For each of the model's side tables the new rows, or None if there are none.

    Raises:
        InputError: if the features, the duration's unit, the targets or the recent plays differ.
    """
    schema = layout.schema
    _validate_same_features(schema, columns)
    _validate_same_targets(layout.columns, columns)
    _validate_same_recent_plays(schema, columns)
    for feature in schema.features:
        if feature.is_single_category:
            validate_id_precision(staging_table, feature.name)
    updates: dict[int, SideTableData] = {}
    for sources in side_sources:
        index, side_table = read_side_table_update(sources, schema, columns, staging_table.spelling, updates.keys())
        updates[index] = side_table
    return [updates.get(index) for index in range(len(schema.sides))]


def _infer_item_separators(staging_table: StagingTable, columns: ColumnRoles) -> str:
    """Returns the characters that can separate the item ids of a sequence."""
    id_characters = ""
    if columns.item and columns.sequences:
        id_characters = staging_table.find_characters(columns.item, ALL_SEPARATORS)
    return select_id_separators(id_characters)


def _add_list_capacity(feature: FeatureSpec) -> FeatureSpec:
    """Returns a list feature with more slots, because a request's list may be longer than any in training."""
    if feature.kind != FeatureKind.LIST:
        return feature
    extra_slots = min(feature.slots + _MIN_EXTRA_LIST_SLOTS, _MAX_EXTRA_LIST_SLOTS)
    return dataclasses.replace(feature, slots=min(feature.slots + extra_slots, MAX_LIST_LENGTH))


def _validate_schema(schema: InputSchema, columns: ColumnRoles) -> None:
    if not schema.inputs:
        raise InputError(
            "The log has no duration and no feature. Name a column with ", Option("item"), " or ", Option("features"),
            ".",
        )  # fmt: skip
    if schema.sequences and not schema.item:
        raise InputError(
            "A sequence lists item ids, but the log has no item column. Name it with ", Option("item"), "."
        )
    input_names = [feature.name for feature in schema.request_inputs]
    for name in input_names:
        if input_names.count(name) > 1:
            raise InputError(
                f"Recent plays use an input named {name!r}, which clashes with one of the log's columns. Rename "
                "that column."
            )
    features = [*schema.features, *(feature for side in schema.sides for feature in side.features)]
    if len(features) > MAX_FEATURES:
        raise InputError(f"There are {len(features)} features, and the limit is {MAX_FEATURES}. Use fewer columns.")
    feature_names = _normalize_names(feature.name for feature in features)
    for name in (*columns.categorical, *columns.numeric, *columns.declared_list_columns):
        if normalize_column_name(name) not in feature_names:
            raise InputError(
                f"{name!r} was given a kind, such as categorical or numeric, but it is not in ", Option("features"),
                " or a ", Option("join"), " file.",
            )  # fmt: skip


def _validate_same_features(schema: InputSchema, columns: ColumnRoles) -> None:
    expected_names = _normalize_names([*(feature.name for feature in schema.features), schema.duration or ""])
    actual_names = _normalize_names([*columns.id_columns, *columns.features, columns.duration or ""])
    if set(expected_names) != set(actual_names) or not str(columns.unit).startswith(schema.duration_unit):
        input_names = ", ".join(feature.name for feature in schema.inputs)
        raise InputError(
            f"The earlier model's features are {input_names}, with durations in {schema.duration_unit}. They cannot "
            "change. Use the same columns and unit, or retrain from scratch."
        )


def _validate_same_targets(expected: ColumnRoles, actual: ColumnRoles) -> None:
    if _normalize_names(actual.targets) != _normalize_names(expected.targets):
        raise InputError(
            f"The earlier model's targets are {', '.join(expected.targets) or 'none'}. They cannot change; "
            f"received {', '.join(actual.targets)}. Use the same targets, or retrain from scratch."
        )


def _validate_same_recent_plays(schema: InputSchema, columns: ColumnRoles) -> None:
    expected, actual = schema.recent, parse_recent_options(columns)
    if expected is None and actual is None:
        return
    if expected and actual and (expected.plays, expected.delay) == (actual.plays, actual.delay):
        return
    description = f"{expected.plays} recent plays" if expected else "no recent plays"
    raise InputError(
        f"The earlier model takes {description}. Neither their number nor their delay can change. Leave those options "
        "out, or retrain from scratch."
    )


def _normalize_names(names: Iterable[str]) -> list[str]:
    return [normalize_column_name(name) for name in names]
