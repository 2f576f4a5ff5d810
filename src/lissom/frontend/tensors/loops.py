"""Loops that may end early, and whose states may change size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import Call, Construct, If, Scan, Unpack
from lissom.compiler.graph.ir import Block, Function, Node, Value
from lissom.compiler.graph.op import map_dims, symbols_in
from lissom.compiler.graph.rewrite import prune, rebuild
from lissom.compiler.graph.structure import Constant, MakeInt
from lissom.compiler.graph.types import OBJECT, IntType, TensorType, Type
from lissom.compiler.sym import Dim, Symbol
from lissom.errors import CompileError
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.shaping import conform
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

Body: TypeAlias = Callable[[Dim, Sequence[Tensor]], tuple[Dim, Sequence[Tensor], Sequence[Tensor]]]
"""From a step's number and the states: the condition to go on, the next states, and the rows."""


@dataclass(frozen=True)
class _Step:
    """A traced body, whose builder is still open."""

    builder: Builder
    number: Symbol
    states: Sequence[Value]
    goes_on: Dim
    following: Sequence[Value]
    rows: Sequence[Value]
    varying: frozenset[Symbol]
    """The symbols that may differ from step to step."""

    def varies(self, dim: Dim) -> bool:
        return not self.varying.isdisjoint(sym.symbols(dim))


def loop(
    tracer: Tracer, limit: Dim | None, starts: Dim, states: Sequence[Tensor], body: Body
) -> tuple[list[Tensor], list[Tensor]]:
    """The last states and the stacked rows, after at most `limit` steps, and none unless `starts`.

    A row has one shape in all steps. With no step, its sizes that depend on the step are 0.
    """
    mark = len(tracer.functions)
    step = _trace(tracer, states, body)
    dims = (dim for value in (*step.states, *step.rows) for dim in value.shape)
    if limit is None or step.goes_on != 1 or any(map(step.varies, dims)):
        return _as_tail_calls(tracer, limit, starts, states, step)
    del tracer.functions[mark:]
    count = checked_size(tracer, sym.minimum(sym.maximum(limit, 0), sym.MAX_SIZE) * starts)
    return scan(tracer, count, states, lambda number, current: body(number, current)[1:])


def _trace(tracer: Tracer, first: Sequence[Tensor], body: Body) -> _Step:
    """Traces `body` again, with symbols for the sizes that it changes, until the states fit."""
    types, mark = [state.type for state in first], len(tracer.functions)
    changing: set[Symbol] = set()
    while True:
        del tracer.functions[mark:]
        builder, number = tracer.builder.nested(), Symbol(tracer.fresh_name())
        states = [Tensor(tracer, Value(type_)) for type_ in types]
        with tracer.inside(builder):
            goes_on, following, rows = body(number, states)
        wider = _widened(tracer, types, [state.type for state in following], changing)
        if wider == types:
            bound = (symbol for node in builder.finish((), ()).nodes for symbol in node.op.binds)
            before, after, stacked = ([x.value for x in part] for part in (states, following, rows))
            varying = frozenset({number, *changing, *bound})
            return _Step(builder, number, before, goes_on, after, stacked, varying)
        types = wider


def _widened(
    tracer: Tracer, old: Sequence[TensorType], new: Sequence[TensorType], changing: set[Symbol]
) -> list[TensorType]:
    """Sizes that are equal before and after a step share one of the `changing` symbols."""
    symbols: dict[tuple[Dim, Dim], Symbol] = {}

    def join(before: Dim, after: Dim) -> Dim:
        if before == after and before not in changing:
            return before
        if (before, after) not in symbols:
            free = changing - set(symbols.values())
            if isinstance(before, Symbol) and before in free:
                symbols[before, after] = before
            else:
                symbols[before, after] = Symbol(tracer.fresh_name())
        return symbols[before, after]

    types = []
    for a, b in zip(old, new, strict=True):
        if a.dtype != b.dtype:
            raise CompileError(f"a state of the loop is {a} before a step, and {b} after it")
        if a.rank != b.rank:
            raise CompileError(f"a state that changes its rank, from {a} to {b}, is not supported")
        types.append(a.with_shape(tuple(map(join, a.shape, b.shape))))
    changing.update(symbols.values())
    return types


def _as_tail_calls(
    tracer: Tracer, limit: Dim | None, starts: Dim, first: Sequence[Tensor], step: _Step
) -> tuple[list[Tensor], list[Tensor]]:
    """A function that calls itself. It keeps each row in a list, and the sizes of the last ones."""
    row_sizes = [dim for row in step.rows for dim in row.shape if step.varies(dim)]
    go = Value(IntType(Symbol(tracer.fresh_name(), 0, 1)))
    lists = [Value(OBJECT) for _ in step.rows]
    sizes = [Value(IntType(Symbol(tracer.fresh_name()))) for _ in row_sizes]
    carried = [Value(IntType(step.number)), *step.states, *lists, *sizes]
    own = {s for s in symbols_in(_types(carried)) if s in step.varying} | {*_dims(sizes)}

    def fresh_results() -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
        names = {s: Symbol(tracer.fresh_name()) for s in symbols_in(_types(carried)) if s in own}
        return map_dims(_types(carried), lambda d: sym.substitute(d, names)), (*names.values(),)

    inner = step.builder
    onward = [
        *_integers(inner, [step.goes_on, step.number + 1]),
        *step.following,
        *(inner.emit(Construct(0), *cell) for cell in zip(step.rows, lists, strict=True)),
        *_integers(inner, row_sizes),
    ]
    [condition] = _dims([go])
    if limit is not None:
        condition *= sym.at_least(limit - 1, step.number)
    outer = _outer_values(inner.finish([go, *carried], onward), limit, {*own, *_dims([go])})
    invariants = [value for value in outer.values if not isinstance(value.op, Constant | MakeInt)]
    name = f"loop.{tracer.fresh_name().lstrip('?')}"

    def call(builder: Builder, arguments: Sequence[Value]) -> tuple[Value, ...]:
        inputs = [*arguments, *invariants, *_integers(builder, outer.symbols)]
        return builder.emit_node(Call(*fresh_results(), function=name), inputs)

    branches = [inner.finish((), call(inner, onward)), Block((), (), tuple(carried))]
    choice = Node(If(*fresh_results(), condition=condition), (), branches)
    params = [go, *carried, *invariants, *(Value(IntType(symbol)) for symbol in outer.symbols)]
    tracer.functions.append(_closed(name, Block(tuple(params), (choice,), choice.outputs)))

    builder = tracer.builder
    empty = [builder.emit(Construct(0)) for _ in lists]
    start = [*_integers(builder, [starts, 0]), *(x.value for x in first), *empty]
    count, *rest = call(builder, [*start, *_integers(builder, [0] * len(sizes))])
    states, lists = rest[: len(first)], rest[len(first) : len(first) + len(lists)]
    last_sizes = iter(_dims(rest[len(first) + len(lists) :]))
    stacks = []
    for row, cells in zip(step.rows, lists, strict=True):
        shape = tuple([next(last_sizes) if step.varies(dim) else dim for dim in row.shape])
        stacks.append(_stack(tracer, cells, _dims([count])[0], row.tensor.with_shape(shape)))
    return [Tensor(tracer, state) for state in states], stacks


@dataclass(frozen=True)
class _Outer:
    values: Sequence[Value]
    symbols: Sequence[Symbol]


def _outer_values(block: Block, limit: Dim | None, own: set[Dim]) -> _Outer:
    """What `block` takes from the code around it."""
    nodes, values = list(block.walk()), block.captures()
    bound = {symbol for node in nodes for symbol in node.op.binds}
    bound |= {node.op.step for node in nodes if isinstance(node.op, Scan)}
    types = _types([*block.params, *values, *block.results])
    used = symbols_in((limit, *types, *(node.op for node in nodes)))
    return _Outer(values, [symbol for symbol in used if symbol not in bound and symbol not in own])


def _closed(name: str, block: Block) -> Function:
    """A function in which outer values have become parameters, and those without inputs its own."""
    constants = {value: Node(value.op, ()) for value in block.captures() if value.op is not None}
    params = {value: Value(value.type) for value in block.params}
    new = {**params, **{value: node.output for value, node in constants.items()}}
    body = rebuild(block, lambda each: each.nodes, new)
    whole = Block((*params.values(),), (*constants.values(), *body.nodes), body.results)
    return Function(name, prune(whole), public=False)


def _stack(tracer: Tracer, cells: Value, count: Dim, row: TensorType) -> Tensor:
    """The `count` rows of a list that holds the last one first."""
    builder, rest = tracer.builder.nested(), Value(OBJECT)
    sizes = tuple(dim if isinstance(dim, int) else Symbol(tracer.fresh_name()) for dim in row.shape)
    unpack = Unpack((row.with_shape(sizes), OBJECT), tuple(symbols_in(sizes)))
    with tracer.inside(builder):
        head, tail = builder.emit_node(unpack, [rest])
        checked = conform(Tensor(tracer, head), row.shape, "one step's output")
    op = Scan(sym.index_symbol(tracer.fresh_name(), count), count, (row,), reverse=True)
    block = builder.finish([rest], [tail, checked.value])
    return Tensor(tracer, tracer.builder.emit_node(op, [cells], [block])[1])


def _integers(builder: Builder, dims: Sequence[Dim]) -> list[Value]:
    return [builder.emit(MakeInt(dim)) for dim in dims]


def _types(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple(value.type for value in values)


def _dims(values: Sequence[Value]) -> list[Dim]:
    return [dim for value in values for dim in value.type.dims]
