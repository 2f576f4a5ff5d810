"""Rewrites masks that are put together from pieces as elementwise formulas, which are not stored.

`concat(zeros, triangle)` becomes a selection by position. Only the vectors from which each piece is
computed are then padded to the whole length.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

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


@dataclass(frozen=True)
class _Window:
    """So many elements of an axis from `start` on. Those outside the axis may hold anything."""

    start: Dim
    size: Dim


@dataclass(frozen=True)
class _Stretch:
    """A broadcast of an axis that, at run time, has this size or 1."""

    size: Dim


_Views: TypeAlias = Mapping[int, tuple[_Window | _Stretch, ...]]
"""For some axes, what is applied to them, in order."""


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
        self._known: dict[tuple[Value, frozenset[object]], Value] = {}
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
        return self._seen(piece, {a: (_Window(-at, n),) for a, (at, own, n) in axes if own != n})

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

    def _seen(self, x: Value, views: _Views) -> Value:
        """`x` through those views. An axis of size 1 stays so."""
        views = {axis: steps for axis, steps in views.items() if steps and x.shape[axis] != 1}
        if (key := (x, frozenset(views.items()))) not in self._known:
            self._budget -= 1
            if self._budget < 0:
                raise _NoFormulaError
            is_vector = x.rank < 2 or 1 in x.shape[-2:]
            self._known[key] = self._applied(x, views) if is_vector else self._pushed(x, views)
        return self._known[key]

    def _applied(self, x: Value, views: _Views) -> Value:
        def only(axis: int, item: Dim, others: Shape = (0,) * x.rank) -> Shape:
            return (*others[:axis], item, *others[axis + 1 :])

        for axis, step in ((axis, step) for axis, steps in views.items() for step in steps):
            shape = only(axis, step.size, x.shape)
            if isinstance(step, _Stretch):
                x = self._emit(Broadcast(shape), x)
                continue
            amounts = (-step.start, step.start + step.size - x.shape[axis], step.start)
            before, after, starts = (only(axis, sym.maximum(n, 0)) for n in amounts)
            x = self._emit(Slice(starts, (1,) * x.rank, shape), self._emit(Pad(before, after), x))
        return x

    def _pushed(self, x: Value, views: _Views) -> Value:
        """Applies the views to the inputs of `x`."""
        op = x.op
        if may_become_formula(x):
            return self._seen(self.formula(x), views)
        if op is not None and is_cheap(x):
            return self._emit(op, *(self._seen(y, views) for y in x.inputs))
        if isinstance(op, Transpose):
            moved = {op.axes[axis]: steps for axis, steps in views.items()}
            return self._emit(op, self._seen(x.inputs[0], moved))
        if isinstance(op, Slice) and set(op.steps) == {1}:
            return self._below(x, list(map(_Window, op.starts, x.shape)), views)
        if isinstance(op, Broadcast):
            return self._below(x, list(map(_Stretch, x.shape)), views)
        if isinstance(op, Reshape):
            return self._reshaped(x, views)
        raise _NoFormulaError

    def _below(self, x: Value, own: Sequence[_Window | _Stretch], views: _Views) -> Value:
        """`x` is a view, which takes its `own` step along each axis."""
        [source] = x.inputs
        changes = [(step,) * (step.size != n) for step, n in zip(own, source.shape, strict=True)]
        return self._seen(source, {a: (*s, *views.get(a, ())) for a, s in enumerate(changes)})

    def _reshaped(self, x: Value, views: _Views) -> Value:
        """Axes of size 1 may come and go, and one other may get a new formula for its size."""
        [source] = x.inputs
        new, old = ([axis for axis, n in enumerate(y.shape) if n != 1] for y in (x, source))
        origins = dict(zip(new, old, strict=False))
        renamed = [a for a, b in origins.items() if x.shape[a] != source.shape[b]]
        if len(new) != len(old) or len(renamed) > 1:
            raise _NoFormulaError
        views = {**views, **{a: (_Window(0, x.shape[a]), *views.get(a, ())) for a in renamed}}
        inner = self._seen(source, {origins[axis]: steps for axis, steps in views.items()})
        shape = (inner.shape[origins[axis]] if axis in origins else 1 for axis in range(x.rank))
        return self._emit(Reshape(tuple(shape)), inner)
