"""Prints results to standard output: tables with rich on a terminal, and plain text otherwise."""

from __future__ import annotations

import json
import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

from tfwatchtime._utils.display import build_terminal_table

if TYPE_CHECKING:
    import pandas as pd

    from tfwatchtime.data.diagnostics import Diagnostic

LINE_WIDTH = 110
_format_float = "{:.3f}".format


def print_notes(notes: Iterable[str]) -> None:
    """Prints `notes`, wrapped, with a blank line before and after them."""
    lines = [textwrap.fill(note, _get_line_width(), subsequent_indent="  ") for note in notes]
    click.echo("\n" + "\n".join(lines) + "\n")


def print_key_value_lines(rows: Iterable[tuple[str, str]]) -> None:
    """Prints each row as "key: value", wrapped only at spaces, so that paths stay intact."""
    wrapper = textwrap.TextWrapper(
        _get_line_width(), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    for key, value in rows:
        click.echo(wrapper.fill(f"{key}: {value}"))


def print_result(result: object, terminal_legend: str | None = None) -> None:
    """Prints `str(result)` or, on a terminal, the tables that `result.__rich__` returns and `terminal_legend`."""
    if not sys.stdout.isatty():
        click.echo(result)
        return
    _print_with_rich(result)
    if terminal_legend:
        click.echo(terminal_legend)


def print_table(frame: pd.DataFrame, missing_text: str = "") -> None:
    """Prints `frame`, with three decimals for floats and `missing_text` for NaN."""
    if sys.stdout.isatty():
        cells = frame.map(lambda value: _format_float(value) if isinstance(value, float) else str(value))
        _print_with_rich(build_terminal_table(cells.where(frame.notna(), missing_text)))
    else:
        click.echo(frame.to_string(float_format=_format_float, na_rep=missing_text))


def print_json(content: Mapping[str, Any]) -> None:
    """Prints `content` as one JSON object."""
    click.echo(json.dumps(_to_json_value(content), indent=2))


def serialize_diagnostics(diagnostics: Iterable[Diagnostic]) -> list[dict[str, Any]]:
    """Returns the value of the JSON key "diagnostics"."""
    return [diagnostic.model_dump(mode="json") for diagnostic in diagnostics]


def _get_line_width() -> int:
    return min(LINE_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else LINE_WIDTH


def _print_with_rich(renderable: object) -> None:
    from rich.console import Console

    Console(markup=False, emoji=False, highlight=False).print(renderable)


def _to_json_value(value: Any) -> Any:
    """Converts NumPy scalars in `value` to Python's, and NaN and infinity, which JSON lacks, to None."""
    if isinstance(value, Mapping):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
