"""Running an export over a file."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.ids import to_id_strings
from tfwatchtime._utils.progress import ProgressCallback, iterate_with_progress, log_progress
from tfwatchtime.data.batch import Features
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.data.io.writing import validate_output_path, write_table
from tfwatchtime.data.layout import DatasetLayout
from tfwatchtime.data.prediction_input import PredictionInput, append_predictions
from tfwatchtime.data.schema import InputSchema
from tfwatchtime.features.shards import concatenate_batches, iterate_chunks
from tfwatchtime.models import candidate_files
from tfwatchtime.models.custom_model import CustomModelAdapter
from tfwatchtime.models.top_k import FeedScorer, TopKSelector
from tfwatchtime.ranking.feed_ranking import FeedRules
from tfwatchtime.serving import Exported
from tfwatchtime.storage.rankers import build_blend_from_manifest, read_encoder, read_entity_features
from tfwatchtime.storage.version_directory import VersionDirectory

#: A batch of this size fits in the CPU cache.
_MAX_BATCH_SIZE = 2048
#: Rows with long lists come in smaller batches, of about this many values.
_MAX_VALUES_PER_BATCH = 400_000


def predict_file(
    model: str | os.PathLike[str],
    log: DataInput,
    out: str | os.PathLike[str],
    spelling: Spelling | None = None,
    *,
    top: int | None = None,
    rank_by: str | None = None,
    length_weight: float | None = None,
    max_per: Mapping[str, int] | None = None,
    new_share: float = 0.0,
    exclude: Iterable[Any] = (),
    user: str | None = None,
    item: str | None = None,
    skip_checks: bool = False,
    progress: ProgressCallback = log_progress,
) -> tuple[int, list[str]]:
    """Writes every row of a log, in order, with a model's predictions added. With `top`, writes each user's list.

    Args:
        model: the directory of an export, from a Ranker or from `wt.export`.
        log: files or a DataFrame with the model's inputs. A column with an output's name is kept as `log_<name>`.
            For a Ranker, files that `candidates` wrote also work. Each missing input then gets the last value that the
            Ranker saw for that item or user, or else its most typical value.
        out: the `.csv` or `.parquet` file to write.
        spelling, skip_checks: as in `read_log`. By default, a Ranker uses the format options of its own log.
        top: write at most this many videos for each user, without repeats and best first, with their `feed_score` and
            `rank`. By default they are ranked by a score that does not favour long videos, weighted by the candidates'
            original rank. If the model has a blend of your own, they are ranked by its `score` alone.
        rank_by: with `top`, rank by this output alone, such as "seconds".
        length_weight: moves the default order toward more watch time and longer videos, from 0 to 1. By default it
            is the model's own, or 0.05.
        max_per: the maximum number of videos in a list with the same value of a column, such as `{"author_id": 2}`.
            The column may be in the rows or in a Ranker's side tables.
        new_share: the fraction of each list to reserve for new videos, of which the Ranker has seen no play. If the
            rows are candidates, some new videos from the Ranker's side tables are added to them.
        exclude: ids of videos to exclude.
        user, item: the ids' columns. By default a Ranker's own; else "user_id", and "video_id" or "item_id".
        progress: a function that is called with each progress message, such as `print`.

    Returns:
        The number of rows written, and the outputs' names.

    Raises:
        InputError: if an input is missing or unreadable, the model rejects the rows, the durations seem to be in
            another unit than a Ranker's, or a later run would read `out` as part of `log`.
    """
    validate_output_path(out, log)
    excluded_ids = to_id_strings(exclude)
    if top is None and (rank_by or user or item or max_per or new_share or excluded_ids or length_weight is not None):
        raise InputError(
            "These options apply only to ranked lists. Give the length of each list with ", Option("top"), "."
        )
    rules = None if top is None else FeedRules(top, dict(max_per or {}), new_share, length_weight)
    exported = Exported(model)
    output_names = sorted(exported.signatures["serving_default"].outputs, key=lambda name: (name != "seconds", name))
    manifest = VersionDirectory(exported.path).read_ranker_manifest()
    adapter = None if manifest else CustomModelAdapter(exported)
    layout = DatasetLayout.from_config(manifest.layout) if manifest else None
    schema = layout.schema if layout else InputSchema(None, features=adapter.features if adapter else ())
    if layout:
        spelling = spelling or layout.spelling
        pairs = candidate_files.read_candidate_pairs(log, schema, spelling, user, item)
        if pairs is not None:
            entity_features = read_entity_features(exported.path)
            if rules:
                user = user or pairs.columns[0]
                pairs = candidate_files.append_unplayed_candidates(pairs, schema, entity_features, rules)
            log = candidate_files.fill_missing_inputs(pairs, schema, entity_features, progress)
    encoder = read_encoder(exported.path) if manifest and (rules or schema.recent) else None
    prediction_input = PredictionInput(log, schema, spelling, encoder.layout if encoder else layout, unnest=True)
    if schema.duration_side is not None and prediction_input.has_column(str(schema.duration)):
        progress(f"Ignoring the column {schema.duration!r}, because this model takes it from its side table")
    if manifest and not skip_checks:
        prediction_input.validate_inputs(np.array(manifest.duration_edges))
    selector = None
    if rules:
        blend = build_blend_from_manifest(manifest) if manifest else None
        scorer = FeedScorer(output_names, rules, rank_by, encoder, blend)
        item = item or schema.item or next(filter(prediction_input.has_column, ("video_id", "item_id")), None)
        user = user or schema.user or "user_id"
        selector = TopKSelector(prediction_input, rules, scorer, encoder, user=user, item=item, exclude=excluded_ids)

    batch_size = _compute_batch_size(schema)

    def predict_batch(features: Features) -> Features:
        try:
            outputs = (
                adapter.predict_batch(features) if adapter else _predict_in_parallel(exported, features, batch_size)
            )
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"The model failed on these rows: {_extract_error_cause(error)}") from error
        columns = {name: outputs[name] for name in output_names}
        if selector:
            selector.add_batch(features, outputs)
            columns |= dict.fromkeys(selector.added_columns, np.zeros(len(outputs[output_names[0]]), np.int8))
        return columns

    tables: Iterator = iterate_with_progress(
        append_predictions(prediction_input, predict_batch), len(prediction_input), "Predicting", progress
    )
    select_rows = functools.partial(selector.select_rows, progress) if selector else None
    return write_table(tables, out, select_rows), output_names


def _extract_error_cause(error: tf.errors.OpError) -> str:
    """Returns the last two lines of a TensorFlow error's message, without its stack trace."""
    lines = error.message.split("Original stack trace")[0].strip().splitlines()
    return " ".join(line.strip() for line in lines[-2:])


def _compute_batch_size(schema: InputSchema) -> int:
    features = [*schema.features, *(feature for side in schema.sides for feature in side.features)]
    values_per_row = sum(feature.slots for feature in (*features, *schema.recent_inputs))
    return int(np.clip(_MAX_VALUES_PER_BATCH // max(values_per_row, 1), 1, _MAX_BATCH_SIZE))


def _predict_in_parallel(exported: Exported, features: Features, batch_size: int) -> Features:
    # Most ops of one batch use one core, so batches run in parallel.
    thread_count = min((os.process_cpu_count() or 1) + 1, 8)
    with ThreadPoolExecutor(thread_count) as pool:
        return concatenate_batches(list(pool.map(exported, iterate_chunks(features, batch_size))))
