"""Comparing several methods on one backbone and one split."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfwatchtime import evaluation
from tfwatchtime._utils import display
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.names import to_name_list
from tfwatchtime._utils.progress import ProgressCallback, discard_progress, log_progress
from tfwatchtime.data.batch import PlayBatch
from tfwatchtime.data.log import Log
from tfwatchtime.data.recent_requests import clear_recent_plays, get_request_times
from tfwatchtime.evaluation import formatting, picks
from tfwatchtime.methods import METHODS_BY_NAME, Method, resolve_method
from tfwatchtime.methods.outputs import has_distribution
from tfwatchtime.ranking.backbone import BackboneLike, resolve_backbone_layer
from tfwatchtime.ranking.encoded_log import EncodedLog
from tfwatchtime.ranking.label_leakage import validate_no_label_leakage
from tfwatchtime.ranking.model import build_ranker_model
from tfwatchtime.ranking.predictor import predict_outputs
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.training import Trainer
from tfwatchtime.ranking.workers import WorkerGroup
from tfwatchtime.table import Table


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        results: the tidy table of `wt.evaluation.paired_intervals`.
        on_seconds: the same table, with every method scored on its `seconds` output. A method that predicts a
            distribution owes much of its lead in `results` to being scored on its `percentile` and median outputs,
            rather than to learning more.
        picks: `wt.evaluation.top_picks` of the method with the best XAUC.
        predictions: each method's outputs for the test rows.
        watch_time, duration, user: the test rows' true values. Times are in seconds.
        table: the bin table that all methods shared.
        notes: sentences about the log.
    """

    results: pd.DataFrame
    on_seconds: pd.DataFrame
    picks: pd.DataFrame
    predictions: dict[str, pd.DataFrame]
    watch_time: np.ndarray
    duration: np.ndarray
    user: np.ndarray | None
    table: Table
    notes: list[str]

    def conclusion(self) -> list[str]:
        """States which method is best, and what to rank by.

        Returns:
            A few plain sentences.
        """
        return [
            *formatting.describe_best_model(self.results, how=" when each method uses its best output"),
            *formatting.describe_best_model(self.on_seconds, how=" when all rank by seconds"),
            *picks.summarize_top_picks(self.picks),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Returns the results as `compare --json` prints them.

        Returns:
            Plain values that can be written as JSON.
        """
        frames = {"results": self.results, "on_seconds": self.on_seconds, "top_picks": self.picks}
        return {
            "conclusion": self.conclusion(),
            **{name: frame.to_dict("records") for name, frame in frames.items()},
            "notes": self.notes,
        }

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Writes the conclusion, the metrics and plots to `path`, as one self-contained HTML page."""
        evaluation.write_report(
            path,
            self.results,
            self.predictions,
            self.watch_time,
            self.duration,
            conclusion=self.conclusion(),
            picks=self.picks,
            sections={"Every method scored on seconds": formatting.format_comparison_table(self.on_seconds)},
            table=self.table,
            notes=self.notes,
        )

    def _repr_html_(self) -> str:
        return display.render_page(
            display.render_conclusion(self.conclusion()),
            display.render_tables(self._format_tables()),
            display.render_footnotes([formatting.COMPARISON_LEGEND, self.notes[0]]),
        )

    def __repr__(self) -> str:
        sections = [f"{title}:\n{table.to_string()}" for title, table in self._format_tables().items()]
        return "\n\n".join(sections) + f"\n{formatting.COMPARISON_LEGEND}"

    def __rich__(self) -> object:
        return display.build_terminal_tables(self._format_tables())

    def _format_tables(self) -> dict[str, pd.DataFrame]:
        return {
            "Each method on its best output": formatting.format_comparison_table(self.results),
            "Every method scored on seconds": formatting.format_comparison_table(self.on_seconds),
        }


def compare(
    log: Log,
    methods: Sequence[Method | str] | Mapping[str, Method | str] | None = None,
    *,
    backbone: BackboneLike | None = None,
    known_before: Sequence[str] = (),
    progress: ProgressCallback = log_progress,
    seed: int = Settings.seed,
    epochs: int = Settings.epochs,
    patience: int = Settings.patience,
    batch_size: int | None = Settings.batch_size,
    learning_rate: float | None = Settings.learning_rate,
    weight_decay: float = Settings.weight_decay,
    layers: tuple[int, ...] = Settings.layers,
    dropout: float = Settings.dropout,
    refresh: str = Settings.refresh,
    embedding_size: int = Settings.embedding_size,
    embedding_rows: int = Settings.embedding_rows,
    half_life_days: float | None = Settings.half_life_days,
    duration_buckets: int | None = Settings.duration_buckets,
    bins: int = Settings.bins,
    max_ratio: float | None = Settings.max_ratio,
) -> Comparison:
    """Trains the Ranker with each method, and scores the log's test rows.

    `wt.models.Settings` describes the keywords from `seed` on. They apply to every method.

    Args:
        log: from `read_log`, with `test=True` or test rows of your own.
        methods: methods or their names; by default, all. To compare variants of one method, give a dict of names.
        backbone: as in `Ranker`. Each method trains its own copy, from the same initial weights.
        known_before: as in `Ranker.fit`.
        progress: a function that is called with each progress message, such as `print`.

    Returns:
        A `Comparison`: each method's metrics with paired intervals, and its predictions.

    Raises:
        InputError: if the log has no test rows, a method is unknown or named twice, or a setting is out of range.
    """
    methods_by_name = _resolve_methods_by_name(list(METHODS_BY_NAME) if methods is None else methods)
    if not isinstance(log, Log) or "test" not in log.rows:
        raise InputError("compare needs test rows: use data.read_log(..., test=True), or give it a test file.")
    workers = WorkerGroup()
    backbone_layer = None if backbone is None else resolve_backbone_layer(backbone)
    settings = Settings(
        seed=seed, epochs=epochs, patience=patience, batch_size=batch_size, learning_rate=learning_rate,
        weight_decay=weight_decay, layers=layers, dropout=dropout, embedding_size=embedding_size,
        embedding_rows=embedding_rows, half_life_days=half_life_days, duration_buckets=duration_buckets, bins=bins,
        max_ratio=max_ratio, refresh=refresh,
    )  # fmt: skip
    encoder = settings.encoder()
    encoder.adapt_without_history(log, progress)
    validate_no_label_leakage(encoder.get_feature_store(), log, to_name_list(known_before))
    encoded_log = EncodedLog.from_replay(log.shard_rows(workers), encoder, progress)
    initial_embedding = encoder.embedding.get_weights()
    test_rows = log.select_splits("test").read_rows()
    predictions: dict[str, pd.DataFrame] = {}
    predictions_without_recent_plays: dict[str, pd.DataFrame] = {}
    for number, (name, method) in enumerate(methods_by_name.items(), start=1):
        encoder.embedding.set_weights(initial_embedding)
        model = build_ranker_model(encoder, method, settings, backbone_layer)
        losses = Trainer(model, encoded_log, settings, workers).fit(discard_progress)
        progress(f"Trained {name} ({number} of {len(methods_by_name)}): best at epoch {np.argmin(losses) + 1}")
        quantiles = evaluation.QUANTILES if has_distribution(method) else ()
        predictions[name] = predict_outputs(model, [test_rows.features], quantiles=quantiles)
        if log.schema.recent:
            predictions_without_recent_plays[name] = predict_outputs(model, [clear_recent_plays(test_rows.features)])
    progress("Resampling users" if log.schema.user else "Resampling rows")
    return _build_comparison(log, test_rows, encoder.table, predictions, predictions_without_recent_plays)


def _build_comparison(
    log: Log,
    test_rows: PlayBatch,
    table: Table,
    predictions: dict[str, pd.DataFrame],
    predictions_without_recent_plays: dict[str, pd.DataFrame],
) -> Comparison:
    """Scores each method's predictions for `test_rows`."""
    watch_time = test_rows.watch_time
    duration = log.seconds(test_rows.features)
    user = test_rows.features[log.schema.user] if log.schema.user else None
    period = get_request_times(test_rows, log.schema)
    # The gain metric needs a top three, and one request has too few plays for that.
    gain_duration = duration if period is None else None
    results = evaluation.paired_intervals(predictions, watch_time, duration=gain_duration, user=user, period=period)
    seconds = {name: outputs.seconds for name, outputs in predictions.items()}
    on_seconds = evaluation.paired_intervals(seconds, watch_time, user=user, period=period)
    best_method = formatting.find_best_model(results)
    top_picks = evaluation.top_picks(
        predictions_without_recent_plays.get(best_method, predictions[best_method]),
        watch_time,
        user=np.arange(len(watch_time)) if user is None else user,
        duration=duration,
        targets=log.extract_targets(test_rows),
    )
    dates = log.select_splits("test").format_date_range()
    date_range = " from {} to {}".format(*dates) if dates else ""
    scope_note = f"Scored on {len(watch_time):,} test rows{date_range}. The top picks are those of {best_method}."
    notes = [scope_note, *log.summary()]
    return Comparison(results, on_seconds, top_picks, predictions, watch_time, duration, user, table, notes)


def _resolve_methods_by_name(methods: Sequence[Method | str] | Mapping[str, Method | str]) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        methods_by_name = {name: resolve_method(method) for name, method in methods.items()}
    else:
        methods_by_name = {resolve_method(method).name: resolve_method(method) for method in methods}
    if not methods_by_name or len(methods_by_name) != len(methods):
        raise InputError("Name each method to compare once. For variants of one method, give a dict of names.")
    return methods_by_name
