"""Reads the formats that store column types: DataFrames, Parquet, JSON and TFRecord."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfwatchtime._keras.tf_example import decode_feature_entries
from tfwatchtime._utils.errors import InputError
from tfwatchtime.data.io.database import BATCH_ROWS, Database, is_readable_frame, quote_identifier, quote_literal
from tfwatchtime.data.io.relation import Relation, quote_path

_JSON_TYPES = ("BIGINT", "UBIGINT", "DOUBLE", "BOOLEAN", "VARCHAR")
#: An integer that may not fit in 64 bits. DuckDB would then make its column doubles, which round it.
_LONG_INTEGER_PATTERN = r"\d{19,}"
_MICROSECONDS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}
#: The TensorFlow and Arrow types, by the tag that a `tf.train.Feature` starts with.
_FEATURE_TYPES = {
    b"\x0a": (tf.string, pa.binary()),
    b"\x12": (tf.float32, pa.float32()),
    b"\x1a": (tf.int64, pa.int64()),
}


def read_frame(database: Database, data: Any) -> Relation:
    """Returns the rows of a DataFrame or a dict of arrays. A 2-D array becomes a column of lists."""
    if not isinstance(data, pd.DataFrame):
        data = {
            name: list(values) if getattr(values, "ndim", 1) == 2 else values for name, values in dict(data).items()
        }
        lengths = {len(values) for values in data.values() if pd.api.types.is_list_like(values)}
        if len(lengths) > 1:
            raise InputError(
                f"Each column needs a value for every row, but the columns' lengths range from {min(lengths)} to "
                f"{max(lengths)}."
            )
    frame = pd.DataFrame(data)
    if unreadable_indices := _find_unreadable_columns(frame, range(frame.shape[1])):
        frame = frame.copy(deep=False)
        for i in unreadable_indices:
            frame.isetitem(
                i, frame.iloc[:, i].astype(object).map(_replace_surrogates, na_action="ignore").astype("string")
            )
    return _build_table_relation(database, database.register_frame(frame))


def _find_unreadable_columns(frame: pd.DataFrame, indices: range) -> list[int]:
    """Returns those of `indices` whose columns DuckDB cannot read. It bisects, as each probe opens a database."""
    if not indices or is_readable_frame(frame.iloc[:, indices.start : indices.stop]):
        return []
    if len(indices) == 1:
        return list(indices)
    half = len(indices) // 2
    return _find_unreadable_columns(frame, indices[:half]) + _find_unreadable_columns(frame, indices[half:])


def _replace_surrogates(value: Any) -> str:
    return str(value).encode(errors="replace").decode()


def read_parquet(database: Database, path: Path) -> Relation:
    """Returns the rows of a Parquet file, with its durations as intervals."""
    relation = _build_table_relation(database, f"read_parquet({quote_path(path)}, hive_partitioning = false)")
    # Arrow stores a duration as a plain integer, with its unit in the file's Arrow schema.
    units = {field.name: field.type.unit for field in pq.read_schema(path) if pa.types.is_duration(field.type)}
    columns = []
    for name, expression in relation.column_expressions:
        if name in units:
            expression = f"to_microseconds(({expression} * {_MICROSECONDS_PER_UNIT[units[name]]})::BIGINT)"
        columns.append((name, expression))
    return Relation(relation.table_sql, columns)


def read_json(database: Database, path: Path, compression: str | None) -> Relation | None:
    """Returns the rows of an array of objects, or of a file with one object on each line; None if there are none.

    A nested field is named `outer.inner`. The types are inferred from all rows. Strings stay text, because DuckDB's
    detection would guess the format of dates such as 01-02-2026.
    """
    options = f"format = 'auto', compression = '{compression or 'uncompressed'}', hive_partitioning = false"
    values = f"read_json_objects({quote_path(path)}, {options})"
    objects = (
        f"(SELECT unnest(CASE WHEN starts_with(json, '[') THEN json::JSON[] ELSE [json] END) AS json FROM {values})"
    )
    has_long_numbers = rf"bool_or(regexp_matches(json, '[:,\[]\s*-?{_LONG_INTEGER_PATTERN}'))"
    structure_json, may_be_rounded = database.fetch_row(
        f"SELECT json_group_structure(json), {has_long_numbers} FROM {objects}"
    )
    structure = json.loads(structure_json or "null")
    if structure in (None, "NULL"):
        return None
    if not isinstance(structure, dict):
        raise InputError(f"{path} is JSON, but not a list of objects with one for each row.")
    if structure and all(isinstance(column, dict) and all(map(str.isdigit, column)) for column in structure.values()):
        raise InputError(f"{path} has an object for each column, as pandas writes it. Save it with orient='records'.")
    fields = list(_iter_json_fields(structure))
    pointers = ", ".join(quote_literal(_build_json_pointer(keys)) for keys, _ in fields)
    rows = f"(SELECT row_number() OVER () AS place, json_extract_string(json, [{pointers}]) AS fields FROM {objects})"
    columns = []
    for field_number, (keys, sql_type) in enumerate(fields, 1):
        text = f"fields[{field_number}]"
        if may_be_rounded and sql_type.startswith("DOUBLE") and _has_long_integers(database, rows, text):
            sql_type = sql_type.replace("DOUBLE", "VARCHAR")
        expression = f"{text}::JSON::{sql_type}" if sql_type.endswith("]") else f"{text}::{sql_type}"
        columns.append((".".join(keys), expression))
    return Relation(rows, columns, omits_missing=True)


def _build_json_pointer(keys: tuple[str, ...]) -> str:
    """Returns the RFC 6901 pointer to the nested field `keys`."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _has_long_integers(database: Database, table: str, text: str) -> bool:
    """Returns whether the expression `text` contains, in any row of `table`, an integer that may exceed 64 bits."""
    is_long = rf"regexp_matches({text}, '(^|[,\[])-?{_LONG_INTEGER_PATTERN}($|[,\]])')"
    return database.fetch_row(f"SELECT 1 FROM {table} WHERE {is_long} LIMIT 1") is not None


def _iter_json_fields(
    structure: dict[str, Any], parent_keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields the key path and the SQL type of each leaf field in DuckDB's `structure` of a JSON file."""
    for key, field_type in structure.items():
        match field_type:
            case dict():
                yield from _iter_json_fields(field_type, (*parent_keys, key))
            case [element_type] if element_type in _JSON_TYPES:
                yield (*parent_keys, key), f"{element_type}[]"
            case _:
                yield (*parent_keys, key), field_type if field_type in _JSON_TYPES else "VARCHAR"


def read_tfrecord(database: Database, path: Path, compression: str | None) -> Relation:
    """Returns the rows of a file of `tf.Example`s. A feature that never has several values is a scalar column."""
    records = tf.data.TFRecordDataset(str(path), compression and "GZIP").batch(BATCH_ROWS // 8)
    try:
        types = _infer_example_types(records, path)
        feature_specs = {name: tf.io.RaggedFeature(dtype) for name, (dtype, _) in types.items()}
        name = database.generate_table_name()
        for i, batch in enumerate(records):
            parsed = tf.io.parse_example(batch, feature_specs)
            lists = [
                pa.ListArray.from_arrays(
                    parsed[key].row_splits.numpy(), pa.array(parsed[key].values.numpy(), arrow_type)
                )
                for key, (_, arrow_type) in types.items()
            ]
            database.connection.register("batch", pa.table(lists, [f"c{j}" for j in range(len(lists))]))
            database.execute_sql(f"INSERT INTO {name} FROM batch" if i else f"CREATE TABLE {name} AS FROM batch")
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read {path} as a TFRecord of tf.Example: {error.message.split('}}')[-1]}") from error
    max_lengths = database.fetch_row(f"SELECT max(len(COLUMNS(*))) FROM {name}")
    columns = [(key, f"c{i}[1]" if max_lengths[i] <= 1 else f"c{i}") for i, key in enumerate(types)]
    return Relation(f"(SELECT rowid + 1 AS place, * FROM {name})", columns, omits_missing=True)


def _infer_example_types(records: tf.data.Dataset, path: Path) -> dict[str, tuple[tf.DType, pa.DataType]]:
    """Returns the TensorFlow and Arrow type of each feature that occurs in `records`."""
    tagged_names: set[bytes] = set()
    for batch in records:
        keys, values = decode_feature_entries(batch)[1:]
        tagged_names.update(tf.unique(tf.reshape(tf.strings.substr(values, 0, 1) + keys, [-1])).y.numpy())
    typed_names = sorted((entry[1:].decode(), entry[:1]) for entry in tagged_names if entry[:1] in _FEATURE_TYPES)
    if not typed_names:
        raise InputError(f"{path} is a TFRecord, but its records hold no features of tf.Example.")
    return {name: _FEATURE_TYPES[tag] for name, tag in typed_names}


def _build_table_relation(database: Database, table: str) -> Relation:
    # pandas stores the unnamed index of a shuffled frame as a column.
    names = [
        row[0] for row in database.execute_sql(f"DESCRIBE FROM {table}") if not row[0].startswith("__index_level_")
    ]
    columns = ", ".join(f"{quote_identifier(name)} AS c{i}" for i, name in enumerate(names))
    rows = f"(SELECT row_number() OVER () AS place, {columns} FROM {table})"
    return Relation(rows, [(name, f"c{i}") for i, name in enumerate(names)])
