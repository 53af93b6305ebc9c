"""Reusing an earlier version's graph."""

from unittest import mock

import pytest
import tensorflow as tf

from tfwatchtime.serving import saving


def write_version(directory, factor, *, name="factor", reuse_graph_from=None):
    """Writes a model that multiplies its input by a variable, which is saved under `name`."""
    variable = tf.Variable(factor)
    directory.mkdir()
    return saving.write_saved_model(
        lambda features: {"product": variable * features["x"]},
        directory,
        example={"x": [1.0, 2.0]},
        trackables={name: variable},
        reuse_graph_from=reuse_graph_from,
    )


@pytest.fixture(scope="module")
def first_version(tmp_path_factory):
    return write_version(tmp_path_factory.mktemp("model") / "1", 2.0).path


def test_a_reused_graph_serves_the_new_values_without_tracing(first_version, tmp_path):
    with mock.patch.object(saving, "SignatureBuilder", side_effect=AssertionError("The model was traced.")):
        second = write_version(tmp_path / "2", 3.0, reuse_graph_from=first_version)
        third = write_version(tmp_path / "3", 4.0, reuse_graph_from=second.path)
    assert second({"x": [5.0]})["product"] == 15
    assert third({"x": [5.0]})["product"] == 20


def test_a_graph_with_other_checkpoint_keys_is_replaced_without_a_warning(first_version, tmp_path):
    with mock.patch.object(tf.get_logger(), "warning") as log_warning:
        exported = write_version(tmp_path / "2", 3.0, name="renamed", reuse_graph_from=first_version)
    assert exported({"x": [5.0]})["product"] == 15
    log_warning.assert_not_called()


def test_a_missing_earlier_version_falls_back_to_tracing(tmp_path):
    exported = write_version(tmp_path / "2", 3.0, reuse_graph_from=tmp_path / "1")
    assert exported({"x": [5.0]})["product"] == 15
