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
from lissom.frontend.tensors import item_types
from lissom.frontend.tensors.control import scan
from lissom.frontend.tensors.item_types import ItemType
from lissom.frontend.tensors.items import Item, only_tensors
from lissom.frontend.tensors.joining import bound_in, join_types, types_of
from lissom.frontend.tensors.shaping import conform
from lissom.frontend.tensors.sizes import checked_size
from lissom.frontend.tensors.tensor import Tensor
from lissom.frontend.tensors.tracer import Tracer

Body: TypeAlias = Callable[[Dim, Sequence[Tensor]], tuple[Dim, Sequence[Tensor], Sequence[Tensor]]]
"""From a step's number and the states: the condition to go on, the next states, and the rows."""
ItemBody: TypeAlias = Callable[[Dim, Sequence[Item]], tuple[Dim, Sequence[Item], Sequence[Tensor]]]


@dataclass(frozen=True)
class _Step:
    """A traced body, whose builder is still open."""

    builder: Builder
    number: Symbol
    items: Sequence[ItemType]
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
    """`iterate` for states that are tensors, and keep their ranks."""
    subject = "a state of the loop"
    last, stacks = iterate(
        tracer, limit, starts, states, lambda number, now: body(number, only_tensors(now, subject))
    )
    return only_tensors(last, subject), stacks


def iterate(
    tracer: Tracer, limit: Dim | None, starts: Dim, states: Sequence[Item], body: ItemBody
) -> tuple[list[Item], list[Tensor]]:
    """The last states and the stacked rows, after at most `limit` steps, and none unless `starts`.

    A row has one shape in all steps. With no step, its sizes that depend on the step are 0.
    """
    mark = len(tracer.functions)
    step = _trace(tracer, states, body)
    items, types = step.items, types_of([*step.states, *step.rows])
    is_steady = all(
        isinstance(type_, TensorType) and not any(map(step.varies, type_.dims)) for type_ in types
    )
    if limit is None or step.goes_on != 1 or not is_steady:
        first = item_types.flatten(tracer, items, states)
        last, stacks = _as_tail_calls(tracer, limit, starts, first, step)
        return item_types.rebuild(tracer, items, last), stacks

    def flat(given: Sequence[Item]) -> list[Tensor]:
        return [Tensor(tracer, value) for value in item_types.flatten(tracer, items, given)]

    def rebuilt(tensors: Sequence[Tensor]) -> list[Item]:
        return item_types.rebuild(tracer, items, [x.value for x in tensors])

    def counted(number: Dim, now: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
        _, following, rows = body(number, rebuilt(now))
        return flat(following), rows

    del tracer.functions[mark:]
    count = checked_size(tracer, sym.minimum(sym.maximum(limit, 0), sym.MAX_SIZE) * starts)
    final, stacks = scan(tracer, count, flat(states), counted)
    return rebuilt(final), stacks


def _trace(tracer: Tracer, first: Sequence[Item], body: ItemBody) -> _Step:
    """Traces `body` again, with wider items and types, until the states fit."""

    def first_types(items: Sequence[ItemType]) -> tuple[Type, ...]:
        with tracer.dry_run():
            return types_of(item_types.flatten(tracer, items, first))

    items, mark = [ItemType.of(x) for x in first], len(tracer.functions)
    types = first_types(items)
    changing: set[Symbol] = set()
    while True:
        del tracer.functions[mark:]
        builder, number = tracer.builder.nested(), Symbol(tracer.fresh_name())
        states = [Value(type_) for type_ in types]
        with tracer.inside(builder):
            goes_on, following, rows = body(number, item_types.rebuild(tracer, items, states))
            varying = frozenset({number, *changing, *bound_in(builder)})
            wider = [a | ItemType.of(x, varying) for a, x in zip(items, following, strict=True)]
            after = item_types.flatten(tracer, wider, following)
        if first_types(wider) != first_types(items):
            items, types = wider, first_types(wider)
            continue
        joined, symbols = join_types(tracer, types, types_of(after), changing)
        if (wider, joined) == (items, types):
            stacked = [row.value for row in rows]
            return _Step(builder, number, items, states, goes_on, after, stacked, varying)
        items, types = wider, joined
        changing.update(symbols)


def _as_tail_calls(
    tracer: Tracer, limit: Dim | None, starts: Dim, first: Sequence[Value], step: _Step
) -> tuple[list[Value], list[Tensor]]:
    """A function that calls itself. It keeps each row in a list, and the sizes of the last ones."""
    row_sizes = [dim for row in step.rows for dim in row.shape if step.varies(dim)]
    go = Value(IntType(Symbol(tracer.fresh_name(), 0, 1)))
    lists = [Value(OBJECT) for _ in step.rows]
    sizes = [Value(IntType(Symbol(tracer.fresh_name()))) for _ in row_sizes]
    carried = [Value(IntType(step.number)), *step.states, *lists, *sizes]
    own = {s for s in symbols_in(types_of(carried)) if s in step.varying} | {*_dims(sizes)}

    def fresh_results() -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
        names = {s: Symbol(tracer.fresh_name()) for s in symbols_in(types_of(carried)) if s in own}
        return map_dims(types_of(carried), lambda d: sym.substitute(d, names)), (*names.values(),)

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
    values, symbols = _captures(inner.finish([go, *carried], onward), limit, {*own, *_dims([go])})
    invariants = [value for value in values if not isinstance(value.op, Constant | MakeInt)]
    name = f"loop.{tracer.fresh_name().lstrip('?')}"

    def call(builder: Builder, arguments: Sequence[Value]) -> tuple[Value, ...]:
        inputs = [*arguments, *invariants, *_integers(builder, symbols)]
        return builder.emit_node(Call(*fresh_results(), function=name), inputs)

    branches = [inner.finish((), call(inner, onward)), Block((), (), tuple(carried))]
    choice = Node(If(*fresh_results(), condition=condition), (), branches)
    params = [go, *carried, *invariants, *(Value(IntType(symbol)) for symbol in symbols)]
    tracer.functions.append(_closed(name, Block(tuple(params), (choice,), choice.outputs)))

    builder = tracer.builder
    empty = [builder.emit(Construct(0)) for _ in lists]
    start = [*_integers(builder, [starts, 0]), *first, *empty]
    count, *rest = call(builder, [*start, *_integers(builder, [0] * len(sizes))])
    states, lists = rest[: len(first)], rest[len(first) : len(first) + len(lists)]
    last_sizes = iter(_dims(rest[len(first) + len(lists) :]))
    stacks = []
    for row, cells in zip(step.rows, lists, strict=True):
        shape = tuple([next(last_sizes) if step.varies(dim) else dim for dim in row.shape])
        stacks.append(_stack(tracer, cells, _dims([count])[0], row.tensor.with_shape(shape)))
    return states, stacks


def _captures(block: Block, limit: Dim | None, own: set[Dim]) -> tuple[list[Value], list[Symbol]]:
    """The values and symbols that `block` takes from the code around it."""
    nodes, values = list(block.walk()), block.captures()
    bound = {symbol for node in nodes for symbol in node.op.binds}
    bound |= {node.op.step for node in nodes if isinstance(node.op, Scan)}
    types = types_of([*block.params, *values, *block.results])
    used = symbols_in((limit, *types, *(node.op for node in nodes)))
    return list(values), [symbol for symbol in used if symbol not in bound and symbol not in own]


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


def _dims(values: Sequence[Value]) -> list[Dim]:
    return [dim for value in values for dim in value.type.dims]
