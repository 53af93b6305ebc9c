"""Each private name of Keras or TensorFlow that the library uses still does what it is used for."""

import gc
import re

import numpy as np
import pytest
import tensorflow as tf

from tests.support import IS_KERAS_2, ROOT
from tfwatchtime._keras.private import graphs, keras_export, layers, tensors, weight_files
from tfwatchtime._keras.private.hash_table import HashIndex

OBSERVED = {}


@tf.keras.utils.register_keras_serializable("tests")
class Spy(tf.keras.layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        keras_export.install_export_hook()
        self.inner = tf.keras.layers.Dense(2, name="inner")
        OBSERVED["being loaded"] = weight_files.read_pending_weight_entries("note")

    def call(self, inputs):
        OBSERVED["inferring"] = tensors.is_inferring_shapes()
        output = self.inner(inputs)
        keras_export.register_export_callback(output, lambda: OBSERVED.update(exported=True))
        return output

    def save_own_variables(self, store):
        store["note"] = np.array([7])

    def load_own_variables(self, store):
        OBSERVED["sublayer"] = weight_files.read_sublayer_arrays(store, "inner")


def build_spy_model():
    OBSERVED.clear()
    inputs = tf.keras.Input((3,))
    return tf.keras.Model(inputs, Spy(name="spy")(inputs))


def test_no_other_directory_uses_a_private_name():
    private = re.compile(
        r"tensorflow\.python|keras\.src|__internal__|gc\.get_objects|[\"'.]_keras_|\._flatten_layers|walk_stack"
    )
    files = [file for file in (ROOT / "tfwatchtime").rglob("*.py") if file.parent.name != "private"]
    assert [file.name for file in files if private.search(file.read_text(encoding="utf-8"))] == []


def test_the_trainable_variables_that_a_trace_has_read_are_listed():
    trained, fixed, later, result = tf.Variable(1.0), tf.Variable(2.0, trainable=False), tf.Variable(3.0), []

    def read_variables():
        product = trained * fixed
        result.extend(graphs.list_watched_variables())
        return product + later

    tf.function(read_variables, autograph=False)()
    assert [id(each) for each in result] == [id(trained)]
    assert graphs.list_watched_variables() == []


def test_masks_and_symbolic_tensors_are_detected():
    embedded = tf.keras.layers.Embedding(3, 2, mask_zero=True)(tf.constant([[1, 0]]))
    assert tensors.get_keras_mask(embedded).numpy().tolist() == [[True, False]]
    assert tensors.get_keras_mask(tf.ones(1)) is None
    assert [tensors.is_symbolic_tensor(x) for x in (tf.keras.Input(()), embedded, np.ones(1))] == [True, False, False]


def test_shape_inference_is_distinguished_from_a_real_trace():
    model = build_spy_model()
    assert OBSERVED["inferring"]
    model.predict(np.ones((1, 3)), verbose=0)
    assert not OBSERVED["inferring"]


def test_direct_weights_exclude_those_of_sublayers():
    result = dict(layers.iterate_sublayers(build_spy_model()))
    assert sorted(layers.collect_direct_weights(result["spy.inner"])) == ["bias", "kernel"]
    assert not layers.collect_direct_weights(result["spy"])


def test_a_keras_export_calls_the_callback(tmp_path):
    model = build_spy_model()
    model.predict(np.ones((1, 3)), verbose=0)
    assert "exported" not in OBSERVED
    model.export(str(tmp_path))
    assert OBSERVED["exported"]


@pytest.mark.filterwarnings(r"ignore:`build\(\)` was called on layer 'spy':UserWarning")
@pytest.mark.parametrize("zipped", [True] if IS_KERAS_2 else [True, False])
def test_a_file_is_read_while_its_model_is_built_and_a_sublayers_arrays_while_it_loads(zipped, tmp_path):
    path, model = tmp_path / ("m.keras" if zipped else "m"), build_spy_model()
    model.save(path, **({} if zipped else {"zipped": False}))
    tf.keras.models.load_model(path)
    assert OBSERVED["being loaded"] == [7]
    np.testing.assert_array_equal(OBSERVED["sublayer"]["0"], model.get_weights()[0])


def test_checkpoint_arrays_of_a_removed_attribute_are_returned_once(tmp_path):
    old, new = tf.keras.layers.Layer(), tf.keras.layers.Layer()
    old.gone = tf.Module()
    old.gone.value, old.gone.index = tf.Variable([1.0]), HashIndex()
    old.gone.index.replace_keys(np.int64([9, 4]))
    tf.train.Checkpoint(layer=new).read(tf.train.Checkpoint(layer=old).write(str(tmp_path / "c"))).expect_partial()
    result = weight_files.pop_deferred_arrays(new, "gone")
    assert {name: x.tolist() for name, x in result.items()} == {"gone/value": [1], "gone/index": [9, 4]}
    assert not weight_files.pop_deferred_arrays(new, "gone")


def test_an_index_is_captured_by_a_graph_restored_from_its_keys_and_freed(tmp_path):
    index, other = HashIndex(), HashIndex()
    index.replace_keys(np.int64([9, 4]))
    index.append_keys(np.int64([6]))
    function = tf.function(index.lookup_rows).get_concrete_function(tf.TensorSpec([None], tf.int64))
    assert graphs.find_captured_tables(function) == [index]
    tf.train.Checkpoint(index=other).read(tf.train.Checkpoint(index=index).write(str(tmp_path / "c")))
    assert other.lookup_rows(tf.constant([4, 6, 9, 5], tf.int64)).numpy().tolist() == [2, 3, 1, 0]
    handle = other.resource_handle
    del other
    gc.collect()
    with pytest.raises(tf.errors.NotFoundError):
        tf.raw_ops.LookupTableSizeV2(table_handle=handle)


@pytest.mark.parametrize("jit", [False, True])
def test_a_compiled_function_is_marked(jit):
    function = tf.function(lambda x: x + 1, jit_compile=jit).get_concrete_function(tf.ones(1))
    assert graphs.is_jit_compiled(function.function_def) == jit
