"""Parses a staged column as a model's input feature."""

from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.io.list_parsing import build_list_text_sql, build_vector_sql
from tfwatchtime.data.io.number_parsing import build_number_sql
from tfwatchtime.data.io.patterns import TEXT_NULL_TOKENS_SQL
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.io.time_parsing import build_unix_seconds_sql
from tfwatchtime.data.schema import FeatureKind, FeatureSpec


def build_feature_sql(staging_table: StagingTable, feature: FeatureSpec) -> str:
    """Returns SQL for a column in the type that a model takes, with its kind's placeholder for a missing value.

    Raises:
        InputError: if a value cannot be parsed as `feature.kind`.
    """
    name = feature.name
    if feature.kind == FeatureKind.NUMBER:
        build_sql = build_unix_seconds_sql if feature.is_time else build_number_sql
        return f"coalesce(TRY_CAST({build_sql(staging_table, name)} AS FLOAT), 'nan')"
    if feature.kind == FeatureKind.VECTOR:
        return build_vector_sql(staging_table, name, feature.slots)
    if feature.kind == FeatureKind.ID:
        return f"coalesce({staging_table.build_integer_cast_sql(name)}, '{MISSING_ID}'::BIGINT)"
    text = staging_table.build_text_sql(name)
    value = text if feature.kind == FeatureKind.TEXT else build_list_text_sql(staging_table, name)
    return f"CASE WHEN {text} NOT IN {TEXT_NULL_TOKENS_SQL} THEN {value} ELSE '' END"
