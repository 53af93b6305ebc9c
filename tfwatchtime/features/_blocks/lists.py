"""The blocks of the sequences."""

import tensorflow as tf

from tfwatchtime._keras.hashing import hash_key_pairs
from tfwatchtime.features._blocks.base import Block, BlockContext, format_feature_names
from tfwatchtime.features._blocks.histories import list_statistic_names
from tfwatchtime.features.columns import FeatureGroup, resolve_feature_group
from tfwatchtime.features.feature_inputs import FeatureInputs
from tfwatchtime.features.keys import Keys

#: Of a multi-valued column, only the first few values are matched against a sequence.
_MAX_MATCHED_SLOTS = 3


class ListBlock(Block):
    """The base class of the sequences' blocks."""

    def __init__(self, context: BlockContext, group: FeatureGroup | None, kind: str) -> None:
        """If `group` is None, the block has the group of the sequences."""
        super().__init__(context, group or resolve_feature_group(context.spec.columns.sequences), kind)

    @property
    def list_names(self) -> list[str]:
        """The sequences' names."""
        return [column.name for column in self.spec.columns.sequences]

    @property
    def max_entry_count(self) -> int:
        """The maximum total length of a row's lists."""
        return sum(column.slots for column in self.spec.columns.sequences)

    def get_candidate_keys(self, inputs: FeatureInputs) -> tf.Tensor:
        """Returns the `[B]` keys of the rows' items."""
        return inputs.get_id_keys(self.spec.columns[str(self.spec.schema.item)])


class ListSummaryBlock(ListBlock):
    """Each list's length, and the fraction of it that is in each other list, such as the user's long-view rate."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, None, "list_summaries")

    @property
    def feature_names(self) -> list[str]:
        shares = [f"{share}_in_{other}" for share in ("share", "excess") for other in self.list_names]
        return format_feature_names(self.list_names, ["entries", *shares])

    @property
    def floats_per_row(self) -> int:
        return self.max_entry_count * 6 * len(self.list_names)

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        return self.context.sequences.summarize_lists(inputs.sequence_batch)


class ListHistoryBlock(ListBlock):
    """The mean history of each list's items."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, None, "list_history")

    @property
    def feature_names(self) -> list[str]:
        return format_feature_names(self.list_names, list_statistic_names(self.spec))

    @property
    def history_names(self) -> list[str]:
        return self.feature_names

    @property
    def history_segment_count(self) -> int:
        return len(self.list_names)

    @property
    def floats_per_row(self) -> int:
        return self.max_entry_count * 3 * len(list_statistic_names(self.spec))

    def read_history(self, inputs: FeatureInputs) -> tf.Tensor:
        lists, spec = inputs.sequence_batch, self.spec
        keys = hash_key_pairs(lists.item_keys, spec.get_history_salt(str(spec.schema.item)))
        statistics = self.context.history.compute_statistics(Keys(keys[:, None]))[:, 0]
        return lists.broadcast_to_rows(lists.average_by_list(statistics))

    def compute_history_checksums(self, inputs: FeatureInputs) -> tf.Tensor:
        lists = inputs.sequence_batch
        return lists.broadcast_to_rows(lists.sum_by_list(lists.item_keys[:, None]))


class ListPopularityBlock(ListBlock):
    """How often the item is in each list, over all users, and how often it is then in each other list."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "item", "list_popularity")

    @property
    def feature_names(self) -> list[str]:
        return format_feature_names(self.list_names, [f"item_in_{other}" for other in self.list_names])

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        return self.context.sequences.lookup_popularity(Keys(self.get_candidate_keys(inputs)))


class ListMatchBlock(ListBlock):
    """The fraction of each list that is the item, or has its author or tag; and the similarity of their vectors."""

    def __init__(self, context: BlockContext) -> None:
        super().__init__(context, "both", "list_matches")

    @property
    def feature_names(self) -> list[str]:
        names = []
        for column in (self.spec.schema.item, *self.spec.matched):
            names += format_feature_names(self.list_names, [f"same_{column}"])
        if self.spec.item_vector_sides:
            names += format_feature_names(self.list_names, ["likeness"])
        return names

    @property
    def floats_per_row(self) -> int:
        slot_count = 1 + _MAX_MATCHED_SLOTS * len(self.spec.matched)
        floats_per_entry = slot_count * (6 + 2 * len(self.list_names)) + 64 * len(self.spec.item_vector_sides)
        return self.max_entry_count * floats_per_entry

    def encode_inputs(self, inputs: FeatureInputs, history: tf.Tensor) -> tf.Tensor:
        lists = inputs.sequence_batch
        item_keys = tf.concat([lists.item_keys, self.get_candidate_keys(inputs)], 0)
        split_sizes = [tf.size(lists.item_keys), inputs.row_count]
        row_numbers = inputs.lookup_item_row_numbers(item_keys)

        keys, slot_column_indices = [item_keys[:, None]], [0]
        for index, name in enumerate(self.spec.matched, 1):
            keys.append(inputs.gather_item_category_keys(name, row_numbers, _MAX_MATCHED_SLOTS))
            slot_column_indices += [index] * min(self.spec.columns[name].slots, _MAX_MATCHED_SLOTS)
        entry_keys, candidate_keys = tf.split(tf.concat(keys, axis=1), split_sizes)
        matches = lists.compute_match_features(candidate_keys, entry_keys, slot_column_indices)
        if not self.spec.item_vector_sides:
            return matches

        vectors = inputs.gather_item_vectors(row_numbers)
        entry_vectors, candidate_vectors = tf.split(vectors, split_sizes)
        mean_vectors = tf.gather(lists.average_by_list(entry_vectors), lists.row_user_indices)
        similarity = tf.linalg.matvec(mean_vectors, candidate_vectors) / vectors.shape[1] ** 0.5
        return tf.concat([matches, similarity], axis=1)
