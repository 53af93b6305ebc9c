"""Publishing a feed as the next version of its model directory."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.ids import to_id_strings
from tfwatchtime._utils.version_directories import resolve_model_directory
from tfwatchtime.candidates.clicks import ClickSchema
from tfwatchtime.candidates.feed import assets
from tfwatchtime.candidates.feed.export import FeedFunction
from tfwatchtime.candidates.feed.manifest import FeedManifest, FeedOptions
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.models.ranker import Ranker
from tfwatchtime.registry.custom_models import export
from tfwatchtime.registry.retention import KeepVersions
from tfwatchtime.storage.version_directory import VersionDirectory


def republish(
    path: str | os.PathLike[str],
    *,
    ranker: Ranker | None = None,
    exclude: Iterable[object] | None = None,
    keep_versions: KeepVersions = None,
    force: bool = False,
) -> Path:
    """Publishes a feed again with its Ranker's newest version. The candidate model and the options do not change.

    Videos that have since been removed from the Ranker with `forget` are excluded.

    Args:
        path: the feed's directory.
        ranker: a `Ranker`. By default, the newest version in the directory that the feed's current Ranker came from.
        exclude: the videos to exclude from now on. They replace the earlier list.
        keep_versions, force: as in `wt.export`.

    Returns:
        The new version's directory.

    Raises:
        InputError: if the directory holds no feed, or its Ranker's directory is not known.
        GateError: if the Ranker's inputs have changed.
    """
    version = VersionDirectory.resolve_latest(path)
    manifest = assets.load_manifest(version)
    if manifest is None:
        raise InputError(
            f"{version.path} is not a feed, or was exported before tfwatchtime 0.3.0. Export a feed with "
            "candidates --export."
        )
    options = manifest.options
    if exclude is not None:
        options = options.model_copy(update={"excluded_item_ids": to_id_strings(exclude)})
    if manifest.ranker_layout:
        if ranker is None:
            ranker = _load_latest_ranker(manifest)
        deleted_ids = _find_deleted_item_ids(ranker, assets.load_item_table(version), options.deleted_item_ids)
        options = options.model_copy(update={"deleted_item_ids": deleted_ids})
    retriever, click_schema = assets.load_candidates(version)
    model_directory = resolve_model_directory(version.path)
    return publish_feed(
        model_directory, retriever, click_schema, ranker, options, keep_versions=keep_versions, force=force
    )


def publish_feed(
    model_directory: str | os.PathLike[str],
    retriever: Retriever,
    click_schema: ClickSchema,
    ranker: Ranker | None,
    options: FeedOptions,
    *,
    keep_versions: KeepVersions,
    force: bool,
) -> Path:
    """Exports a feed as the next version in `model_directory`, and returns that version's directory."""
    feed = FeedFunction(retriever, click_schema, ranker, options)
    example, shapes = feed.build_example_request()

    def write_assets(extras_directory: Path) -> None:
        staged_version = VersionDirectory(extras_directory.parent)
        manifest = _build_manifest(options, ranker)
        assets.save_assets(staged_version, manifest, retriever, click_schema, feed.build_item_table())

    return export(
        feed,
        model_directory,
        example=example,
        shapes=shapes,
        write_extras=write_assets,
        keep_versions=keep_versions,
        force=force,
    )


def _load_latest_ranker(manifest: FeedManifest) -> Ranker:
    if manifest.ranker_directory is None:
        raise InputError(
            "This feed's Ranker was never exported, so it cannot be loaded. Give one with ", Option("ranker"), "."
        )
    return Ranker.load(manifest.ranker_directory)


def _find_deleted_item_ids(ranker: Ranker, item_table: pd.DataFrame, previously_deleted: Sequence[str]) -> list[str]:
    """Returns the ids in `item_table` that once had a history in `ranker`, and now have none.

    Without this list, the feed would treat a deleted video as a new one.
    """
    had_history = ~item_table.is_new | item_table.index.isin(previously_deleted)
    played_ids = item_table.index[had_history].to_numpy(object)
    encoder = ranker.model.encoder
    return played_ids[~encoder.get_feature_store().has_history(str(encoder.schema.item), played_ids)].tolist()


def _build_manifest(options: FeedOptions, ranker: Ranker | None) -> FeedManifest:
    if ranker is None:
        return FeedManifest(options=options, ranker_directory=None, ranker_layout=None, latest_play_time=None)
    ranker_directory = None
    if ranker.version_directory:
        ranker_directory = str(resolve_model_directory(ranker.version_directory))
    feature_store = ranker.model.encoder.get_feature_store()
    latest_play_time = feature_store.latest_time
    return FeedManifest(
        options=options,
        ranker_directory=ranker_directory,
        ranker_layout=feature_store.spec.layout,
        latest_play_time=None if math.isnan(latest_play_time) else latest_play_time,
    )
