"""Tests `ModelRegistry.publish_version`, with placeholder files instead of a SavedModel."""

import pytest

from tests.support import list_file_names
from tfwatchtime import InputError
from tfwatchtime.registry.model_registry import ModelRegistry
from tfwatchtime.validation.result import (
    CheckName,
    CheckResult,
    CheckStatus,
    ConflictError,
    GateError,
    ValidationResult,
)

FAILURE = CheckResult(check=CheckName.SIGNATURE, status=CheckStatus.FAILED, message="Failed.")


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(tmp_path)


def write_placeholder(staged):
    staged.graph_path.write_text("graph")
    staged.extras_directory.mkdir()


def write_report(staged, report):
    staged.write_json_file("report.json", report)


def publish_placeholder(registry, results=(), **options):
    return registry.publish_version(write_placeholder, lambda *_: ValidationResult(results), **options)


def test_result_lists_the_versions_that_retention_removed(registry, tmp_path):
    publish_placeholder(registry, keep_versions=1)
    result = publish_placeholder(registry)
    assert result.is_published
    assert result.path == tmp_path / "2"
    assert result.removed_versions == (tmp_path / "1",)


def test_forced_result_holds_the_overridden_failure(registry):
    assert publish_placeholder(registry, [FAILURE], force=True).checks == (FAILURE,)


def test_blocked_version_is_kept_with_its_report(registry):
    with pytest.raises(GateError) as raised:
        publish_placeholder(registry, [FAILURE], write_report=write_report)
    assert raised.value.checks == (FAILURE,)
    assert [version.path for version in registry.list_rejected_versions()] == [raised.value.kept]
    assert registry.list_versions() == []


def test_blocked_version_without_a_report_is_discarded(registry, tmp_path):
    with pytest.raises(GateError) as raised:
        publish_placeholder(registry, [FAILURE])
    assert raised.value.kept is None
    assert list_file_names(tmp_path) == []


def test_model_is_checked_again_against_a_concurrent_version(registry):
    latest_versions = []

    def check_during_concurrent_job(_, snapshot):
        latest_versions.append(snapshot.latest_version)
        if snapshot.latest_version is None:
            publish_placeholder(registry, keep_versions=5)
        return ValidationResult([])

    assert registry.publish_version(write_placeholder, check_during_concurrent_job).path.name == "2"
    assert latest_versions == [None, registry.list_versions()[0]]
    assert registry.read_latest_manifest().keep_versions == 5


def test_outdated_snapshot_raises_a_conflict_even_with_force(registry, tmp_path):
    snapshot = registry.read_snapshot()
    publish_placeholder(registry)
    with pytest.raises(ConflictError, match="Another job has published"):
        publish_placeholder(registry, expected_snapshot=snapshot, force=True)
    assert list_file_names(tmp_path) == ["1"]


def test_invalid_keep_versions_raises_before_the_model_is_written(registry):
    with pytest.raises(InputError, match="received 0"):
        registry.publish_version(lambda _: pytest.fail("The model was written."), None, keep_versions=0)
