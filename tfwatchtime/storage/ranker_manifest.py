"""The schemas of `assets.extra/ranker.json` and `assets.extra/catalogue.json`, which describe a Ranker."""

from typing import Annotated

from pydantic import Field, JsonValue, RootModel

from tfwatchtime.storage.provenance import RankerProvenance, StoredBlend
from tfwatchtime.storage.stored_model import JsonObject, Number, SparseStoredModel, StoredModel

RANKER_FORMAT_VERSION = 3


class StoredSettings(SparseStoredModel):
    """The keywords of `Settings`. A keyword that a version does not store takes the default of `Settings`."""

    refresh: str | None = None
    embedding_size: Number | None = None
    embedding_rows: Number | None = None
    half_life_days: Number | None = None
    duration_buckets: Number | None = None
    bins: Number | None = None
    max_ratio: Number | None = None
    seed: Number | None = None
    epochs: Number | None = None
    patience: Number | None = None
    batch_size: Number | None = None
    learning_rate: Number | None = None
    weight_decay: Number | None = None
    layers: list[Number]
    dropout: Number | None = None


class StoredDatasetStatistics(StoredModel):
    """The stored form of `DatasetStatistics`."""

    labels: dict[str, Number] = Field(default_factory=dict)
    columns: dict[str, dict[str, Number]] = Field(default_factory=dict)


class StoredReferenceStatistics(StoredModel):
    """The stored form of `ReferenceStatistics`."""

    training: Annotated[StoredDatasetStatistics, Field(alias="trained")]
    before_force: StoredDatasetStatistics | None
    latest: StoredDatasetStatistics
    time_correlated_columns: Annotated[list[str], Field(alias="follows_clock")]
    training_days: dict[str, StoredDatasetStatistics]


class StoredTrainingMetadata(StoredModel):
    """The stored form of `TrainingMetadata`.

    Attributes:
        output_options: the output keywords of `Ranker.export`. A `Blend` is stored as its Keras config.
    """

    validation_losses: Annotated[list[Number], Field(alias="losses")]
    output_options: Annotated[JsonObject, Field(alias="outputs")]
    validation_metrics: Annotated[dict[str, dict[str, Number]], Field(alias="validation")]
    validation_row_count: Annotated[int, Field(alias="validation_rows")]
    reference_statistics: Annotated[StoredReferenceStatistics, Field(alias="usual")]
    leak_exempt_features: Annotated[list[str], Field(alias="known_before")]
    training_started_at: Annotated[str, Field(alias="began")]
    deletions: dict[str, str]
    provenance: Annotated[RankerProvenance, Field(alias="origin")]


class RankerManifest(StoredModel):
    """The content of `ranker.json`.

    Attributes:
        format_version: the format that the version was written in.
        layout: the config of the `DatasetLayout`, which says how the log was read.
        method: the config of the head's method.
        keras_config: the config of the Keras model, as it was written.
    """

    format_version: Annotated[int, Field(alias="format")]
    layout: JsonObject
    method: JsonObject
    duration_edges: list[float]
    settings: StoredSettings
    metadata: Annotated[StoredTrainingMetadata, Field(alias="record")]
    keras_config: Annotated[JsonObject, Field(alias="model")]

    @property
    def blend(self) -> StoredBlend | None:
        """The definition of the model's `score`, if it has one."""
        option = self.metadata.output_options.get("blend")
        if not option:
            return None
        if isinstance(option.get("kind"), str):
            return StoredBlend(weights=dict(option["weights"]), kind=option["kind"])
        return StoredBlend(weights=option, kind=None)

    @property
    def backbone_config(self) -> JsonObject | None:
        """The config of the user's backbone, if the model has one."""
        return self.keras_config.get("backbone")


class DefaultFeatureValues(RootModel[dict[str, JsonValue]]):
    """The content of `catalogue.json`: the default value of each input that describes neither a user nor an item."""
