"""`Recommender`: fits a candidate model on clicks, recommends with it, and saves or exports it."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import sparray

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import to_id_strings
from tfwatchtime._utils.progress import ProgressCallback, log_progress
from tfwatchtime.candidates import training
from tfwatchtime.candidates.archive import load_candidate_model, save_candidate_model
from tfwatchtime.candidates.clicks import Clicks, ClickSchema, compute_click_gaps
from tfwatchtime.candidates.content import join_item_content
from tfwatchtime.candidates.crosses import build_feature_names
from tfwatchtime.candidates.feed.manifest import DEFAULT_CANDIDATE_COUNT, FeedOptions
from tfwatchtime.candidates.feed.publishing import publish_feed
from tfwatchtime.candidates.item_graph import ItemGraph
from tfwatchtime.candidates.neighbours import Neighbours
from tfwatchtime.candidates.network import FeatureCross
from tfwatchtime.candidates.pool import FEATURE_NAMES
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.candidates.scorers import Scorer, TreeScorer
from tfwatchtime.candidates.settings import Settings
from tfwatchtime.models.ranker import Ranker
from tfwatchtime.registry.retention import KeepVersions


@dataclasses.dataclass(frozen=True)
class Recommender:
    """A fitted candidate model, which proposes items from a user's past clicks. Make it with `fit` or `load`.

    Attributes:
        settings: see `Settings`.
        graph: the item graph of all the clicks.
        scorer: the item-to-item model; None if there were too few next clicks to learn from.
        crosses: the feature crosses that the scorer uses.
        rare_clicks: an item with at most this many clicks is rare.
        usual_gap: the median time between a user's clicks.
        has_weights, has_times: whether the clicks had weights and times. If so, an export takes them as inputs too.
        column_names: as in `Clicks`, so that `evaluate_feed` can send the same columns.
    """

    settings: Settings
    graph: ItemGraph
    scorer: Scorer | None
    crosses: list[FeatureCross]
    rare_clicks: float
    usual_gap: float = 0.0
    has_weights: bool = False
    has_times: bool = False
    column_names: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        clicks: Clicks,
        items: ArrayLike | None = None,
        vectors: ArrayLike | sparray | None = None,
        *,
        progress: ProgressCallback = log_progress,
        gamma: float = Settings.gamma,
        time_scale: float | None = Settings.time_scale,
        window: int = Settings.window,
        hop: int = Settings.hop,
        paths: str = Settings.paths,
        cuts: Mapping[str, int] | None = None,
        history: int = Settings.history,
        pool: int = Settings.pool,
        model: str = Settings.model,
        cross_rounds: int = Settings.cross_rounds,
        beta: float = Settings.beta,
        rarity: float = Settings.rarity,
        boost: float = Settings.boost,
        seed: int = Settings.seed,
    ) -> Self:
        """Trains a model to predict each user's last click from the earlier ones, then builds the graph of all clicks.

        `Settings` describes the keywords from `gamma` on.

        Args:
            clicks: the log.
            items: `[N]` ids that have content. They need no clicks.
            vectors: dense or sparse `[N, width]` content vectors, for example from `text_vectors`.
            progress: a function that is called with each progress line, such as `print`.

        Returns:
            The fitted model.

        Raises:
            InputError: if a setting is out of range, `vectors` is not one finite row for each of `items`, or none of
                `items` was clicked.
        """
        settings = Settings(
            gamma=gamma, time_scale=time_scale, window=window, hop=hop, paths=paths, cuts=cuts or {}, history=history,
            pool=pool, model=model, cross_rounds=cross_rounds, beta=beta, rarity=rarity, boost=boost, seed=seed,
        )  # fmt: skip
        content_edges = None
        if items is not None or vectors is not None:
            progress("Finding similar items")
            clicks, content_edges = join_item_content(clicks, items, vectors, settings)
        earlier_clicks, last_clicks = clicks.hold_out_last()
        progress("Building the graph of earlier clicks")
        training_graph = ItemGraph.build(earlier_clicks, content_edges, settings)
        progress("Training on each user's last click")
        crosses, scorer = training.train_scorer(training_graph, earlier_clicks, last_clicks, settings)
        if scorer is None:
            progress("There are too few next clicks to train a model, so the graph's own scores are used")
        median_click_count = training.compute_median_click_count(training_graph, last_clicks)
        del training_graph  # Two graphs at once would double the memory.

        progress("Building the graph of all clicks")
        click_gaps = compute_click_gaps(clicks)
        return cls(
            settings=settings,
            graph=ItemGraph.build(clicks, content_edges, settings),
            scorer=scorer,
            crosses=crosses,
            rare_clicks=median_click_count * len(clicks) / len(earlier_clicks),
            usual_gap=float(np.median(click_gaps)) if len(click_gaps) else 0.0,
            has_weights=bool(np.ptp(clicks.weight)),
            has_times=bool(np.ptp(clicks.time)),
            column_names=clicks.column_names,
        )

    @property
    def features(self) -> list[str]:
        """The names of the model's features, crosses included."""
        return build_feature_names(FEATURE_NAMES, self.crosses)

    def recommend(
        self, clicks: Clicks, top: int = 50, *, boost: float | None = None, users: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Finds each user's best items among those that they have not clicked.

        Popular items, with a score of 0, fill the lists of users who have little or no history.

        Args:
            clicks: the users' histories.
            top: the length of each list.
            boost: multiplies the scores of rare items. By default, `settings.boost`.
            users: the ids to recommend to. By default, every user of `clicks`.

        Returns:
            Up to `top` rows for each user, with the columns `user`, `item`, `rank` (from 1) and `score`.

        Raises:
            InputError: if `top` or `boost` is not positive.
        """
        if boost is None:
            boost = self.settings.boost
        if top < 1 or not 0 < boost < np.inf:
            raise InputError(f"top and boost must be positive; received top={top} and boost={boost}.")
        return self._retriever.recommend_items(clicks, top, boost, users)

    def as_layer(self, top: int = 50) -> Neighbours:
        """Makes a Keras layer that does what `recommend` does.

        A LightGBM model cannot run in a layer, so with one the layer uses the graph's own scores.

        Returns:
            A `Neighbours` layer that gives `top` candidates.
        """
        return self._retriever.build_layer(top)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.npz` file, without pickle."""
        save_candidate_model(path, self._retriever, self._click_schema)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads the file that `save` wrote.

        Returns:
            The fitted model.

        Raises:
            InputError: if the archive holds something else, or is from a later tfwatchtime.
        """
        retriever, click_schema = load_candidate_model(path)
        return cls(
            settings=retriever.settings,
            graph=retriever.graph,
            scorer=retriever.scorer,
            crosses=list(retriever.crosses),
            rare_clicks=retriever.max_rare_click_count,
            usual_gap=retriever.median_click_gap,
            has_weights=click_schema.has_weights,
            has_times=click_schema.has_times,
            column_names=click_schema.column_names,
        )

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        top: int = DEFAULT_CANDIDATE_COUNT,
        ranker: Ranker | None = None,
        shown: int | None = None,
        max_per: Mapping[str, int] | None = None,
        new_share: float = 0.0,
        length_weight: float | None = None,
        exclude: Iterable[object] = (),
        takes_exclude: bool = False,
        keep_versions: KeepVersions = None,
        force: bool = False,
    ) -> Path:
        """Writes the next version of a SavedModel that turns a user's history into a list.

        A request has `[B, L]` `history` ids and their `[B]` `history_lengths`. If the clicks had weights or times, it
        also has `[B, L]` `history_weights` or `history_times`. The response has `[B, shown]` `items`, their `scores`
        from the candidate model, and the `[B]` `lengths` of the lists.

        Args:
            path: the model's directory, as in TF Serving's `base_path`.
            top: how many candidates to find.
            ranker: a trained `Ranker` to order the candidates. The response then also has the Ranker's outputs and
                `feed_score`. A request must also have those of the Ranker's inputs that do not describe the item, such
                as the user's id.
            shown: the length of each list. By default, `top`.
            max_per, new_share, length_weight, exclude: as in `models.predict_file`. The first three need a `ranker`.
            takes_exclude: adds the inputs `exclude` and `exclude_lengths`, for videos to exclude from one request.
            keep_versions, force: as in `wt.export`.

        Returns:
            The new version's directory.

        Raises:
            InputError: if the model is LightGBM, the Ranker does not know these items, or an option is out of range.
            GateError: if its inputs or outputs differ from those of the directory's newest version.
        """
        if isinstance(self.scorer, TreeScorer):
            raise InputError("A LightGBM model cannot be exported. Use the default network.")
        options = FeedOptions.from_keywords(
            top=top,
            shown=shown,
            max_per=max_per or {},
            new_share=new_share,
            length_weight=length_weight,
            exclude=to_id_strings(exclude),
            takes_exclude=takes_exclude,
        )
        return publish_feed(
            path, self._retriever, self._click_schema, ranker, options, keep_versions=keep_versions, force=force
        )

    @property
    def _retriever(self) -> Retriever:
        return Retriever(self.settings, self.graph, self.scorer, self.crosses, self.rare_clicks, self.usual_gap)

    @property
    def _click_schema(self) -> ClickSchema:
        return ClickSchema(self.has_weights, self.has_times, self.column_names)
