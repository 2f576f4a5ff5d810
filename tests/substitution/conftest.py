import subprocess
import sys
import textwrap
from pathlib import Path

import onnx
import pytest

MODELS = {
    "square": """
        net (float[n] x) => (float[n] y) { y = Mul(x, x) }
    """,
    "lookup": """
        net (int64[n] x) => (float[n] y) <float[3] table = {5, 6, 7}> { y = Gather(table, x) }
    """,
    "foldable": """
        net (float[n] x) => (float[n] y) <float w = {2}> { v = Neg(w) y = Mul(x, v) }
    """,
    "rankless": """
        net (float[] x) => (float[] y) { y = Neg(x) }
    """,
    # Only ONNX Runtime has this operator.
    "refused": """
        net (float[2, 2] x) => (float[2, 2] y) { y = com.microsoft.Inverse(x) }
    """,
    "unknown": """
        net (float[2, 2] x) => (float[2, 2] y) { y = com.microsoft.NoSuchOperator(x) }
    """,
    "random": """
        net (float[n] x) => (float[n] y) { y = RandomNormalLike(x) }
    """,
}
PRELUDE = """
import numpy as np
def run(session, x, dtype=np.float32):
    return session.run(None, {"x": np.array(x, dtype)})[0].tolist()
"""


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    for name, text in MODELS.items():
        onnx.save(onnx.parser.parse_model(header + text), f"{name}.onnx")


@pytest.fixture
def python():
    """Runs a script, after the words of a `lissom` command if there are any."""

    def run(script, command="", status=0):
        Path("app.py").write_text(PRELUDE + textwrap.dedent(script))
        lissom = [sys.executable, "-m", "lissom", *command.split()] if command else []
        done = subprocess.run(
            [*lissom, sys.executable, "app.py"],
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    return run
