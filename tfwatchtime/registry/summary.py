"""Formats the result of `inspect` for a terminal or a notebook."""

import json
from typing import Any

from tfwatchtime._utils import display
from tfwatchtime.storage.provenance import GateReport, LogSource
from tfwatchtime.storage.signatures import Signature, TensorSpec
from tfwatchtime.storage.version_manifest import RollbackRecord

_MAX_LISTED_FILES = 5

#: A title and its text.
_SummaryRow = tuple[str, str]


class InspectionResult(dict[str, Any]):
    """A plain dict, which a notebook displays as a short table."""

    def format_summary_rows(self) -> list[_SummaryRow]:
        """Returns the title and the text of each row that has a text."""
        rows = [*self._format_provenance_rows(), *self._format_model_rows(), *self._format_serving_rows()]
        return [(title, text) for title, text in rows if text]

    def _format_provenance_rows(self) -> list[_SummaryRow]:
        rows = [("Version", self["path"])]
        if self["rollback"]:
            rows.append(("Rollback", _format_rollback(RollbackRecord.from_stored(self["rollback"]))))
        if "created" in self:
            rows.append(("Created", f"{self['created']} by tfwatchtime {self['library']}"))
        if "parent" in self:
            rows.append(("Parent", self["parent"] or "none"))
        for source in map(LogSource.from_stored, self.get("sources", ())):
            rows.append(("Log", _format_log_source(source)))
            rows.append(("Side tables", ", ".join(source.side_files)))
        for deleted_id_counts in self.get("forgotten", ()):
            rows.append(("Forgot", ", ".join(f"{count:,} {name}" for name, count in deleted_id_counts.items())))
        rows.append(("Gate", self._format_gate_report()))
        return rows

    def _format_model_rows(self) -> list[_SummaryRow]:
        rows = [("Backbone", self.get("backbone", ""))]
        for key in ("method", "columns", "settings"):
            rows.append((key.capitalize(), _format_key_value_pairs(self.get(key, {}))))
        for name, metrics in self.get("validation", {}).items():
            rows.append((f"Validation, {name}", _format_key_value_pairs(metrics)))
        if self.get("score"):
            rows.append(("Blend", f"score = {self['score']}"))
        return rows

    def _format_serving_rows(self) -> list[_SummaryRow]:
        rows = []
        if self["keep_versions"]:
            rows.append(("Keeps", f"the newest {self['keep_versions']} versions"))
        signature = Signature.from_stored(self["signatures"]["serving_default"])
        rows.append(("Signatures", ", ".join(self["signatures"])))
        rows.append(("Inputs", _format_tensor_specs(signature.inputs)))
        rows.append(("Outputs", _format_tensor_specs(signature.outputs)))
        return rows

    def _format_gate_report(self) -> str:
        if "gate" not in self:
            return ""
        report = GateReport.from_stored(self["gate"])
        return " ".join([f"{report.status.capitalize()}.", *report.failure_messages, *report.info_messages])

    def _repr_html_(self) -> str:
        headline = f"{self['path']}: {self._format_gate_report()}" if "gate" in self else self["path"]
        rows = [(title, text) for title, text in self.format_summary_rows() if title not in ("Version", "Gate")]
        rows.append(("Request", json.dumps(self["request"], ensure_ascii=False)))
        return display.render_page(display.render_conclusion([headline]), display.render_key_value_table(rows))


def _format_rollback(record: RollbackRecord) -> str:
    return (
        f"at {record.created_at}, a copy of version {record.restored_version} replaced version "
        f"{record.replaced_version}. The lines below describe the copy."
    )


def _format_key_value_pairs(values: dict[str, object]) -> str:
    texts = {name: _format_value(value) for name, value in values.items()}
    return ", ".join(f"{name}={text}" for name, text in texts.items() if text)


def _format_value(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return ",".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _format_tensor_specs(specs: dict[str, TensorSpec]) -> str:
    return ", ".join(f"{name} ({spec.format_row_type()})" for name, spec in specs.items())


def _format_log_source(source: LogSource) -> str:
    text = f"{source.row_count:,} rows"
    if source.start_time:
        text += f" from {source.start_time} to {source.end_time}"
    if source.files:
        text += f", in {', '.join(source.files[:_MAX_LISTED_FILES])}"
    if len(source.files) > _MAX_LISTED_FILES:
        text += f" and {len(source.files) - _MAX_LISTED_FILES} more"
    if source.seen_row_count:
        text += f"; {source.seen_row_count:,} more rows were dropped as already seen"
    return text
