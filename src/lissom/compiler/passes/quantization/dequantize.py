"""Recognises a dequantised tensor, `(codes - zero) * scale`, under any views."""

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
from lissom.compiler.passes.layout import matching_axis_groups
from lissom.compiler.sym import Shape

_View = Reshape | Slice | Transpose


@dataclass(frozen=True)
class QuantParam:
    """Scales or zero points. Along each axis there is one in all, or one for each block."""

    value: Value
    block_sizes: tuple[int, ...]

    @classmethod
    def of(cls, value: Value) -> QuantParam:
        return cls(value, (1,) * value.rank)

    def is_uniform_along(self, axis: int) -> bool:
        return self.value.shape[axis] == 1


@dataclass(frozen=True)
class Quantized:
    codes: Value
    """The quantised integers, of at most 8 bits."""
    zero: QuantParam | None = None
    scale: QuantParam | None = None

    @property
    def parameters(self) -> list[QuantParam]:
        return [x for x in (self.zero, self.scale) if x]


def has_quantized_tensors(module: Module) -> bool:
    casts = (node for node in module.walk() if isinstance(node.op, Cast))
    return any(wide_dtype(node.inputs[0].dtype) in (U8, I8) for node in casts)


def as_quantized(builder: Builder, x: Value) -> Quantized | None:
    """The parts of `x`, or None. Views of them may be emitted, and are pruned if unused."""
    op = x.op
    if isinstance(op, Cast) and x.dtype in (I32, F32):
        [source] = x.inputs
        if wide_dtype(source.dtype) in (U8, I8):
            return Quantized(source)
        return as_quantized(builder, source) if source.dtype == I32 else None
    if op == Elementwise(Fn.SUB) or (op == Elementwise(Fn.MUL) and x.dtype == F32):
        numbers, parameter = x.inputs
        inner = as_quantized(builder, numbers) if numbers.shape == x.shape else None
        if inner is None or inner.scale:
            return None
        if op == Elementwise(Fn.MUL):
            return dataclasses.replace(inner, scale=QuantParam.of(parameter))
        return None if inner.zero else dataclasses.replace(inner, zero=QuantParam.of(parameter))
    if isinstance(op, _View) and (inner := as_quantized(builder, *x.inputs)):
        shape = inner.codes.shape
        zero, scale = (p and _viewed(builder, op, p, shape) for p in (inner.zero, inner.scale))
        if (bool(zero), bool(scale)) == (bool(inner.zero), bool(inner.scale)):
            return Quantized(builder.emit(op, inner.codes), zero, scale)
    return None


def _viewed(builder: Builder, op: _View, param: QuantParam, shape: Shape) -> QuantParam | None:
    value = param.value
    if isinstance(op, Transpose):
        return QuantParam(builder.emit(op, value), concrete(op.permute(param.block_sizes)))
    if value.tensor.size == 1:
        return QuantParam.of(builder.emit(Reshape((1,) * len(op.shape)), value))
    if isinstance(op, Reshape):
        return _reshaped(builder, op.shape, param, shape)
    return _sliced(builder, op, param)


def _sliced(builder: Builder, op: Slice, param: QuantParam) -> QuantParam | None:
    """None if the slice starts within a block, or skips elements of one."""
    spans: list[Shape] = []
    axes = zip(op.starts, op.steps, op.shape, param.block_sizes, strict=True)
    for axis, (start, step, size, block) in enumerate(axes):
        if param.is_uniform_along(axis):
            spans.append((0, 1, 1))
        elif block == 1 or (step == 1 and sym.mod(start, block) == 0):
            spans.append((sym.floordiv(start, block), step, sym.ceildiv(size, block)))
        else:
            return None
    value = builder.emit(Slice(*zip(*spans, strict=True)), param.value)
    return QuantParam(value, param.block_sizes)


def _reshaped(builder: Builder, new: Shape, param: QuantParam, old: Shape) -> QuantParam | None:
    if (pairs := matching_axis_groups(old, new)) is None:
        return None
    shape: list[sym.Dim] = [1] * len(new)
    block_sizes = [1] * len(new)
    for before, (first, *more) in pairs:
        varying = [axis for axis in before if not param.is_uniform_along(axis)]
        if not varying:
            continue
        rest = tuple(old[axis] for axis in before[len(varying) :])
        has_runs = len(before) > 1 and any(param.block_sizes[axis] > 1 for axis in before)
        if more or has_runs or varying != before[: len(varying)] or not is_concrete(rest):
            return None
        shape[first] = sym.product(param.value.shape[axis] for axis in varying)
        [block_sizes[first]] = concrete((param.block_sizes[before[0]] * sym.product(rest),))
    return QuantParam(builder.emit(Reshape(tuple(shape)), param.value), tuple(block_sizes))
