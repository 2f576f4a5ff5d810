from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lissom.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys: pytest.CaptureFixture[str]) -> Callable[[str], Outcome]:
    """Runs a command line in this process. An exception that would be a traceback escapes."""

    def run(command_line: str) -> Outcome:
        with pytest.raises(SystemExit) as exit_info:
            main(command_line.split())
        return Outcome(exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture(autouse=True)
def table(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> np.ndarray:
    """Moves to a folder whose `net.onnx` gives `file = table[input_ids] * scale`, and `tanh`.

    The outputs' names are traps: a parameter of `np.savez`, and markup with an escape code.
    """
    table = np.random.default_rng(0).standard_normal((10, 4), np.float32)
    squashed = "[/bold]\x1b[2J"
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "input_ids"], ["rows"]),
            helper.make_node("Mul", ["rows", "scale"], ["file"]),
            helper.make_node("Tanh", ["file"], [squashed]),
        ],
        "net",
        [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "n"]),
            helper.make_tensor_value_info("scale", TensorProto.FLOAT, ["batch", "n", 1]),
        ],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "n", 4])
            for name in ("file", squashed)
        ],
        [numpy_helper.from_array(table, "table")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "net.onnx")
    return table
