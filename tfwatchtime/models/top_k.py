"""Selecting each user's top-k list from the rows of a file that an export has scored."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.data.batch import Features
from tfwatchtime.data.io.writing import OutputSelection
from tfwatchtime.data.prediction_input import PredictionInput
from tfwatchtime.data.schema import FeatureKind, FeatureSpec
from tfwatchtime.features import Encoder
from tfwatchtime.features.keys import compute_keys, parse_key_lists
from tfwatchtime.features.shards import ColumnArrays, concatenate_batches
from tfwatchtime.layers.blend import Blend
from tfwatchtime.ranking import feed_ranking
from tfwatchtime.ranking.feed_ranking import FeedRules, ItemAttributes, format_limit_input_name

# The columns that `predict --top` adds.
RANK_COLUMN = "rank"
FEED_SCORE_COLUMN = "feed_score"
IS_NEW_COLUMN = "is_new_video"
#: The video that the candidates' original order had at the same rank.
CANDIDATES_PICK_COLUMN = "candidates_pick"
_CANDIDATES_PER_BATCH = 200_000


class FeedScorer:
    """Computes the score that orders a feed, from an export's outputs.

    Args:
        encoder, blend: those of a Ranker. Any other export has no encoder, and its `score` counts as a blend.
    """

    def __init__(
        self,
        outputs: Sequence[str],
        rules: FeedRules,
        rank_by: str | None,
        encoder: Encoder | None,
        blend: Blend | None,
    ) -> None:
        if rank_by and rules.length_weight is not None:
            raise InputError("Give ", Option("rank_by"), " or ", Option("length_weight"), ", not both.")
        has_custom_score = encoder is None and "score" in outputs
        supports_length_weight = "seconds" in outputs and (encoder is not None or "duration_percentile" in outputs)
        if rules.length_weight is not None and (has_custom_score or not supports_length_weight):
            raise InputError(
                Option("length_weight"),
                " needs a Ranker, or a model that has the outputs seconds and duration_percentile but not score.",
            )
        weight = None if rank_by or has_custom_score else rules.resolve_length_weight(blend)
        self._uses_default_order = weight is not None
        self._length_weight = weight if supports_length_weight else None
        self._output_name = rank_by or ("seconds" if self._uses_default_order else "score")
        if self._output_name not in outputs:
            choices = ", ".join(outputs)
            raise InputError(
                f"The model has no output {self._output_name!r}. Give one of {choices} for ", Option("rank_by"), "."
            )

    def compute_scores(self, outputs: Features, attributes: ItemAttributes | None) -> np.ndarray:
        """Returns the `[N]` value of a play of each row."""
        values = outputs[self._output_name].reshape(len(outputs[self._output_name]), -1)
        if values.shape[1] != 1:
            raise InputError(
                f"Cannot rank by the output {self._output_name!r}, which has {values.shape[1]} values per row. "
                "Choose another with ",
                Option("rank_by"),
                ".",
            )
        if self._length_weight is None:
            return values[:, 0].astype(np.float32)
        seconds = tf.constant(values[:, 0])
        relative_seconds = (
            attributes.compute_relative_seconds(seconds)
            if attributes
            else tf.reshape(outputs["duration_percentile"], [-1])
        )
        return feed_ranking.compute_feed_score(seconds, relative_seconds, self._length_weight, None).numpy()

    def apply_rank_weights(self, values: np.ndarray, ranks: np.ndarray | None) -> np.ndarray:
        """Weights `values` by the candidates' ranks, unless a blend or a named output alone orders the rows."""
        return np.asarray(feed_ranking.weight_score_by_rank(values, ranks if self._uses_default_order else None))


class TopKSelector:
    """Collects each batch's outputs, and then selects the lists.

    Attributes:
        added_columns: the names of the columns that it adds.
    """

    def __init__(
        self,
        prediction_input: PredictionInput,
        rules: FeedRules,
        scorer: FeedScorer,
        encoder: Encoder | None,
        *,
        user: str,
        item: str | None,
        exclude: Sequence[str],
    ) -> None:
        self._rules = rules
        self._rerank = rules.build_rerank_layer()
        self._scorer = scorer
        self._encoder = encoder
        self._item_column = item
        self._can_detect_new_items = bool(encoder and encoder.schema.item)
        if rules.new_share and not self._can_detect_new_items:
            raise InputError(Option("new_share"), " needs a Ranker with an item column, to tell which videos are new.")
        if exclude and not item:
            raise InputError(Option("exclude"), " needs the column of video ids. Name it with ", Option("item"), ".")
        file_limit_columns = [name for name in rules.max_per if encoder is None or prediction_input.has_column(name)]
        self._model_limit_columns = {
            name: feed_ranking.find_categorical_column(encoder, name)
            for name in rules.max_per
            if encoder and name not in file_limit_columns
        }
        watch_time = encoder.layout.columns.watch_time if encoder else None
        self._file_columns = _read_ranking_columns(
            prediction_input, user, item, watch_time or "watch_time", file_limit_columns
        )
        self._excluded_keys = np.unique(compute_keys(tf.constant(exclude, tf.string)))
        self._file_columns["mask"] = ~np.isin(self._file_columns["items"], self._excluded_keys)
        self._batches: list[ColumnArrays] = []
        self.added_columns = [FEED_SCORE_COLUMN, RANK_COLUMN]
        if self._can_detect_new_items:
            self.added_columns.append(IS_NEW_COLUMN)
        if item and RANK_COLUMN in self._file_columns:
            self.added_columns.append(CANDIDATES_PICK_COLUMN)

    def add_batch(self, features: Features, outputs: Features) -> None:
        """Scores the next batch of the model's inputs and outputs."""
        attributes = ItemAttributes(self._encoder, features) if self._encoder else None
        batch = {"scores": self._scorer.compute_scores(outputs, attributes)}
        if attributes:
            if self._can_detect_new_items:
                batch["is_new"] = attributes.is_new().numpy()
            for name, column in self._model_limit_columns.items():
                batch[format_limit_input_name(name)] = attributes.compute_category_ids(column).numpy()
        self._batches.append(batch)

    def select_rows(self, progress: ProgressCallback) -> OutputSelection:
        """Returns the lists, with the users in the order of their first rows, and reports incomplete lists."""
        rows = self._file_columns | concatenate_batches(self._batches)
        user_indices = pd.factorize(rows.pop("user"))[0]
        ranks = rows.pop(RANK_COLUMN, None)
        rows["scores"] = self._scorer.apply_rank_weights(rows["scores"], ranks)
        selected = self._select_row_indices(user_indices, rows)
        self._report_list_statistics(selected, rows, progress)
        list_indices, slot_indices = np.nonzero(selected >= 0)
        row_indices = selected[list_indices, slot_indices]
        values = {FEED_SCORE_COLUMN: rows["scores"][row_indices], RANK_COLUMN: slot_indices + 1}
        if IS_NEW_COLUMN in self.added_columns:
            values[IS_NEW_COLUMN] = rows["is_new"][row_indices]
        copied_columns = {}
        if CANDIDATES_PICK_COLUMN in self.added_columns and ranks is not None:
            rows_scored_by_rank = {"items": rows["items"], "scores": -ranks}
            original_order = self._select_row_indices(user_indices, rows_scored_by_rank, FeedRules(self._rules.top))
            copied_columns[CANDIDATES_PICK_COLUMN] = str(self._item_column), original_order[list_indices, slot_indices]
        return OutputSelection(row_indices, values, copied_columns)

    def _report_list_statistics(self, selected: np.ndarray, rows: ColumnArrays, progress: ProgressCallback) -> None:
        """Reports how many excluded videos were candidates, and how many lists are short or lack new videos."""
        is_filled = selected >= 0
        list_count, top = len(selected), self._rules.top
        excluded_count = len(self._excluded_keys)
        if excluded_count:
            matched_count = np.isin(self._excluded_keys, rows["items"]).sum()
            progress(f"{matched_count:,} of the {excluded_count:,} videos to leave out were among the candidates")
        short_count = int((is_filled.sum(axis=1) < top).sum())
        if short_count:
            progress(f"{short_count:,} of {list_count:,} lists are short: fewer than {top} candidates met the rules")
        if self._rules.new_share:
            new_video_counts = (rows["is_new"][selected] & is_filled).sum(axis=1)
            unmet_count = int((new_video_counts < self._rerank.new_places).sum())
            progress(
                f"{unmet_count:,} of {list_count:,} lists had too few new videos to fill the share reserved for them"
            )

    def _select_row_indices(
        self, user_indices: np.ndarray, rows: ColumnArrays, rules: FeedRules | None = None
    ) -> np.ndarray:
        """Returns the `[users, top]` indices of the selected rows, with -1 for an empty slot."""
        rerank = rules.build_rerank_layer() if rules else self._rerank
        selected = np.full((user_indices.max() + 1, min(rerank.top, int(np.bincount(user_indices).max()))), -1)
        for batch_users, row_indices in _iterate_padded_user_batches(user_indices):
            lists = {name: tf.constant(values[row_indices]) for name, values in rows.items()}
            lists["mask"] = lists.get("mask", True) & tf.constant(row_indices >= 0)
            positions = rerank(lists)["positions"].numpy()[:, : selected.shape[1]]
            selected[batch_users] = np.where(positions >= 0, np.take_along_axis(row_indices, positions, axis=1), -1)
        return selected


def _read_ranking_columns(
    prediction_input: PredictionInput, user: str, item: str | None, watch_time: str, limit_columns: Sequence[str]
) -> ColumnArrays:
    """Returns each row's keys of the user, the item and the limit columns; and its rank, if it is a candidate."""

    def read_keys(feature: FeatureSpec) -> tf.Tensor:
        batches = prediction_input.iter_column_batches(feature)
        if feature.kind == FeatureKind.LIST:
            parts = [
                parse_key_lists(text, feature.separators).to_tensor(shape=[None, feature.slots]) for text in batches
            ]
        else:
            parts = list(map(compute_keys, batches))
        return tf.concat(parts, axis=0)

    columns = {"user": read_keys(FeatureSpec(user, FeatureKind.TEXT)).numpy()}
    columns["items"] = (
        read_keys(FeatureSpec(item, FeatureKind.TEXT)).numpy() if item else np.arange(len(prediction_input))
    )
    for name in limit_columns:
        category_keys = read_keys(prediction_input.infer_categorical_feature(name))
        columns[format_limit_input_name(name)] = feed_ranking.convert_keys_to_ids(category_keys).numpy()
    # In a log, the rank is the position at which a video was shown, and not a candidate's rank.
    is_log = prediction_input.has_column(watch_time) and not prediction_input.has_column("score")
    if prediction_input.has_column(RANK_COLUMN) and not (is_log or prediction_input.is_model_input(RANK_COLUMN)):
        ranks = np.concatenate(list(prediction_input.iter_column_batches(FeatureSpec(RANK_COLUMN, FeatureKind.NUMBER))))
        if not (ranks >= 0).all():
            raise InputError(
                "Some candidates have a missing or negative rank. Give every row a rank, starting at 1 for the best "
                "candidate of each source, or remove the rank column."
            )
        columns[RANK_COLUMN] = ranks
    return columns


def _iterate_padded_user_batches(user_indices: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields users with similar row counts, and the `[users, N]` indices of their rows, padded with -1."""
    row_counts = np.bincount(user_indices)
    rows_by_user = np.argsort(user_indices, kind="stable")
    starts = row_counts.cumsum() - row_counts
    size_buckets = np.ceil(np.log2(row_counts))
    for bucket in np.unique(size_buckets):
        bucket_users = np.flatnonzero(size_buckets == bucket)
        width = int(row_counts[bucket_users].max())
        batch_count = min(math.ceil(len(bucket_users) * width / _CANDIDATES_PER_BATCH), len(bucket_users))
        for batch_users in np.array_split(bucket_users, batch_count):
            offsets = np.minimum(starts[batch_users, None] + np.arange(width), len(user_indices) - 1)
            is_row = np.arange(width) < row_counts[batch_users, None]
            yield batch_users, np.where(is_row, rows_by_user[offsets], -1)
