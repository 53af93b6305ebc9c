"""Writes a function of the features as a SavedModel, and verifies it."""

import contextlib
import functools
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfwatchtime._keras.private.graphs import find_captured_tables
from tfwatchtime._utils.errors import InputError, Option
from tfwatchtime._utils.history_access import HistoryAccess, enable_online_features
from tfwatchtime._utils.version_directories import CHECKPOINT_PREFIX, EXTRAS_DIRECTORY, GRAPH_FILE, SIGNATURES_FILE
from tfwatchtime.layers.blend import Blend, as_blend
from tfwatchtime.layers.named_outputs import compute_named_outputs, get_declared_inputs
from tfwatchtime.serving import verification
from tfwatchtime.serving.example_batches import FeatureBatch, build_edge_batches, build_example_batch
from tfwatchtime.serving.inputs import ServingInput, TensorDict, to_request_tensors
from tfwatchtime.serving.log_filter import suppress_info_logs
from tfwatchtime.serving.session import Exported
from tfwatchtime.serving.signatures import SignatureBuilder
from tfwatchtime.serving.warmup import WARMUP_FILE, write_warmup_requests


def write_saved_model(
    model: Callable[..., Any],
    output_directory: Path,
    *,
    example: Mapping[str, Any],
    missing: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    blend: Mapping[str, float] | Blend | None = None,
    outputs: Sequence[str] | None = None,
    trackables: Mapping[str, Any] | None = None,
    reuse_graph_from: Path | None = None,
    shared_inputs: Sequence[str] = (),
    reference: Callable[..., Any] | None = None,
    **output_options: Any,
) -> Exported:
    """Writes a complete, verified version into the empty `output_directory`, and returns it loaded.

    Args:
        model, example, missing, shapes, blend, outputs: as in `export`.
        output_directory: an existing, empty directory.
        trackables: variables and lookup tables by name, which are saved under the checkpoint path `kept/<name>`.
        reuse_graph_from: an earlier version that differs only in the values of `trackables`. Copying its graph is
            faster than tracing. If the copy fails verification, the model is traced after all.
        shared_inputs: the inputs of which `model` itself accepts one row for all rows of the other inputs.
        reference: the function whose outputs the export must match, if `model` is only a faster form of it.
        output_options: the keywords of `compute_named_outputs`, such as `quantiles`.
    """
    declared_inputs = get_declared_inputs(model)
    blend_layer = as_blend(blend)

    def compute_outputs(features: FeatureBatch, function: Callable[..., Any] = model) -> TensorDict:
        with enable_online_features(HistoryAccess.ALWAYS):
            all_outputs = compute_named_outputs(function, features, blend_layer, **output_options)
        return _select_outputs(all_outputs, outputs)

    compute_expected = functools.partial(compute_outputs, function=reference or model)
    batch = build_example_batch(example, declared_inputs, compute_expected)
    batches = [batch, *build_edge_batches(batch, compute_expected)]
    cases = [verification.VerificationCase(features, compute_expected(features)) for features in batches]

    exported = None
    if reuse_graph_from:
        exported = _try_reuse_graph(reuse_graph_from, output_directory, trackables or {}, cases)
    graph_source = reuse_graph_from if exported else None
    if exported is None:
        inputs = _build_serving_inputs(batch, declared_inputs, shapes or {})
        signatures = SignatureBuilder(
            compute_outputs, inputs, missing or {}, has_blend=blend is not None, shared_inputs=shared_inputs
        )
        _write_graph(signatures, output_directory, trackables or {})
        exported = verification.verify_export_outputs(
            output_directory, cases, half_precision=signatures.has_half_precision_ops()
        )
    _write_extra_assets(output_directory, exported, batch, graph_source)
    return exported


def _select_outputs(all_outputs: TensorDict, names: Sequence[str] | None) -> TensorDict:
    """Returns the outputs in `names`, or all of them if it is empty. Raises `InputError` for an unknown name."""
    for name in names or ():
        if name not in all_outputs:
            raise InputError(
                Option("outputs"), f" names {name!r}, which is not an output. Choose from {', '.join(all_outputs)}."
            )
    return {name: all_outputs[name] for name in names or all_outputs}


def _write_extra_assets(directory: Path, exported: Exported, batch: FeatureBatch, graph_source: Path | None) -> None:
    """Writes the warm-up requests and `signatures.json`. `graph_source` is the version whose graph was reused."""
    assets_directory = directory / EXTRAS_DIRECTORY
    assets_directory.mkdir()
    warmup_file = graph_source / EXTRAS_DIRECTORY / WARMUP_FILE if graph_source else None
    if warmup_file and warmup_file.exists():  # Running a request on each signature is the slowest part of an update.
        shutil.copyfile(warmup_file, assets_directory / WARMUP_FILE)
    else:
        shapes = {name: tensor.shape for name, tensor in to_request_tensors(batch).items()}
        write_warmup_requests(assets_directory, exported, shapes)
    (assets_directory / SIGNATURES_FILE).write_text(json.dumps(exported.describe()))


def _try_reuse_graph(
    version: Path, output_directory: Path, trackables: Mapping[str, Any], cases: Sequence[verification.VerificationCase]
) -> Exported | None:
    """Saves the values of `trackables` with the graph of `version`, and returns the loaded result.

    Returns None, and leaves `output_directory` empty, if the result fails verification.
    """
    with contextlib.suppress(FileNotFoundError, KeyError, verification.ExportError):
        shutil.copyfile(version / GRAPH_FILE, output_directory / GRAPH_FILE)
        tf.train.Checkpoint(kept=dict(trackables)).write(str(output_directory / CHECKPOINT_PREFIX))
        # Loading would also fail for a missing key, but only after TensorFlow has logged a warning about its saver.
        if _has_all_checkpoint_keys(output_directory, version):
            exported = verification.verify_export_outputs(output_directory, cases, half_precision=False)
            if set(exported.signatures["serving_default"].outputs) == set(cases[0].expected_outputs):
                return exported
    shutil.rmtree(output_directory)
    output_directory.mkdir()
    return None


def _has_all_checkpoint_keys(directory: Path, version: Path) -> bool:
    """Returns whether the checkpoint in `directory` has every key of that in `version`; False if one is unreadable."""
    try:
        actual = dict(tf.train.list_variables(str(directory / CHECKPOINT_PREFIX)))
        required = dict(tf.train.list_variables(str(version / CHECKPOINT_PREFIX)))
    except tf.errors.OpError, ValueError, RuntimeError:
        return False
    return actual.keys() >= required.keys()


def _build_serving_inputs(
    batch: FeatureBatch, declared_inputs: Mapping[str, Any], shapes: Mapping[str, Any]
) -> list[ServingInput]:
    """Returns an input for each feature. Its shape is that in `shapes`, else the declared one, else the batch's."""
    for name in shapes:
        if name not in batch:
            raise InputError(f"shapes names {name!r}, which is not an input. Choose from {', '.join(batch)}.")
    input_shapes = {
        name: declared.shape
        for name, declared in declared_inputs.items()
        if len(declared.shape) == len(batch[name].shape)
    }
    input_shapes.update(shapes)
    inputs = [ServingInput.from_example(name, value, input_shapes.get(name)) for name, value in batch.items()]
    for serving_input in inputs:
        for name in serving_input.build_tensor_specs():
            if name != serving_input.name and name in batch:
                raise InputError(
                    f"The name {name!r} is needed for the lengths or indices of a ragged or sparse input. Rename your "
                    "feature of that name."
                )
    return inputs


def _write_graph(signatures: SignatureBuilder, output_directory: Path, trackables: Mapping[str, Any]) -> None:
    """Saves the traced graph with only the variables and lookup tables that it reads, so no optimizer state."""
    root = tf.Module()  # The names of its attributes are stored checkpoint paths.
    root.kept = dict(trackables)
    root.weights = list(signatures.traced_function.variables)
    root.tables = find_captured_tables(signatures.traced_function)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with suppress_info_logs():
        tf.saved_model.save(root, str(output_directory), signatures.build_concrete_functions(), options)
    graph_file = output_directory / GRAPH_FILE
    saved_model = saved_model_pb2.SavedModel.FromString(graph_file.read_bytes())
    verification.validate_servable_graph(saved_model.meta_graphs[0])
    signatures.finalize_signature_defs(saved_model.meta_graphs[0])
    graph_file.write_bytes(saved_model.SerializeToString())
