"""What a session's call costs apart from its kernels: `python -m benchmarks.call_overhead`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser

import lissom.onnxruntime
from lissom.measure.engines import REFERENCE, import_peer
from lissom.measure.timing import time_engines, timer_of
from lissom.reporting.tables import Table

_TENSOR_COUNTS = (1, 24)
_ROUNDS = 3
_X = np.zeros(4, np.float32)


def _negations(count: int) -> bytes:
    inputs, outputs = (", ".join(f"float[n] {x}{i}" for i in range(count)) for x in "xy")
    nodes = " ".join(f"y{i} = Neg(x{i})" for i in range(count))
    header = '<ir_version: 9, opset_import: ["": 17]>'
    model = onnx.parser.parse_model(f"{header} main ({inputs}) => ({outputs}) {{ {nodes} }}")
    return model.SerializeToString()


def _calls(ort: Any, count: int) -> dict[str, Callable[[], object]]:
    session = ort.InferenceSession(_negations(count))
    feed = {x.name: _X for x in session.get_inputs()}
    values = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in feed.items()}
    binding = session.io_binding()
    for name, x in feed.items():
        binding.bind_cpu_input(name, x)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return {
        "run": lambda: session.run(None, feed),
        "run_with_ort_values": lambda: session.run_with_ort_values(None, values),
        "run_with_iobinding": lambda: session.run_with_iobinding(binding),
    }


def main() -> None:
    rows = []
    for count in _TENSOR_COUNTS:
        ours, theirs = _calls(lissom.onnxruntime, count), _calls(import_peer(REFERENCE), count)
        for method in ours:
            timers = {"ours": timer_of(ours[method]), "theirs": timer_of(theirs[method])}
            times = [result.median for result in time_engines(timers, _ROUNDS).values()]
            cells = [f"{seconds * 1e6:.1f}" for seconds in times]
            rows.append([method, str(count), *cells, f"{times[0] / times[1]:.2f}"])
    header = ["method", "inputs and outputs", "Lissom, µs", "ONNX Runtime, µs", "ratio"]
    print(Table(header, rows).markdown())


if __name__ == "__main__":
    main()
