"""The public names are documented, and the docs show no others."""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re

import pytest
import tensorflow as tf

import tfwatchtime as wt
from docs import make_api
from tests.support import ROOT, run_python

MODULES = make_api.list_public_modules()
ENTRIES = dict(entry for prefix, module in MODULES.items() for entry in make_api.iterate_entries(prefix, module))
CALLS = {name: value for name, value in ENTRIES.items() if callable(value)}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("notebooks/*.ipynb"))]
KERAS_BASES = (tf.keras.layers.Layer, tf.keras.metrics.Metric, tf.keras.losses.Loss)


def test_the_page_is_current():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.render_page(), "Run python docs/make_api.py."


def test_every_public_module_declares_its_names():
    assert [name for name, module in MODULES.items() if not make_api.get_public_values(module)] == []


def test_every_call_and_property_has_a_docstring():
    described = {name: value for name, value in ENTRIES.items() if name in CALLS or make_api.is_property(value)}
    assert [name for name, value in described.items() if not make_api.get_docstring(value)] == []


def test_a_call_that_returns_something_says_what():
    def is_return_undocumented(function):
        returns = inspect.signature(function).return_annotation not in (None, "None")
        return returns and not re.search(r"^(Returns|Yields):$", make_api.get_docstring(function), re.MULTILINE)

    assert [name for name, value in CALLS.items() if not inspect.isclass(value) and is_return_undocumented(value)] == []


def list_package_functions():
    for module_info in pkgutil.walk_packages(wt.__path__, "tfwatchtime."):
        module = importlib.import_module(module_info.name)
        for value in vars(module).values():
            if getattr(value, "__module__", None) == module.__name__:
                members = vars(value).values() if inspect.isclass(value) else [value]
                yield from filter(inspect.isfunction, members)


def test_every_signature_can_be_inspected():
    """Keras inspects signatures, which evaluates annotations, and so fails on a name under `TYPE_CHECKING`."""
    signatures = [inspect.signature(function) for function in list_package_functions()]
    assert len(signatures) > 1000


def test_no_call_hides_its_keywords():
    def has_hidden_keywords(value):
        allowed = "options" if inspect.isclass(value) and issubclass(value, KERAS_BASES) else None
        return any(
            parameter.kind is parameter.VAR_KEYWORD and parameter.name != allowed
            for parameter in make_api.list_parameters(value)
        )

    assert [name for name, value in CALLS.items() if has_hidden_keywords(value)] == []


@pytest.mark.parametrize(
    ("call", "settings"),
    [
        ("wt.models.Ranker", wt.models.Settings),
        ("wt.compare", wt.models.Settings),
        ("wt.candidates.Recommender.fit", wt.candidates.Settings),
        ("wt.matching.Matcher", wt.matching.Settings),
        ("wt.data.read_log", wt.data.ColumnRoles),
        ("wt.data.PublicLog.read", wt.data.ColumnRoles),
    ],
)
def test_every_setting_is_a_keyword(call, settings):
    keywords = {parameter.name for parameter in make_api.list_parameters(CALLS[call])}
    assert {field.name for field in dataclasses.fields(settings)} - keywords == set()


@pytest.mark.parametrize(
    ("model", "settings"), [(wt.models.Ranker, wt.models.Settings), (wt.matching.Matcher, wt.matching.Settings)]
)
def test_keywords_reach_the_settings(model, settings):
    assert model().settings == settings()
    for name, default in dataclasses.asdict(settings()).items():
        value = not default if isinstance(default, bool) else default * 2 if default else 7
        value = "6h" if name == "refresh" else value
        assert model(**{name: value}).settings == settings(**{name: value}) != settings()


def find_documented_names(page):
    """Dotted names from `wt`, and from what the page imports with `from tfwatchtime... import`."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    names = set(re.findall(r"\bwt(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from tfwatchtime(\S*) import (.+)", text, re.MULTILINE):
        for name in imported.split(", "):
            uses = re.findall(rf"(?<![\w./\"]){name}\.\w+(?=[.(])", text)
            names |= {f"wt{module}.{use}" for use in (name, *uses)}
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_show_only_public_names(page):
    assert find_documented_names(page) - {*MODULES, *ENTRIES, "wt.__version__"} == set()


def test_dir_lists_names_before_their_first_use_and_loads_none():
    code = """if True:
        import sys, tfwatchtime as wt
        print([name for name in wt.__all__ if name not in dir(wt)], "duckdb" in sys.modules)
        for module in (getattr(wt, name) for name in sys.argv[1:]):
            print(*set(getattr(module, "__all__", ())) - set(dir(module)), end="")
    """
    assert run_python(code, *(name.removeprefix("wt.") for name in list(MODULES)[1:])).strip() == "[] False"


def test_the_version_has_one_source():
    assert "version = attr: tfwatchtime._utils.version.VERSION" in (ROOT / "setup.cfg").read_text()
    # Only a literal can be read at build time, when TensorFlow is not there to import.
    assert f'VERSION = "{wt.__version__}"' in (ROOT / "tfwatchtime/_utils/version.py").read_text()
