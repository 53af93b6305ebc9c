"""One version of a model: its paths and its manifests. Reading a manifest does not import TensorFlow."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tfwatchtime._utils.errors import CorruptVersionError, InputError
from tfwatchtime._utils.files import replace_file_atomically
from tfwatchtime._utils.version_directories import (
    CHECKPOINT_PREFIX,
    EXTRAS_DIRECTORY,
    GRAPH_FILE,
    SIGNATURES_FILE,
    resolve_latest_version,
    wrap_read_errors,
)
from tfwatchtime.storage.migrations.manifests import migrate_ranker_manifest
from tfwatchtime.storage.provenance import ExportProvenance
from tfwatchtime.storage.ranker_manifest import RANKER_FORMAT_VERSION, DefaultFeatureValues, RankerManifest
from tfwatchtime.storage.signatures import SignatureManifest
from tfwatchtime.storage.version_manifest import VersionManifest

_VERSION_MANIFEST_FILE = "release.json"
_RANKER_MANIFEST_FILE = "ranker.json"
_PROVENANCE_FILE = "origin.json"
_DEFAULT_VALUES_FILE = "catalogue.json"


@dataclasses.dataclass(frozen=True)
class VersionDirectory:
    """The directory of a published, rejected or staged version.

    Each `read_*` method raises `CorruptVersionError` if its file exists and cannot be parsed.
    """

    path: Path

    @classmethod
    def resolve_latest(cls, path: str | os.PathLike[str]) -> VersionDirectory:
        """Returns the latest version in a model directory, or `path` itself if it is a version."""
        return cls(resolve_latest_version(path))

    @property
    def number(self) -> int:
        """The number of a published version."""
        return int(self.path.name)

    @property
    def graph_path(self) -> Path:
        """The SavedModel's graph."""
        return self.path / GRAPH_FILE

    @property
    def checkpoint_prefix(self) -> Path:
        """The prefix of the SavedModel's checkpoint files."""
        return self.path / CHECKPOINT_PREFIX

    @property
    def extras_directory(self) -> Path:
        """The directory of the files that are not part of the SavedModel."""
        return self.path / EXTRAS_DIRECTORY

    @property
    def training_state_path(self) -> Path:
        """A Ranker's arrays that no request reads."""
        return self.extras_directory / "unserved.npz"

    @property
    def prediction_sample_path(self) -> Path:
        """A Ranker's `PredictionSample`."""
        return self.extras_directory / "scorecard.npz"

    @property
    def unplayed_items_path(self) -> Path:
        """A Ranker's ids of the items that are in a side table and have no play."""
        return self.extras_directory / "catalogue_unplayed.parquet"

    def get_entity_values_path(self, entity: str) -> Path:
        """Returns the path of a Ranker's latest feature values for each "user" or "item"."""
        return self.extras_directory / f"catalogue_{entity}.parquet"

    def get_entity_times_path(self, entity: str) -> Path:
        """Returns the path of the event times of those feature values."""
        return self.extras_directory / f"catalogue_{entity}_times.parquet"

    def read_manifest(self) -> VersionManifest | None:
        """Returns the version manifest, or None if an earlier release or another tool wrote the version."""
        return self.read_json_file(_VERSION_MANIFEST_FILE, VersionManifest)

    def write_manifest(self, manifest: VersionManifest) -> None:
        """Writes `manifest` with the current file sizes. The write is atomic, as the version may be published."""
        served_files = [self.graph_path, *self.checkpoint_prefix.parent.glob("*")]
        file_sizes = {file.relative_to(self.path).as_posix(): file.stat().st_size for file in served_files}
        content = _serialize_json(manifest.model_copy(update={"file_sizes": file_sizes}))
        with replace_file_atomically(self.extras_directory / _VERSION_MANIFEST_FILE) as temporary_path:
            temporary_path.write_text(content)

    def read_ranker_manifest(self) -> RankerManifest | None:
        """Returns the Ranker manifest, migrated to the current schema, or None if the version is not a Ranker.

        Raises:
            InputError: if the version has a later format than this release reads.
        """
        file = self.extras_directory / _RANKER_MANIFEST_FILE
        if not file.exists():
            return None
        with wrap_read_errors(self.path):
            content = json.loads(file.read_text())
            if content["format"] > RANKER_FORMAT_VERSION:
                raise InputError(f"{self.path} was written by a newer tfwatchtime. Upgrade tfwatchtime to read it.")
            return RankerManifest.from_stored(migrate_ranker_manifest(content))

    def write_ranker_manifest(self, manifest: RankerManifest) -> None:
        """Writes the Ranker manifest of a staged version."""
        self.write_json_file(_RANKER_MANIFEST_FILE, manifest)

    def read_provenance(self) -> ExportProvenance | None:
        """Returns the provenance, or None for a Ranker and for a version of an earlier release or another tool."""
        return self.read_json_file(_PROVENANCE_FILE, ExportProvenance)

    def write_provenance(self, provenance: ExportProvenance) -> None:
        """Writes the provenance of a staged version that is not a Ranker."""
        self.write_json_file(_PROVENANCE_FILE, provenance)

    def read_default_values(self) -> DefaultFeatureValues | None:
        """Returns a Ranker's default feature values, or None if the version stores no entity features."""
        return self.read_json_file(_DEFAULT_VALUES_FILE, DefaultFeatureValues)

    def write_default_values(self, default_values: DefaultFeatureValues) -> None:
        """Writes the default feature values of a staged Ranker."""
        self.write_json_file(_DEFAULT_VALUES_FILE, default_values)

    def read_signatures(self) -> SignatureManifest:
        """Returns the signatures. For a version of an earlier release or another tool, this loads the SavedModel."""
        signatures = self.read_json_file(SIGNATURES_FILE, SignatureManifest)
        if signatures is not None:
            return signatures
        from tfwatchtime.serving import Exported  # Deferred, because it imports TensorFlow.

        return SignatureManifest.model_validate(Exported(self.path).describe())

    def read_json_file[Schema: BaseModel](self, file_name: str, schema: type[Schema]) -> Schema | None:
        """Parses a file in `extras_directory` as `schema`. Returns None if the file does not exist."""
        file = self.extras_directory / file_name
        with wrap_read_errors(self.path):
            if not file.exists():
                return None
            return schema.model_validate(json.loads(file.read_text()))

    def write_json_file(self, file_name: str, content: BaseModel) -> None:
        """Writes a file in the `extras_directory` of a staged version."""
        (self.extras_directory / file_name).write_text(_serialize_json(content))

    def verify_integrity(self) -> VersionManifest:
        """Returns the version manifest, or the default manifest if the version has none.

        Raises:
            CorruptVersionError: if a served file is missing, or its size has changed since it was published.
        """
        manifest = self.read_manifest() or VersionManifest()
        with wrap_read_errors(self.path):
            self.graph_path.stat()
            for file_name, expected_size in manifest.file_sizes.items():
                actual_size = (self.path / file_name).stat().st_size
                if actual_size != expected_size:
                    raise OSError(f"{file_name} has {actual_size:,} bytes, but was published with {expected_size:,}")
        return manifest

    def is_intact(self) -> bool:
        """Returns whether `verify_integrity` passes."""
        try:
            self.verify_integrity()
        except CorruptVersionError:
            return False
        return True


def _serialize_json(content: BaseModel) -> str:
    """Uses `json`, because pydantic would write NaN as null, and a config may hold NumPy values."""
    return json.dumps(content.model_dump(), default=lambda values: np.asarray(values).tolist())
