"""Rewrites masks that are put together from pieces as elementwise formulas, which are not stored.

`concat(zeros, triangle)` becomes a selection by position. Only the vectors from which each piece is
computed are then padded to the whole length.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import NamedTuple

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Value
from lissom.compiler.loop.scalar import BOOL, Fn
from lissom.compiler.ops import (
    Broadcast,
    Cast,
    Concat,
    Elementwise,
    Insert,
    Iota,
    Pad,
    Reshape,
    Sizes,
    Slice,
    Transpose,
)
from lissom.compiler.passes.attention.scores import is_cheap
from lissom.compiler.sym import Dim, Shape

_MAX_PIECES = 4
_MAX_NODES = 128


class _Window(NamedTuple):
    """So many elements of an axis from `start` on. Those outside the axis may hold anything."""

    start: Dim
    size: Dim


class _NoFormulaError(Exception):
    """A part of the mask is data, or is costly to compute."""


def may_become_formula(mask: Value) -> bool:
    return isinstance(mask.op, Concat | Insert | Pad) or _two_values(mask) is not None


def as_formula(builder: Builder, mask: Value) -> Value:
    """`mask` itself, if it cannot be computed from vectors."""
    with contextlib.suppress(_NoFormulaError):
        return builder.emit(Broadcast(mask.shape), _Rewriter(builder).formula(mask))
    return mask


def _two_values(x: Value) -> Value | None:
    """The operand, if `x` is a function of one that holds only two values, as in `log(mask)`."""
    if not isinstance(x.op, Elementwise) or len(x.inputs) != 1:
        return None
    [source] = x.inputs
    if source.op == Elementwise(Fn.SELECT):
        return source if all(y.tensor.size == 1 for y in source.inputs[1:]) else None
    return source if isinstance(source.op, Cast) and source.inputs[0].dtype == BOOL else None


class _Rewriter:
    """Its results broadcast to the shape of what they replace."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._emit = builder, builder.emit
        self._known: dict[tuple[Value, frozenset[tuple[int, _Window]]], Value] = {}
        self._budget = _MAX_NODES

    def formula(self, x: Value) -> Value:
        op, scalar = x.op, functools.partial(self._builder.scalar, rank=x.rank)
        if isinstance(op, Pad):
            return self._over(scalar(op.value, x.dtype), x.inputs[0], op.before, x.shape)
        if isinstance(op, Concat | Insert) and len(x.inputs) <= _MAX_PIECES:
            (first, start), *rest = zip(
                x.inputs, op.corners([y.shape for y in x.inputs]), strict=True
            )
            result = self._placed(first, start, x.shape)
            for piece, corner in rest:
                result = self._over(result, piece, corner, x.shape)
            return result
        if op is None or (source := _two_values(x)) is None:
            raise _NoFormulaError
        condition, *values = source.inputs
        values = values or [scalar(number, source.dtype) for number in (1, 0)]
        return self._emit(Elementwise(Fn.SELECT), condition, *(self._emit(op, y) for y in values))

    def _placed(self, piece: Value, corner: Shape, shape: Shape) -> Value:
        axes = enumerate(zip(corner, piece.shape, shape, strict=True))
        return self._seen(piece, {a: _Window(-at, n) for a, (at, own, n) in axes if own != n})

    def _over(self, below: Value, piece: Value, corner: Shape, shape: Shape) -> Value:
        """`below`, but for `piece` from `corner` on."""
        result, ones = self._placed(piece, corner, shape), (1,) * len(shape)
        for axis, (start, own, size) in enumerate(zip(corner, piece.shape, shape, strict=True)):
            along = Reshape((*ones[:axis], size, *ones[axis + 1 :]))
            for limit, is_end in ((start, False), (start + own, True)):
                if own != size and limit != (size if is_end else 0):
                    positions = self._emit(along, self._emit(Iota(size)))
                    edge = self._emit(Sizes((limit,), ones))
                    is_before = self._emit(Elementwise(Fn.LESS), positions, edge)
                    sides = (result, below) if is_end else (below, result)
                    result = self._emit(Elementwise(Fn.SELECT), is_before, *sides)
        return result

    def _seen(self, x: Value, windows: Mapping[int, _Window]) -> Value:
        """`x` through a window on some of its axes. An axis of size 1 stays so."""
        windows = {axis: window for axis, window in windows.items() if x.shape[axis] != 1}
        if (key := (x, frozenset(windows.items()))) not in self._known:
            self._budget -= 1
            if self._budget < 0:
                raise _NoFormulaError
            is_vector = x.rank < 2 or 1 in x.shape[-2:]
            self._known[key] = self._cut(x, windows) if is_vector else self._pushed(x, windows)
        return self._known[key]

    def _cut(self, x: Value, windows: Mapping[int, _Window]) -> Value:
        starts, sizes = zip(*(windows.get(a, (0, n)) for a, n in enumerate(x.shape)), strict=True)
        before = tuple(sym.maximum(-start, 0) for start in starts)
        spans = zip(starts, sizes, x.shape, strict=True)
        after = tuple(sym.maximum(start + size - own, 0) for start, size, own in spans)
        firsts = tuple(sym.maximum(start, 0) for start in starts)
        return self._emit(Slice(firsts, (1,) * x.rank, sizes), self._emit(Pad(before, after), x))

    def _pushed(self, x: Value, windows: Mapping[int, _Window]) -> Value:
        """Applies the windows to the inputs of `x`."""
        op = x.op
        if may_become_formula(x):
            return self._seen(self.formula(x), windows)
        if op is not None and is_cheap(x):
            return self._emit(op, *(self._seen(y, windows) for y in x.inputs))
        if isinstance(op, Transpose):
            moved = {op.axes[axis]: window for axis, window in windows.items()}
            return self._emit(op, self._seen(x.inputs[0], moved))
        if isinstance(op, Slice) and set(op.steps) == {1}:
            outer = [windows.get(axis, (0, size)) for axis, size in enumerate(x.shape)]
            joined = (_Window(a + b, n) for a, (b, n) in zip(op.starts, outer, strict=True))
            return self._seen(x.inputs[0], dict(enumerate(joined)))
        if isinstance(op, Broadcast):
            return self._broadcast(x, windows)
        if isinstance(op, Reshape):
            return self._reshaped(x, windows)
        raise _NoFormulaError

    def _broadcast(self, x: Value, windows: Mapping[int, _Window]) -> Value:
        [source] = x.inputs
        if any(source.shape[axis] not in (1, x.shape[axis]) for axis in windows):
            raise _NoFormulaError
        inner = self._seen(source, windows)
        sizes = enumerate(zip(inner.shape, x.shape, strict=True))
        shape = tuple(own if axis in windows or own == 1 else n for axis, (own, n) in sizes)
        return self._emit(Broadcast(shape), inner)

    def _reshaped(self, x: Value, windows: Mapping[int, _Window]) -> Value:
        """Only axes of size 1 may come and go."""
        [source] = x.inputs
        new, old = ([axis for axis, n in enumerate(y.shape) if n != 1] for y in (x, source))
        if [x.shape[axis] for axis in new] != [source.shape[axis] for axis in old]:
            raise _NoFormulaError
        origins = dict(zip(new, old, strict=True))
        inner = self._seen(source, {origins[axis]: window for axis, window in windows.items()})
        shape = (inner.shape[origins[axis]] if axis in origins else 1 for axis in range(x.rank))
        return self._emit(Reshape(tuple(shape)), inner)
