"""Computes a convolution by Winograd's algorithm where a rough model of its cost says it wins.

The choice does not depend on the target, since all targets read the same packed weights.
"""

from __future__ import annotations

import itertools
import math

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant, Data
from lissom.compiler.graph.types import concrete
from lissom.compiler.loop.scalar import F32
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.ops import Conv, PackPanels, WinogradConv
from lissom.compiler.ops.toom_cook import POINTS

_TYPICAL_LENGTH = 256
"""Stands in for a symbol in a spatial size."""
_WEIGHT_COST = 14
"""Reading a weight from main memory, in multiply-adds."""
_TRANSFORM_COST = 14
"""For an element of a transformed tile, on its way in or out."""
_WORTHWHILE = 0.85
"""Of the direct cost. Less gain does not pay for the memory and the rounding."""
_MAX_POINTS = 96


def _conv(builder: Builder, op: Conv, x: Value, weights: Value) -> Value | None:
    window, source = op.window, weights.op
    is_plain = x.dtype == F32 and {op.groups, *window.strides, *window.dilations} == {1}
    axes = zip(window.before, window.after, window.taps, strict=True)
    # Otherwise an empty input could have a result.
    is_filled = all(sym.at_least(taps - 1, before + after) == 1 for before, after, taps in axes)
    if not isinstance(source, Constant) or not is_plain or not is_filled:
        return None
    *taps, inputs, outputs = concrete(weights.shape)
    tile = _best_tile(taps, [*map(_typical, window.positions(x.shape))], inputs, outputs)
    if tile is None:
        return None
    winograd, data = WinogradConv(window, tile, outputs), source.data
    matrices = Data(
        data.type.with_shape((*(axis.size for axis in winograd.axes), inputs, outputs)),
        lambda: winograd.transformed_weights(data.read()),
        (WinogradConv, tile, data),
        data.depth + 1,
    )
    return builder.emit(winograd, x, builder.emit(PackPanels(), builder.emit(Constant(matrices))))


def _typical(size: sym.Dim) -> int:
    return max(sym.evaluate(size, dict.fromkeys(sym.symbols(size), _TYPICAL_LENGTH)), 1)


def _best_tile(
    taps: list[int], sizes: list[int], inputs: int, outputs: int
) -> tuple[int, ...] | None:
    matrix = inputs * math.ceil(outputs / PANEL) * PANEL

    def points(tile: tuple[int, ...]) -> int:
        return math.prod(step + count - 1 for step, count in zip(tile, taps, strict=True))

    def cost(tile: tuple[int, ...]) -> float:
        tiles = math.prod(math.ceil(size / step) for size, step in zip(sizes, tile, strict=True))
        moved = math.ceil(inputs / PANEL) * PANEL + outputs
        transforms = _TRANSFORM_COST * len(taps) * moved * tiles
        return points(tile) * (matrix * math.hypot(tiles, _WEIGHT_COST) + transforms)

    steps = [[1] if n == 1 else [size - n + 1 for size in POINTS if size > n] for n in taps]
    tiles = [tile for tile in itertools.product(*steps) if 1 < points(tile) <= _MAX_POINTS]
    best = min(tiles, key=cost, default=None)
    direct = math.prod(taps) * matrix * math.hypot(math.prod(sizes), _WEIGHT_COST)
    return best if best and cost(best) < _WORTHWHILE * direct else None


WINOGRAD: tuple[Rule, ...] = ((Conv, _conv),)
