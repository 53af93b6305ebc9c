"""The package works from outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_trains_and_exports(source, tmp_path):
    def run_command(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this needs a git checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command("git", "clone", "--quiet", ROOT, "clone")
        run_command(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (requirement,) = tmp_path.glob("dist/*.whl")
    run_command(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", requirement)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    code = "import importlib.util; print(importlib.util.find_spec('tfwatchtime').origin)"
    assert run_command(sys.executable, "-c", code, env=environment).startswith(str(tmp_path / "site"))
    assert "Exported to" in run_command(tmp_path / "site/bin/tfwatchtime", "train", "--epochs", "1", env=environment)
    assert (tmp_path / "saved_models/ranker/1/saved_model.pb").exists()
