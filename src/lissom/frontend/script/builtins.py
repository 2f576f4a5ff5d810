"""Python's built-in functions on tuples, lists and records. Those on numbers are in `arrays`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.types import TensorType, is_concrete
from lissom.compiler.sym import Dim
from lissom.errors import CompileError
from lissom.frontend.script import arrays, passing, records, types
from lissom.frontend.script.arrays.arguments import common_dtype
from lissom.frontend.script.control import fail_unless
from lissom.frontend.script.frame import Frame
from lissom.frontend.script.iterators import (
    Range,
    Rows,
    Zip,
    has_known_items,
    iterate,
    known_items,
)
from lissom.frontend.script.registry import ZERO_ELEMENT
from lissom.frontend.script.types import ListLiteral
from lissom.frontend.script.values import (
    Value,
    as_int,
    as_tensor,
    boolean,
    describe,
    integer,
    is_list,
    is_record,
    is_sequence,
)
from lissom.frontend.tensors import Tensor
from lissom.frontend.tensors.creation import full


def _len(frame: Frame, value: Value, /) -> Value:
    if is_sequence(value) or isinstance(value, str | dict):
        return len(value)
    if isinstance(value, Tensor | np.ndarray) and value.shape:
        return integer(value.shape[0])
    if is_list(value):
        return frame.library("length", value)
    if isinstance(value, Range):
        return integer(_count(*(as_int(frame.program.tracer, number) for number in value)))
    raise CompileError(f"{describe(value)} has no length")


def _count(start: Dim, stop: Dim, step: Dim) -> Dim:
    return sym.maximum(-sym.floordiv(start - stop, step), 0)


def _range(frame: Frame, first: Value, stop: Value = None, step: Value = 1, /) -> Range:
    given = (0, first, step) if stop is None else (first, stop, step)
    dims = [as_int(frame.program.tracer, number) for number in given]
    frame.program.tracer.require(1 - sym.equal(dims[2], 0), "the step of a range cannot be 0")
    return Range(map(integer, dims))


def _enumerate(frame: Frame, iterable: Value, start: Value = 0) -> Zip:
    first = integer(as_int(frame.program.tracer, start))
    return Zip((Range((first, None, 1)), iterate(frame.program, iterable)))


def _zip(frame: Frame, *iterables: Value, strict: Value = False) -> Zip:
    if strict is not False:
        lengths = [as_int(frame.program.tracer, _len(frame, each)) for each in iterables]
        for length in lengths[1:]:
            message = "zip got the lengths {0} and {1}"
            frame.program.tracer.require_equal(lengths[0], length, message)
    return Zip([iterate(frame.program, each) for each in iterables])


def _reversed(frame: Frame, value: Value, /) -> Value:
    match iterator := iterate(frame.program, value):
        case Range():
            start, stop, step = (as_int(frame.program.tracer, number) for number in iterator)
            count = _count(start, stop, step)
            return Range(map(integer, (start + (count - 1) * step, start - step, -step)))
        case Rows():
            return Rows((iterator[0], _reversed(frame, iterator[1])))
        case Zip():
            raise CompileError("zip and enumerate cannot be reversed")
        case tuple():
            return type(iterator)(reversed(iterator))
    return frame.library("rev", iterator)


def _sum(frame: Frame, values: Value, /, start: Value = 0) -> Value:
    add = functools.partial(arrays.binary, frame.program.tracer, ast.Add())
    if is_list(values):
        return frame.library("_add_list", values, start)
    if isinstance(values, Tensor | np.ndarray):
        # Unlike NumPy's `sum`, it adds integers in their own dtype, in which they wrap around.
        dtype = common_dtype(start, values)
        integer_dtype = dtype if dtype.kind != "f" else None
        return add(start, arrays.METHODS["sum"](frame.program.tracer, values, 0, integer_dtype))
    if not has_known_items(iterate(frame.program, values)):
        return frame.library("_add_all", values, start)
    return functools.reduce(add, known_items(frame.program, values), start)


def _isinstance(frame: Frame, value: Value, classes: Value, /) -> Value:
    program, value = frame.program, passing.as_record(frame.program, value)
    conditions = []
    for item in classes if isinstance(classes, tuple) else [classes]:
        if (definition := program.registry.data(item)) is None:
            raise CompileError(f"isinstance tests for data types, not for {describe(item)}")
        if is_record(value):
            conditions.append(records.is_variant(program, value, definition))
    return boolean(sym.either(*conditions))


def _zero_element(frame: Frame, items: Value, /) -> Value:
    elements = [argument for variant in items.type.variants for argument in variant.arguments]
    if not elements or isinstance(elements[0], types.Integer | types.Real):
        return 0
    [element] = elements
    fixed = isinstance(element, TensorType) and is_concrete(element.shape)
    fail_unless(frame.program, int(fixed), "the sum of an empty list has no known shape")
    assert isinstance(element, TensorType)
    return full(element.shape, as_tensor(frame.program.tracer, 0, element.dtype))


BUILTINS: dict[object, Callable[..., Value]] = {
    len: _len,
    range: _range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    sum: _sum,
    any: lambda frame, items, /: frame.library("_any", items),
    all: lambda frame, items, /: frame.library("_all", items),
    isinstance: _isinstance,
    tuple: lambda frame, items=(), /: tuple(known_items(frame.program, items)),
    list: lambda frame, items=(), /: ListLiteral(known_items(frame.program, items)),
    ZERO_ELEMENT: _zero_element,
}
