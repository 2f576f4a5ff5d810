"""Builds blocks, applying rewrite rules and sharing equal nodes as it goes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Op
from lissom.compiler.graph.structure import Constant, Data, RandomKey, Require
from lissom.compiler.graph.types import Array
from lissom.compiler.sym import Dim

Rule: TypeAlias = tuple[type[Op], Callable[..., Value | None]]
"""An operator class and `function(builder, op, *inputs)`: a value to use instead, or None."""


class Builder:
    def __init__(self, rules: Sequence[Rule] = (), origins: tuple[str, ...] = ()) -> None:
        self.origins = origins
        """The model's nodes on whose behalf nodes are being added."""
        self._rules = rules
        self._nodes: list[Node] = []
        self._known: ChainMap[tuple[Op, tuple[Value, ...]], Node] = ChainMap()

    def mark(self) -> Callable[[], list[Node]]:
        """Gives a function that lists the nodes that have been added since."""
        count = len(self._nodes)
        return lambda: self._nodes[count:]

    def nested(self) -> Builder:
        """A builder for a block of the next node."""
        inner = Builder(self._rules, self.origins)
        inner._known = self._known.new_child()
        return inner

    def emit(self, op: Op, *inputs: Value) -> Value:
        """The one result of `op`."""
        [result] = self.emit_node(op, inputs)
        return result

    def emit_node(
        self, op: Op, inputs: Sequence[Value] = (), blocks: Sequence[Block] = ()
    ) -> tuple[Value, ...]:
        key = (op, tuple(inputs))
        if not blocks and key in self._known:
            return self._known[key].outputs
        node = Node(op, inputs, blocks, self.origins)
        for pattern, rule in self._rules:
            if isinstance(op, pattern) and (better := rule(self, op, *inputs)) is not None:
                assert better.type == node.output.type, (rule, better.type, node.output.type)
                return (better,)
        self._nodes.append(node)
        if not blocks and not isinstance(op, RandomKey):
            self._known[key] = node
        return node.outputs

    def constant(self, value: npt.ArrayLike, dtype: np.dtype[Any] | None = None) -> Value:
        return self.emit(Constant(Data.of(np.asarray(value, dtype))))

    def require(self, condition: Dim, message: str, *values: Dim) -> None:
        """Checks at run time what is not proved. `{0}`, `{1}`... in `message` are `values`."""
        if condition != 1:
            self.emit_node(Require(condition, message, values))

    def finish(self, params: Sequence[Value], results: Sequence[Value]) -> Block:
        return Block(tuple(params), tuple(self._nodes), tuple(results))


def constant_of(value: Value) -> Array | None:
    """The elements of a constant."""
    return value.op.data.read() if isinstance(value.op, Constant) else None


def scalar_of(value: Value) -> float | None:
    """The element of a constant that has just one."""
    if isinstance(value.op, Constant) and value.tensor.size == 1:
        number: float = value.op.data.read().item()
        return number
    return None
