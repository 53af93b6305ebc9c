"""A labelled log, aligned with the outputs of Rankers, of other exports and of files of predictions."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import to_local_path
from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime._utils.temporary_directory import TemporaryDirectory
from tfwatchtime._utils.version_directories import GRAPH_FILE
from tfwatchtime.data.aligned_columns import AlignedColumnReader, to_datetimes
from tfwatchtime.data.io.relation import normalize_column_name
from tfwatchtime.data.io.source import DataInput, open_data_sources
from tfwatchtime.data.log import Log
from tfwatchtime.data.recent_requests import clear_recent_plays
from tfwatchtime.evaluation.scored_rows import is_metric_output
from tfwatchtime.models.backtest import run_backtest
from tfwatchtime.models.file_prediction import predict_file
from tfwatchtime.models.ranker import Ranker
from tfwatchtime.ranking.predictor import predict_for_evaluation
from tfwatchtime.ranking.training_metadata import select_extra_output_options
from tfwatchtime.storage.version_directory import VersionDirectory


@dataclasses.dataclass(frozen=True)
class PredictionSource:
    """The model to evaluate: a Ranker, an export, or a file of predictions. A Ranker's export has a `ranker`."""

    name: str
    path: Path | None
    is_export: bool
    ranker: Ranker | None

    @classmethod
    def from_ranker_or_path(cls, model: Ranker | str | os.PathLike[str]) -> PredictionSource:
        """Wraps a Ranker, or detects whether a path is an export or a file of predictions."""
        if isinstance(model, Ranker):
            model.get_state()  # Raises if the Ranker is not trained.
            return cls("the Ranker", None, False, model)
        path = to_local_path(model)
        if not path.exists():
            raise InputError(f"There is no exported model or file {path}. Check the path.")
        if not ((path / GRAPH_FILE).exists() or any(path.glob(f"*/{GRAPH_FILE}"))):
            return cls(str(path), path, False, None)
        version = VersionDirectory.resolve_latest(path)
        ranker = Ranker.load(version.path) if version.read_ranker_manifest() else None
        return cls(str(version.path), version.path, True, ranker)


class EvaluationSet:
    """The rows of a log that none of the Rankers has seen.

    Attributes:
        rows: those rows or, if there are more than `max_rows`, those of a sample of the users.
        unseen_row_count: the number of those rows before sampling.
        seen_row_count: the number of the log's other rows.
    """

    def __init__(self, log: Log, data: DataInput, rankers: Sequence[Ranker], max_rows: int) -> None:
        self.log = log
        self._data = data
        self._unseen_logs = {ranker: ranker.model.encoder.get_feature_store().drop_seen_rows(log) for ranker in rankers}
        new_rows = log.select_splits("train")
        for unseen_log in self._unseen_logs.values():
            if unseen_log.rows != log.rows:
                new_rows = new_rows.filter_by_positions(
                    unseen_log.select_splits("train").list_local_positions()
                    if unseen_log.rows
                    else np.zeros(0, np.int64)
                )
        if not len(new_rows):
            raise InputError("The model has already seen all of these rows. Evaluate it on later rows.")
        self.rows = new_rows.sample_rows(max_rows, by_user=True).read_rows()
        log.db.release_memory()
        self.unseen_row_count = len(new_rows)
        self.seen_row_count = log.rows["train"] - self.unseen_row_count
        self._column_reader = AlignedColumnReader(log, self.rows.position)

    def compute_predictions(self, source: PredictionSource) -> pd.DataFrame:
        """Returns a model's outputs for `rows`. A file must have one row for each of the log's, in the same order."""
        if source.ranker:
            return _predict_with_ranker(source.ranker, self._read_ranker_inputs(source.ranker))
        spelling = self.log.layout.spelling
        assert source.path is not None
        temporary_directory = TemporaryDirectory()
        path = temporary_directory.path / "outputs.parquet" if source.is_export else source.path
        if source.is_export:
            predict_file(source.path, self._data, path, spelling)
        prediction_files = open_data_sources(self.log.db, path, ["seconds", "percentile", "median_seconds"], spelling)
        names = [
            name
            for name in prediction_files[0].names
            if is_metric_output(name) or name == "score" or self._is_probability_column(name)
        ]
        if not names:
            raise InputError(f"{source.path} has no column of predictions. It needs one such as seconds.")
        return pd.DataFrame(self._column_reader.read_external_numbers(prediction_files, names, str(source.path)))

    def predict_without_recent_plays(self, ranker: Ranker) -> pd.DataFrame:
        """Returns a Ranker's outputs for `rows` with empty lists of recent plays."""
        return _predict_with_ranker(ranker, clear_recent_plays(self._read_ranker_inputs(ranker)))

    def read_targets(self, outputs: pd.DataFrame) -> dict[str, np.ndarray]:
        """Returns the log's columns for which `outputs` has a probability, `p_<column>`."""
        names = [name.removeprefix("p_") for name in outputs if self._is_probability_column(name)]
        return {name: self._column_reader.read_numbers(name) for name in names}

    def read_grouping_column(self, name: str) -> np.ndarray:
        """Returns any column of the log for `rows`. A duration of 0 is returned as missing."""
        normalized_name = normalize_column_name(name)
        if normalized_name == normalize_column_name(self.log.columns.time or "") and self.has_dates:
            return to_datetimes(self.rows.time)
        values = self._column_reader.read_grouping_column(name)
        if normalized_name == normalize_column_name(self.log.schema.duration or ""):
            return np.where(values > 0, values, np.nan)
        return values

    @property
    def has_dates(self) -> bool:
        """Whether the rows' times are dates."""
        return self.log.select_splits("train").has_dates

    def run_backtest(self, ranker: Ranker, update_every: str, progress: ProgressCallback) -> pd.DataFrame:
        """Returns a Ranker's outputs and each row's period, when it is updated with all rows that are new to it."""
        plays = self._unseen_logs[ranker].select_splits("train")
        return run_backtest(
            ranker.model,
            select_extra_output_options(ranker.resolve_output_options()),
            plays,
            self.rows.position,
            update_every,
            progress,
        )

    def _read_ranker_inputs(self, ranker: Ranker) -> dict[str, np.ndarray]:
        """Returns the features of `rows` in the Ranker's schema."""
        unseen_log = self._unseen_logs[ranker]
        if unseen_log.db is self.log.db:
            return self.rows.features
        return unseen_log.select_splits("train").filter_by_positions(self.rows.position).read_rows().features

    def _is_probability_column(self, name: str) -> bool:
        return name.startswith("p_") and self.log.sources[0].has_column(name[2:])


def _predict_with_ranker(ranker: Ranker, features: dict[str, np.ndarray]) -> pd.DataFrame:
    return predict_for_evaluation(
        ranker.model, features, **select_extra_output_options(ranker.resolve_output_options())
    )
