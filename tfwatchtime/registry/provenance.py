"""Builds the provenance of a new version of a Ranker."""

import hashlib
import json

from tfwatchtime._keras.layer import read_weight
from tfwatchtime._utils.timestamps import get_utc_timestamp, truncate_to_seconds
from tfwatchtime._utils.version import VERSION
from tfwatchtime.data.log import Log
from tfwatchtime.ranking.state import PendingChanges, RankerState
from tfwatchtime.ranking.training_metadata import serialize_output_options
from tfwatchtime.storage.provenance import LogSource, RankerProvenance
from tfwatchtime.storage.training_metadata import parse_provenance

#: The source label of the rows that `train` simulates when it is passed no log.
SIMULATED_SOURCE_LABEL = "the simulator"


def build_ranker_provenance(state: RankerState, pending_changes: PendingChanges) -> RankerProvenance:
    """Returns the provenance of a Ranker that is about to be published, without the gate's report."""
    parent, changes = pending_changes.parent, pending_changes.changes
    return RankerProvenance(
        created_at=truncate_to_seconds(get_utc_timestamp()),
        library_version=VERSION,
        parent_directory=str(parent.directory) if parent else None,
        sources=[_build_log_source(change.new_rows_log) for change in changes if change.new_rows_log],
        deleted_id_counts=[change.deleted_id_counts for change in changes if change.deleted_id_counts],
        is_simulated=_is_simulated(pending_changes),
        fingerprint=_compute_state_fingerprint(state),
    )


def _compute_state_fingerprint(state: RankerState) -> str:
    """Returns a digest of the network, plays, side tables, deletions and outputs, which a rerun of a job reproduces."""
    model, metadata = state.model, state.metadata
    feature_store = model.encoder.get_feature_store()
    header = json.dumps([metadata.started_at, sorted(metadata.deletions), serialize_output_options(metadata.outputs)])
    digest = hashlib.sha256(header.encode())
    for weight in model.get_network_weights().values():
        digest.update(read_weight(weight).data)
    digest.update(feature_store.get_seen_plays().hashes.data)
    digest.update(feature_store.get_side_table_checksums().data)
    return digest.hexdigest()[:16]


def _is_simulated(pending_changes: PendingChanges) -> bool:
    if pending_changes.new_rows_logs or pending_changes.parent is None:
        return any(log.sources[0].label == SIMULATED_SOURCE_LABEL for log in pending_changes.new_rows_logs)
    return parse_provenance(pending_changes.parent.state.metadata).is_simulated


def _build_log_source(log: Log) -> LogSource:
    files: list[str] = []
    start_time = end_time = None
    if log.parts_in_history:
        plays = log.select_splits(*log.parts_in_history)
        files = [log.sources[index].label for index in plays.list_local_source_indices()]
        start_time, end_time = plays.format_date_range() or (None, None)
    return LogSource(
        files=files,
        side_files=log.side_files,
        row_count=sum(log.rows[split] for split in log.parts_in_history),
        seen_row_count=log.left_out,
        start_time=start_time,
        end_time=end_time,
    )
