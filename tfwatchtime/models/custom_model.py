"""Converting a file's values to the inputs of a user's own export, which may be lists."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.ids import MISSING_ID
from tfwatchtime.data.batch import Features
from tfwatchtime.data.lists import ALL_SEPARATORS, CATEGORY_SEPARATORS, VALUE_TERMINATOR, build_split_regex
from tfwatchtime.data.schema import FeatureKind, FeatureSpec
from tfwatchtime.serving import Exported


class CustomModelAdapter:
    """Parses columns for an export that is not a Ranker's.

    Attributes:
        features: the columns to read. A ragged or sparse input's lengths and indices come from its lists.
    """

    def __init__(self, exported: Exported) -> None:
        self._exported = exported
        specs = exported.describe()["serving_default"]["inputs"]
        derived_names = set()
        for name in specs:
            if f"{name}_lengths" in specs:
                derived_names |= {f"{name}_lengths", f"{name}_indices"}
        self._shapes = {name: spec["shape"][1:] for name, spec in specs.items() if name not in derived_names}
        for name, shape in self._shapes.items():
            if None in shape and len(shape) > 1:
                raise InputError(
                    f"The model's input {name!r} is a list of lists, which cannot be read from a log's column. Call "
                    "the model with wt.serving.Exported instead."
                )
        self.features = tuple(FeatureSpec(name, self._infer_input_kind(name)) for name in self._shapes)

    def predict_batch(self, columns: Features) -> Features:
        """Returns the export's outputs for a batch of the columns that `features` lists."""
        request, unpadded_lengths = {}, {}
        for feature in self.features:
            name = feature.name
            shape, values = self._shapes[name], columns[name]
            if feature.kind == FeatureKind.LIST:
                values, lengths = self._parse_padded_lists(name, values)
                if f"{name}_lengths" in self._exported.inputs:
                    request[f"{name}_lengths"] = lengths
                    request[f"{name}_indices"] = np.indices(values.shape)[1]
                elif None in shape:
                    unpadded_lengths[name] = lengths
                else:
                    _validate_list_lengths(name, lengths, int(np.prod(shape)))
            elif feature.kind == FeatureKind.ID:
                _validate_integer_range(name, values, self._exported.inputs[name])
            request[name] = values if None in shape else values.reshape(-1, *shape)
        if unpadded_lengths:
            return self._predict_by_list_length(request, unpadded_lengths)
        return self._exported(request)

    def _predict_by_list_length(self, request: Features, lengths: dict[str, np.ndarray]) -> Features:
        """Predicts rows with equal list lengths together, as padding could affect a model that takes no lengths."""
        groups = list(pd.DataFrame(lengths).groupby(list(lengths)).indices.values())
        group_outputs = []
        for row_indices in groups:
            group_request = {name: values[row_indices] for name, values in request.items()}
            for name, row_lengths in lengths.items():
                group_request[name] = group_request[name][:, : row_lengths[row_indices[0]]]
            group_outputs.append(self._exported(group_request))
        order = np.argsort(np.concatenate(groups))
        try:
            return {
                name: np.concatenate([outputs[name] for outputs in group_outputs])[order] for name in group_outputs[0]
            }
        except ValueError as error:
            raise InputError(
                "The length of the model's outputs depends on the length of its input lists. Use lists of the same "
                "length in every row."
            ) from error

    def _infer_input_kind(self, name: str) -> FeatureKind:
        """Returns the kind to read an input as. A float64 is a list of one value, as a number would become float32."""
        dtype = self._exported.inputs[name]
        if any(size != 1 for size in self._shapes[name]) or dtype.name == "float64":
            return FeatureKind.LIST
        if dtype.name == "string":
            return FeatureKind.TEXT
        return FeatureKind.ID if dtype.is_integer else FeatureKind.NUMBER

    def _parse_padded_lists(self, name: str, text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[B, max_length]` padded values, and the length of each row's list."""
        dtype = self._exported.inputs[name]
        separators = CATEGORY_SEPARATORS if dtype.name == "string" else ALL_SEPARATORS
        terminated_text = pc.replace_substring_regex(pa.array(text, pa.string()), *build_split_regex(separators))
        lists = pc.split_pattern(terminated_text, VALUE_TERMINATOR)
        items = pc.utf8_trim_whitespace(lists.flatten())
        is_item = pc.not_equal(items, "")
        lengths = np.bincount(pc.list_parent_indices(lists).filter(is_item).to_numpy(), minlength=len(text))
        width = max(int(lengths.max()), 1)
        values = np.full((len(text), width), "" if dtype.name == "string" else 0, dtype.as_numpy_dtype)
        try:
            typed_items = items.filter(is_item).cast(pa.string() if dtype.name == "string" else dtype.name)
        except pa.ArrowInvalid as error:
            raise InputError(f"The model takes {name!r} as {dtype.name}, but a value is not: {error}") from error
        values[np.arange(width) < lengths[:, None]] = typed_items.to_numpy(zero_copy_only=False)
        return values, lengths


def _validate_list_lengths(name: str, lengths: np.ndarray, expected_length: int) -> None:
    invalid_lengths = lengths[lengths != expected_length]
    if len(invalid_lengths):
        raise InputError(f"The model takes {expected_length} values of {name!r}, but a row has {invalid_lengths[0]}.")


def _validate_integer_range(name: str, values: np.ndarray, dtype: tf.DType) -> None:
    if ((values == MISSING_ID) | (values < dtype.min) | (values > dtype.max)).any():
        raise InputError(
            f"The model takes {name!r} as {dtype.name}, but some values are missing, not integers or out of range. "
            "Fix or remove those rows."
        )
