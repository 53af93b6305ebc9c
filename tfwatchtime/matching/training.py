"""Training one network: pre-training on clicked pairs, fine-tuning on judged rows, and distillation."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import expit

from tfwatchtime._stages.ndcg import ndcg
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.progress import ProgressCallback
from tfwatchtime.matching.model import FUSION_NAMES, MatchNetwork
from tfwatchtime.matching.negatives import CURRICULUM
from tfwatchtime.matching.training_data import QueryItemPairs, TrainingData, trim_padding

type NetworkWeights = list[np.ndarray]

_BATCH_SIZE = 256
_NEGATIVES_PER_PAIR = 3
_WORD_KEEP_PROBABILITY = 0.5
_QUERY_SHORTENING_PROBABILITY = 0.8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of `Matcher`, as `Matcher.settings` holds them.

    Args:
        members: how many networks to average. Each holds out its own fold of the judged items.
        units: the width of the space that words and regions share.
        attention: False uses the means of the words and of the regions instead of two-way attention.
        fusions: the layers that combine the query's and the item's vectors. With none, the logit is a weighted dot
            product.
        curriculum: the samplers of `Negatives` that each stage of pre-training adds.
        epochs: passes over the clicked pairs in each stage. By default, as many as make about 200,000 rows.
        shorten: also train on queries with some words removed. An item matches such a query if its own clicked query
            has all the remaining words.
        fine_tune_epochs: the most passes over the judged rows. The best epoch on the held-out items is kept.
        hard_share: in distillation, the weight of the click labels; the network's own soft labels get the rest. 1 turns
            distillation off.
        word_model: blend in a linear model of each word, unless the networks alone are clearly better on the held-out
            items.
        trees: blend in a LightGBM model, with a weight that is chosen on the held-out items.
        learning_rate, weight_decay: AdamW's.
        dropout: the share of each region's vector that training drops.
        seed: the random seed for the initial weights, the negatives and the held-out items.
    """

    members: int = 3
    units: int = 96
    attention: bool = True
    fusions: Sequence[str] = FUSION_NAMES
    curriculum: Sequence[Sequence[str]] = CURRICULUM
    epochs: int | None = None
    shorten: bool = True
    fine_tune_epochs: int = 6
    hard_share: float = 0.5
    word_model: bool = True
    trees: bool = False
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    dropout: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.members, self.units) < 1:
            raise InputError(
                f"members and units must be at least 1; received members={self.members} and units={self.units}."
            )
        if not self.curriculum:
            raise InputError(f"curriculum needs at least one stage; received {self.curriculum!r}.")
        if set(self.fusions) - set(FUSION_NAMES):
            raise InputError(f"fusions must be among {', '.join(FUSION_NAMES)}; received {self.fusions!r}.")
        if not (0 <= self.hard_share <= 1 and 0 <= self.dropout < 1):
            raise InputError(
                f"hard_share must be from 0 to 1, and dropout at least 0 and below 1; received "
                f"hard_share={self.hard_share} and dropout={self.dropout}."
            )


class TrainedMember(NamedTuple):
    """One network's final weights, and its weights from before it saw a judged row."""

    final_weights: NetworkWeights
    pretrained_weights: NetworkWeights


class MatchTrainer:
    """Trains each member of the ensemble in the same `network`, so that the training step is compiled once."""

    def __init__(self, network: MatchNetwork, data: TrainingData, settings: Settings) -> None:
        self.network = network
        self.data = data
        self.settings = settings
        self._rng = np.random.default_rng(settings.seed)
        rows_per_epoch = (1 + _NEGATIVES_PER_PAIR) * len(data.clicked.items)
        self._epochs_per_stage = settings.epochs or int(np.clip(200_000 // rows_per_epoch, 1, 30))
        self._optimizer = tf.keras.optimizers.AdamW(weight_decay=settings.weight_decay)
        self._optimizer.build(network.trainable_weights)
        self._compiled_train_step = tf.function(self._train_step, jit_compile=True, autograph=False)
        self._traced_network = tf.function(network.call, reduce_retracing=True, autograph=False)

    def train_member(self, member_index: int, progress: ProgressCallback) -> TrainedMember:
        """Pre-trains, fine-tunes and distils one member, and reports its held-out NDCG after each stage."""
        is_held_out = self.data.compute_held_out_mask(member_index)
        tuning_rows = self.data.judged.select_rows(~is_held_out)
        held_out_rows = self.data.judged.select_rows(is_held_out)
        self.run_pretraining()
        pretrained_weights = self.network.get_weights()
        ndcg_by_stage = {"pre-trained": self.compute_mean_ndcg(held_out_rows)}
        ndcg_by_stage["fine-tuned"] = self.run_fine_tuning(tuning_rows, held_out_rows)
        if self.settings.hard_share < 1:
            self.run_distillation(tuning_rows)
            ndcg_by_stage["distilled"] = self.run_fine_tuning(tuning_rows, held_out_rows)
        summary = ", ".join(f"{score:.3f} {stage}" for stage, score in ndcg_by_stage.items())
        progress(f"Network {member_index + 1} of {self.settings.members}: held-out NDCG {summary}")
        return TrainedMember(self.network.get_weights(), pretrained_weights)

    def run_pretraining(self) -> None:
        """Draws new weights, and trains on the clicked pairs through each stage of the curriculum."""
        self._reset_weights()
        samplers: tuple[str, ...] = ()
        samplers_by_epoch = []
        for added_samplers in self.settings.curriculum:
            samplers += tuple(added_samplers)
            samplers_by_epoch += [samplers] * self._epochs_per_stage
        self._train_epochs(map(self._sample_epoch_pairs, samplers_by_epoch), len(samplers_by_epoch))

    def run_fine_tuning(self, tuning_rows: QueryItemPairs, held_out_rows: QueryItemPairs) -> float:
        """Trains on `tuning_rows`, keeps the epoch with the best NDCG on `held_out_rows`, and returns that NDCG."""
        best_ndcg = self.compute_mean_ndcg(held_out_rows)
        best_weights = self.network.get_weights()
        for _ in range(self.settings.fine_tune_epochs):
            self._train_epochs([tuning_rows], 1, learning_rate_factor=0.3)
            epoch_ndcg = self.compute_mean_ndcg(held_out_rows)
            if epoch_ndcg > best_ndcg:
                best_ndcg = epoch_ndcg
                best_weights = self.network.get_weights()
        self.network.set_weights(best_weights)
        return best_ndcg

    def run_distillation(self, tuning_rows: QueryItemPairs) -> None:
        """Trains on `tuning_rows`, and on the clicked pairs with labels that are partly the network's predictions."""
        samplers = tuple(itertools.chain.from_iterable(self.settings.curriculum))
        # Every epoch is labelled before training changes the network.
        epochs = [self._mix_soft_targets(self._sample_epoch_pairs(samplers)) for _ in range(self._epochs_per_stage)]
        combined_epochs = (rows.append_rows(tuning_rows) for rows in epochs)
        self._train_epochs(combined_epochs, len(epochs), learning_rate_factor=0.5)

    def compute_logits(self, rows: QueryItemPairs) -> np.ndarray:
        """Returns the network's logits for any number of `rows`."""
        logits = [
            self._traced_network((trim_padding(chunk.tokens), self.data.vectors[chunk.items]))
            for chunk in rows.split_into_chunks()
        ]
        return np.concatenate(logits)

    def compute_mean_ndcg(self, rows: QueryItemPairs, scores: np.ndarray | None = None) -> float:
        """Returns the mean NDCG of `scores`, or of the network's logits.

        It covers each query's whole list, which varies less than the first few ranks do.
        """
        if scores is None:
            scores = self.compute_logits(rows)
        ndcg_by_query = ndcg(rows.targets, scores, rows.compute_query_ids(), k=len(scores))
        return float(ndcg_by_query.mean()) if len(ndcg_by_query) else 0.0

    def _reset_weights(self) -> None:
        for weight in self.network.trainable_weights:
            if weight is self.network.embeddings:
                std = 0.1
            elif len(weight.shape) > 1:
                std = weight.shape[0] ** -0.5
            else:
                std = 0.0
            weight.assign(np.asarray(self._rng.normal(0, std, weight.shape), np.float32))

    def _mix_soft_targets(self, rows: QueryItemPairs) -> QueryItemPairs:
        """Mixes the network's predictions into the targets. Logloss is linear in its label, so the losses mix too."""
        hard_share = self.settings.hard_share
        targets = hard_share * rows.targets + (1 - hard_share) * expit(self.compute_logits(rows))
        return rows._replace(targets=np.asarray(targets, np.float32))

    def _sample_epoch_pairs(self, samplers: Sequence[str]) -> QueryItemPairs:
        """Returns one epoch's rows: each clicked pair, and `_NEGATIVES_PER_PAIR` negatives for it."""
        clicked = self.data.clicked
        pair_count = len(clicked.items)
        sampler_indices = self._rng.integers(len(samplers), size=_NEGATIVES_PER_PAIR)
        negatives = [self.data.negatives.draw(samplers[index], self._rng) for index in sampler_indices]
        # For each row, the clicked pair that supplies its item.
        item_pairs = np.concatenate([np.arange(pair_count), *negatives])
        tokens = np.tile(clicked.tokens, (1 + _NEGATIVES_PER_PAIR, 1, 1))
        is_match = np.arange(len(item_pairs)) < pair_count
        if self.settings.shorten:
            is_word_kept = (self._rng.random(tokens.shape[:2]) < _WORD_KEEP_PROBABILITY) & tokens.any(axis=2)
            is_shortened = is_word_kept.any(axis=1) & (self._rng.random(len(tokens)) < _QUERY_SHORTENING_PROBABILITY)
            tokens = tokens * (is_word_kept | ~is_shortened[:, None])[..., None]
            stems = tokens[..., 1]
            item_stems = clicked.tokens[item_pairs][..., 1]
            item_has_stem = (stems[:, :, None] == item_stems[:, None, :]).any(axis=2) | (stems == 0)
            is_match |= is_shortened & item_has_stem.all(axis=1)
        return QueryItemPairs(tokens, clicked.items[item_pairs], is_match.astype(np.float32))

    def _train_epochs(
        self, epochs: Iterable[QueryItemPairs], epoch_count: int, learning_rate_factor: float = 1.0
    ) -> None:
        """Trains on each of `epochs`. The learning rate decays linearly over the second half."""
        keep_probability = 1 - self.settings.dropout
        for epoch, rows in enumerate(epochs):
            decay = min(1, 2 * (1 - epoch / epoch_count))
            self._optimizer.learning_rate = learning_rate_factor * self.settings.learning_rate * decay
            is_kept = self._rng.random((_BATCH_SIZE, *self.data.vectors.shape[1:])) < keep_probability
            dropout_mask = tf.constant(is_kept / keep_probability, tf.float32)
            for batch in self._iterate_batches(rows):
                self._compiled_train_step(batch.tokens, self.data.vectors[batch.items], dropout_mask, batch.targets)

    def _iterate_batches(self, rows: QueryItemPairs) -> Iterator[QueryItemPairs]:
        """Yields shuffled batches of `_BATCH_SIZE` rows. The last is filled with rows from the first."""
        batch_count = math.ceil(len(rows.items) / _BATCH_SIZE)
        batch_indices = np.resize(self._rng.permutation(len(rows.items)), (batch_count, _BATCH_SIZE))
        return map(rows.select_rows, batch_indices)

    def _train_step(self, tokens: tf.Tensor, regions: tf.Tensor, dropout_mask: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            logits = self.network((tokens, regions * dropout_mask))
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits))
        weights = self.network.trainable_weights
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, weights))
        self._optimizer.apply_gradients(zip(gradients, weights, strict=True))
