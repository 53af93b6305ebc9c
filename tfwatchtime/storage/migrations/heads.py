"""Migrates heads and losses of format 1, in which `as_published` gave some methods another decode."""

from typing import Any

import numpy as np

from tfwatchtime._utils import upgrades
from tfwatchtime.layers.table_layer import METHOD_VARIANT_KEY, TABLE_METADATA_KEY, TableLayer

_VARIANT_NAME = "format-1"
_CHANGED_METHODS = ("cqe", "cread", "egmn", "hegm", "ziln")


@upgrades.register_migration(upgrades.LoadStage.CONFIG, "Method")
def _migrate_method_options(options: dict[str, Any], name: str) -> dict[str, Any]:
    """Sets `as_published` to the variant's name in the options of a changed method of format 1.

    Format 1 wrote every option and no "format" key. A dict with `as_published` alone was written by hand.
    """
    is_format_1 = "format" not in options and len(options) > 1
    if is_format_1 and options.get("as_published") and name in _CHANGED_METHODS:
        return {**options, "as_published": _VARIANT_NAME}
    return options


@upgrades.register_migration(upgrades.LoadStage.WEIGHTS, "TableLayer")
def _migrate_table_weights(store: Any, layer: TableLayer) -> Any:
    """Adds the variant's name to a changed method's weights that have no table metadata.

    Such weights are of format 1, or were saved again in format 2 with that variant.
    """
    names = list(store.keys())
    if not names or TABLE_METADATA_KEY in names or layer.method.name not in _CHANGED_METHODS:
        return store
    entries = {name: store[name] for name in names}
    entries[METHOD_VARIANT_KEY] = np.frombuffer(_VARIANT_NAME.encode(), np.uint8)
    return entries
