"""Runs a pool or a depthwise convolution on each channel as an image of its own.

Vectors then run along the rows. That pays where few channels would leave them mostly empty, and
where it saves the transpose of an input that is channels-first.
"""

from __future__ import annotations

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.ops import Conv, Elementwise, PlanarConv, Pool, Reshape, Transpose
from lissom.compiler.passes.layout import transpose_after_pointwise
from lissom.compiler.passes.packed_products import is_depthwise

_FEW_CHANNELS = 4
_LONG_ROW = 8


def pool_planes(builder: Builder, op: Pool, x: Value) -> Value | None:
    return _on_planes(builder, op, x) if _suits_planes(x) else None


def _conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value | None:
    if not is_depthwise(op, weights) or not _suits_planes(x):
        return None
    taps = op.window.taps
    by_tap = builder.emit(Reshape((*taps, op.groups)), weights)
    filters = builder.emit(Transpose((len(taps), *range(len(taps)))), by_tap)
    return _on_planes(builder, PlanarConv(op.window), x, filters)


def _to_first(x: Value) -> Transpose:
    return Transpose((0, x.rank - 1, *range(1, x.rank - 1)))


def _suits_planes(x: Value) -> bool:
    *_, width, channels = x.shape
    is_first = x.op == _to_first(x).inverse and sym.bounds(width)[1] >= _LONG_ROW
    return channels != 1 and (is_first or sym.bounds(channels)[1] <= _FEW_CHANNELS)


def _on_planes(builder: Builder, op: Pool | PlanarConv, x: Value, *others: Value) -> Value:
    batch, *spatial, channels = x.shape
    planes = builder.emit(Reshape((batch * channels, *spatial, 1)), builder.emit(_to_first(x), x))
    combined = builder.emit(op, planes, *others)
    result = builder.emit(Reshape((batch, channels, *combined.shape[1:-1])), combined)
    return builder.emit(_to_first(x).inverse, result)


def _epilogue(builder: Builder, op: Elementwise, *inputs: Value) -> Value | None:
    """Keeps a bias or an activation ahead of the transpose, where it joins the convolution."""
    if any(isinstance(x.op, Transpose) and _follows_planes(x.inputs[0]) for x in inputs):
        return transpose_after_pointwise(builder, op, *inputs)
    return None


def _follows_planes(x: Value, steps: int = 6) -> bool:
    if steps and isinstance(x.op, Elementwise | Reshape):
        return any(_follows_planes(y, steps - 1) for y in x.inputs)
    return isinstance(x.op, PlanarConv)


PLANAR_CONV: tuple[Rule, ...] = ((Conv, _conv), (Elementwise, _epilogue))
