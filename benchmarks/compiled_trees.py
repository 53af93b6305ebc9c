"""LightGBM's trees, compiled to machine code by `lleaves`.

`lleaves` needs `llvmlite` 0.43, which has no wheel after Python 3.12. So `uv` runs it in an environment of its own,
where it writes an object file. `gcc` links that file, and `ctypes` calls it as `lleaves` does.
"""

import ctypes
import subprocess
import sys

import numpy as np

COMPILE_PROGRAM = "import sys, lleaves; lleaves.Model(sys.argv[1]).compile(cache=sys.argv[2])"
ENVIRONMENT_OPTIONS = ["--no-project", "--python=>=3.10,<3.13", "--with=lleaves==1.3.*", "--with=llvmlite==0.43.*"]


def compile_trees(booster, directory):
    """Returns a function from a C-contiguous float64 `[rows, features]` matrix to predictions, on one thread."""
    model_path, object_path, library_path = (directory / f"trees.{suffix}" for suffix in ("txt", "o", "so"))
    booster.save_model(model_path)
    compile_command = ["python", "-c", COMPILE_PROGRAM, model_path, object_path]
    subprocess.run([sys.executable, "-m", "uv", "run", "--quiet", *ENVIRONMENT_OPTIONS, *compile_command], check=True)
    subprocess.run(["gcc", "-shared", object_path, "-o", library_path], check=True)
    forest_root = ctypes.CDLL(library_path).forest_root
    array_type = np.ctypeslib.ndpointer(np.float64, flags="C_CONTIGUOUS")
    forest_root.argtypes = [array_type, array_type, ctypes.c_int32, ctypes.c_int32]
    forest_root.restype = None

    def predict_rows(matrix):
        predictions = np.zeros(len(matrix))
        forest_root(matrix, predictions, 0, len(matrix))
        return predictions

    return predict_rows
