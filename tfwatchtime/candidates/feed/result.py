"""The metrics of a feed's lists, and of its baselines, on later plays."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime._stages.ndcg import compute_rank_discount
from tfwatchtime._utils import display

FEED_LABEL = "the feed"
CANDIDATE_ORDER_LABEL = "the candidates' own order"
EXPOSURE_BIAS_WARNING = (
    "A log holds only what the old feed showed. A video that a user never saw counts as a miss even if they would have "
    "liked it, so these metrics favour lists that resemble the old feed. Only an online test can show which feed is "
    "better."
)
_HIT_METRIC_LABELS = {"recall": "recall", "ndcg": "NDCG", "watch_time": "watch time"}
_METRIC_DISPLAY_FORMATS = {
    "recall": ("recall", "{:.2%}"),
    "ndcg": ("NDCG", "{:.4f}"),
    "watch_time": ("watch time of the hits per user (s)", "{:.1f}"),
    "median_length": ("median video duration (s)", "{:.0f}"),
    "length_ratio": ("median duration relative to the log's", "{:.2f}"),
    "coverage": ("share of the catalogue shown", "{:.1%}"),
    "new_share": ("share of slots with new videos", "{:.1%}"),
    "top_authors_share": ("share of slots with the top 1% of authors", "{:.1%}"),
    "most_of_one_author": ("most videos of one author in a list", "{:.0f}"),
    "short_share": ("share of short lists", "{:.1%}"),
}


@dataclasses.dataclass(frozen=True, repr=False)
class FeedEvaluation:
    """The result of `evaluate_feed`.

    Attributes:
        metrics: a column for "the feed" and for each baseline, and a row for each metric that could be computed.
        leads: for `recall`, `ndcg` and `watch_time`, the feed's lead over each baseline (`other`): its `value`, the
            `low` and `high` ends of its paired 95% interval over users, and a `verdict`.
        top: the length of a full list.
        users: how many users have both a list and a later play.
        notes: sentences on what was scored.
    """

    metrics: pd.DataFrame
    leads: pd.DataFrame
    top: int
    users: int
    notes: list[str]

    @classmethod
    def from_lists(
        cls,
        lists_by_label: Mapping[str, pd.DataFrame],
        plays: pd.DataFrame,
        item_table: pd.DataFrame,
        list_length: int,
        notes: list[str],
    ) -> FeedEvaluation:
        """Scores the feed's lists and the baselines' lists.

        Args:
            lists_by_label: for the feed and for each baseline, rows of `user`, `item` and `rank`.
            plays: the later plays' `user`, `item` and `watch_time`.
            item_table: the result of `merge_item_attributes`.
            list_length: the length of a full list.
            notes: sentences on what was scored.
        """
        median_play_duration = item_table.duration.reindex(plays.item).median()
        user_count = plays.user.nunique()
        hit_metrics = {}
        metrics = {}
        for label, lists in lists_by_label.items():
            hit_metrics[label] = _compute_hit_metrics(lists, plays, list_length)
            exposure = _compute_exposure_metrics(lists, item_table, median_play_duration, list_length, user_count)
            metrics[label] = {**hit_metrics[label].mean(), **exposure}
        return cls(pd.DataFrame(metrics).dropna(how="all"), _compute_leads(hit_metrics), list_length, user_count, notes)

    def conclusion(self) -> list[str]:
        """Summarises the quality of the lists, and what they favour.

        Returns:
            A few plain sentences.
        """
        feed_metrics = self.metrics[FEED_LABEL]
        sentences = [
            f"The feed's top {self.top} holds {feed_metrics.recall:.1%} of the videos that a user went on to play, "
            f"which is {feed_metrics.watch_time:.1f} s of watch time per user."
        ]
        for baseline, leads in self.leads.groupby("other", sort=False):
            labels_by_verdict = leads.metric.map(_HIT_METRIC_LABELS).groupby(leads.verdict).agg(" and ".join)
            clauses = [f"{verdict} in {labels}" for verdict, labels in labels_by_verdict.items()]
            sentences.append(f"Against {baseline}, it is {'; '.join(clauses)}.")
        if np.isfinite(feed_metrics.get("length_ratio", np.nan)):
            sentences.append(
                f"Its median video is {feed_metrics.median_length:.0f} s long, which is "
                f"{feed_metrics.length_ratio:.2f} times the median in the log."
            )
        return [*sentences, EXPOSURE_BIAS_WARNING]

    def to_dict(self) -> dict[str, Any]:
        """Converts the results to the form that `evaluate --json` prints.

        Returns:
            A dict that can be written as JSON. `overall` has the feed's own metrics.
        """
        return {
            "conclusion": self.conclusion(),
            "top": self.top,
            "users": self.users,
            "overall": self.metrics[FEED_LABEL].to_dict(),
            "lists": self.metrics.to_dict(),
            "leads": self.leads.to_dict("records"),
            "notes": self.notes,
        }

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Writes the conclusion and the tables to `path`, as one self-contained HTML page."""
        from tfwatchtime.evaluation.report import write_html_page  # Here, as Matplotlib is slow to import.

        write_html_page(path, [self._repr_html_()])

    def __repr__(self) -> str:
        return display.format_text_tables(self._format_tables())

    def __rich__(self) -> object:
        return display.build_terminal_tables(self._format_tables())

    def _repr_html_(self) -> str:
        return display.render_page(
            display.render_conclusion(self.conclusion()),
            display.render_tables(self._format_tables()),
            display.render_footnotes(self.notes),
        )

    def _format_tables(self) -> dict[str, pd.DataFrame]:
        """Returns the metrics and the leads as tables of text, by title."""
        formatted_metrics = {}
        for metric, values in self.metrics.iterrows():
            title, number_format = _METRIC_DISPLAY_FORMATS[metric]
            formatted_metrics[title] = values.map(number_format.format, na_action="ignore")
        formatted_leads: dict[str, dict[str, str]] = {}
        for lead in self.leads.itertuples():
            title, number_format = _METRIC_DISPLAY_FORMATS[lead.metric]
            value, low, high = map(number_format.format, (lead.value, lead.low, lead.high))
            formatted_leads.setdefault(f"over {lead.other}", {})[title] = f"{value} ({low} to {high})"
        return {
            f"Lists of {self.top}, for {self.users:,} users": pd.DataFrame(formatted_metrics).T,
            "The feed's lead, with its paired 95% interval": pd.DataFrame(formatted_leads),
        }


def _compute_hit_metrics(lists: pd.DataFrame, plays: pd.DataFrame, list_length: int) -> pd.DataFrame:
    """Returns `recall`, `ndcg` and `watch_time` for each user in `plays`."""
    played_pairs = plays.groupby(["user", "item"], as_index=False).watch_time.sum()
    played_item_counts = played_pairs.groupby("user").size()
    hits = played_pairs.merge(lists.drop_duplicates(["user", "item"]), on=["user", "item"])
    hits = hits.assign(hit_count=1, gain=compute_rank_discount(hits["rank"], list_length))
    totals = hits.groupby("user")[["hit_count", "gain", "watch_time"]].sum()
    totals = totals.reindex(played_item_counts.index, fill_value=0)
    cumulative_discounts = np.cumsum(compute_rank_discount(np.arange(1, list_length + 1), list_length))
    ideal_gains = cumulative_discounts[np.minimum(played_item_counts, list_length) - 1]
    return pd.DataFrame(
        {
            "recall": totals.hit_count / played_item_counts,
            "ndcg": totals.gain / ideal_gains,
            "watch_time": totals.watch_time,
        }
    )


def _compute_exposure_metrics(
    lists: pd.DataFrame, item_table: pd.DataFrame, median_play_duration: float, list_length: int, user_count: int
) -> dict[str, float]:
    """Returns the metrics that describe which videos `lists` show. A metric is NaN if its attribute is unknown."""
    entries = item_table.reindex(lists.item).set_axis(lists.index)
    entries_by_author = entries.author.value_counts()
    top_authors_share = np.nan
    if len(entries_by_author):
        top_author_count = math.ceil(item_table.author.nunique() / 100)
        top_authors_share = entries_by_author.head(top_author_count).sum() / entries_by_author.sum()
    full_list_count = (lists.groupby("user").size() >= list_length).sum()
    return {
        "median_length": entries.duration.median(),
        "length_ratio": entries.duration.median() / median_play_duration,
        "coverage": lists.item.nunique() / len(item_table),
        "new_share": entries.is_new.astype(float).mean() if entries.is_new.notna().all() else np.nan,
        "top_authors_share": top_authors_share,
        "most_of_one_author": entries.groupby([lists.user, entries.author]).size().max(),
        "short_share": 1 - full_list_count / user_count,
    }


def _compute_leads(hit_metrics_by_label: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Returns `FeedEvaluation.leads` from the per-user metrics of the feed and of each baseline."""
    rows = []
    for label, baseline_metrics in hit_metrics_by_label.items():
        if label == FEED_LABEL:
            continue
        for metric in _HIT_METRIC_LABELS:
            differences = hit_metrics_by_label[FEED_LABEL][metric] - baseline_metrics[metric]
            rows.append((label, metric, *_compute_paired_interval(differences)))
    return pd.DataFrame(rows, columns=["other", "metric", "value", "low", "high", "verdict"])


def _compute_paired_interval(differences: pd.Series) -> tuple[float, float, float, str]:
    """Returns the mean of `differences`, the bounds of its 95% interval, and "ahead", "behind" or "tied"."""
    mean = differences.mean()
    margin = 1.96 * differences.sem() if len(differences) > 1 else np.inf
    if mean > margin:
        verdict = "ahead"
    elif mean < -margin:
        verdict = "behind"
    else:
        verdict = "tied"
    return mean, mean - margin, mean + margin, verdict
