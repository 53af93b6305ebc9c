"""Column names, as parameters and files give them."""

import re
from collections.abc import Iterable


def to_name_list(names: str | Iterable[str]) -> list[str]:
    """Returns one name or several as a list."""
    return [names] if isinstance(names, str) else list(names)


def is_id_column_name(name: str) -> bool:
    """Returns whether a column's `name` indicates that its numbers are ids.

    >>> [is_id_column_name(name) for name in ("author_id", "authorId", "id", "paid")]
    [True, True, True, False]
    """
    return bool(re.search(r"(\b|_)(id|ID|Id)$|[a-z](Id|ID)$", name))
