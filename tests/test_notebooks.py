from importlib.util import find_spec

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_ends_in_a_result(path, tmp_path):
    for extra in ("tensorflow_recommenders", "keras_rs"):
        if f"import {extra}" in path.read_text(encoding="utf-8") and not find_spec(extra):
            pytest.skip(f"this needs {extra}")
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute(cwd=tmp_path)
    assert notebook.cells[-1].outputs or list(tmp_path.iterdir())
