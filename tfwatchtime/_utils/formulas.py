"""Formats a blend and a backbone as text."""

from collections.abc import Mapping, Sequence


def format_blend_formula(weights: Mapping[str, float], kind: str = "sum") -> str:
    """Returns a blend's formula in canonical form, which does not depend on the order of `weights`.

    >>> format_blend_formula({"p_is_like": 30, "seconds": 1, "p_is_hate": -2.5})
    'seconds - 2.5 * p_is_hate + 30 * p_is_like'
    >>> format_blend_formula({"seconds": 0.5, "p_is_like": 1}, "product")
    'seconds ^ 0.5 * p_is_like'
    """
    names = sorted((name for name in weights if weights[name]), key=lambda name: (name != "seconds", name))
    if kind == "product":
        return " * ".join(name if weights[name] == 1 else f"{name} ^ {weights[name]:.10g}" for name in names)
    terms = [name if weights[name] == 1 else f"{weights[name]:.10g} * {name}" for name in names]
    return " + ".join(terms).replace("+ -", "- ")


def format_layer_classes(classes: Sequence[str], max_sublayer_count: int = 8) -> str:
    """Returns a layer's class name, `classes[0]`, followed by those of its first sublayers.

    >>> format_layer_classes(["Sequential", "Dense", "Dropout"])
    'Sequential(Dense, Dropout)'
    """
    outer, *inner = classes
    listed = inner if len(inner) <= max_sublayer_count else [*inner[:max_sublayer_count], "..."]
    return f"{outer}({', '.join(listed)})" if inner else outer
