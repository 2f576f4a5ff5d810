"""Builds blocks, applying rewrite rules and sharing equal nodes as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from lissom.compiler.graph.devices import Pin, PinnedInput
from lissom.compiler.graph.ir import Block, Node, Value
from lissom.compiler.graph.op import Op, PureOp
from lissom.compiler.graph.structure import Constant, Data, RandomKey, Require
from lissom.compiler.graph.types import Array
from lissom.compiler.sym import Dim

Rule: TypeAlias = tuple[type[Op] | UnionType, Callable[..., Value | None]]
"""An operator class and `function(builder, op, *inputs)`: a value to use instead, or None."""


class Builder:
    def __init__(self, rules: Sequence[Rule] = (), origins: tuple[str, ...] = ()) -> None:
        self.origins = origins
        """The names of the model's nodes that the nodes being added come from."""
        self.rules = rules
        self._nodes: list[Node] = []
        self._known: list[dict[tuple[Op, tuple[Value, ...]], Node]] = [{}]
        """The nodes of this block, and then of each block around it."""
        self._pinned: tuple[PinnedInput, set[Value]] | None = None

    @contextmanager
    def pinning(self, device: int) -> Iterator[None]:
        """Pins the tensor operators that are added meanwhile to `device`.

        They read outside values through a `PinnedInput`, so they share no node with the rest of the
        graph, and no pass moves work across that boundary.
        """
        outer, self._pinned = self._pinned, (PinnedInput(device), set())
        try:
            yield
        finally:
            self._pinned = outer

    def nested(self) -> Builder:
        """A builder for a block of the next node."""
        inner = Builder(self.rules, self.origins)
        inner._known += self._known
        inner._pinned = self._pinned
        return inner

    def emit(self, op: Op, *inputs: Value) -> Value:
        """The one result of `op`."""
        [result] = self.emit_node(op, inputs)
        return result

    def emit_node(
        self, op: Op, inputs: Sequence[Value] = (), blocks: Sequence[Block] = ()
    ) -> tuple[Value, ...]:
        if self._pinned is None or not isinstance(op, PureOp | Pin):
            return self._add(op, inputs, blocks)
        entrance, inside = self._pinned
        # A value without inputs, such as a constant, is the same on every device.
        inputs = [
            x
            if x in inside or (isinstance(x.op, Constant | PureOp) and not x.inputs)
            else self._add(entrance, [x], ())[0]
            for x in inputs
        ]
        inside.update(inputs)
        inside.update(outputs := self._add(op, inputs, blocks))
        return outputs

    def _add(self, op: Op, inputs: Sequence[Value], blocks: Sequence[Block]) -> tuple[Value, ...]:
        key = (op, tuple(inputs))
        if not blocks:
            for known in self._known:
                if (same := known.get(key)) is not None:
                    return same.outputs
        node = Node(op, inputs, blocks, self.origins)
        for pattern, rule in self.rules:
            if isinstance(op, pattern) and (better := rule(self, op, *inputs)) is not None:
                assert better.type == node.output.type, (rule, better.type, node.output.type)
                return (better,)
        self._nodes.append(node)
        if not blocks and not isinstance(op, RandomKey):
            self._known[0][key] = node
        return node.outputs

    def constant(self, value: npt.ArrayLike, dtype: np.dtype[Any] | None = None) -> Value:
        return self.emit(Constant(Data.of(np.asarray(value, dtype))))

    def scalar(self, number: float, dtype: np.dtype[Any], rank: int) -> Value:
        """A constant with one element, which broadcasts against any tensor of that rank."""
        return self.constant(np.full((1,) * rank, number, dtype))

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
