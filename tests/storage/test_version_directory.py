"""Tests that the schemas of the stored JSON files match the files that releases have written."""

import dataclasses
import json
import shutil

import pytest

import tfwatchtime as wt
from tests.support import FIXTURES
from tfwatchtime._utils.errors import CorruptVersionError
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.storage.ranker_manifest import StoredSettings, StoredTrainingMetadata
from tfwatchtime.storage.version_directory import VersionDirectory

ALL_VERSIONS = [VersionDirectory(path.parent) for path in sorted(FIXTURES.glob("format*/**/assets.extra"))]
CURRENT_VERSIONS = [version for version in ALL_VERSIONS if (version.extras_directory / "release.json").exists()]
READERS = {
    "release.json": VersionDirectory.read_manifest,
    "ranker.json": VersionDirectory.read_ranker_manifest,
    "origin.json": VersionDirectory.read_provenance,
    "signatures.json": VersionDirectory.read_signatures,
    "catalogue.json": VersionDirectory.read_default_values,
}


@pytest.fixture
def version(tmp_path):
    return VersionDirectory(shutil.copytree(FIXTURES / "format3" / "keras3" / "ranker" / "1", tmp_path / "1"))


@pytest.mark.parametrize("file_name", READERS)
def test_reading_and_writing_reproduces_each_stored_file(file_name, tmp_path):
    output = VersionDirectory(tmp_path)
    output.extras_directory.mkdir()
    versions = [version for version in CURRENT_VERSIONS if (version.extras_directory / file_name).exists()]
    assert versions
    for version in versions:
        output.write_json_file(file_name, READERS[file_name](version))
        assert (output.extras_directory / file_name).read_text() == (version.extras_directory / file_name).read_text()


def test_manifests_of_every_format_are_migrated():
    manifests = filter(None, [version.read_ranker_manifest() for version in ALL_VERSIONS])
    assert {manifest.format_version for manifest in manifests} == {1, 2, 3}


def test_every_setting_has_a_stored_field():
    assert list(StoredSettings.model_fields) == [field.name for field in dataclasses.fields(wt.models.Settings)]


def test_every_metadata_field_has_a_stored_field():
    assert len(StoredTrainingMetadata.model_fields) == len(dataclasses.fields(TrainingMetadata))


def test_manifest_with_a_value_of_the_wrong_type_is_corrupt(version):
    (version.extras_directory / "release.json").write_text(json.dumps({"keep_versions": "several"}))
    with pytest.raises(CorruptVersionError, match="is corrupt"):
        version.read_manifest()
    assert not version.is_intact()


def test_manifest_of_a_later_format_asks_for_an_upgrade(version):
    (version.extras_directory / "ranker.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(wt.InputError, match="newer tfwatchtime"):
        version.read_ranker_manifest()
