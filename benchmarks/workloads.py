"""Single operators in shapes that the default schedules were not made for, for the tuner."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from lissom.measure.engines import Inputs
from lissom.suite.builtin.feeds import normal

_Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Workload:
    name: str
    nodes: str
    inputs: _Shapes
    weights: _Shapes = field(default_factory=dict)

    def model(self) -> onnx.ModelProto:
        inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in self.inputs.items())
        header = '<ir_version: 10, opset_import: ["": 17]>'
        model = onnx.parser.parse_model(f"{header} main ({inputs}) => (y) {{ {self.nodes} }}")
        model.graph.initializer.extend(
            numpy_helper.from_array(normal(*shape) * np.float32(0.05), name)
            for name, shape in self.weights.items()
        )
        return model

    def make_inputs(self) -> Inputs:
        return {name: normal(*shape) for name, shape in self.inputs.items()}


def matmul(rows: int, depth: int, columns: int) -> Workload:
    name = f"matmul {rows}x{depth}x{columns}"
    return Workload(name, "y = MatMul(x, w)", {"x": (rows, depth)}, {"w": (depth, columns)})


WORKLOADS = (
    Workload(
        "3x3x3 convolution, 24 to 40 on 12x30x30",
        "y = Conv<pads = [1, 1, 1, 1, 1, 1]>(x, w)",
        {"x": (1, 24, 12, 30, 30)},
        {"w": (40, 24, 3, 3, 3)},
    ),
    Workload(
        "3x3 with dilation 6, 96 to 96 on 45x45",
        "y = Conv<dilations = [6, 6], pads = [6, 6, 6, 6]>(x, w)",
        {"x": (1, 96, 45, 45)},
        {"w": (96, 96, 3, 3)},
    ),
    Workload(
        "3x3 in 12 groups, 144 to 144 on 37x37",
        "y = Conv<group = 12, pads = [1, 1, 1, 1]>(x, w)",
        {"x": (1, 144, 37, 37)},
        {"w": (144, 12, 3, 3)},
    ),
    Workload(
        "transposed 4x4 with stride 2, 200 to 72 on 19x19",
        "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w)",
        {"x": (1, 200, 19, 19)},
        {"w": (200, 72, 4, 4)},
    ),
    matmul(7, 5000, 333),
    matmul(3001, 19, 2050),
    Workload("96 matmuls 50x50x50", "y = MatMul(a, b)", dict.fromkeys("ab", (96, 50, 50))),
    Workload(
        "variance over the first axis of 3000x700",
        "m = ReduceMean<axes = [0]>(x) d = Sub(x, m) s = Mul(d, d) y = ReduceMean<axes = [0]>(s)",
        {"x": (3000, 700)},
    ),
)
