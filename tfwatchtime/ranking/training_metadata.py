"""The metadata that is stored with a Ranker's model."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfwatchtime._utils.timestamps import get_utc_timestamp
from tfwatchtime.layers.blend import Blend
from tfwatchtime.ranking.reference_statistics import ReferenceStatistics


@dataclasses.dataclass(frozen=True)
class TrainingMetadata:
    """The metadata of one version.

    Attributes:
        losses: each epoch's validation loss.
        outputs: the export's output options.
        validation: the model's metrics on the validation rows, and a constant's.
        validation_rows: the number of rows on which those metrics were computed.
        reference_statistics: statistics of normal rows, with which the gate compares new rows.
        known_before: the features that the user has exempted from the leak check.
        started_at: the UTC timestamp at which its first log was read. The models that continue from it keep this.
        deletions: the UTC timestamp of each `forget`, by a digest of the requested ids.
        provenance: the provenance of its last version, as `inspect` shows it.
    """

    losses: list[float] = dataclasses.field(default_factory=list)
    outputs: dict[str, Any] = dataclasses.field(default_factory=dict)
    validation: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    validation_rows: int = 0
    reference_statistics: ReferenceStatistics = dataclasses.field(default_factory=ReferenceStatistics)
    known_before: list[str] = dataclasses.field(default_factory=list)
    started_at: str = ""
    deletions: dict[str, str] = dataclasses.field(default_factory=dict)
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)

    def merge_applied_deletions(self, deletions: Mapping[str, str]) -> dict[str, str]:
        """Returns this model's deletions, and those of `deletions` that precede its training from scratch."""
        return {name: time for name, time in deletions.items() if time < self.started_at} | self.deletions

    def with_deletion(self, keys_by_entity: Mapping[str, np.ndarray], *, has_stored_keys: bool) -> TrainingMetadata:
        """Returns a copy that records a deletion. A repeated deletion that found no stored key is not recorded."""
        digest = hashlib.sha256(
            b"|".join(entity_keys.tobytes() for entity_keys in keys_by_entity.values())
        ).hexdigest()[:16]
        repeat_count = sum(name.startswith(digest) for name in self.deletions)
        if repeat_count and not has_stored_keys:
            return self
        return dataclasses.replace(self, deletions={**self.deletions, f"{digest}-{repeat_count}": get_utc_timestamp()})


def select_extra_output_options(outputs: dict[str, Any]) -> dict[str, Any]:
    """Returns the output options that add outputs: all except "outputs", which restricts them."""
    return {name: value for name, value in outputs.items() if name != "outputs"}


def serialize_output_options(outputs: dict[str, Any]) -> str:
    """Returns a string that is equal for output options that request the same outputs."""
    serializable = {
        name: (value.kind, value.terms) if isinstance(value, Blend) else value for name, value in outputs.items()
    }
    return json.dumps(serializable, sort_keys=True, default=str)
