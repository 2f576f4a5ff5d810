"""An ONNX graph that grows node by node, with ONNX Runtime's value of everything in it.

Each value is known for several feeds of different sizes. A node that ONNX Runtime refuses for any
of them is left out, so the graph is valid for all.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.onnx_models import onnx_runtime

FEEDS = 3
MAX_ELEMENTS = 300_000
_MAX_MAGNITUDE = 300
_GRAIN = 256
"""Sums and products of modest multiples of 1/256 are exact in any order."""
_ROUNDING = {
    "AveragePool", "Conv", "ConvTranspose", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid",
    "HardSwish", "InstanceNormalization", "LayerNormalization", "Log", "LogSoftmax", "Mean", "Pow",
    "ReduceL2", "ReduceLogSumExp", "ReduceMean", "Resize", "Sigmoid", "Sin", "Softmax", "Softplus",
    "Softsign", "Sqrt", "Tanh",
}  # fmt: skip


class RejectedError(Exception):
    """The node would be invalid, too large, or too sensitive to rounding to compare."""


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    arrays: tuple[np.ndarray, ...]
    """One for each feed."""
    exact: bool = True
    """Whether every engine must get the same bits, so that it is safe to round or compare."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    def sizes(self, axis):
        return [array.shape[axis] for array in self.arrays]

    def fixed(self, axis):
        """The size of an axis that all feeds agree on."""
        if len(set(self.sizes(axis))) > 1:
            raise RejectedError
        return self.sizes(axis)[0]

    @property
    def has_empty(self):
        return any(array.size == 0 for array in self.arrays)


class Graph:
    def __init__(self, rng: random.Random, opset: int):
        self.rng, self.opset = rng, opset
        self.numbers = np.random.default_rng(rng.randrange(2**32))
        self.inputs: dict[Value, list[int | str]] = {}
        self._constants: list[Value] = []
        self._nodes: list[onnx.NodeProto] = []
        self._reads: dict[str, list[str]] = {}
        self._count = 0
        self._allows_extremes = False

    @contextlib.contextmanager
    def allowing_extremes(self):
        """Meanwhile values may be larger, and hold any number, as masked scores do."""
        self._allows_extremes = True
        try:
            yield
        finally:
            self._allows_extremes = False

    def _name(self):
        self._count += 1
        return f"v{self._count}"

    def sample(self, shape, dtype):
        quarters = self.numbers.integers(-8, 9, shape)
        if dtype == np.bool_:
            return np.asarray(quarters > 0)
        return np.asarray(quarters / 4 if np.dtype(dtype).kind == "f" else quarters).astype(dtype)

    def input(self, declared, shapes, dtype):
        return self.given(declared, [self.sample(shape, dtype) for shape in shapes])

    def given(self, declared, arrays):
        value = Value(self._name(), tuple(arrays))
        self.inputs[value] = declared
        return value

    def constant(self, array, dtype=np.int64):
        self._constants.append(Value(self._name(), (np.asarray(array, dtype),) * FEEDS))
        return self._constants[-1]

    def node(self, operator, *inputs, **attributes):
        return self.node_with(1, operator, *inputs, **attributes)[0]

    def node_with(self, count, operator, *inputs, captured=(), **attributes):
        """The `count` results of a new node. An input of None is left out.

        `captured` are the values that its subgraphs read.
        """
        names = [self._name() for _ in range(count)]
        node = helper.make_node(
            operator, [x.name if x else "" for x in inputs], names, **attributes
        )
        given = list(dict.fromkeys(filter(None, (*inputs, *captured))))
        try:
            run = onnx_runtime(self._model([node], dict.fromkeys(given), names, []))
            results = [run({x.name: x.arrays[n] for x in given}) for n in range(FEEDS)]
        except Exception as error:
            raise RejectedError from error
        exact = operator not in _ROUNDING and all(x.exact for x in given)
        outputs = list(zip(names, zip(*results, strict=True), strict=True))
        if self._allows_extremes:
            values = [Value(name, arrays, exact=False) for name, arrays in outputs]
        else:
            values = [_value(name, arrays, exact) for name, arrays in outputs]
            if not values[0].exact and _cancels(inputs[0], values[0]):
                raise RejectedError
        self._nodes.append(node)
        self._reads[names[0]] = [x.name for x in given]
        return values

    def model(self, outputs):
        """With only the nodes and constants that `outputs` need."""
        needed, nodes = {value.name for value in outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(self._reads[node.output[0]])
        constants = [
            numpy_helper.from_array(x.arrays[0], x.name)
            for x in self._constants
            if x.name in needed
        ]
        return self._model(nodes, self.inputs, [value.name for value in outputs], constants)

    def _model(self, nodes, inputs, outputs, constants):
        infos = [
            helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
            for x, shape in inputs.items()
        ]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(nodes, "random", infos, results, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def _value(name, arrays, exact):
    if len({array.ndim for array in arrays}) > 1 or arrays[0].ndim > 5:
        raise RejectedError
    for array in arrays:
        is_float = array.dtype.kind == "f"
        if array.size > MAX_ELEMENTS or (is_float and not (abs(array) < _MAX_MAGNITUDE).all()):
            raise RejectedError
        exact = exact and not (is_float and (array * _GRAIN % 1).any())
    return Value(name, tuple(arrays), exact)


def _cancels(x, total):
    """Whether many inexact numbers add up to little more than their rounding errors."""
    return any(
        a.size > 100 * b.size > 0 and np.abs(a).sum() / b.size > 1000 * max(np.abs(b).max(), 0.1)
        for a, b in zip(x.arrays, total.arrays, strict=True)
    )
