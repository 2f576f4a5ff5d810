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
"""Maps the step number and the states to: whether to continue, the next states, and the rows."""
ItemBody: TypeAlias = Callable[[Dim, Sequence[Item]], tuple[Dim, Sequence[Item], Sequence[Tensor]]]


@dataclass(frozen=True)
class _TracedBody:
    """A traced body, whose builder is still open."""

    builder: Builder
    number: Symbol
    state_types: Sequence[ItemType]
    states: Sequence[Value]
    continues: Dim
    next_states: Sequence[Value]
    rows: Sequence[Value]
    varying: frozenset[Symbol]
    """The symbols that may differ from step to step."""

    def varies(self, dim: Dim) -> bool:
        return not self.varying.isdisjoint(sym.symbols(dim))


def loop(
    tracer: Tracer, limit: Dim | None, starts: Dim, states: Sequence[Tensor], body: Body
) -> tuple[list[Tensor], list[Tensor]]:
    """Like `iterate`, for states that are tensors and keep their ranks."""
    subject = "a state of the loop"
    last, stacks = iterate(
        tracer, limit, starts, states, lambda number, now: body(number, only_tensors(now, subject))
    )
    return only_tensors(last, subject), stacks


def iterate(
    tracer: Tracer, limit: Dim | None, starts: Dim, states: Sequence[Item], body: ItemBody
) -> tuple[list[Item], list[Tensor]]:
    """Runs `body` at most `limit` times, or never if `starts` is 0.

    Returns the last states and the stacked rows. A row must have the same shape in all steps. If
    no step runs, its sizes that depend on the step are 0.
    """
    mark = len(tracer.functions)
    step = _trace(tracer, states, body)
    state_types, types = step.state_types, types_of([*step.states, *step.rows])
    has_fixed_shapes = all(
        isinstance(type_, TensorType) and not any(map(step.varies, type_.dims)) for type_ in types
    )
    if limit is None or step.continues != 1 or not has_fixed_shapes:
        first = item_types.flatten(tracer, state_types, states)
        last, stacks = _as_tail_calls(tracer, limit, starts, first, step)
        return item_types.rebuild(tracer, state_types, last), stacks

    def flat(given: Sequence[Item]) -> list[Tensor]:
        return [Tensor(tracer, value) for value in item_types.flatten(tracer, state_types, given)]

    def rebuilt(tensors: Sequence[Tensor]) -> list[Item]:
        return item_types.rebuild(tracer, state_types, [x.value for x in tensors])

    def counted(number: Dim, now: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
        _, next_states, rows = body(number, rebuilt(now))
        return flat(next_states), rows

    del tracer.functions[mark:]
    count = checked_size(tracer, sym.minimum(sym.maximum(limit, 0), sym.MAX_SIZE) * starts)
    final, stacks = scan(tracer, count, flat(states), counted)
    return rebuilt(final), stacks


def _trace(tracer: Tracer, first: Sequence[Item], body: ItemBody) -> _TracedBody:
    """Traces `body` with ever wider types of states, until those reach a fixed point."""

    def first_types(state_types: Sequence[ItemType]) -> tuple[Type, ...]:
        with tracer.dry_run():
            return types_of(item_types.flatten(tracer, state_types, first))

    state_types, mark = [ItemType.of(x) for x in first], len(tracer.functions)
    types = first_types(state_types)
    generalized: set[Symbol] = set()
    while True:
        del tracer.functions[mark:]
        builder, number = tracer.builder.nested(), Symbol(tracer.fresh_name())
        states = [Value(type_) for type_ in types]
        with tracer.inside(builder):
            continues, next_states, rows = body(
                number, item_types.rebuild(tracer, state_types, states)
            )
            varying = frozenset({number, *generalized, *bound_in(builder)})
            wider = [
                a | ItemType.of(x, varying) for a, x in zip(state_types, next_states, strict=True)
            ]
            after = item_types.flatten(tracer, wider, next_states)
        if first_types(wider) != first_types(state_types):
            state_types, types = wider, first_types(wider)
            continue
        joined, symbols = join_types(tracer, types, types_of(after), generalized)
        if (wider, joined) == (state_types, types):
            stacked = [row.value for row in rows]
            return _TracedBody(
                builder, number, state_types, states, continues, after, stacked, varying
            )
        state_types, types = wider, joined
        generalized.update(symbols)


def _as_tail_calls(
    tracer: Tracer, limit: Dim | None, starts: Dim, first: Sequence[Value], step: _TracedBody
) -> tuple[list[Value], list[Tensor]]:
    """Builds the loop as a tail-recursive function.

    It collects the rows in linked lists, and carries the latest rows' sizes to stack them later.
    """
    row_sizes = [dim for row in step.rows for dim in row.shape if step.varies(dim)]
    flag = Value(IntType(Symbol(tracer.fresh_name(), 0, 1)))
    lists = [Value(OBJECT) for _ in step.rows]
    sizes = [Value(IntType(Symbol(tracer.fresh_name()))) for _ in row_sizes]
    carried = [Value(IntType(step.number)), *step.states, *lists, *sizes]
    local = {s for s in symbols_in(types_of(carried)) if s in step.varying} | {*_dims(sizes)}

    def fresh_results() -> tuple[tuple[Type, ...], tuple[Symbol, ...]]:
        names = {
            s: Symbol(tracer.fresh_name()) for s in symbols_in(types_of(carried)) if s in local
        }
        return map_dims(types_of(carried), lambda d: sym.substitute(d, names)), (*names.values(),)

    inner = step.builder
    next_arguments = [
        *_integers(inner, [step.continues, step.number + 1]),
        *step.next_states,
        *(inner.emit(Construct(0), *cell) for cell in zip(step.rows, lists, strict=True)),
        *_integers(inner, row_sizes),
    ]
    [condition] = _dims([flag])
    if limit is not None:
        condition *= sym.at_least(limit - 1, step.number)
    values, symbols = _captures(
        inner.finish([flag, *carried], next_arguments), limit, {*local, *_dims([flag])}
    )
    invariants = [value for value in values if not isinstance(value.op, Constant | MakeInt)]
    name = f"loop.{tracer.fresh_name().lstrip('?')}"

    def call(builder: Builder, arguments: Sequence[Value]) -> tuple[Value, ...]:
        inputs = [*arguments, *invariants, *_integers(builder, symbols)]
        return builder.emit_node(Call(*fresh_results(), function=name), inputs)

    branches = [inner.finish((), call(inner, next_arguments)), Block((), (), tuple(carried))]
    choice = Node(If(*fresh_results(), condition=condition), (), branches)
    params = [flag, *carried, *invariants, *(Value(IntType(symbol)) for symbol in symbols)]
    tracer.functions.append(
        _closure_converted(name, Block(tuple(params), (choice,), choice.outputs))
    )

    builder = tracer.builder
    empty = [builder.emit(Construct(0)) for _ in lists]
    start = [*_integers(builder, [starts, 0]), *first, *empty]
    count, *rest = call(builder, [*start, *_integers(builder, [0] * len(sizes))])
    states, lists = rest[: len(first)], rest[len(first) : len(first) + len(lists)]
    last_sizes = iter(_dims(rest[len(first) + len(lists) :]))
    stacks = []
    for row, cells in zip(step.rows, lists, strict=True):
        shape = tuple([next(last_sizes) if step.varies(dim) else dim for dim in row.shape])
        stacks.append(_stack_rows(tracer, cells, _dims([count])[0], row.tensor.with_shape(shape)))
    return states, stacks


def _captures(block: Block, limit: Dim | None, local: set[Dim]) -> tuple[list[Value], list[Symbol]]:
    """The values and symbols that `block` takes from the code around it."""
    nodes, values = list(block.walk()), block.captures
    bound = {symbol for node in nodes for symbol in node.op.binds}
    bound |= {node.op.step for node in nodes if isinstance(node.op, Scan)}
    types = types_of([*block.params, *values, *block.results])
    used = symbols_in((limit, *types, *(node.op for node in nodes)))
    return list(values), [symbol for symbol in used if symbol not in bound and symbol not in local]


def _closure_converted(name: str, block: Block) -> Function:
    """Makes a function of `block`: outer values become parameters, and constants are copied in."""
    constants = {value: Node(value.op, ()) for value in block.captures if value.op is not None}
    params = {value: Value(value.type) for value in block.params}
    new = {**params, **{value: node.output for value, node in constants.items()}}
    body = rebuild(block, lambda each: each.nodes, new)
    whole = Block((*params.values(),), (*constants.values(), *body.nodes), body.results)
    return Function(name, prune(whole), public=False)


def _stack_rows(tracer: Tracer, cells: Value, count: Dim, row: TensorType) -> Tensor:
    """Stacks the `count` rows of a linked list, whose head is the last row."""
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
