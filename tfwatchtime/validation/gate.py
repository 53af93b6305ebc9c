"""The gate for a Ranker: which checks it must pass before it is published, and against which baselines.

The candidate is compared with its parent, whichever directory it is published in. It is also compared with the serving
version, if that is not its parent. In that case either the two share a history, or the candidate is a retrain, which
may have come through a staging directory.
"""

from collections.abc import Mapping
from pathlib import Path

from tfwatchtime._utils import version_directories
from tfwatchtime._utils.errors import CorruptVersionError, InputError
from tfwatchtime.features.log_inspection import compute_max_gap_days
from tfwatchtime.ranking.prediction_sample import PredictionSample
from tfwatchtime.ranking.state import PendingChanges, RankerState
from tfwatchtime.storage import rankers
from tfwatchtime.storage.provenance import RankerProvenance
from tfwatchtime.storage.training_metadata import parse_provenance
from tfwatchtime.storage.version_directory import VersionDirectory
from tfwatchtime.validation.baseline import BaselineModel
from tfwatchtime.validation.checks import accuracy, lineage, ranker_comparison, retraining
from tfwatchtime.validation.checks.data_drift import DriftValidator, check_time_gap
from tfwatchtime.validation.checks.signature import check_signature_compatibility, get_input_units
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus, build_comparability_failure, has_failure


class Gate:
    """Runs the checks on one candidate, and collects their results. A failure skips the more expensive later checks.

    Attributes:
        results: the results so far.
        reference_statistics: the reference for later rows, once the candidate is published.
        latest_label_statistics: the baseline's label statistics on the latest new rows.
    """

    def __init__(self, candidate: RankerState, pending_changes: PendingChanges) -> None:
        self._candidate = candidate
        self._pending_changes = pending_changes
        self.results: list[CheckResult] = []
        self.reference_statistics = candidate.metadata.reference_statistics
        self.latest_label_statistics: dict[str, float] = {}

    def check_deletions(self, deletions: Mapping[str, str], model_directory: Path) -> None:
        """Checks that the candidate reverts none of the `deletions` in `model_directory`."""
        self.results += lineage.check_deletions_applied(self._candidate.metadata, deletions, model_directory)

    def check_against_parent(self) -> None:
        """Checks everything that has changed since the parent, if the candidate has one."""
        parent = self._pending_changes.parent
        if parent is None:
            return
        baseline = BaselineModel("its parent", parent.state, self._pending_changes.new_rows_logs)
        self.results += lineage.check_parent_not_rejected(parent)
        self.results += self._check_added_data(baseline)
        blend_changes = self._check_blend_change(baseline)
        self.results += blend_changes
        self.results += self._check_accuracy_against_parent(baseline, has_new_blend=bool(blend_changes))

    def check_against_serving_version(self, serving: VersionDirectory, staged: VersionDirectory) -> None:
        """Checks that the candidate, whose SavedModel is in `staged`, can replace `serving`."""
        try:
            manifest = serving.read_ranker_manifest()
            layout = self._candidate.model.encoder.get_feature_store().spec.layout
            self.results += check_signature_compatibility(
                serving.read_signatures().default_signature,
                staged.read_signatures().default_signature,
                serving_units=get_input_units(manifest.layout if manifest else layout),
                candidate_units=get_input_units(layout),
            )
            if manifest is None:
                reason = f"the serving version {serving.path} is not a Ranker. Use another directory for this model."
                self.results.append(build_comparability_failure(serving.path, reason))
            elif not self._is_parent(serving.path, manifest.metadata.provenance):
                self._check_against_non_parent(serving.path, rankers.read_ranker_state(serving.path))
        except CorruptVersionError as error:
            self.results.append(build_comparability_failure(serving.path, str(error)))

    def _is_parent(self, version_path: Path, provenance: RankerProvenance) -> bool:
        parent = self._pending_changes.parent
        if parent is None or parent.directory != version_directories.resolve_version_path(version_path):
            return False
        return parse_provenance(parent.state.metadata).to_stored() == provenance.to_stored()

    def _check_against_non_parent(self, serving_path: Path, serving: RankerState) -> None:
        candidate = self._candidate
        is_retrain = candidate.metadata.started_at != serving.metadata.started_at
        self.results += lineage.check_not_simulated(candidate, serving, serving_path)
        if is_retrain:
            self.results += lineage.check_retrain_coverage(candidate, serving, serving_path)
        else:
            self.results += lineage.check_history_complete(candidate, serving, serving_path)
        if has_failure(self.results):
            return
        try:
            logs = self._pending_changes.new_rows_logs
            baseline = BaselineModel.from_candidate_logs(str(serving_path), serving, logs)
        except InputError as error:
            reason = f"{serving_path} cannot read the new model's log. {error}"
            self.results.append(build_comparability_failure(serving_path, reason))
            return
        if self._pending_changes.parent is None:
            self.results += self._check_training_log(baseline)
        if is_retrain and not has_failure(self.results):
            self.results += retraining.check_retraining_data(candidate, serving, baseline.name)
        self.results += self._check_blend_change(baseline)
        self.results += self._check_accuracy_against_non_parent(baseline)

    def _check_added_data(self, parent: BaselineModel) -> list[CheckResult]:
        """Checks the rows and side tables that were added since the parent."""
        validator = DriftValidator(parent.state)
        results = []
        latest_time = parent.state.model.encoder.get_feature_store().latest_time
        for log in parent.unseen_logs:
            plays = log.select_splits(*log.parts_in_history)
            _, end_time = plays.time_range
            results += check_time_gap(self._candidate, compute_max_gap_days(plays, latest_time), end_time)
            results += validator.check_plays(log, plays)
            latest_time = max(latest_time, end_time)
        for log in self._pending_changes.logs_with_side_tables:
            results += validator.check_side_tables(log)
        self.latest_label_statistics = validator.latest_label_statistics
        if not self._pending_changes.is_trained:
            self.reference_statistics = validator.reference_statistics
        return results

    def _check_training_log(self, serving: BaselineModel) -> list[CheckResult]:
        """Checks the days of a retrain's log that are new to the serving model, with that model's predictions."""
        validator = DriftValidator(serving.state)
        unseen_days = retraining.find_unseen_days(self._candidate, serving.state)
        results = []
        for log in serving.unseen_logs:
            plays = log.select_splits(*log.parts_in_history).filter_by_days(unseen_days)
            if len(plays):
                results += validator.check_plays(log, plays)
        self.latest_label_statistics = validator.latest_label_statistics
        return results

    def _check_blend_change(self, baseline: BaselineModel) -> list[CheckResult]:
        return accuracy.check_blend_change(
            self._candidate.metadata.outputs.get("blend"), baseline.state.metadata.outputs.get("blend"), baseline.name
        )

    def _check_accuracy_against_parent(self, parent: BaselineModel, *, has_new_blend: bool) -> list[CheckResult]:
        candidate = self._candidate
        logs_with_side_tables = self._pending_changes.logs_with_side_tables
        if logs_with_side_tables and not parent.unseen_logs:
            # Without new rows, the side tables are evaluated on the already seen plays that they were passed with.
            log = logs_with_side_tables[-1]
            plays = log.select_splits(*log.parts_in_history)
            candidate_sample = PredictionSample.from_unseen_plays(candidate.model, plays)
            parent_sample = PredictionSample.from_unseen_plays(parent.state.model, plays)
        elif parent.unseen_logs or has_new_blend:
            candidate_sample = candidate.prediction_sample
            parent_sample = parent.build_prediction_sample(candidate_sample.play_hashes)
        else:
            message = (
                "Accuracy needed no check: the model has the same network and blend as its parent, and no new rows."
            )
            return [CheckResult(check=CheckName.ACCURACY, status=CheckStatus.SKIPPED, message=message)]
        results = ranker_comparison.check_shared_play_accuracy(candidate, parent, candidate_sample, parent_sample)
        return [_build_missing_sample_failure(parent)] if results is None else results

    def _check_accuracy_against_non_parent(self, baseline: BaselineModel) -> list[CheckResult]:
        candidate = self._candidate
        candidate_sample = candidate.prediction_sample
        baseline_sample = baseline.build_prediction_sample(candidate_sample.play_hashes)
        results = ranker_comparison.check_shared_play_accuracy(candidate, baseline, candidate_sample, baseline_sample)
        if results is None:
            results = ranker_comparison.check_separate_play_accuracy(candidate, baseline)
        return [_build_missing_sample_failure(baseline)] if results is None else results


def _build_missing_sample_failure(baseline: BaselineModel) -> CheckResult:
    return CheckResult(
        check=CheckName.COMPARABILITY,
        status=CheckStatus.FAILED,
        subject=baseline.name,
        message=f"Not compared with {baseline.name}: one of the two models has no stored sample of its past "
        "predictions. Update that model with some new rows to create one.",
    )
