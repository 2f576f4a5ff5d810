"""The iterators of `for` loops. Each is an immutable value, which is joined like any other."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence

import numpy as np

from lissom import prelude
from lissom.compiler import sym
from lissom.errors import CompileError
from lissom.frontend.script import arrays, records
from lissom.frontend.script.control import Arm, trace_if
from lissom.frontend.script.program import ProgramState
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import (
    Value,
    as_int,
    as_tensor,
    describe,
    integer,
    is_demoted,
    is_list,
    is_sequence,
)
from lissom.frontend.tensors import Tensor

_MAX_ITEMS = 256


class Range(tuple[Value, ...]):
    """`(start, stop, step)`. It has no end if `stop` is None."""

    __slots__ = ()


class Rows(tuple[Value, ...]):
    """`(tensor, Range)`: the tensor's rows at those positions."""

    __slots__ = ()


class Zip(tuple[Value, ...]):
    __slots__ = ()


def unpacked(targets: Sequence[ast.AST], items: Sequence[Value]) -> list[Value] | None:
    """One value for each of `targets`, a list for a starred one. None if the counts differ."""
    parts = list(items)
    for number, target in enumerate(targets):
        if isinstance(target, ast.Starred | ast.MatchStar) and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - number - 1)
            parts[number:end] = [ListLiteral(items[number:end])]
    return parts if len(parts) == len(targets) else None


def iterate(program: ProgramState, value: Value) -> Value:
    if isinstance(value, Tensor | np.ndarray) and value.shape:
        tensor = value if is_demoted(value) else as_tensor(program.tracer, value)
        return Rows((tensor, Range((0, integer(tensor.shape[0]), 1))))
    if isinstance(value, tuple) or is_list(value):
        return value
    raise CompileError(f"{describe(value)} cannot be iterated over")


def is_unrolled(iterator: Value) -> bool:
    """The items of a tuple may differ in type, so each gets its own copy of a loop's body."""
    return is_sequence(iterator) or (isinstance(iterator, Zip) and any(map(is_unrolled, iterator)))


def advance(
    program: ProgramState, iterator: Value, found: Callable[[Value, Value], Value], done: Arm
) -> Value:
    """`found(item, rest)` if there is an item, else `done()`."""
    match iterator:
        case Range([start, stop, step]):
            at, by = (as_int(program.tracer, number) for number in (start, step))
            more: sym.Dim = 1
            if stop is not None:
                end = as_int(program.tracer, stop)
                rising, falling = sym.at_least(end, at + 1), sym.at_least(at, end + 1)
                more = sym.select(sym.at_least(by, 0), rising, falling)
            return trace_if(
                program, more, lambda: found(start, Range((integer(at + by), stop, step))), done
            )
        case Rows((tensor, positions)):

            def row(position: Value, rest: Value) -> Value:
                return found(arrays.row(program.tracer, tensor, position), Rows((tensor, rest)))

            return advance(program, positions, row, done)
        case Zip():
            return _advance_all(program, iterator, found, done) if iterator else done()
        case tuple():
            return found(iterator[0], type(iterator)(iterator[1:])) if iterator else done()
    cells = [v for v in iterator.type.variants if v.definition.python is prelude.Cons]
    more = records.is_variant(program, iterator, cells[0].definition) if cells else 0
    return trace_if(
        program, more, lambda: found(*records.fields(program, iterator, cells[0]).values()), done
    )


def _advance_all(
    program: ProgramState, iterators: Zip, found: Callable[[Value, Value], Value], done: Arm
) -> Value:
    def step(items: tuple[Value, ...], rests: tuple[Value, ...]) -> Value:
        if len(items) == len(iterators):
            return found(items, Zip(rests))
        return advance(
            program, iterators[len(items)], lambda x, r: step((*items, x), (*rests, r)), done
        )

    return step((), ())


def _known_length(iterator: Value) -> float | None:
    match iterator:
        case Range((int(start), int(stop), int(step))):
            return max(-((start - stop) // step), 0)
        case Range((int(), None, int())):
            return math.inf
        case Rows((_, positions)):
            return _known_length(positions)
        case Zip():
            lengths = [length for part in iterator if (length := _known_length(part)) is not None]
            return min(lengths, default=0) if len(lengths) == len(iterator) else None
    return len(iterator) if is_sequence(iterator) else None


def has_known_items(iterator: Value) -> bool:
    length = _known_length(iterator)
    return is_sequence(iterator) or (length is not None and length <= _MAX_ITEMS)


def expand_iterators(program: ProgramState, value: Value) -> Value:
    """Replaces the iterators in `value` by lists of their items, as NumPy's functions do."""
    if isinstance(value, Range | Rows | Zip):
        return ListLiteral(known_items(program, value))
    if is_sequence(value):
        return type(value)([expand_iterators(program, item) for item in value])
    return value


def known_items(program: ProgramState, value: Value) -> list[Value]:
    """The items of something whose length is known at compile time."""
    iterator = iterate(program, value)
    if is_sequence(iterator):
        return list(iterator)
    if not has_known_items(iterator):
        raise CompileError(
            f"this needs at most {_MAX_ITEMS} items, and their number at compile time: write a loop"
        )
    items = []
    while step := advance(program, iterator, lambda *found: found, tuple):
        item, iterator = step
        items.append(item)
    return items
