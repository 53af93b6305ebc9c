"""Detects a file's format from its first bytes, because part files often have a missing or misleading extension."""

import enum
import re
from pathlib import Path

import pyarrow as pa
import tensorflow as tf

from tfwatchtime._utils.errors import InputError


class FileFormat(enum.StrEnum):
    """The formats that can be read."""

    EMPTY = "empty"
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"
    TFRECORD = "tfrecord"


_COMPRESSION_BY_SIGNATURE = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
#: A TFRecord starts with a 64-bit length, whose first bytes may be those of any other format.
_TFRECORD_SIGNATURE = rb"...\0\0\0\0\0....[\n\x12]"
#: Patterns of the first bytes.
_SUPPORTED_SIGNATURES = {
    FileFormat.EMPTY: rb"(\xef\xbb\xbf)?\s*\Z",
    FileFormat.PARQUET: rb"PAR1",
    FileFormat.JSON: rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*[{\]])',
    FileFormat.TFRECORD: _TFRECORD_SIGNATURE,
}
_UNSUPPORTED_SIGNATURES = {
    "an Excel workbook or another zip archive": rb"PK\x03\x04",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0",
    "an ORC file": rb"ORC[^ -~]",
    "an Avro file": rb"Obj\x01",
    "an Arrow or Feather file": rb"ARROW1",
    "a SQLite database": rb"SQLite format",
    "a DuckDB database": rb".{8}DUCK\W",
    "a pickle": rb"\x80[\x02-\x05]",
    "a NumPy or HDF5 file": rb"\x93NUMPY|\x89HDF",
    "a bzip2, xz, lz4 or Snappy archive": rb"BZh\d1AY|\xfd7zXZ|\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY",
    "a tar archive": rb".{257}ustar",
    "a PDF": rb"%PDF-",
    "an HTML or XML page": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)",
}


def detect_file_format(path: Path) -> tuple[FileFormat, str | None]:
    """Returns a file's format and compression. A file that matches no signature is CSV.

    Raises:
        InputError: for a format that is recognised but not supported.
    """
    with path.open("rb") as file:
        prefix = file.read(4096)
    if _is_tfrecord(path, prefix):
        return FileFormat.TFRECORD, None
    compression = next((name for magic, name in _COMPRESSION_BY_SIGNATURE.items() if prefix.startswith(magic)), None)
    if compression:
        with pa.input_stream(path, compression) as stream:
            prefix = stream.read(4096)
        if compression == "gzip" and re.match(_TFRECORD_SIGNATURE, prefix, re.DOTALL):
            return FileFormat.TFRECORD, compression
    if description := _match_signature(prefix, _UNSUPPORTED_SIGNATURES):
        raise InputError(f"{path} is {description}, which cannot be read. Save its table as CSV or Parquet.")
    file_format = FileFormat(_match_signature(prefix, _SUPPORTED_SIGNATURES) or FileFormat.CSV)
    if compression and file_format in (FileFormat.PARQUET, FileFormat.TFRECORD):
        raise InputError(f"{path} is a {file_format} file inside a {compression} archive: unpack it first.")
    return file_format, compression


def _match_signature[Key](prefix: bytes, signatures: dict[Key, bytes]) -> Key | None:
    """Returns the key of the first pattern in `signatures` that `prefix` starts with, or None."""
    return next((key for key, pattern in signatures.items() if re.match(pattern, prefix, re.DOTALL)), None)


def _is_tfrecord(path: Path, prefix: bytes) -> bool:
    """Returns whether the first record's checksums are valid. The reader reports any later corruption."""
    if not re.match(_TFRECORD_SIGNATURE, prefix, re.DOTALL):
        return False
    try:
        next(iter(tf.data.TFRecordDataset(str(path))))
    except tf.errors.OpError:
        return False
    return True
