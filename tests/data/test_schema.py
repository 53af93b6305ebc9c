"""Feature kinds, and the stored form of a schema."""

import json

import pytest

from tfwatchtime.data.schema import ENTITIES, FeatureKind, FeatureSpec, InputSchema, SideTableSpec

SCHEMA = InputSchema(
    "duration",
    features=(FeatureSpec("user", FeatureKind.ID),),
    sides=(SideTableSpec("user", (FeatureSpec("tags", FeatureKind.LIST, 3),), 10),),
)


def test_enum_values_are_the_stored_strings():
    assert list(FeatureKind) == ["id", "text", "list", "sequence", "number", "vector"]
    assert ENTITIES == ("user", "item")


def test_config_has_plain_strings():
    config = SCHEMA.get_config()
    assert type(config["features"][0]["kind"]) is str
    assert type(config["sides"][0]["features"][0]["kind"]) is str


def test_schema_round_trips_through_json():
    restored = InputSchema.from_config(json.loads(json.dumps(SCHEMA.get_config())))
    assert restored == SCHEMA
    assert restored.features[0].kind is FeatureKind.ID


def test_unknown_kind_is_rejected():
    with pytest.raises(ValueError, match="'image' is not a valid FeatureKind"):
        FeatureSpec("thumbnail", "image")
