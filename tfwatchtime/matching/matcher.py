"""`Matcher`: fits a model of the match probability on clicked pairs and judged lists, and scores or exports it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfwatchtime._utils import ids
from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.extras import import_lightgbm
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime.data.io.relation import Spelling
from tfwatchtime.data.io.source import DataInput
from tfwatchtime.matching import blending
from tfwatchtime.matching.model import MatchModel, MatchNetwork
from tfwatchtime.matching.regions import Regions, RegionSource
from tfwatchtime.matching.training import MatchTrainer, NetworkWeights, Settings
from tfwatchtime.matching.training_data import TrainingData
from tfwatchtime.matching.word_model import WordModel, select_frequent_stems
from tfwatchtime.registry.custom_models import export

_SCORING_BATCH_SIZE = 2048


class Matcher:
    """Scores how well an item matches a short text query.

    An item is a set of vectors, called regions: for example, one for each frame. `Settings` describes the keywords.

    Attributes:
        model: the Keras model; None until `fit`.

    Raises:
        InputError: if a setting is out of range.
    """

    def __init__(
        self,
        *,
        members: int = Settings.members,
        units: int = Settings.units,
        attention: bool = Settings.attention,
        fusions: Sequence[str] = Settings.fusions,
        curriculum: Sequence[Sequence[str]] = Settings.curriculum,
        epochs: int | None = Settings.epochs,
        shorten: bool = Settings.shorten,
        fine_tune_epochs: int = Settings.fine_tune_epochs,
        hard_share: float = Settings.hard_share,
        word_model: bool = Settings.word_model,
        trees: bool = Settings.trees,
        learning_rate: float = Settings.learning_rate,
        weight_decay: float = Settings.weight_decay,
        dropout: float = Settings.dropout,
        seed: int = Settings.seed,
    ) -> None:
        self.settings = Settings(
            members=members, units=units, attention=attention, fusions=fusions, curriculum=curriculum, epochs=epochs,
            shorten=shorten, fine_tune_epochs=fine_tune_epochs, hard_share=hard_share, word_model=word_model,
            trees=trees, learning_rate=learning_rate, weight_decay=weight_decay, dropout=dropout, seed=seed,
        )  # fmt: skip
        self.model: MatchModel | None = None
        if self.settings.trees:
            import_lightgbm()

    def fit(
        self,
        pairs: DataInput,
        regions: RegionSource,
        judged: DataInput,
        *,
        spelling: Spelling | None = None,
        progress: ProgressCallback = log_progress,
    ) -> Matcher:
        """Pre-trains on clicked pairs, fine-tunes on rows with relevance labels, distils, and ensembles.

        Each table is a DataFrame, a dict of arrays or a file.

        Args:
            pairs: clicked `query` and `item_id`, and optionally the item's `tag`.
            regions: a dict of each item's `[regions, width]` vectors, or an `.npz` file with the arrays `item_ids` and
                `regions`, shaped `[items]` and `[items, regions, width]`. A vector of zeros is padding.
            judged: `query`, `item_id`, and `relevant` as 0 or 1.
            spelling: the files' format options, as in `read_log`.
            progress: a function that is called with each progress line, such as `print`.

        Returns:
            This Matcher, trained.

        Raises:
            InputError: if a table cannot be read, an item has no usable vectors, or the judged rows have too few items
                or lack one of the labels 0 and 1.
        """
        settings = self.settings
        data = TrainingData.from_tables(pairs, Regions.from_source(regions), judged, spelling, settings.seed)
        vocabulary_size = data.reader.known.shape[0]
        region_width = data.vectors.shape[2]
        network_config: dict[str, Any] = {
            "vocabulary": vocabulary_size,
            "width": region_width,
            "units": settings.units,
            "attention": settings.attention,
            "fusions": settings.fusions,
        }
        trainer = MatchTrainer(MatchNetwork(**network_config), data, settings)
        members = [trainer.train_member(index, progress) for index in range(settings.members)]
        final_weights = [member.final_weights for member in members]
        pretrained_weights = [member.pretrained_weights for member in members]

        stems = select_frequent_stems(data.clicked.tokens) if settings.word_model else np.zeros(0, np.int64)
        word_model = WordModel(vocabulary_size, region_width, len(stems))
        word_model.fit(stems, data.clicked.tokens, data.clicked.items, data.vectors)
        held_out = blending.compute_held_out_predictions(trainer, final_weights, word_model)
        blend = blending.fit_blend_weights(trainer, held_out)
        progress(f"Ensemble weights: {blend[0]:.2f} for the networks, {blend[1]:.2f} for the word model")

        def build_model(member_weights: Sequence[NetworkWeights], trees: dict[str, Any] | None = None) -> MatchModel:
            model = MatchModel(network_config, settings.members, len(stems), blend.tolist(), trees)
            model.reader.set_weights(data.reader.get_weights())
            model.words.set_weights(word_model.get_weights())
            for network, weights in zip(model.networks, member_weights, strict=True):
                network.set_weights(weights)
            return model

        self.model = build_model(final_weights)
        if settings.trees:
            trees = blending.fit_tree_blend(trainer, build_model(pretrained_weights).networks, held_out, blend)
            progress(f"The trees get a share of {trees['share']}")
            self.model = build_model(final_weights + pretrained_weights, trees)
        return self

    def score(self, queries: ArrayLike, items: ArrayLike, regions: RegionSource) -> np.ndarray:
        """Scores pairs of a query and an item. No pair's score depends on another.

        Args:
            queries: `[N]` texts.
            items: `[N]` ids, which training need not have seen.
            regions: the items' vectors, as in `fit`.

        Returns:
            `[N]` probabilities of a match.

        Raises:
            InputError: if the Matcher is not trained, the lengths differ, or an item's vectors are missing, not finite
                or of another width than in training.
        """
        regions = Regions.from_source(regions)
        texts = np.asarray(queries, object)
        item_ids = ids.to_id_array(items)
        row_indices = regions.find_item_rows(item_ids)
        model = self._require_fitted_model()
        width = model.reader.mean.shape[0]
        if texts.shape != item_ids.shape:
            raise InputError(f"queries and items must have one shape; received {texts.shape} and {item_ids.shape}.")
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"queries must be text; received {text!r} at index {index}.")
        if regions.vectors.shape[2] != width:
            raise InputError(
                f"Item {item_ids[0]} has vectors {regions.vectors.shape[2]} wide, but the model takes {width}."
            )
        scores = np.zeros(len(row_indices), np.float32)
        for start in range(0, len(row_indices), _SCORING_BATCH_SIZE):
            batch = slice(start, start + _SCORING_BATCH_SIZE)
            inputs = {"query": tf.constant(texts[batch]), "regions": tf.constant(regions.vectors[row_indices[batch]])}
            scores[batch] = model(inputs)["score"].numpy()
        return scores

    def export(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Writes the next version of a SavedModel under `path`, as `wt.export` does. `force` is as in `wt.export`.

        The export takes `query` as `[B]` text and `regions` as `[B, N, width]`, and gives `score` as `[B]`.

        Returns:
            The new version's directory.

        Raises:
            InputError: if the Matcher is not trained.
            ExportError: if the export does not give the same predictions as the model.
            GateError: if the directory's newest version takes regions of another width.
        """
        model = self._require_fitted_model()
        width = model.reader.mean.shape[0]
        example = {"query": ["", "a few words"], "regions": np.random.default_rng(0).normal(size=(2, 3, width))}
        return export(model, path, example=example, shapes={"regions": (None, None, width)}, force=force)

    def _require_fitted_model(self) -> MatchModel:
        if self.model is None:
            raise InputError("This Matcher has not been trained: call fit first.")
        return self.model
