"""Converts the `ranker.json` of earlier releases to the current schema."""

import json
from typing import Any


def migrate_ranker_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Returns `content` with every stored key that `RankerManifest` requires. Its `format` is not changed."""
    if content["format"] == 1:
        content = _migrate_format_1(content)
    elif content["format"] == 2:
        content = _migrate_format_2(content)
    metadata = content["record"]
    if "missing" in metadata:
        metadata = _convert_missing_fractions(metadata)
    return {**content, "record": _fill_metadata_defaults(metadata)}


def build_format_1_layout(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns the layout config for a format 1 schema, which stored the inputs but not the label's column or unit."""
    roles = {role: schema[role] for role in ("duration", "user", "item")}
    features = [feature["name"] for feature in schema["features"] if feature["name"] not in roles.values()]
    return {"schema": schema, "columns": {**roles, "features": features, "unit": None, "targets": []}, "spelling": {}}


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    keras_config, metadata = content["layout"], content["record"]
    return {
        "format": 1,
        "layout": build_format_1_layout(keras_config["schema"]),
        "method": keras_config["head"]["method"],
        "duration_edges": keras_config["head"]["table"]["duration_edges"],
        "settings": keras_config["settings"],
        "record": {"losses": metadata["losses"], "outputs": metadata["questions"]},
        "model": keras_config,
    }


def _migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    lookups = content["model"]["encoder"]["lookups"]
    return {
        **content,
        "layout": json.loads(lookups["layout"]),
        "method": content["model"]["method"],
        "duration_edges": lookups["table"]["duration_edges"],
        "record": {key: value for key, value in content["record"].items() if key != "sketch"},
    }


def _convert_missing_fractions(stored_metadata: dict[str, Any]) -> dict[str, Any]:
    """Builds reference statistics for a version that stored only label statistics and missing-value fractions."""
    metadata = dict(stored_metadata)
    columns = {name: {"missing": fraction} for name, fraction in metadata.pop("missing").items()}
    metrics = metadata["validation"].get("model", {})
    training_labels = {name: metrics[name] for name in ("xauc", "ratio") if name in metrics}
    training_labels["rows"] = metadata["validation_rows"]
    gate_labels = metadata["origin"].get("gate", {}).get("seen", {})
    latest_labels = {name: gate_labels[name] for name in ("ratio", "zeros") if name in gate_labels}
    statistics = {"trained": {"labels": training_labels, "columns": columns}, "latest": {"labels": latest_labels}}
    return {**metadata, "usual": statistics}


def _fill_metadata_defaults(metadata: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that formats 1 and 2, and early versions of format 3, did not write."""
    defaults = {"validation": {}, "validation_rows": 0, "known_before": [], "began": "", "deletions": {}, "origin": {}}
    statistics = {
        "trained": {},
        "before_force": None,
        "latest": {},
        "follows_clock": [],
        "training_days": {},
        **metadata.get("usual", {}),
    }
    return {**defaults, **metadata, "usual": statistics}
