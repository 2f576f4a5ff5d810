"""Runs graph IR with NumPy, at any stage: the oracle for passes and for compiled code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.ir import Block, Module, Node, Value
from lissom.compiler.graph.op import PureOp, map_dims
from lissom.compiler.graph.structure import Call, Constant, Fused, If, ReadSize, Require, Scan
from lissom.compiler.graph.types import Array, concrete
from lissom.compiler.sym import Symbol
from lissom.errors import ExecutionError

T = TypeVar("T")


def interpret(module: Module, arguments: Sequence[Array], function: str = "main") -> list[Array]:
    body = module[function].body
    frame = _Frame(module)
    frame.bind_dimensions(body.params, arguments, None)
    return frame.run(body, arguments)


def evaluate(op: PureOp, arrays: Sequence[Array]) -> Array:
    """`op` by its NumPy reference. Overflow and NaN are results here, not warnings."""
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(*arrays))


class _Frame:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._arrays: dict[Value, Array] = {}
        self._sizes: dict[Symbol, int] = {}

    def bind_dimensions(
        self, values: Sequence[Value], arrays: Sequence[Array], only: Sequence[Symbol] | None
    ) -> None:
        for value, array in zip(values, arrays, strict=True):
            for dim, size in zip(value.shape, array.shape, strict=True):
                if isinstance(dim, Symbol) and (only is None or dim in only):
                    self._sizes[dim] = size

    def run(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        self._define(block.params, arguments)
        for node in block.nodes:
            results = self._node(node, [self._arrays[value] for value in node.inputs])
            self.bind_dimensions(node.outputs, results, node.op.binds)
            self._define(node.outputs, results)
        return [self._arrays[value] for value in block.results]

    def _define(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            if (array.dtype, array.shape) != (value.dtype, self._known(value.shape)):
                raise ExecutionError(f"{value} is {array.dtype}{list(array.shape)}")
            self._arrays[value] = array

    def _known(self, item: T) -> T:
        return map_dims(item, lambda dim: sym.evaluate(dim, self._sizes))

    def _node(self, node: Node, inputs: list[Array]) -> list[Array]:
        match op := node.op:
            case PureOp():
                return [evaluate(self._known(op), inputs)]
            case Constant():
                return [op.data.read()]
            case ReadSize():
                self._sizes[op.symbol] = int(inputs[0].flat[op.position])
                return []
            case Require():
                if not self._known(op.condition):
                    raise ExecutionError(op.message.format(*self._known(op.values)))
                return []
            case If():
                return self.run(node.blocks[0 if inputs[0].item() else 1], [])
            case Fused():
                return self.run(node.blocks[0], inputs)
            case Call():
                return interpret(self._module, inputs, op.function)
            case Scan():
                return self._scan(op, node.blocks[0], inputs)
        raise AssertionError(op)

    def _scan(self, op: Scan, body: Block, states: list[Array]) -> list[Array]:
        count = sym.evaluate(op.count, self._sizes)
        stacks = [np.empty((count, *concrete(r.shape)), r.dtype) for r in self._known(op.rows)]
        for step in reversed(range(count)) if op.reverse else range(count):
            self._sizes[op.step] = step
            results = self.run(body, states)
            states = results[: len(states)]
            for stack, row in zip(stacks, results[len(states) :], strict=True):
                stack[step] = row
        return [*states, *stacks]
