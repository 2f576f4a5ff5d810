"""Branches and loops, whose blocks are traced from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph import rewrite
from lissom.compiler.graph.control import If, ReadTag, Scan
from lissom.compiler.graph.ir import Value
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError, UnsupportedError
from lissom.frontend.diagnostics import NotStaticError, ShapeError
from lissom.frontend.tensors import item_types
from lissom.frontend.tensors.item_types import ItemType
from lissom.frontend.tensors.items import Boxed, Item, PartialShape, only_tensors, unpack
from lissom.frontend.tensors.joining import OpenBlock, join_types, trace_block, types_of
from lissom.frontend.tensors.shaping import reshape
from lissom.frontend.tensors.sizes import read_elements
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer, UnsupportedShapeError, escape

Branch: TypeAlias = Callable[[], Sequence[Item]]
Step: TypeAlias = Callable[[Dim, Sequence[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
"""Maps the step number and the states to the next states and a row of each stacked result."""


def cond(condition: Tensor, then: Branch, otherwise: Branch) -> list[Tensor]:
    """Like `choose`, for branches that return tensors of the same ranks."""
    [holds] = read_elements(reshape(condition, ()))
    return only_tensors(
        choose(condition.tracer, holds, then, otherwise), "a result of the branches"
    )


def choose(tracer: Tracer, holds: Dim, then: Branch, otherwise: Branch) -> list[Item]:
    """Builds an `If`. A branch with a `ShapeError` becomes an error only if it is taken."""
    if isinstance(holds, int):
        return list(then() if holds else otherwise())
    first, second = _trace(tracer, then), _trace(tracer, otherwise)
    if isinstance(first, ShapeError):
        if isinstance(second, ShapeError):
            raise first
        tracer.require(1 - holds, escape(str(first)))
        return _inlined(tracer, second)
    if isinstance(second, ShapeError):
        tracer.require(holds, escape(str(second)))
        return _inlined(tracer, first)
    arms = first, second
    left, right = ([ItemType.of(x, arm.local_symbols) for x in arm.outcome] for arm in arms)
    if len(left) != len(right):
        raise CompileError(f"one branch has {len(left)} results, and the other {len(right)}")
    common = list(map(ItemType.__or__, left, right))
    blocks = [arm.finish(partial(item_types.flatten, tracer, common)) for arm in arms]
    types, fresh = join_types(tracer, types_of(blocks[0].results), types_of(blocks[1].results))
    values = tracer.builder.emit_node(If(types, fresh, condition=holds), [], blocks)
    return item_types.rebuild(tracer, common, values)


def for_each_rank(tracer: Tracer, x: Boxed, use: Callable[[Tensor], Sequence[Item]]) -> list[Item]:
    """Applies `use` to the tensor in `x`, tracing it once for each rank that `x` may have."""
    rank = Symbol(tracer.fresh_name())
    tracer.builder.emit_node(ReadTag(rank), [x.box])

    def with_shape(partial: PartialShape) -> Sequence[Item]:
        try:
            return use(unpack(tracer, x.box, x.element.dtype, partial))
        except (ShapeError, NotStaticError):
            raise
        except UnsupportedError as error:
            raise UnsupportedShapeError(str(error)) from error
        except CompileError as error:
            # The operator's attributes may only be valid for another rank.
            raise ShapeError(str(error)) from error

    def among(partial: PartialShape, *others: PartialShape) -> Sequence[Item]:
        holds = sym.equal(rank, len(partial)) if others else 1
        return choose(tracer, holds, lambda: with_shape(partial), lambda: among(*others))

    return list(among(*x.element.shapes))


def _trace(tracer: Tracer, branch: Branch) -> OpenBlock[Sequence[Item]] | ShapeError:
    mark = len(tracer.functions)
    try:
        return trace_block(tracer, branch)
    except ShapeError as error:
        del tracer.functions[mark:]
        return error.with_traceback(None)


def _inlined(tracer: Tracer, arm: OpenBlock[Sequence[Item]]) -> list[Item]:
    """Moves the only valid branch into the current block, where it fuses with its neighbours."""
    types = [ItemType.of(x) for x in arm.outcome]
    block, builder = arm.finish(partial(item_types.flatten, tracer, types)), tracer.builder
    origins = builder.origins
    new: dict[Value, Value] = {}
    for node in block.nodes:
        builder.origins = node.origins
        blocks = [rewrite.rebuild(inner, lambda each: each.nodes, new) for inner in node.blocks]
        outputs = builder.emit_node(node.op, [new.get(x, x) for x in node.inputs], blocks)
        new.update(zip(node.outputs, outputs, strict=True))
    builder.origins = origins
    return item_types.rebuild(tracer, types, [new.get(x, x) for x in block.results])


def scan(
    tracer: Tracer, count: Dim, states: Sequence[Tensor], body: Step, *, reverse: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Builds a `Scan`, whose `body` must keep the states' types. Returns states and stacks."""
    step = sym.index_symbol(tracer.fresh_name(), count)
    params = [Tensor(tracer, Value(state.type)) for state in states]
    builder = tracer.builder.nested()
    with tracer.inside(builder):
        next_states, rows = body(step, params)
    op = Scan(step, count, tuple(row.type for row in rows), reverse)
    block = builder.finish([x.value for x in params], [x.value for x in (*next_states, *rows)])
    values = tracer.builder.emit_node(op, [state.value for state in states], [block])
    results = [Tensor(tracer, value) for value in values]
    return results[: len(states)], results[len(states) :]
