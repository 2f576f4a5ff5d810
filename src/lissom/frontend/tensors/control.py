"""Branches and loops, whose blocks are traced from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import If, Scan
from lissom.compiler.graph.ir import Block, Value
from lissom.compiler.graph.types import TensorType
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.tensors.creation import full
from lissom.frontend.tensors.shaping import reshape
from lissom.frontend.tensors.sizes import read_elements
from lissom.frontend.tensors.structure import OpenStructureError
from lissom.frontend.tensors.tensor import Tensor, constant
from lissom.frontend.tensors.tracer import ShapeError, Tracer, escape

Branch: TypeAlias = Callable[[], Sequence[Tensor]]
Step: TypeAlias = Callable[[Dim, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""From a step's number and the states, the next states and one row of each stacked result."""


def cond(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """A branch that is invalid for the shapes at hand is an error only if it is taken."""
    tracer, [holds] = condition.tracer, read_elements(reshape(condition, ()))
    if isinstance(holds, int):
        return list(then() if holds else otherwise())
    first, second = _trace(tracer, then), _trace(tracer, otherwise)
    if isinstance(first, ShapeError):
        if isinstance(second, ShapeError):
            raise first
        first = _failing(tracer, first, second)
    elif isinstance(second, ShapeError):
        second = _failing(tracer, second, first)
    op = _joined(tracer, holds, first, second)
    results = tracer.builder.emit_node(op, [], [first, second])
    return [Tensor(tracer, value) for value in results]


def _trace(tracer: Tracer, branch: Branch) -> Block | ShapeError:
    builder = tracer.builder.nested()
    try:
        with tracer.inside(builder):
            return _finish(builder, [], branch())
    except ShapeError as error:
        return error.with_traceback(None)


def _failing(tracer: Tracer, error: ShapeError, other: Block) -> Block:
    """A block that ends the run with `error`, and whose result types are like the `other`'s."""
    builder = tracer.builder.nested()
    builder.require(0, escape(str(error)))
    local = {symbol for node in other.nodes for symbol in node.op.binds}
    results = []
    with tracer.inside(builder):
        for value in other.results:
            shape = [dim if local.isdisjoint(sym.symbols(dim)) else 0 for dim in value.shape]
            results.append(full(shape, constant(tracer, 0, value.dtype)))
    return _finish(builder, [], results)


def _joined(tracer: Tracer, condition: Dim, first: Block, second: Block) -> If:
    if len(first.results) != len(second.results):
        raise CompileError(
            f"one branch has {len(first.results)} results, and the other {len(second.results)}"
        )
    fresh: dict[tuple[Dim, Dim], Symbol] = {}

    def join(sizes: tuple[Dim, Dim]) -> Dim:
        if sizes[0] != sizes[1] and sizes not in fresh:
            fresh[sizes] = Symbol(tracer.fresh_name())
        return fresh.get(sizes, sizes[0])

    types = []
    for a, b in zip(first.results, second.results, strict=True):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            message = f"the branches give {a.type} and {b.type}, but must agree in dtype and rank"
            # Sizes that decide the condition leave only one branch, once they are fixed.
            names = [symbol.name for symbol in sym.symbols(condition)]
            raise OpenStructureError(message, dimensions=names)
        types.append(TensorType(a.dtype, tuple(map(join, zip(a.shape, b.shape, strict=True)))))
    return If(tuple(types), tuple(fresh.values()), condition=condition)


def scan(
    tracer: Tracer, count: Dim, states: Sequence[Tensor], body: Step, *, reverse: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states, whose types `body` must keep, and the stacked rows."""
    step = sym.index_symbol(tracer.fresh_name(), count)
    params = [Tensor(tracer, Value(state.type)) for state in states]
    builder = tracer.builder.nested()
    with tracer.inside(builder):
        following, rows = body(step, params)
    op = Scan(step, count, tuple(row.type for row in rows), reverse)
    block = _finish(builder, params, [*following, *rows])
    values = tracer.builder.emit_node(op, [state.value for state in states], [block])
    results = [Tensor(tracer, value) for value in values]
    return results[: len(states)], results[len(states) :]


def _finish(builder: Builder, params: Sequence[Tensor], results: Sequence[Tensor]) -> Block:
    return builder.finish([x.value for x in params], [x.value for x in results])
