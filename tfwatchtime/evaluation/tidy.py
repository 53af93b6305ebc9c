"""Computes a tidy table of every metric: overall, by duration, and by any other column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tfwatchtime._utils import display
from tfwatchtime.evaluation import formatting
from tfwatchtime.evaluation.groups import group_columns
from tfwatchtime.evaluation.metric_estimates import estimate_metrics
from tfwatchtime.evaluation.scored_rows import ScoredRows
from tfwatchtime.table import Table

_OVERALL_GROUP = "all"


class Metrics(pd.DataFrame):
    """A DataFrame that a notebook displays with a row for each group. Frames derived from it are plain ones."""

    def _repr_html_(self) -> str | None:
        if not {"bucket", "metric", "value", "rows"} <= set(self.columns) or self.empty:
            return super()._repr_html_()
        by = self["by"] if "by" in self else np.where(self.bucket == _OVERALL_GROUP, _OVERALL_GROUP, "duration")
        tables = {}
        for name, rows in self.groupby(by, sort=False):
            wide = rows.pivot_table("value", "bucket", "metric", sort=False).rename_axis(index=None, columns=None)
            wide.insert(0, "rows", rows.groupby("bucket").rows.max())
            tables["Overall" if name == _OVERALL_GROUP else f"By {name}"] = formatting.format_metric_table(wide)
        overall = self[by == _OVERALL_GROUP].set_index("metric").value
        return display.render_page(
            display.render_conclusion(formatting.summarize_metrics(overall)), display.render_tables(tables)
        )


def evaluate(
    predictions: Any,
    watch_time: ArrayLike,
    *,
    duration: ArrayLike | None = None,
    user: ArrayLike | None = None,
    targets: Mapping[str, ArrayLike] | None = None,
    by: Any = None,
    period: ArrayLike | None = None,
    k: int = 3,
    buckets: int | Table | ArrayLike = 10,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """Computes every metric of a model's predictions, overall, for each duration bucket, and for other groups.

    Rows whose watch time is negative, infinite or missing are dropped. A metric is omitted if its inputs are not
    given, or if it is undefined on these rows.

    Args:
        predictions: any model's seconds, or a dict or DataFrame of outputs named as `decoded` names them.
        watch_time: the true seconds, `[B]` or `[B, L]`. The predictions and durations are shaped alike.
        duration: the videos' durations in seconds, for the buckets and watch-time gain.
        user: an id for each row or each list, for XGAUC and watch-time gain.
        targets: by name, values of 0 and 1, with NaN where one is missing. They give the AUC of `score`, and of
            the output `p_<name>` or else `<name>`.
        by: a dict or DataFrame of columns to slice the metrics by. Times are grouped by day, numbers roughly by decile,
            and other columns by their 30 most common values. Integers are categories if the column's name ends in "id".
        period: if the model's history was updated between rows, a number for each row that says which state of the
            history predicted it. A user's rows are then compared only within one period.
        k: watch-time gain is averaged over each user's top `k` rows.
        buckets: how many equal-frequency duration buckets to make; or a bin table, or the buckets' lower edges.
        mask: true for real rows and false for padding. Pass True if lists have no padding.
        sample_weight: a weight for each row or each list. A weight of 2 is the same as repeating a row, and 0 as
            dropping it.

    Returns:
        A tidy table of `bucket`, `metric`, `read_out`, `value` and `rows`: first "all" rows, then each bucket.
        `read_out` names the output that a metric used, and `rows` counts the rows that it was computed on. With `by`,
        its groups follow as further buckets, and a first column `by` names the column that each bucket comes from.

    Raises:
        InputError: if the sizes differ, a prediction is not finite, or lists may be padded and have no mask.

    >>> evaluate([2.0, 9.0, 1.0, 20.0], [1.0, 5.0, 5.0, 30.0]).round(2)
      bucket metric read_out  value  rows
    0    all    mae  seconds   4.75     4
    1    all   rmse  seconds   5.77     4
    2    all  ratio  seconds   0.78     4
    3    all   xauc  seconds   0.80     4
    """
    scored = ScoredRows.from_predictions(
        predictions, watch_time, duration, user, buckets, mask, sample_weight, targets, period
    )
    groups_by_column = {}
    if scored.bucket_names:
        groups_by_column["duration"] = pd.Categorical.from_codes(scored.bucket, scored.bucket_names)
    if by is not None:
        for column, groups in group_columns(by, np.shape(watch_time)).items():
            groups_by_column[column] = groups[scored.valid_mask]
    slices = [(_OVERALL_GROUP, _OVERALL_GROUP, scored)]
    for column, groups in groups_by_column.items():
        for group in groups.remove_unused_categories().categories:
            slices.append((column, group, scored.select_rows(groups == group)))
    records = []
    for column, group, rows in slices:
        for estimate in estimate_metrics(rows, k):
            row_count = _count_metric_rows(estimate.metric, rows)
            records.append((column, group, estimate.metric, estimate.read_out, estimate.value, row_count))
    table = pd.DataFrame(records, columns=["by", "bucket", "metric", "read_out", "value", "rows"])
    return Metrics(table.drop(columns="by") if by is None else table)


def _count_metric_rows(metric: str, scored: ScoredRows) -> int:
    """Returns the number of rows that contribute to `metric`."""
    target = metric.partition("auc_")[2]
    if target:
        return int(np.isfinite(scored.targets[target]).sum())
    if metric != "xgauc":
        return len(scored.watch_time)
    distinct_counts = pd.Series(scored.watch_time).groupby(scored.compute_user_period_codes()).transform("nunique")
    return int((distinct_counts > 1).sum())
