"""A model whose weights are large enough for a file of their own, and processes that start it."""

import subprocess
import sys

import numpy as np
import onnx

from support.onnx_models import parse

X = np.random.default_rng(0).standard_normal((3, 512), np.float32)
DENSE = "(float[n, 512] x) => (float[n, 640] y) { y = MatMul(x, w) }"

START = """
import sys, numpy as np, lissom
session = lissom.InferenceSession(sys.argv[1])
session.get_inputs(), session.get_outputs(), session.get_modelmeta()
[y] = session.run(None, {"x": np.ones((1, 512), np.float32)})
print(y[0, 0], "llvmlite" in sys.modules, "onnx" in sys.modules)
"""


def weights(seed=0):
    return np.random.default_rng(seed).integers(-9, 9, (512, 640)).astype(np.float32)


def save_dense(path, seed=0, **options):
    onnx.save(parse(DENSE, w=weights(seed)), path, **options)
    return path


def assert_dense(y, seed=0):
    np.testing.assert_allclose(np.asarray(y), X @ weights(seed), atol=1e-3)


def start(path, program=START, **options):
    command = [sys.executable, "-c", program, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def has_compiled(process, seed=0):
    """Checks the result of a process from `start`."""
    y, has_llvm, _ = process.communicate()[0].split()
    assert float(y) == weights(seed)[:, 0].sum()
    return has_llvm == "True"
