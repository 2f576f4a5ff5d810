"""Arrays of objects at run time, which grow without being copied.

An array is a Braun tree: item 0 is at the root, the odd items are in one subtree and the other even
ones in the second. Reading and appending take logarithmic time. The caller keeps the length.
"""

from __future__ import annotations

from collections.abc import Callable

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.control import Call, Construct, If, ReadTag, Scan, Unpack
from lissom.compiler.graph.ir import Function, Value
from lissom.compiler.graph.structure import MakeInt
from lissom.compiler.graph.types import OBJECT, IntType
from lissom.compiler.sym import Dim, Symbol
from lissom.frontend.tensors.tracer import Tracer

NIL, CONS = 0, 1
"""The tags of a linked list's cells."""

_READ, _APPEND, _FROM_LIST = "tree.read", "tree.append", "tree.from_list"
_INDEX = Symbol("index")
_NODE = Unpack((OBJECT, OBJECT, OBJECT))


def nothing(tracer: Tracer) -> Value:
    """A record without fields, which is also the empty array."""
    return tracer.builder.emit(Construct(0))


def read(tracer: Tracer, tree: Value, index: Dim) -> Value:
    _define(tracer, _READ, _reader)
    return _call(tracer.builder, _READ, index, tree)


def append(tracer: Tracer, tree: Value, length: Dim, item: Value) -> Value:
    """The first `length` items of `tree`, and then `item`."""
    _define(tracer, _APPEND, _appender)
    return _call(tracer.builder, _APPEND, length, tree, item)


def extend(
    tracer: Tracer, tree: Value, length: Dim, count: Dim, item: Callable[[Dim], Value]
) -> Value:
    """The first `length` items of `tree`, and then `item(0)` to `item(count - 1)`."""
    return fold(tracer, count, tree, lambda step, x: append(tracer, x, length + step, item(step)))


def from_list(tracer: Tracer, cells: Value) -> tuple[Dim, Value]:
    """The length of a linked list, and an array of its items."""
    _define(tracer, _APPEND, _appender)
    _define(tracer, _FROM_LIST, _list_reader)
    builder, length = tracer.builder, Symbol(tracer.fresh_name())
    op = Call((IntType(length), OBJECT), (length,), function=_FROM_LIST)
    return length, builder.emit_node(op, [builder.emit(MakeInt(0)), nothing(tracer), cells])[1]


def fold(tracer: Tracer, count: Dim, first: Value, change: Callable[[Dim, Value], Value]) -> Value:
    """The object `first`, after a `change` for each number below `count`."""
    if count == 0:
        return first
    step, state = sym.index_symbol(tracer.fresh_name(), count), Value(OBJECT)
    builder = tracer.builder.nested()
    with tracer.inside(builder):
        following = change(step, state)
    body = builder.finish([state], [following])
    return tracer.builder.emit_node(Scan(step, count, ()), [first], [body])[0]


def _define(tracer: Tracer, name: str, build: Callable[[], Function]) -> None:
    if all(function.name != name for function in tracer.functions):
        tracer.functions.append(build())


def _call(builder: Builder, name: str, index: Dim, *objects: Value) -> Value:
    return builder.emit(Call((OBJECT,), function=name), builder.emit(MakeInt(index)), *objects)


def branch(builder: Builder, condition: Dim, *arms: Callable[[Builder], Value]) -> Value:
    """The object that the first of two `arms` builds if `condition` holds, or else the second."""
    blocks = []
    for arm in arms:
        inner = builder.nested()
        blocks.append(inner.finish((), [arm(inner)]))
    return builder.emit_node(If((OBJECT,), condition=condition), (), blocks)[0]


def _reader() -> Function:
    builder, tree = Builder(), Value(OBJECT)
    root, odd, even = builder.emit_node(_NODE, [tree])

    def descend(outer: Builder) -> Value:
        index = sym.floordiv(_INDEX - 1, 2)
        return branch(
            outer,
            sym.mod(_INDEX, 2),
            lambda inner: _call(inner, _READ, index, odd),
            lambda inner: _call(inner, _READ, index, even),
        )

    item = branch(builder, _INDEX, descend, lambda _: root)
    return Function(_READ, builder.finish([Value(IntType(_INDEX)), tree], [item]), public=False)


def _appender() -> Function:
    builder, tree, item = Builder(), Value(OBJECT), Value(OBJECT)

    def descend(outer: Builder) -> Value:
        root, odd, even = outer.emit_node(_NODE, [tree])
        index = sym.floordiv(_INDEX - 1, 2)
        return branch(
            outer,
            sym.mod(_INDEX, 2),
            lambda b: b.emit(Construct(0), root, _call(b, _APPEND, index, odd, item), even),
            lambda b: b.emit(Construct(0), root, odd, _call(b, _APPEND, index, even, item)),
        )

    def leaf(inner: Builder) -> Value:
        empty = inner.emit(Construct(0))
        return inner.emit(Construct(0), item, empty, empty)

    params = [Value(IntType(_INDEX)), tree, item]
    grown = branch(builder, _INDEX, descend, leaf)
    return Function(_APPEND, builder.finish(params, [grown]), public=False)


def _list_reader() -> Function:
    builder, count, tree, cells = Builder(), Value(IntType(_INDEX)), Value(OBJECT), Value(OBJECT)
    tag, total, length = Symbol("tag"), Symbol("total"), Symbol("length")
    builder.emit_node(ReadTag(tag), [cells])
    more = builder.nested()
    head, tail = more.emit_node(Unpack((OBJECT, OBJECT)), [cells])
    onward = [more.emit(MakeInt(_INDEX + 1)), _call(more, _APPEND, _INDEX, tree, head), tail]
    again = more.emit_node(Call((IntType(total), OBJECT), (total,), function=_FROM_LIST), onward)
    blocks = [more.finish((), again), builder.nested().finish((), [count, tree])]
    results = builder.emit_node(If((IntType(length), OBJECT), (length,), condition=tag), (), blocks)
    return Function(_FROM_LIST, builder.finish([count, tree, cells], results), public=False)
