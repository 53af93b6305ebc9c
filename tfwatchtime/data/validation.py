"""Checks of a log's rows: drops those that cannot be used, and rejects values that are implausible."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.intervals import DAY, HOUR
from tfwatchtime.data.diagnostics import Diagnostic, DiagnosticCode
from tfwatchtime.data.interaction_query import HAS_DURATION_SQL, InteractionQuery
from tfwatchtime.data.io.source import DataSource
from tfwatchtime.data.io.staging_table import StagingTable
from tfwatchtime.data.schema import FeatureKind, InputSchema, get_units_per_second
from tfwatchtime.table.units import UNIT_MISMATCH_FACTOR, is_unit_mismatch

MAX_INVALID_ROW_FRACTION = 0.05
MIN_TRAINING_ROWS = 20
#: A unit can change part-way through a file, so files are checked in chunks of this many rows.
_UNIT_CHECK_CHUNK_ROWS = 2000
#: A file or chunk with fewer usable rows is not checked.
_MIN_CHECKED_ROWS = 10
_MIN_TYPICAL_SECONDS = 0.5
#: The limit for the 0.9 quantile of watch time / duration.
_MAX_WATCH_RATIO = 30
#: The limits for its 0.99 quantile. Most plays may be short previews, so only the longest must get far into the video.
_MIN_WATCH_RATIO, _MIN_WATCH_RATIO_FOR_PERCENT = 0.006, 0.06
_SKIP_CHECKS_HINT = " If the values are correct, pass ", Option("skip_checks", True), "."
_PREDICTION_COLUMNS = ("percentile", "median_seconds", "typical_seconds")


class _ChunkMedian(NamedTuple):
    """The median of a column's positive values in the chunk that starts at a row of a source."""

    seconds: float
    source_index: int
    row_number: int


def reject_prediction_files(sources: Sequence[DataSource]) -> None:
    """Raises if only some of `sources` are prediction files, which would duplicate the plays of the others."""
    prediction_files = [source for source in sources if _is_prediction_file(source)]
    if 0 < len(prediction_files) < len(sources):
        raise InputError(
            f"{prediction_files[0].label} holds a model's predictions, and the other files do not. Move it away from "
            "the log's files, so that its plays are not read twice."
        )


def reject_total_rows(plays: InteractionQuery, staging_table: StagingTable) -> None:
    """Raises if one watch time of a file is the sum of the others, as in the last row of a spreadsheet."""
    has_total = (
        f"count_if(watch_time > 0) >= {_MIN_CHECKED_ROWS} AND abs(max(watch_time) / sum(watch_time) - 0.5) < 1e-4"
    )
    rows = plays.filter_rows("isfinite(watch_time)")
    location = plays.db.fetch_row(
        f"SELECT source, arg_max(place, watch_time) {rows.from_where_sql} GROUP BY source HAVING {has_total}"
    )
    if location:
        raise InputError(
            f"{staging_table.format_row_location(*location)}: {plays.layout.columns.watch_time!r} is the total of the "
            "other rows. Remove it or, if it is a real play, pass ", Option("skip_checks", True), ".",
        )  # fmt: skip


def drop_invalid_rows(plays: InteractionQuery, staging_table: StagingTable) -> list[Diagnostic]:
    """Deletes the rows without a usable watch time or event time.

    Raises:
        InputError: if more than `MAX_INVALID_ROW_FRACTION` of a split's rows lack one of the two.
    """
    columns = plays.layout.columns
    invalid_label = f"a missing, negative or infinite {columns.watch_time!r}"
    if columns.is_watch_time_relative:
        invalid_label += f", or no {columns.duration!r}"
    has_watch_time = "watch_time >= 0 AND isfinite(watch_time)"
    checks = [
        (DiagnosticCode.INVALID_WATCH_TIME, columns.watch_time, invalid_label, has_watch_time),
        (DiagnosticCode.MISSING_TIME, columns.time or None, f"no {columns.time!r}", "isfinite(time)"),
    ]
    diagnostics = []
    for code, column, problem, is_valid in checks:
        is_invalid = f"({is_valid}) IS NOT TRUE"
        for split, invalid_count, row_count, first_location in _count_invalid_rows(plays, is_invalid):
            location = staging_table.format_row_location(*first_location)
            finding = f"{invalid_count:,} of {row_count:,} {split} rows have {problem} (first: {location})"
            if invalid_count > MAX_INVALID_ROW_FRACTION * row_count:
                raise InputError(
                    f"{finding}. That is over {MAX_INVALID_ROW_FRACTION:.0%}, which is too many to leave out. Fix or "
                    "remove those rows."
                )
            message = f"Dropped: {finding}."
            diagnostics.append(Diagnostic(code=code, column=column, row_count=invalid_count, message=message))
        plays.filter_rows(is_invalid).delete_rows()
    return diagnostics


def validate_training_rows(plays: InteractionQuery) -> None:
    """Raises if there are fewer than `MIN_TRAINING_ROWS` training rows, or all have the same watch time."""
    statistics = plays.filter_by_split("train").gather_columns(
        "count(*) AS n, min(watch_time) AS low, max(watch_time) AS high"
    )
    row_count, minimum, maximum = plays.db.fetch_row(f"SELECT sum(n), min(low), max(high) FROM {statistics}")
    if row_count < MIN_TRAINING_ROWS:
        noun = "row" if row_count == 1 else "rows"
        raise InputError(f"The log has {row_count} usable {noun}; training needs at least {MIN_TRAINING_ROWS}.")
    if minimum == maximum:
        raise InputError(
            f"Every {plays.layout.columns.watch_time!r} is {minimum:g} s, so there is nothing to learn. Check that "
            "this column holds the watch time."
        )


def validate_log_units(plays: InteractionQuery, staging_table: StagingTable) -> None:
    """Raises if the durations or the watch times seem to be in another unit, in a whole file or in a part of one."""
    columns = plays.layout.columns
    _validate_file_units(plays, staging_table.sources)
    for name, sql_column in ((columns.duration, "duration"), (columns.watch_time, "watch_time")):
        chunks = plays.gather_query(_build_chunk_medians_sql(plays.table, sql_column))
        medians = [_ChunkMedian(*row) for row in plays.db.execute_sql(f"FROM {chunks}")]
        if not medians:
            continue
        low, high = min(medians), max(medians)
        if high.seconds > UNIT_MISMATCH_FACTOR * low.seconds:
            low_location = staging_table.format_row_location(low.source_index, low.row_number)
            high_location = staging_table.format_row_location(high.source_index, high.row_number)
            raise InputError(
                f"{name!r} is typically {low.seconds:.3g} s from {low_location} on, and {high.seconds:.3g} s from "
                f"{high_location} on. Check the units.", *_SKIP_CHECKS_HINT,
            )  # fmt: skip


def validate_duration_unit(
    staging_table: StagingTable, duration_sql: str, schema: InputSchema, duration_edges: np.ndarray
) -> None:
    """Raises if the durations in some chunk of rows are far from the positive `duration_edges` of a bin table.

    `duration_sql` is the expression for the duration, in the unit of `schema`.
    """
    seconds_sql = f"{duration_sql} / {get_units_per_second(schema.duration_unit)}"
    for row in staging_table.db.execute_sql(_build_chunk_medians_sql(staging_table.table, seconds_sql)):
        median = _ChunkMedian(*row)
        if is_unit_mismatch(median.seconds, duration_edges):
            location = staging_table.format_row_location(median.source_index, median.row_number)
            factor = median.seconds / np.median(duration_edges)
            raise InputError(
                f"From {location} on, videos are {factor:.3g} times as long as those that the model was trained on. "
                f"The model takes {schema.duration!r} in {schema.duration_unit}: check the units.", *_SKIP_CHECKS_HINT,
            )  # fmt: skip


def validate_integer_ids(staging_table: StagingTable, schema: InputSchema) -> None:
    """Raises if most values of an integer id feature are not integers.

    The model reads such values as missing, which is acceptable only for a minority, such as guest users.
    """
    for feature in schema.features:
        if feature.kind != FeatureKind.ID:
            continue
        is_not_integer = build_is_non_integer_sql(staging_table, feature.name)
        invalid_count, row_count = staging_table.aggregate_rows(f"count(*) FILTER ({is_not_integer}), count(*)")
        if invalid_count >= _MIN_CHECKED_ROWS and invalid_count > row_count / 2:
            problem = (
                f"but the model takes integers, and {invalid_count:,} of {row_count:,} ids are not integers. "
                "Check the column."
            )
            staging_table.reject_matching_rows(feature.name, is_not_integer, problem, *_SKIP_CHECKS_HINT)


def build_is_non_integer_sql(staging_table: StagingTable, name: str) -> str:
    """Returns SQL that is true where the column `name` has a value that is not a 64-bit integer."""
    return f"{staging_table.build_has_value_sql(name)} AND {staging_table.build_integer_cast_sql(name)} IS NULL"


def _is_prediction_file(source: DataSource) -> bool:
    return source.has_column("seconds") and any(map(source.has_column, _PREDICTION_COLUMNS))


def _count_invalid_rows(plays: InteractionQuery, is_invalid: str) -> list[tuple[str, int, int, list[int]]]:
    """Returns, for each split with invalid rows: its name, their number, its size, and the first one's location."""
    counts = plays.gather_columns(
        f"part, count(*) FILTER ({is_invalid}) AS invalid_count, count(*) AS row_count, "
        f"min([source, place]) FILTER ({is_invalid}) AS location",
        "GROUP BY 1",
    )
    return plays.db.execute_sql(
        f"SELECT part, sum(invalid_count), sum(row_count), min(location) FROM {counts} "
        "GROUP BY 1 HAVING sum(invalid_count) > 0 ORDER BY 1"
    )


def _validate_file_units(plays: InteractionQuery, sources: Sequence[DataSource]) -> None:
    """Compares each file's watch times with its durations, and both with plausible values."""
    columns = plays.layout.columns
    min_ratio = _MIN_WATCH_RATIO_FOR_PERCENT if columns.watch_time_unit == "percent" else _MIN_WATCH_RATIO
    statistics = plays.db.execute_sql(f"""SELECT source, count_if({HAS_DURATION_SQL}),
            approx_quantile(watch_time / duration, [0.9, 0.99]) FILTER ({HAS_DURATION_SQL}),
            approx_quantile(duration, 0.5) FILTER ({HAS_DURATION_SQL}), approx_quantile(watch_time, [0.5, 0.99])
        {plays.filter_rows("watch_time > 0").from_where_sql}
        GROUP BY source HAVING count(*) >= {_MIN_CHECKED_ROWS} ORDER BY source""")
    for source_index, duration_count, ratio_quantiles, median_duration, watch_time_quantiles in statistics:
        if duration_count < _MIN_CHECKED_ROWS:
            names = repr(columns.watch_time)
            finding = _describe_implausible_watch_times(*watch_time_quantiles)
        else:
            names = f"{columns.duration!r} and {columns.watch_time!r}"
            finding = _describe_implausible_durations(median_duration, ratio_quantiles, min_ratio)
        if finding:
            raise InputError(
                "With ", Option("unit", columns.unit),
                f", {finding} in {sources[source_index].label}. Check the units of {names}.", *_SKIP_CHECKS_HINT,
            )  # fmt: skip


def _describe_implausible_watch_times(median: float, quantile_99: float) -> str | None:
    if median > HOUR or quantile_99 < _MIN_TYPICAL_SECONDS:
        return f"a typical play lasts {median:.3g} s"
    return None


def _describe_implausible_durations(median: float, ratio_quantiles: Sequence[float], min_ratio: float) -> str | None:
    ratio_90, ratio_99 = ratio_quantiles
    if ratio_90 > _MAX_WATCH_RATIO:
        return f"long plays last {ratio_90:.3g} times their video's duration"
    if ratio_99 < min_ratio:
        return f"long plays last {ratio_99:.3g} times their video's duration"
    if not _MIN_TYPICAL_SECONDS < median < DAY:
        return f"a typical video lasts {median:.3g} s"
    return None


def _build_chunk_medians_sql(table: str, expression: str) -> str:
    """Returns a query for the fields of each chunk's `_ChunkMedian`, in file order."""
    return f"""SELECT approx_quantile(v, 0.5) AS seconds, source, min(place) AS first_row
        FROM (SELECT source, place, {expression} AS v FROM {table}) WHERE v > 0 AND isfinite(v)
        GROUP BY source, (place - 1) // {_UNIT_CHECK_CHUNK_ROWS} HAVING count(*) >= {_MIN_CHECKED_ROWS} ORDER BY 2, 3"""
