import shutil
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.support import IS_KERAS_2, ROOT
from tfwatchtime import cli

# Doctest collection would import TFRS, which Keras 3 cannot.
collect_ignore = ["tfrs_model.py"]
if IS_KERAS_2:  # These test the readers and the metrics, which use no Keras.
    collect_ignore += ["data", "evaluation"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and returns its standard output."""

    def run_command(*arguments):
        cli.run(list(map(str, arguments)))
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def run_failing_command(command):
    """Runs a command that must fail, and returns its one-line error message."""

    def run_failing_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            command(*arguments)
        message = exit_info.value.code
        assert message.startswith("Error: ")
        assert "\n" not in message
        return message

    return run_failing_command


@pytest.fixture
def run_in_network_namespace():
    """Runs a Python program in a new network namespace, whose only interface is loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this needs unshare, ip and permission to create a network namespace")

    def run_program(code, *arguments):
        program = [*prefix, sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.run(program, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True, timeout=400).stdout

    return run_program
