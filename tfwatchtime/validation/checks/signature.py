"""Checks that a new version keeps the inputs and outputs that clients use."""

from collections.abc import Mapping

from tfwatchtime.storage.signatures import Signature, TensorSpec
from tfwatchtime.storage.stored_model import JsonObject
from tfwatchtime.validation.result import CheckName, CheckResult, CheckStatus, add_context


def check_signature_compatibility(
    serving: Signature,
    candidate: Signature,
    *,
    serving_units: Mapping[str, str] | None = None,
    candidate_units: Mapping[str, str] | None = None,
) -> list[CheckResult]:
    """Returns a failure for each tensor that changes. Adding an output is the only compatible change.

    `serving_units` and `candidate_units` hold the units of inputs, by name.
    """
    failures = []
    for name in serving.inputs | candidate.inputs:
        serving_type = _format_tensor_type(serving.inputs.get(name), (serving_units or {}).get(name))
        candidate_type = _format_tensor_type(candidate.inputs.get(name), (candidate_units or {}).get(name))
        failures += _check_tensor_type("input", name, serving_type, candidate_type)
    for name, spec in serving.outputs.items():
        candidate_type = _format_tensor_type(candidate.outputs.get(name))
        failures += _check_tensor_type("output", name, _format_tensor_type(spec), candidate_type)
    return add_context(
        failures,
        "Interface check failed. Keep the serving version's inputs and outputs, or use another directory, because "
        "existing clients would break",
    )


def get_input_units(layout: JsonObject) -> dict[str, str]:
    """Returns the unit of the duration input by its name, from a Ranker's layout config."""
    schema = layout["schema"]
    return {schema["duration"]: schema["duration_unit"]}


def _check_tensor_type(role: str, name: str, serving_type: str, candidate_type: str) -> list[CheckResult]:
    if serving_type == candidate_type:
        return []
    failure = CheckResult(
        check=CheckName.SIGNATURE,
        status=CheckStatus.FAILED,
        subject=name,
        observed=candidate_type,
        threshold=serving_type,
        message=f"the {role} {name!r} was {serving_type} and would be {candidate_type}",
    )
    return [failure]


def _format_tensor_type(spec: TensorSpec | None, unit: str | None = None) -> str:
    if spec is None:
        return "absent"
    return f"{spec.format_row_type()} in {unit}" if unit else spec.format_row_type()
