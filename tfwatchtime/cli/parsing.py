"""Click callbacks that parse and validate option values. They run before TensorFlow is imported."""

from pathlib import Path

import click

from tfwatchtime._utils.errors import InputError
from tfwatchtime._utils.files import to_local_path, validate_writable_directory
from tfwatchtime._utils.intervals import parse_interval_seconds

#: Copies of the library's lists, whose modules import TensorFlow. A test checks that they are equal.
METHODS = (
    "cqe", "cread", "cwm", "distill-emd", "distill-softmax", "duration-quantile", "egmn", "emd", "hegm", "regression",
    "tpm", "weighted-logloss", "ziln",
)  # fmt: skip
UNITS = ("s", "ms", "ms,s", "s,ms", "s,percent", "ms,percent", "s,ratio", "ms,ratio")


def parse_list(context: click.Context, option: click.Parameter, value: str | None) -> tuple[str, ...]:
    """Splits `value` at commas, and returns the non-empty items without surrounding whitespace."""
    items = [item.strip() for item in (value or "").split(",")]
    return tuple(item for item in items if item)


def parse_numbers(context: click.Context, option: click.Parameter, value: str | None) -> list[float] | None:
    """Returns the comma-separated numbers in `value`, or None if there are none."""
    return [click.FLOAT(text, option, context) for text in parse_list(context, option, value)] or None


def parse_weights(context: click.Context, option: click.Parameter, value: str | None) -> dict[str, float] | None:
    """Returns the weights of comma-separated NAME=WEIGHT terms, or None if there are none."""
    terms = [term.rpartition("=") for term in parse_list(context, option, value)]
    if not all(name for name, _, _ in terms):
        raise click.BadParameter(f"write each term as NAME=WEIGHT, such as seconds=1,p_is_like=30; received {value!r}.")
    return {name.strip(): click.FLOAT(weight, option, context) for name, _, weight in terms} or None


def parse_limits(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    """Returns the limits of a repeatable option whose values are comma-separated COLUMN=N terms."""
    text = ",".join(values)
    terms = [term.rpartition("=") for term in parse_list(context, option, text)]
    if not all(name for name, _, _ in terms):
        raise click.BadParameter(f"write each limit as COLUMN=N, such as author_id=2; received {text!r}.")
    return {name.strip(): click.IntRange(1)(limit, option, context) for name, _, limit in terms}


def parse_version_count(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    """Returns `value` as a positive integer, unless it is "all" or None."""
    return value if value in (None, "all") else click.IntRange(1)(value, option, context)


def parse_methods(context: click.Context, option: click.Parameter, value: str | None) -> tuple[str, ...]:
    """Returns the comma-separated method names in `value`. Raises if one is not in `METHODS`."""
    names = parse_list(context, option, value)
    for name in names:
        if name.lower().replace("_", "-") not in METHODS:
            raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return names


def validate_method(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """Returns `value`. Raises if it is not in `METHODS`."""
    parse_methods(context, option, value)
    return value


def validate_paths_exist[T: (str | Path | None, tuple[str, ...])](
    context: click.Context, option: click.Parameter, value: T
) -> T:
    """Returns `value`, which is one path, several or None. Raises if a path does not exist."""
    paths = value if isinstance(value, tuple) else (value,)
    for path in paths:
        if path is not None and not to_local_path(path).exists():
            kind = "exported model or file" if option.name == "model" else "file"
            raise InputError(f"There is no {kind} {path}. Check the path.")
    return value


def validate_interval(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """Returns `value`. Raises if it is not a time interval such as "6h"."""
    if value is not None:
        parse_interval_seconds(value, str(option.name))
    return value


def validate_report_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Returns `path`. Raises if it does not name an HTML file in a writable directory."""
    if path:
        if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
            raise InputError(f"--report must be a file ending in .html; received {path}.")
        validate_writable_directory(path.parent)
    return path
