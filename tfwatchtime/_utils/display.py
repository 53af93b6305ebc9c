"""Renders results as HTML, plain text and terminal tables.

Titles and values come from users' files, so every renderer treats them as literal text. The HTML functions return
`Markup`, which a template inserts unchanged; any other string is escaped. Jinja and rich are imported on first use.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2
    import pandas as pd
    import rich.console
    import rich.table
    from markupsafe import Markup


def render_template(package: str, template_name: str, **context: object) -> Markup:
    """Renders `template_name` from the `templates/` directory of `package`, escaping the values in `context`."""
    from markupsafe import Markup

    return Markup(_create_environment(package).get_template(template_name).render(context))


def render_page(*fragments: Markup) -> Markup:
    """Returns the HTML that a notebook displays for `fragments`, the results of the other `render_*` functions."""
    return render_template(__package__, "page.html", fragments=fragments)


def render_conclusion(sentences: Iterable[str]) -> Markup:
    """Returns a highlighted block with a paragraph for each sentence."""
    return render_template(__package__, "conclusion.html", sentences=sentences)


def render_footnotes(sentences: Iterable[str]) -> Markup:
    """Returns `sentences` as one paragraph in a small font."""
    return render_template(__package__, "footnotes.html", sentences=sentences)


def render_tables(frames: Mapping[str, pd.DataFrame]) -> Markup:
    """Returns an HTML table for each of `frames`, with its key as the title."""
    return render_template(__package__, "tables.html", frames=frames)


def render_key_value_table(rows: Iterable[tuple[str, str]]) -> Markup:
    """Returns a two-column HTML table of `rows`, which are (key, value) pairs."""
    return render_template(__package__, "key_value_table.html", rows=rows)


def format_text_tables(frames: Mapping[str, pd.DataFrame]) -> str:
    """Returns each of `frames` as plain text, with its key as the title."""
    return "\n\n".join(f"{title}:\n{frame.to_string(na_rep='')}" for title, frame in frames.items())


def build_terminal_tables(frames: Mapping[str, pd.DataFrame]) -> rich.console.Group:
    """Returns a rich table for each of `frames`, with its key as the title. A result's `__rich__` returns this."""
    from rich.console import Group, RenderableType
    from rich.text import Text

    renderables: list[RenderableType] = []
    for title, frame in frames.items():
        renderables += [Text(title, style="bold"), build_terminal_table(frame)]
    return Group(*renderables)


def build_terminal_table(frame: pd.DataFrame) -> rich.table.Table:
    """Returns `frame` as a rich table, with its index as the first column. Cells wrap, and are never truncated."""
    from rich import box
    from rich.table import Table
    from rich.text import Text  # Unlike a `str`, a `Text` is not parsed as markup.

    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(Text(str(frame.columns.name or "")), overflow="fold")
    for column in frame.columns:
        table.add_column(Text(str(column)), justify="right", overflow="fold")
    for row in frame.astype(object).where(frame.notna(), "").itertuples():
        table.add_row(*(Text(str(value)) for value in row))
    return table


@functools.cache
def _create_environment(package: str) -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["html_table"] = _render_frame
    return environment


def _render_frame(frame: pd.DataFrame) -> Markup:
    from markupsafe import Markup

    return Markup(frame.to_html(border=0, na_rep="", escape=True))
