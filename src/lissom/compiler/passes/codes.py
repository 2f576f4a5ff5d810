"""Recognises a tensor that is `(codes - zero) * scale`, under any views."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder
from lissom.compiler.graph.ir import Module, Value
from lissom.compiler.graph.types import concrete, is_concrete
from lissom.compiler.loop.narrow import wide_dtype
from lissom.compiler.loop.scalar import F32, I8, I32, U8, Fn
from lissom.compiler.ops import Cast, Elementwise, Reshape, Slice, Transpose
from lissom.compiler.passes.layout import matching_runs
from lissom.compiler.sym import Shape

_View = Reshape | Slice | Transpose


@dataclass(frozen=True)
class Spread:
    """Scales or zero points. Along an axis, one serves all codes, or each serves a run of them."""

    value: Value
    runs: tuple[int, ...]

    @classmethod
    def of(cls, value: Value) -> Spread:
        return cls(value, (1,) * value.rank)

    def is_uniform_along(self, axis: int) -> bool:
        return self.value.shape[axis] == 1


@dataclass(frozen=True)
class Coded:
    codes: Value
    """Integers of at most 8 bits."""
    zero: Spread | None = None
    scale: Spread | None = None

    @property
    def parameters(self) -> list[Spread]:
        return [x for x in (self.zero, self.scale) if x]


def has_codes(module: Module) -> bool:
    nodes = (node for function in module.functions for node in function.body.walk())
    return any(isinstance(x.op, Cast) and wide_dtype(x.inputs[0].dtype) in (U8, I8) for x in nodes)


def as_coded(builder: Builder, x: Value) -> Coded | None:
    """It may emit views of the parts, which are dropped if nothing uses them."""
    op = x.op
    if isinstance(op, Cast) and x.dtype in (I32, F32):
        [source] = x.inputs
        if wide_dtype(source.dtype) in (U8, I8):
            return Coded(source)
        return as_coded(builder, source) if source.dtype == I32 else None
    if op == Elementwise(Fn.SUB) or (op == Elementwise(Fn.MUL) and x.dtype == F32):
        numbers, parameter = x.inputs
        inner = as_coded(builder, numbers) if numbers.shape == x.shape else None
        if inner is None or inner.scale:
            return None
        if op == Elementwise(Fn.MUL):
            return dataclasses.replace(inner, scale=Spread.of(parameter))
        return None if inner.zero else dataclasses.replace(inner, zero=Spread.of(parameter))
    if isinstance(op, _View) and (inner := as_coded(builder, *x.inputs)):
        shape = inner.codes.shape
        zero, scale = (p and _viewed(builder, op, p, shape) for p in (inner.zero, inner.scale))
        if (bool(zero), bool(scale)) == (bool(inner.zero), bool(inner.scale)):
            return Coded(builder.emit(op, inner.codes), zero, scale)
    return None


def _viewed(builder: Builder, op: _View, spread: Spread, shape: Shape) -> Spread | None:
    value = spread.value
    if isinstance(op, Transpose):
        return Spread(builder.emit(op, value), concrete(op.permute(spread.runs)))
    if value.tensor.size == 1:
        return Spread.of(builder.emit(Reshape((1,) * len(op.shape)), value))
    if isinstance(op, Reshape):
        return _reshaped(builder, op.shape, spread, shape)
    if any(start != 0 for start in op.starts) or any(step != 1 for step in op.steps):
        return None
    axes = zip(value.shape, op.shape, spread.runs, strict=True)
    kept = tuple(1 if own == 1 else sym.ceildiv(size, run) for own, size, run in axes)
    return Spread(builder.emit(Slice(op.starts, op.steps, kept), value), spread.runs)


def _reshaped(builder: Builder, new: Shape, spread: Spread, old: Shape) -> Spread | None:
    if (pairs := matching_runs(old, new)) is None:
        return None
    shape: list[sym.Dim] = [1] * len(new)
    runs = [1] * len(new)
    for before, (first, *more) in pairs:
        varying = [axis for axis in before if not spread.is_uniform_along(axis)]
        if not varying:
            continue
        rest = tuple(old[axis] for axis in before[len(varying) :])
        has_runs = len(before) > 1 and any(spread.runs[axis] > 1 for axis in before)
        if more or has_runs or varying != before[: len(varying)] or not is_concrete(rest):
            return None
        shape[first] = sym.product(spread.value.shape[axis] for axis in varying)
        [runs[first]] = concrete((spread.runs[before[0]] * sym.product(rest),))
    return Spread(builder.emit(Reshape(tuple(shape)), spread.value), tuple(runs))
