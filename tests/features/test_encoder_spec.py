"""`EncoderSpec` is an immutable value."""

import json

import pytest

from tests.features.support import PLAYS, adapt_encoder
from tfwatchtime.features.encoder_spec import EncoderSpec


@pytest.fixture(scope="module")
def spec():
    encoder, _ = adapt_encoder(PLAYS[:1000])
    return encoder.get_feature_store().spec


def test_spec_is_equal_after_a_json_round_trip(spec):
    assert EncoderSpec.from_config(json.loads(json.dumps(spec.get_config()))) == spec


def test_nested_values_cannot_change_the_spec(spec):
    spec.layout["columns"]["unit"] = "ms"
    assert spec.layout["columns"]["unit"] == "s"
    with pytest.raises(TypeError):
        spec.embedded_after["user_id"] = 0


def test_default_layout_replaces_only_a_layout_without_a_unit(spec):
    config = spec.get_config()
    config["layout"]["columns"]["unit"] = None
    incomplete_spec = EncoderSpec.from_config(config)

    assert incomplete_spec.with_default_layout(spec.layout) == spec
    assert incomplete_spec.layout["columns"]["unit"] is None
    assert spec.with_default_layout(incomplete_spec.layout) is spec
