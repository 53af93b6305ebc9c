"""Detection of the column that holds a video's author."""

import re
from collections.abc import Sequence


def is_author_column(name: str) -> bool:
    """Returns whether a column's `name` indicates that it holds the video's author."""
    return bool(re.fullmatch(r"(?i)(author|creator|uploader|channel)[\W_]?(id)?", name))


def find_author_column(column_names: Sequence[str], author: str | None) -> str | None:
    """Returns the column that equals `author`, ignoring case; without `author`, the first with an author's name."""
    if author:
        return next((name for name in column_names if name.casefold() == author.casefold()), None)
    return next(filter(is_author_column, column_names), None)
