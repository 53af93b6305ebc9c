"""Writes `docs/api.md` from the signatures and docstrings of the public names: `python docs/make_api.py`."""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import tfwatchtime as wt
from tfwatchtime._keras.layer import ExactLayer
from tfwatchtime.features.state import KeyedLayer, StateLayer

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

Every public name, after `import tfwatchtime as wt`. Any other name is internal and may change. In a Keras class's
constructor, `**options` are those of its Keras base class, such as `name`.

`python docs/make_api.py` writes this page from the docstrings, so edit those."""

#: Methods that Keras or Python calls. They are listed only where they have a docstring of their own.
HOOKS = {
    "__call__", "build", "call", "compute_mask", "compute_output_shape", "from_config", "get_config", "merge_state",
    "load_own_variables", "reset_state", "result", "save_own_variables", "update_state",
    "on_epoch_begin", "on_epoch_end", "on_train_begin", "on_train_end",
}  # fmt: skip
#: By class, the methods through which the library's own parts use it.
INTERNAL = {
    "Clicks": {"iterate_user_batches"},
    "Encoder": {"get_feature_store", "get_point_in_time_column", "adapt_without_history", "build_feature_store"},
    "FeedEvaluation": {"from_lists"},
    "Head": {"decode_logits", "require_fresh_calibration"},
    "History": {
        "add_sums",
        "add_days",
        "add_estimated_days",
        "clear_state",
        "lookup_play_counts",
        "get_all_sums",
        "apply_decay",
        "delete_sums",
        "compute_statistics",
        "compute_summands",
    },
    "ItemGraph": {"link_tensors"},
    "Log": {
        "with_earlier_plays",
        "gather_sample",
        "select_splits",
        "shard_rows",
        "rebuild_validation_split",
        "extract_targets",
        "drop_seen_plays",
    },
    "Neighbours": {"retrieve_candidates"},
    "Ranker": {
        "entity_features",
        "metadata",
        "prediction_sample",
        "version_directory",
        "find_stored_keys",
        "resolve_output_options",
        "restore_state",
        "get_state",
    },
    "RecentPlays": {"select_recent_plays"},
    "Sequences": {"lookup_popularity", "summarize_lists"},
    "SideTable": {"gather_column", "remove_from_lists", "lookup_row_numbers"},
}


def get_public_values(module: ModuleType) -> dict[str, Any]:
    """Returns the values of a module's `__all__`, by name."""
    return {name: getattr(module, name) for name in sorted(getattr(module, "__all__", ()), key=str.lower)}


def list_public_modules() -> dict[str, ModuleType]:
    """Returns the package and its public modules, by the names that a user writes."""
    return {"wt": wt} | {
        f"wt.{name}": value for name, value in get_public_values(wt).items() if inspect.ismodule(value)
    }


def iterate_entries(prefix: str, module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Yields a module's public functions, classes and constants. Each class is followed by its members."""
    values = {name: value for name, value in get_public_values(module).items() if not inspect.ismodule(value)}
    for name, value in values.items():
        yield f"{prefix}.{name}", value
        if inspect.isclass(value):
            bases = [base for base in value.__mro__[1:] if base in filter(inspect.isclass, values.values())]
            yield from (
                (f"{prefix}.{name}.{member_name}", member) for member_name, member in list_members(value, bases).items()
            )


def list_members(cls: type, public_bases: list[type]) -> dict[str, Any]:
    """Returns a class's methods and properties, except those of Keras and those that a public base class shows."""
    members = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.startswith("tfwatchtime.") and owner not in (ExactLayer, StateLayer, KeyedLayer):
            for name, member in vars(owner).items():
                member = getattr(member, "__func__", member)
                if (inspect.isfunction(member) or is_property(member)) and (
                    get_docstring(member) or name not in members
                ):
                    members[name] = member
    return {
        name: member
        for name, member in members.items()
        if (get_docstring(member) if name in HOOKS else not name.startswith("_"))
        and name not in INTERNAL.get(cls.__name__, ())
        and not any(hasattr(base, name) for base in public_bases)
    }


def is_property(value: Any) -> bool:
    """Returns whether a member is read without a call."""
    return isinstance(value, property | functools.cached_property)


def get_docstring(value: Any) -> str:
    """Returns the value's docstring, but neither an inherited one nor the one that `dataclass` generates."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def list_parameters(value: Any) -> list[inspect.Parameter]:
    """Returns the parameters of a function or a constructor. A built-in constructor has none."""
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function):
        return []
    if inspect.isclass(value) and not function.__module__.startswith("tfwatchtime."):
        return [inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)]
    return [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]


def format_signature(name: str, value: Any) -> str:
    """Formats the call in lines of at most 116 columns, without annotations."""
    words: list[str] = []
    for parameter in list_parameters(value):
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        bare = parameter.replace(annotation=parameter.empty)
        words.append(
            f"{parameter.name}={parameter.default.__name__}" if inspect.isfunction(parameter.default) else str(bare)
        )
    lines = [f"{name}("]
    for i, word in enumerate(words):
        if len(lines[-1]) + len(word) > 114:
            lines.append("   ")
        lines[-1] += " " * (not lines[-1].endswith("(")) + word + "," * (i < len(words) - 1)
    return "\n".join(lines) + ")"


def convert_to_markdown(text: str) -> str:
    """Returns a docstring with its sections as lists and its examples as code."""
    blocks = []
    for block in text.split("\n\n"):
        title, _, body = block.partition("\n")
        if title.startswith(">>>"):
            block = f"```pycon\n{block}\n```"
        elif title in ("Args:", "Attributes:", "Raises:"):
            body = re.sub(r"^    ([\w*][\w*, .]*):", r"- `\1`:", body, flags=re.MULTILINE)
            block = f"**{title}**\n\n" + re.sub(r"^ +", "  ", body, flags=re.MULTILINE)
        elif title in ("Returns:", "Yields:"):
            block = f"**{title}** {inspect.cleandoc(body)}"
        blocks.append(block)
    return "\n\n".join(blocks)


def render_page() -> str:
    """Returns the text of `api.md`."""
    parts = [INTRODUCTION, " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in list_public_modules())]
    for prefix, module in list_public_modules().items():
        parts += [f"## `{prefix}`", convert_to_markdown(get_docstring(module))]
        for name, value in iterate_entries(prefix, module):
            parts.append(f"{'####' if name.count('.') > prefix.count('.') + 1 else '###'} `{name}`")
            if is_property(value):
                parts.append(f"A property. {convert_to_markdown(get_docstring(value))}")
            elif callable(value):
                parts += [
                    f"```text\n{format_signature(name.split('.')[-1], value)}\n```",
                    convert_to_markdown(get_docstring(value)),
                ]
            else:
                parts.append(f"A constant: `{value!r}`.")
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
