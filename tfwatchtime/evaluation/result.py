"""The result of evaluating a model."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime._utils import display
from tfwatchtime.data.diagnostics import Diagnostic
from tfwatchtime.evaluation import formatting, picks

#: The names of the model that is evaluated, and of the one that it is compared with.
CANDIDATE_MODEL_NAME = "model"
BASELINE_MODEL_NAME = "against"


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluation.analyze` and of `models.evaluate_file`.

    Attributes:
        overall: each metric by name, with `auc_<target>` for each target and `score_xauc` for a blend.
        intervals: the table of `wt.evaluation.paired_intervals`, for "model" and perhaps "against".
        by: by column, a table of each group's rows and metrics. "users" and "items" compare new ones with known ones.
        over_time: a row for each `time` and `model`, with its metrics; None if the rows have no times, or span too
            short a time.
        picks: the table of `wt.evaluation.top_picks`.
        blends: the table of `wt.evaluation.blend_trade_offs`, if the model has `seconds`.
        importance: if requested, how much worse each `metric` gets when a `feature` is shuffled, with its interval.
        predictions, watch_time, duration: the scored rows' outputs by model, and their true watch times and durations
            in seconds.
        notes: sentences on which rows were scored.
        other: the name that the conclusion uses for the other model in a comparison.
        diagnostics: the reader's records of what it dropped or changed, if the rows were read from a log.
    """

    overall: dict[str, float]
    intervals: pd.DataFrame
    by: dict[str, pd.DataFrame]
    over_time: pd.DataFrame | None
    picks: pd.DataFrame
    blends: pd.DataFrame | None
    importance: pd.DataFrame | None
    predictions: dict[str, pd.DataFrame]
    watch_time: np.ndarray
    duration: np.ndarray
    notes: list[str]
    other: str = "the other model"
    diagnostics: tuple[Diagnostic, ...] = ()

    def conclusion(self) -> list[str]:
        """Summarizes how accurate the model is, and which output to rank by.

        Returns:
            A few plain sentences.
        """
        sentences = formatting.summarize_metrics(self.overall)
        if BASELINE_MODEL_NAME in self.predictions:
            sentences.append(self._describe_verdicts())
        return sentences + picks.summarize_top_picks(self.picks)

    def to_dict(self) -> dict[str, Any]:
        """Returns the results as `evaluate --json` prints them.

        Returns:
            Plain values, ready for JSON.
        """
        frames = {
            "intervals": self.intervals,
            "top_picks": self.picks,
            "blends": self.blends,
            "importance": self.importance,
        }
        frames["over_time"] = None if self.over_time is None else self.over_time.astype({"time": str})
        return {
            "conclusion": self.conclusion(),
            "rows": len(self.watch_time),
            "overall": self.overall,
            "by": {name: frame.to_dict("index") for name, frame in self.by.items()},
            **{name: frame.to_dict("records") for name, frame in frames.items() if frame is not None},
            "notes": self.notes,
            "diagnostics": [diagnostic.model_dump(mode="json") for diagnostic in self.diagnostics],
        }

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Writes the conclusion, the metrics and plots to `path`, as one self-contained HTML page."""
        from tfwatchtime.evaluation.report import write_report  # Deferred, because Matplotlib is slow to import.

        sections = {}
        if BASELINE_MODEL_NAME in self.predictions:
            sections[f"The model's lead over {self.other}"] = self._format_paired_differences()
        sections |= self._format_slice_tables()
        write_report(
            path,
            self.intervals,
            self.predictions,
            self.watch_time,
            self.duration,
            subject=CANDIDATE_MODEL_NAME,
            conclusion=self.conclusion(),
            picks=self.picks,
            sections=sections,
            notes=self.notes,
            over_time=self.over_time,
            blends=self.blends,
        )

    def __repr__(self) -> str:
        return display.format_text_tables(self._build_display_tables())

    def __rich__(self) -> object:
        return display.build_terminal_tables(self._build_display_tables())

    def _repr_html_(self) -> str:
        return display.render_page(
            display.render_conclusion(self.conclusion()),
            display.render_tables(self._build_display_tables()),
            display.render_footnotes(self.notes),
        )

    def _build_display_tables(self) -> dict[str, pd.DataFrame]:
        overall = formatting.format_interval_table(self.intervals, "model", "metric").T
        tables = {
            "Overall, with 95% intervals": overall.join(self._format_paired_differences()),
            **self._format_slice_tables(),
        }
        if len(self.picks):
            tables[f"The mean of {self.picks.users.max():,} top picks"] = formatting.format_top_picks_table(self.picks)
        return tables

    def _describe_verdicts(self) -> str:
        """Returns a sentence on the metrics in which the model is ahead of, tied with or behind the baseline."""
        intervals = self._select_candidate_intervals()
        is_main_metric = intervals.metric.str.fullmatch("mae|rmse|xauc|xgauc|score_xauc|auc_.+")
        intervals = intervals[is_main_metric & (intervals.reference == BASELINE_MODEL_NAME)]
        clauses = []
        for verdict, metrics in intervals.groupby("verdict").metric:
            clauses.append(f"{verdict} in {', '.join(map(formatting.format_metric_name, metrics))}")
        return f"Against {self.other}, it is {'; '.join(clauses)}."

    def _select_candidate_intervals(self) -> pd.DataFrame:
        return self.intervals[self.intervals.model == CANDIDATE_MODEL_NAME]

    def _format_paired_differences(self) -> pd.DataFrame:
        """Returns the model's gap to the baseline in each metric, or an empty table if there is no baseline."""
        if BASELINE_MODEL_NAME not in self.predictions:
            return pd.DataFrame()
        intervals = self._select_candidate_intervals()
        gaps = intervals.assign(
            value=intervals.gap, low=intervals.gap_low, high=intervals.gap_high, model="paired lead"
        )
        return formatting.format_interval_table(gaps, "model", "metric").T.assign(verdict=intervals.verdict.to_numpy())

    def _format_slice_tables(self) -> dict[str, pd.DataFrame]:
        tables = {
            f"By {name}": formatting.format_metric_table(frame.filter(regex="^(?!score_auc_)"))
            for name, frame in self.by.items()
        }
        if self.importance is not None:
            losses = formatting.format_interval_table(self.importance, "feature", "metric")
            tables["How much worse each metric gets when an input is shuffled"] = losses
        return tables
