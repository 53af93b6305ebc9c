"""The function that a feed's SavedModel runs: from a user's history to candidates, and through a Ranker to a list."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfwatchtime._keras.shapes import disable_autograph
from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime.candidates.clicks import ClickSchema
from tfwatchtime.candidates.feed.authors import is_author_column
from tfwatchtime.candidates.feed.manifest import FeedOptions
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.data.schema import MISSING_VALUE_BY_KIND
from tfwatchtime.features.encoder import Encoder
from tfwatchtime.features.keys import compute_keys
from tfwatchtime.features.shards import iterate_chunks
from tfwatchtime.layers.blend import as_blend
from tfwatchtime.layers.named_outputs import compute_named_outputs
from tfwatchtime.layers.rerank import gather_at_positions
from tfwatchtime.models.ranker import Ranker
from tfwatchtime.ranking import feed_ranking
from tfwatchtime.ranking.feed_ranking import ItemAttributes, format_limit_input_name
from tfwatchtime.ranking.predictor import generate_synthetic_rows
from tfwatchtime.ranking.training_metadata import select_extra_output_options

type Tensors = dict[str, tf.Tensor]

_EXAMPLE_BATCH_SIZE = 8
_EXAMPLE_SHAPE = (_EXAMPLE_BATCH_SIZE, 3)
_ITEMS_PER_BATCH = 100_000


class FeedFunction:
    """Maps a request to ranked lists. The data of each video is in variables, because a graph cannot exceed 2 GB.

    An item index refers to the graph's items, followed by the unplayed videos from the Ranker's side tables.
    """

    def __init__(
        self, retriever: Retriever, click_schema: ClickSchema, ranker: Ranker | None, options: FeedOptions
    ) -> None:
        self._graph = retriever.graph
        self._click_schema = click_schema
        self._ranker = ranker
        self._options = options
        self._rules = options.build_ranking_rules(len(self._graph.items))
        self._rerank = self._rules.build_rerank_layer()
        self._neighbours = retriever.build_layer(options.candidate_count)
        if ranker is None and options.needs_ranker:
            raise InputError(
                Option("max_per"), ", ", Option("new_share"), " and ", Option("length_weight"),
                " need a Ranker. Give one with ", Option("ranker"), ".",
            )  # fmt: skip
        self._unplayed_ids = _select_unplayed_ids(ranker, self._graph.items) if ranker else self._graph.items[:0]
        self._item_ids = np.concatenate([self._graph.items, self._unplayed_ids])
        self._item_inputs = _build_item_inputs(ranker, self._item_ids) if ranker else {}
        blocked_ids = np.array(["", *options.excluded_item_ids, *options.deleted_item_ids], object)
        is_allowed = ids.find_id_indices(ids.merge_unique_ids(blocked_ids), self._item_ids) < 0
        self._item_id_variable = tf.Variable(self._item_ids, trainable=False)
        self._is_allowed_variable = tf.Variable(is_allowed, trainable=False)
        self._item_input_variables = {
            name: tf.Variable(values, trainable=False) for name, values in self._item_inputs.items()
        }

    def build_example_request(self) -> tuple[dict[str, Any], dict[str, tuple[int | None, ...]]]:
        """Returns a synthetic request, and the shapes of the inputs that vary in more than the batch dimension."""
        history = tf.RaggedTensor.from_tensor(np.resize(self._graph.items, _EXAMPLE_SHAPE))
        id_inputs = {"history": history}
        if self._options.has_exclude_input:
            id_inputs["exclude"] = history[::-1, :1]
        click_values = np.resize(np.arange(1.0, 4), _EXAMPLE_SHAPE)
        click_inputs: dict[str, np.ndarray] = {}
        if self._click_schema.has_weights:
            click_inputs["history_weights"] = click_values.astype(np.float32)
        if self._click_schema.has_times:
            click_inputs["history_times"] = click_values
        shapes: dict[str, tuple[int | None, ...]] = dict.fromkeys(click_inputs, (None, None))
        if self._ranker is None:
            return id_inputs | click_inputs, shapes

        encoder = self._ranker.model.encoder
        shapes |= {feature.name: (None, *feature.shape) for feature in encoder.schema.recent_inputs}
        ranker_inputs = {
            name: values[-_EXAMPLE_BATCH_SIZE:]
            for name, values in generate_synthetic_rows(encoder).items()
            if name not in self._item_inputs
        }
        for name in ranker_inputs:
            if name in id_inputs or name in click_inputs:
                raise InputError(
                    f"The Ranker's input {name!r} has the same name as one of the feed's own inputs. Rename that "
                    "column in the log, and retrain the Ranker."
                )
        return id_inputs | ranker_inputs | click_inputs, shapes

    def build_item_table(self) -> pd.DataFrame:
        """Returns each video's `clicks` and, with a Ranker, its `duration`, `is_new` and any `author`."""
        click_counts = np.pad(self._graph.counts, (0, len(self._unplayed_ids)))
        item_table = pd.DataFrame({"clicks": click_counts}, self._item_ids.astype(str))
        if self._ranker:
            encoder = self._ranker.model.encoder
            batches = iterate_chunks(self._item_inputs, _ITEMS_PER_BATCH)
            attributes = pd.concat(_compute_item_attributes(encoder, batch) for batch in batches)
            item_table = item_table.assign(**{name: values.to_numpy() for name, values in attributes.items()})
        return item_table[~item_table.index.duplicated()]

    @disable_autograph
    def __call__(self, request: Mapping[str, Any]) -> Tensors:
        history = request["history"]
        item_indices, scores, ranks = self._retrieve_candidates(request)
        excluded_ids = tf.concat([history, request.get("exclude", history[:, :0])], axis=1)
        padding_id = "" if excluded_ids.dtype == tf.string else excluded_ids.dtype.min
        rerank_inputs = {
            "items": _gather_from_variable(self._item_id_variable, item_indices),
            "mask": (scores >= 0) & _gather_from_variable(self._is_allowed_variable, item_indices),
            "exclude": excluded_ids.to_tensor(padding_id),
        }
        outputs = {"scores": scores}
        if self._ranker:
            ranker_inputs = self._build_ranker_inputs(self._ranker, request, item_indices)
            rule_inputs, ranker_outputs = self._score_candidates(self._ranker, ranker_inputs, ranks)
            rerank_inputs |= _reshape_to_lists(rule_inputs, item_indices)
            outputs |= _reshape_to_lists(ranker_outputs, item_indices)
        selection = self._rerank({**rerank_inputs, "scores": outputs.get("feed_score", scores)})
        outputs = {name: gather_at_positions(values, selection["positions"], 0.0) for name, values in outputs.items()}
        return {"items": selection["items"], "lengths": selection["lengths"], **outputs}

    def _retrieve_candidates(self, request: Mapping[str, Any]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns `[B, candidates]` item indices, scores and ranks. Unplayed videos share the rank after the last."""
        history = request["history"]
        item_indices, scores = self._neighbours.retrieve_candidates(
            history.to_tensor(), request.get("history_times"), request.get("history_weights"), history.row_lengths()
        )
        ranks = tf.cumsum(tf.ones_like(item_indices), axis=1)
        if not (self._ranker and self._options.new_item_share):
            return item_indices, scores, ranks

        user_keys = feed_ranking.compute_user_keys(self._ranker.model.encoder, request, tf.shape(item_indices)[0])
        unplayed_offsets = self._rules.select_unplayed_indices(user_keys, len(self._unplayed_ids))
        unplayed_indices = unplayed_offsets + len(self._graph.items)
        next_rank = tf.reduce_sum(tf.cast(scores >= 0, tf.int64), axis=1, keepdims=True) + 1
        item_indices = tf.concat([item_indices, unplayed_indices], axis=1)
        scores = tf.concat([scores, tf.zeros_like(unplayed_indices, tf.float32)], axis=1)
        ranks = tf.concat([ranks, next_rank + tf.zeros_like(unplayed_indices)], axis=1)
        return item_indices, scores, ranks

    def _build_ranker_inputs(self, ranker: Ranker, request: Mapping[str, Any], item_indices: tf.Tensor) -> Tensors:
        """Returns the Ranker's inputs, with one row for each candidate. Recent plays have one row for each user."""
        schema = ranker.model.encoder.schema
        inputs = {
            name: _gather_from_variable(variable, tf.reshape(item_indices, [-1]))
            for name, variable in self._item_input_variables.items()
        }
        request_input_names = [feature.name for feature in schema.inputs if feature.name not in inputs]
        inputs |= {feature.name: request[feature.name] for feature in schema.recent_inputs}
        for name in request_input_names:
            inputs[name] = tf.repeat(request[name], tf.shape(item_indices)[1], axis=0)
        return inputs

    def _score_candidates(self, ranker: Ranker, inputs: Tensors, ranks: tf.Tensor) -> tuple[Tensors, Tensors]:
        """Returns the inputs of the reranking rules, and the Ranker's outputs, with one row for each candidate."""
        encoder = ranker.model.encoder
        output_options = select_extra_output_options(ranker.resolve_output_options())
        blend = as_blend(output_options.pop("blend", None))
        outputs = compute_named_outputs(ranker.model, inputs, blend, **output_options)
        attributes = ItemAttributes(encoder, inputs)
        length_weight = self._rules.resolve_length_weight(blend)
        if length_weight is None:
            outputs["feed_score"] = outputs["score"]
        else:
            seconds = outputs["seconds"]
            outputs["feed_score"] = feed_ranking.compute_feed_score(
                seconds, attributes.compute_relative_seconds(seconds), length_weight, tf.reshape(ranks, [-1])
            )
        rule_inputs = {}
        for name in self._options.limits_by_column:
            column = feed_ranking.find_categorical_column(encoder, name)
            rule_inputs[format_limit_input_name(name)] = attributes.compute_category_ids(column)
        if self._options.new_item_share:
            rule_inputs["is_new"] = attributes.is_new()
        return rule_inputs, outputs


def _compute_item_attributes(encoder: Encoder, item_inputs: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Returns `duration`, `is_new` and any `author` for each row of `item_inputs`."""
    attributes = ItemAttributes(encoder, item_inputs)
    columns = {"duration": attributes.duration.numpy(), "is_new": attributes.is_new().numpy()}
    for column in encoder.get_feature_store().spec.columns.categorical:
        if is_author_column(column.feature.name) and (column.group == "item" or column.name in item_inputs):
            keys = attributes.compute_category_ids(column).numpy()[:, 0]
            columns["author"] = np.where(keys == ids.MISSING_ID, None, keys.astype(str))
            break
    return pd.DataFrame(columns)


def _gather_from_variable(variable: tf.Variable, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.convert_to_tensor(variable), indices)


def _reshape_to_lists(columns: Tensors, item_indices: tf.Tensor) -> Tensors:
    """Reshapes each of `columns` from `[B * candidates, ...]` to `[B, candidates, ...]`."""
    batch_size, candidate_count = tf.unstack(tf.shape(item_indices))
    return {
        name: tf.reshape(values, [batch_size, candidate_count, *values.shape[1:]]) for name, values in columns.items()
    }


def _select_unplayed_ids(ranker: Ranker, graph_item_ids: np.ndarray) -> np.ndarray:
    """Returns the ids that are only in the Ranker's side tables, in the dtype of `graph_item_ids`."""
    unplayed_ids = pd.Series(ranker.entity_features.unplayed_item_ids, dtype=object)
    if graph_item_ids.dtype == object:
        return unplayed_ids.to_numpy()
    is_integer = unplayed_ids.astype(str).str.fullmatch(ids.INTEGER_ID_PATTERN)
    return unplayed_ids[is_integer].to_numpy().astype(np.int64)


def _build_item_inputs(ranker: Ranker, item_ids: np.ndarray) -> dict[str, np.ndarray]:
    """Returns the Ranker's inputs that describe an item, with one row for each of `item_ids`."""
    encoder = ranker.model.encoder
    schema = encoder.schema
    item_features = ranker.entity_features.tables.get("item", pd.DataFrame())
    lacks_durations = schema.duration_side is None and schema.duration and schema.duration not in item_features
    if not schema.item or lacks_durations:
        raise InputError(
            "A feed needs a Ranker that has an item column and has saved its videos' durations. Retrain it with an "
            "item column or, if it has one, update it."
        )
    if not encoder.get_feature_store().has_history(schema.item, item_ids).any():
        raise InputError(
            "The Ranker has seen none of the candidate model's items. Check that both logs use the same ids, which "
            "are compared as text."
        )
    inputs = {schema.item: item_ids}
    row_indices = item_features.index.get_indexer(compute_keys(item_ids).numpy())
    for feature in schema.inputs:
        if feature.name in item_features:
            values = np.array(item_features[feature.name].tolist(), tf.as_dtype(feature.dtype).as_numpy_dtype)
            # An unknown item has the row index -1, which selects this last row.
            missing_row = np.full_like(values[:1], MISSING_VALUE_BY_KIND[feature.kind])
            inputs[feature.name] = np.concatenate([values, missing_row])[row_indices]
    return inputs
