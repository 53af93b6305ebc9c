"""Converts a Ranker's settings and training metadata to and from their stored forms, field by field."""

from tfwatchtime.layers import Blend
from tfwatchtime.ranking.dataset_statistics import DatasetStatistics
from tfwatchtime.ranking.reference_statistics import ReferenceStatistics
from tfwatchtime.ranking.settings import Settings
from tfwatchtime.ranking.training_metadata import TrainingMetadata
from tfwatchtime.storage.provenance import RankerProvenance, StoredBlend
from tfwatchtime.storage.ranker_manifest import (
    RankerManifest,
    StoredDatasetStatistics,
    StoredReferenceStatistics,
    StoredSettings,
    StoredTrainingMetadata,
)


def serialize_settings(settings: Settings) -> StoredSettings:
    """Returns the stored form of `settings`."""
    return StoredSettings.model_validate(settings, from_attributes=True)


def deserialize_settings(stored: StoredSettings) -> Settings:
    """Returns the `Settings` with the stored keywords."""
    keywords = stored.to_stored()
    keywords["layers"] = tuple(stored.layers)
    return Settings(**keywords)


def serialize_metadata(metadata: TrainingMetadata) -> StoredTrainingMetadata:
    """Returns the stored form of `metadata`."""
    output_options = dict(metadata.outputs)
    if isinstance(output_options.get("blend"), Blend):
        output_options["blend"] = output_options["blend"].get_config()
    return StoredTrainingMetadata(
        validation_losses=metadata.losses,
        output_options=output_options,
        validation_metrics=metadata.validation,
        validation_row_count=metadata.validation_rows,
        reference_statistics=_serialize_reference_statistics(metadata.reference_statistics),
        leak_exempt_features=metadata.known_before,
        training_started_at=metadata.started_at,
        deletions=metadata.deletions,
        provenance=parse_provenance(metadata),
    )


def deserialize_metadata(manifest: RankerManifest) -> TrainingMetadata:
    """Returns the training metadata in `manifest`."""
    stored = manifest.metadata
    output_options = dict(stored.output_options)
    if manifest.blend and manifest.blend.kind:
        output_options["blend"] = deserialize_blend(manifest.blend)
    return TrainingMetadata(
        losses=stored.validation_losses,
        outputs=output_options,
        validation=stored.validation_metrics,
        validation_rows=stored.validation_row_count,
        reference_statistics=_deserialize_reference_statistics(stored.reference_statistics),
        known_before=stored.leak_exempt_features,
        started_at=stored.training_started_at,
        deletions=stored.deletions,
        provenance=stored.provenance.to_stored(),
    )


def parse_provenance(metadata: TrainingMetadata) -> RankerProvenance:
    """Returns the provenance of the version that a Ranker was last loaded from or exported as."""
    return RankerProvenance.from_stored(metadata.provenance)


def deserialize_blend(stored: StoredBlend | None) -> Blend | None:
    """Returns the layer for a stored blend, or None if there is none."""
    return Blend(stored.weights, kind=stored.kind or "sum") if stored else None


def _serialize_reference_statistics(statistics: ReferenceStatistics) -> StoredReferenceStatistics:
    return StoredReferenceStatistics(
        training=_serialize_statistics(statistics.trained),
        before_force=_serialize_statistics(statistics.before_force) if statistics.before_force else None,
        latest=_serialize_statistics(statistics.latest),
        time_correlated_columns=statistics.time_correlated_columns,
        training_days={day: _serialize_statistics(daily) for day, daily in statistics.training_days.items()},
    )


def _deserialize_reference_statistics(stored: StoredReferenceStatistics) -> ReferenceStatistics:
    return ReferenceStatistics(
        trained=_deserialize_statistics(stored.training),
        before_force=_deserialize_statistics(stored.before_force) if stored.before_force else None,
        latest=_deserialize_statistics(stored.latest),
        time_correlated_columns=stored.time_correlated_columns,
        training_days={day: _deserialize_statistics(daily) for day, daily in stored.training_days.items()},
    )


def _serialize_statistics(statistics: DatasetStatistics) -> StoredDatasetStatistics:
    return StoredDatasetStatistics(labels=statistics.labels, columns=statistics.columns)


def _deserialize_statistics(stored: StoredDatasetStatistics) -> DatasetStatistics:
    return DatasetStatistics(labels=stored.labels, columns=stored.columns)
