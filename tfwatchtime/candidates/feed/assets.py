"""The files that a feed keeps in `assets.extra`, so that it can be republished and evaluated."""

import pandas as pd

from tfwatchtime._utils.version_directories import wrap_read_errors
from tfwatchtime.candidates.archive import load_candidate_model, save_candidate_model
from tfwatchtime.candidates.clicks import ClickSchema
from tfwatchtime.candidates.feed.manifest import FeedManifest
from tfwatchtime.candidates.retrieval import Retriever
from tfwatchtime.storage.version_directory import VersionDirectory

_CANDIDATES_FILE = "candidates.npz"
_MANIFEST_FILE = "feed.json"
_ITEMS_FILE = "feed_items.parquet"


def save_assets(
    version: VersionDirectory,
    manifest: FeedManifest,
    retriever: Retriever,
    click_schema: ClickSchema,
    item_table: pd.DataFrame,
) -> None:
    """Writes all of a feed's files. `item_table` is the result of `FeedFunction.build_item_table`."""
    save_candidate_model(version.extras_directory / _CANDIDATES_FILE, retriever, click_schema)
    version.write_json_file(_MANIFEST_FILE, manifest)
    item_table.to_parquet(version.extras_directory / _ITEMS_FILE)


def load_manifest(version: VersionDirectory) -> FeedManifest | None:
    """Returns a feed's manifest, or None for any other export and for a feed from before release 0.3.0."""
    return version.read_json_file(_MANIFEST_FILE, FeedManifest)


def load_candidates(version: VersionDirectory) -> tuple[Retriever, ClickSchema]:
    """Returns the parts of a feed's candidate model."""
    with wrap_read_errors(version.path):
        return load_candidate_model(version.extras_directory / _CANDIDATES_FILE)


def load_item_table(version: VersionDirectory) -> pd.DataFrame:
    """Returns the attributes of a feed's videos, indexed by id as a string."""
    with wrap_read_errors(version.path):
        return pd.read_parquet(version.extras_directory / _ITEMS_FILE)
