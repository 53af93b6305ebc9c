"""Figures, axes, legends and line styles that the plots share."""

import io
import math
from collections.abc import Sequence
from typing import Any, cast

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

MAX_PANEL_COLUMNS = 3


class NotebookFigure(Figure):
    """A figure that a notebook displays without `pyplot`."""

    def __init__(self, width: float = 7, height: float = 4.2) -> None:
        super().__init__(figsize=(width, height), layout="constrained", dpi=110)

    def render_png(self) -> bytes:
        """Returns the figure encoded as PNG."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    _repr_png_ = render_png


def prepare_axes(ax: Axes | None, title: str, x_label: str, y_label: str, height: float = 4.2) -> tuple[Figure, Axes]:
    """Labels `ax`, or the axes of a new figure if `ax` is None, and returns the figure and the axes."""
    axes = NotebookFigure(height=height).subplots() if ax is None else ax
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return cast(Figure, axes.figure), axes


def create_panel_grid(panel_count: int, *, width: float, height: float) -> list[Axes]:
    """Returns `panel_count` axes of a new figure, in rows of at most `MAX_PANEL_COLUMNS`. Sizes are in inches."""
    figure = NotebookFigure(width, height)
    column_count = min(panel_count, MAX_PANEL_COLUMNS)
    row_count = math.ceil(panel_count / column_count)
    return [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def get_line_style(index: int) -> dict[str, Any]:
    """Returns the `plot` keywords of the line at `index`. Ten colours and three markers give 30 distinct styles."""
    marker = "os^"[index // 10 % 3]
    return {"color": colormaps["tab10"](index % 10), "marker": marker, "markersize": 3.5, "linewidth": 1}


def add_legend(axes: Axes, names: Sequence[str], title: str | None = None) -> None:
    """Labels the last `len(names)` lines. The legend is beside a `NotebookFigure`, and inside a caller's axes."""
    lines = axes.get_lines()[-len(names) :]
    labels = [str(name) for name in names]
    if isinstance(axes.figure, NotebookFigure):
        legend = axes.figure.legend(lines, labels, title=title, loc="outside right upper", frameon=False)
    else:
        legend = axes.legend(lines, labels, title=title)
    for text in legend.get_texts():
        text.set(parse_math=False, fontsize="small")


def set_decimal_ticks(*log_axes: Axis) -> None:
    """Labels each logarithmic axis with decimal numbers instead of powers of ten, and removes its minor ticks."""
    for axis in log_axes:
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_locator(NullLocator())
