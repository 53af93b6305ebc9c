"""Reads a file of ids."""

import csv
import os
from pathlib import Path

from tfwatchtime._utils.errors import InputError


def read_ids(path: str | os.PathLike[str]) -> list[str]:
    """Returns the ids in a UTF-8 file that has one on each line, optionally in quotes."""
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            rows = [[field.strip() for field in row if field.strip()] for row in csv.reader(file)]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} must be UTF-8 text, with one id on each line: {error}") from error
    for line_number, fields in enumerate(rows, 1):
        if len(fields) > 1:
            raise InputError(f"{path}, line {line_number}, has {len(fields)} cells. Give one id on each line.")
    return [field for fields in rows for field in fields]
