"""Runs the gate without the cost of an export, and asserts on its results."""

import dataclasses

from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.validation.gate import Gate
from tfwatchtime.validation.result import ValidationResult, format_sentences


def run_gate(ranker, serving_path=None, **output_options):
    """Checks a Ranker against its parent and, if passed, a serving version, whose signature it is assumed to have."""
    metadata = dataclasses.replace(ranker.metadata, outputs=ranker.resolve_output_options(**output_options))
    gate = Gate(dataclasses.replace(ranker.get_state(), metadata=metadata), ranker.pending_changes)
    gate.check_against_parent()
    if serving_path:
        serving = VersionDirectory(serving_path)
        gate.check_against_serving_version(serving, staged=serving)
    return gate


def list_blocking_checks(ranker, serving_path=None, **output_options):
    return ValidationResult(run_gate(ranker, serving_path, **output_options).results).blocking_checks


def assert_has_result(results, check, subject, text):
    """Asserts that a result of `check` on `subject` (None for any) reports `text`, and returns that result."""
    matches = [result for result in results if result.check == check and subject in (None, result.subject)]
    assert matches, results
    assert text in format_sentences(matches)[0]
    return matches[0]
