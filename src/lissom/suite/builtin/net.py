"""Writes a network as an ONNX graph, with seeded weights that keep values near unit scale."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Feature(NamedTuple):
    name: str
    channels: int


class Net:
    def __init__(self, rank: int = 2) -> None:
        self._rank, self._rng = rank, np.random.default_rng(0)
        self._graph = helper.make_graph([], "network", [], [])

    def input(
        self, name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT
    ) -> Feature:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return Feature(name, shape[1] if isinstance(shape[1], int) else 0)

    def finish(self, output: Feature) -> onnx.ModelProto:
        self._graph.output.append(helper.make_empty_tensor_value_info(output.name))
        return helper.make_model_gen_version(
            self._graph, opset_imports=[helper.make_opsetid("", 20)]
        )

    def op(self, kind: str, *inputs: Any, channels: int = 0, **attributes: Any) -> Feature:
        """An input that is no value becomes a constant. Channels are the first's, unless given."""
        names = [x.name if isinstance(x, Feature) else self._constant(x) for x in inputs]
        name = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return Feature(name, channels or inputs[0].channels)

    def weights(self, scale: float, *shape: int) -> Any:
        return self._rng.standard_normal(shape, np.float32) * np.float32(scale)

    def conv(
        self,
        x: Feature,
        channels: int,
        taps: int | Sequence[int] = 1,
        stride: int | Sequence[int] = 1,
        groups: int = 1,
        then: str | None = "Relu",
    ) -> Feature:
        window, strides = ([n] * self._rank if isinstance(n, int) else n for n in (taps, stride))
        shape = (channels, x.channels // groups, *window)
        scale = math.sqrt((2 if then else 0.5) / math.prod(shape[1:]))
        parameters = self.weights(scale, *shape), self.weights(0.1, channels)
        pads = [(n - 1) // 2 for n in window] * 2
        y = self.op(
            "Conv", x, *parameters, channels=channels, strides=strides, pads=pads, group=groups
        )
        return self.activate(y, then) if then else y

    def activate(self, x: Feature, kind: str) -> Feature:
        if kind == "Relu6":
            return self.op("Clip", x, 0.0, 6.0)
        return self.op("Mul", x, self.op("Sigmoid", x)) if kind == "SiLU" else self.op(kind, x)

    def transposed_conv(self, x: Feature, channels: int) -> Feature:
        """Doubles an image's height and width."""
        weights = self.weights(math.sqrt(2 / x.channels), x.channels, channels, 2, 2)
        bias = self.weights(0.1, channels)
        return self.op("ConvTranspose", x, weights, bias, channels=channels, strides=[2, 2])

    def enlarged(self, x: Feature, factor: int) -> Feature:
        """Repeats each pixel."""
        scales = np.array([1, 1, factor, factor], np.float32)
        settings: dict[str, Any] = {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
        return (
            self.op("Resize", x, np.zeros(0, np.float32), scales, **settings) if factor > 1 else x
        )

    def joined(self, *parts: Feature) -> Feature:
        return self.op("Concat", *parts, channels=sum(x.channels for x in parts), axis=1)

    def halves(self, x: Feature) -> list[Feature]:
        size = x.channels // 2
        return [self.op("Slice", x, [n], [n + size], [1], channels=size) for n in (0, size)]

    def dense(self, x: Feature, channels: int) -> Feature:
        y = self.op("MatMul", x, self.weights(x.channels**-0.5, x.channels, channels))
        return self.op("Add", y, self.weights(0.1, channels), channels=channels)

    def norm(self, x: Feature) -> Feature:
        scale, shift = 1 + self.weights(0.1, x.channels), self.weights(0.1, x.channels)
        return self.op("LayerNormalization", x, scale, shift)

    def pooled(self, x: Feature) -> Feature:
        return self.op("Flatten", self.op("GlobalAveragePool", x))

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
