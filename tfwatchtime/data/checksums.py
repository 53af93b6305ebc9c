"""Finds the rows that a model has seen, if it stores only checksums of a sample of them.

Only models that were stored before play hashes existed have such checksums.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfwatchtime.data.interaction_query import WATCH_TIME_MS_SQL, InteractionQuery, build_time_range_sql

#: A lack of matches shows that rows are new only if at least this many matches were expected.
_MIN_EXPECTED_MATCHES = 10


class ChecksumSample(NamedTuple):
    """The checksums of a random sample of seen rows. Model files store the fields by position.

    Attributes:
        of: what a checksum covers: "cells" for all of a row's values, or "ids" for its ids and seconds.
        values: the checksums.
        share: the fraction of the rows that was sampled.
        span: the first and the last time of those rows, if they are known.
    """

    of: Literal["cells", "ids"]
    values: Sequence[int]
    share: float
    span: Sequence[float] | None = None

    def iter_seen_row_conditions(self, plays: InteractionQuery) -> Iterator[str]:
        """Yields an SQL condition for the seen rows of each file that has any.

        With a `span`, a file's rows within it count as seen unless too few checksums match. Without one, a whole file
        counts as seen if over half of the expected checksums match.
        """
        is_in_span = build_time_range_sql(*self.span) if self.span else "true"
        rows = plays.filter_rows(is_in_span)
        if not len(rows):
            return
        checksum_table = plays.db.create_value_table(np.array(self.values, np.uint64))
        is_match = " OR ".join(
            f"md5_number_lower({text})::UBIGINT IN (FROM {checksum_table})"
            for text in self._build_checksum_inputs_sql(plays)
        )
        counts = rows.gather_columns(f"source, count(*) AS size, count(*) FILTER ({is_match}) AS matches", "GROUP BY 1")
        totals = plays.db.execute_sql(f"SELECT source, sum(size), sum(matches) FROM {counts} GROUP BY 1")
        for source_index, row_count, match_count in totals:
            expected_count = row_count * self.share
            is_proven_new = expected_count >= _MIN_EXPECTED_MATCHES and match_count < 0.05 * expected_count
            is_proven_seen = match_count > expected_count / 2 + 2
            if is_proven_seen or (self.span and not is_proven_new):
                yield f"source = {source_index} AND {is_in_span}"

    def _build_checksum_inputs_sql(self, plays: InteractionQuery) -> list[str]:
        """Returns SQL for each text that a row's checksum may be of. With "cells", the time was in its file's unit."""
        inputs = plays.layout.schema.inputs
        if self.of == "ids":
            ids = [f"f{i}" for i, feature in enumerate(inputs) if feature.is_single_category]
            fields = ", ".join([*ids, "TRY_CAST(duration * 10 AS BIGINT)", WATCH_TIME_MS_SQL])
            return [f"concat_ws('|', {fields})"]
        fields = ", ".join(f"f{i}" for i in range(len(inputs)))
        times = ("time", "round(time * 1e3)", "round(time * 1e6)", "0::DOUBLE")
        return [f"concat_ws('|', {fields}, watch_time, {time})" for time in times]
