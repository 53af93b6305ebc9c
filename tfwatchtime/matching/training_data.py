"""Reading, validation and tokenisation of the clicked pairs and the judged rows."""

import dataclasses
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfwatchtime._keras.hashing import MISSING_KEY
from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.arrays import open_sources, read_columns, read_source_columns
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.matching.model import Reader
from tfwatchtime.matching.negatives import Negatives
from tfwatchtime.matching.regions import Regions
from tfwatchtime.matching.word_keys import compute_word_keys

MAX_VOCABULARY_SIZE = 50_000
_FOLD_COUNT = 6
_PAIR_COLUMNS = [("query", "text"), ("item_id", "id")]


class QueryItemPairs(NamedTuple):
    """Queries as tokens, indices into the items' vectors, and targets from 0 to 1."""

    tokens: np.ndarray
    items: np.ndarray
    targets: np.ndarray

    def select_rows(self, selector: np.ndarray | slice) -> QueryItemPairs:
        """Returns the rows that a mask, an array of indices or a slice selects."""
        return QueryItemPairs(*(values[selector] for values in self))

    def append_rows(self, other: QueryItemPairs) -> QueryItemPairs:
        """Returns these rows, followed by those of `other`."""
        return QueryItemPairs(*map(np.concatenate, zip(self, other, strict=True)))

    def compute_query_ids(self) -> np.ndarray:
        """Returns an integer for each row, which the rows of one query share."""
        return np.unique(self.tokens.reshape(len(self.items), -1), axis=0, return_inverse=True)[1].reshape(-1)

    def split_into_chunks(self, size: int = 4096) -> list[QueryItemPairs]:
        """Returns the rows in order, in chunks of up to `size`."""
        return [self.select_rows(slice(start, start + size)) for start in range(0, len(self.items), size)]


def trim_padding(tokens: np.ndarray) -> np.ndarray:
    """Moves each query's words to the front, and drops the padding that the longest query does not need."""
    is_word = tokens.any(axis=2)
    order = np.argsort(~is_word, axis=1, kind="stable")[:, : max(1, is_word.sum(axis=1).max())]
    return np.take_along_axis(tokens, order[..., None], axis=1)


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """The inputs of training.

    Attributes:
        reader: the fitted vocabulary and standardisation.
        vectors: the standardised regions of the items in `clicked` and `judged`.
        clicked, judged: the clicked pairs, and the distinct rows with relevance labels.
        negatives: the sampler of negatives for `clicked`.
        fold_indices: each judged row's fold. The rows of one item share a fold.
    """

    reader: Reader
    vectors: np.ndarray
    clicked: QueryItemPairs
    negatives: Negatives
    judged: QueryItemPairs
    fold_indices: np.ndarray

    @classmethod
    def from_tables(
        cls, pairs: DataInput, regions: Regions, judged: DataInput, spelling: Spelling | None, seed: int
    ) -> TrainingData:
        """Reads the arguments of `Matcher.fit`."""
        queries, items, tags = _read_clicked_pairs(pairs, spelling)
        judged_queries, judged_items, relevance = _read_judged_rows(judged, spelling)
        region_rows = np.append(regions.find_item_rows(items), regions.find_item_rows(judged_items))
        used_region_rows, item_indices = np.unique(region_rows, return_inverse=True)
        texts = tf.constant(np.append(queries, judged_queries))
        reader = _fit_reader(texts, regions.vectors[used_region_rows])
        targets = np.append(np.ones(len(items)), relevance).astype(np.float32)
        all_rows = QueryItemPairs(trim_padding(reader.tokenize_queries(texts).numpy()), item_indices, targets)

        judged_rows = _deduplicate_pairs(all_rows.select_rows(slice(len(items), None)))
        distinct_judged_items, judged_item_codes = np.unique(judged_rows.items, return_inverse=True)
        fold_by_item = np.random.default_rng(seed).permutation(len(distinct_judged_items)) % _FOLD_COUNT
        relevant_pairs = judged_queries[relevance == 1], judged_items[relevance == 1]
        return cls(
            reader=reader,
            vectors=reader.standardize_regions(regions.vectors[used_region_rows]).numpy(),
            clicked=all_rows.select_rows(slice(len(items))),
            negatives=Negatives(queries, items, tags, relevant_pairs, seed),
            judged=judged_rows,
            fold_indices=fold_by_item[judged_item_codes],
        )

    def compute_held_out_mask(self, member_index: int) -> np.ndarray:
        """Returns a mask of the judged rows that a member of the ensemble never trains on."""
        return self.fold_indices == member_index % _FOLD_COUNT


def _read_clicked_pairs(
    pairs: DataInput, spelling: Spelling | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Returns the queries, the item ids, and the tags if the table has them."""
    sources = open_sources(pairs, ["query", "item_id", "tag"], spelling)
    has_tags = sources[0].has_column("tag")
    column_specs = [*_PAIR_COLUMNS, ("tag", "text")] if has_tags else _PAIR_COLUMNS
    columns = read_source_columns(sources, column_specs, spelling)
    return columns[0], columns[1], columns[2] if has_tags else None


def _read_judged_rows(judged: DataInput, spelling: Spelling | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the queries, the item ids and the relevance labels. Raises `InputError` if they cannot train a model."""
    queries, items, relevance = read_columns(judged, [*_PAIR_COLUMNS, ("relevant", "number")], spelling)
    label_values = np.unique(relevance).tolist()
    if label_values != [0, 1]:
        raise InputError(
            "The column relevant of the judged rows must hold both 0 and 1, and no other value; it has "
            f"{label_values[:5]}."
        )
    item_count = len(set(items))
    if item_count < _FOLD_COUNT:
        raise InputError(
            f"The judged rows need at least {_FOLD_COUNT} different items, so that some can be held out; they have "
            f"{item_count}."
        )
    return queries, items, relevance


def _deduplicate_pairs(rows: QueryItemPairs) -> QueryItemPairs:
    """Returns the distinct pairs. Lists repeat a query's relevant items, and duplicates would only reweight them."""
    pairs = np.column_stack([rows.items, rows.tokens.reshape(len(rows.items), -1)])
    return rows.select_rows(np.unique(pairs, axis=0, return_index=True)[1])


def _fit_reader(queries: tf.Tensor, vectors: np.ndarray) -> Reader:
    """Returns a `Reader` whose vocabulary is the words and stems that occur more than once in `queries`."""
    word_keys = compute_word_keys(queries).numpy()
    distinct_keys, counts = np.unique(word_keys[word_keys != MISSING_KEY], return_counts=True)
    vocabulary_size = min(int((counts > 1).sum()), MAX_VOCABULARY_SIZE)
    if not vocabulary_size:
        raise InputError("No word occurs twice in the queries, so there is nothing to learn.")
    vocabulary = np.sort(distinct_keys[np.argsort(-counts, kind="stable")[:vocabulary_size]])
    unpadded_vectors = vectors[vectors.any(axis=2)].astype(np.float32)
    std = unpadded_vectors.std(axis=0)
    # Half-way to whitening: weak directions are scaled up, but stay weaker than strong ones.
    scale = np.sqrt(std * std.mean()) + 1e-3 * std.mean() + 1e-12
    reader = Reader(vocabulary_size, vectors.shape[2])
    reader.set_weights([vocabulary, unpadded_vectors.mean(axis=0), scale])
    return reader
