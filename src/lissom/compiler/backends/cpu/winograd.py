"""Chooses Winograd's algorithm for a convolution where a rough cost model says it is faster.

The choice does not depend on the target, since all targets read the same packed weights.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np

from lissom.compiler import sym
from lissom.compiler.graph.builder import Builder, Rule
from lissom.compiler.graph.ir import Value
from lissom.compiler.graph.structure import Constant, Data, Slabs
from lissom.compiler.graph.types import Array, concrete
from lissom.compiler.loop.scalar import F32
from lissom.compiler.loop.stage import PANEL
from lissom.compiler.ops import Concat, Conv, PackPanels, Slice, WinogradConv
from lissom.compiler.ops.toom_cook import POINTS
from lissom.compiler.ops.window import Window
from lissom.compiler.ops.winograd import channel_gains
from lissom.compiler.passes.choices import Choice, Decider

_TYPICAL_LENGTH = 256
"""Stands in for a symbol in a spatial size."""
_WEIGHT_COST = 14
"""The cost of reading a weight from main memory, in multiply-adds."""
_TRANSFORM_COST = 14
"""The cost of transforming one element of a tile, in multiply-adds."""
_MAX_COST_RATIO = 0.85
"""Relative to direct convolution. A smaller gain is not worth the memory and the rounding."""
_MAX_POINTS = 96
_MAX_GROUPS, _MIN_GROUP_OUTPUTS = 8, 5 * PANEL
"""Each group becomes a kernel call. Narrower ones are faster as one window."""
_MIN_CONNECTED_SHARE = 0.8
_PRUNING_RATIO = 1.6
"""The tuner skips tiles that are estimated above this many times the cheapest."""

_Tile = tuple[int, ...] | None
"""None is the direct algorithm."""


def winograd_rules(decide: Decider) -> tuple[Rule, ...]:
    return ((Conv, functools.partial(_conv, decide)),)


def _conv(decide: Decider, builder: Builder, op: Conv, x: Value, weights: Value) -> Value | None:
    window, source = op.window, weights.op
    is_plain = x.dtype == F32 and set(window.strides) == {1}
    # Otherwise an empty input could have a result.
    pairs = zip(x.shape[1:-1], positions := window.positions(x.shape), strict=True)
    is_filled = all(1 in (sym.at_least(size, 1), sym.at_least(size, n)) for size, n in pairs)
    # An output that reads only padding would get the rounding errors of its tile.
    reaches = ((n - 1) * step for n, step in zip(window.taps, window.dilations, strict=True))
    sides = zip(reaches, window.before, window.after, strict=True)
    reads_pixels = all(sym.at_least(reach, sym.maximum(*pads)) == 1 for reach, *pads in sides)
    if not isinstance(source, Constant) or not (is_plain and is_filled and reads_pixels):
        return None
    *taps, inputs, outputs = concrete(weights.shape)
    outputs //= op.groups
    if op.groups > 1 and (op.groups > _MAX_GROUPS or outputs < _MIN_GROUP_OUTPUTS):
        return None
    ranked = _ranked_tiles(window, [*map(_typical, positions)], inputs, outputs)
    # An axis has at least as many tiles as its dilation, however short it turns out to be.
    if any(
        n > 1 and sym.symbols(size) for n, size in zip(window.dilations, positions, strict=True)
    ):
        ranked = [None, *ranked]
    if op.groups > 1:
        return None if ranked[0] is None else _by_group(builder, op, x, weights)
    if ranked != [None] and _has_separate_branches(source.data.read()):
        return None
    tiles = {_name(tile): tile for tile in ranked}
    batch = x.shape[0] if isinstance(x.shape[0], int) else "?"
    sizes = [batch, *(n if isinstance(n, int) else f"~{_typical(n)}" for n in positions)]
    dilated = f" with dilation {_text(window.dilations)}" * (max(window.dilations) > 1)
    subject = f"conv {_text(taps)}{dilated}, {inputs} to {outputs} channels on {_text(sizes)}"
    tile = tiles[decide(Choice(subject, tuple(tiles), builder.origins))]
    if tile is None:
        return None
    winograd, data = WinogradConv(window, tile, outputs), source.data
    panels = builder.emit(PackPanels(), builder.emit(Constant(_transformed(winograd, data))))
    gains = builder.emit(Constant(channel_gains(data)))
    return builder.emit(winograd, x, panels, weights, gains)


def _by_group(builder: Builder, op: Conv, x: Value, weights: Value) -> Value:
    """A convolution for each group, each of which can then be Winograd's."""

    def part(whole: Value, group: int) -> Value:
        *outer, channels = whole.shape
        size = sym.floordiv(channels, op.groups)
        starts = (*[0] * len(outer), group * size)
        return builder.emit(Slice(starts, (1,) * whole.rank, (*outer, size)), whole)

    parts = (builder.emit(Conv(op.window), part(x, n), part(weights, n)) for n in range(op.groups))
    return builder.emit(Concat(x.rank - 1), *parts)


def _transformed(op: WinogradConv, weights: Data) -> Data:
    shape = (*(axis.size for axis in op.axes), *weights.type.shape[-2:])
    slabs = None
    if weights.slabs is not None and weights.slabs.axis >= len(op.tile):
        axis, read = weights.slabs
        slabs = Slabs(axis, lambda start, stop: op.transformed_weights(read(start, stop)))
    return Data(
        weights.type.with_shape(shape),
        lambda: op.transformed_weights(weights.read()),
        (WinogradConv, op.tile, weights),
        weights.depth + 1,
        slabs,
    )


def _has_separate_branches(weights: Array) -> bool:
    """Whether many outputs ignore many inputs, as when a grouped convolution is written out.

    The kernel judges a pixel by all its channels, so large values in one group of channels would
    hide the outliers of another.
    """
    first_tap = weights[(0,) * (weights.ndim - 2)]
    if np.count_nonzero(first_tap != 0) >= _MIN_CONNECTED_SHARE * first_tap.size:
        return False  # The usual case, found without a pass over all the weights.
    is_connected: Array = np.count_nonzero(weights, axis=tuple(range(weights.ndim - 2))) > 0
    in_use = is_connected[is_connected.any(1)][:, is_connected.any(0)]
    return bool(in_use.sum() < _MIN_CONNECTED_SHARE * in_use.size)


def _name(tile: _Tile) -> str:
    return "direct" if tile is None else f"winograd {_text(tile)}"


def _text(sizes: Iterable[object]) -> str:
    return "x".join(map(str, sizes))


def _typical(size: sym.Dim) -> int:
    return max(sym.estimate(size, _TYPICAL_LENGTH), 1)


def _ranked_tiles(window: Window, sizes: list[int], inputs: int, outputs: int) -> list[_Tile]:
    taps = window.taps
    matrix = inputs * math.ceil(outputs / PANEL) * PANEL

    def points(tile: tuple[int, ...]) -> int:
        return math.prod(step + count - 1 for step, count in zip(tile, taps, strict=True))

    def cost(tile: tuple[int, ...]) -> float:
        axes = zip(sizes, tile, window.dilations, strict=True)
        tiles = math.prod(math.ceil(n / (step * dilation)) * dilation for n, step, dilation in axes)
        moved = math.ceil(inputs / PANEL) * PANEL + outputs
        transforms = _TRANSFORM_COST * len(taps) * moved * tiles
        return points(tile) * (matrix * math.hypot(tiles, _WEIGHT_COST) + transforms)

    steps = [[1] if n == 1 else [size - n + 1 for size in POINTS if size > n] for n in taps]
    tiles = [tile for tile in itertools.product(*steps) if 1 < points(tile) <= _MAX_POINTS]
    direct = math.prod(taps) * matrix * math.hypot(math.prod(sizes), _WEIGHT_COST)
    costs: dict[_Tile, float] = {None: _MAX_COST_RATIO * direct}
    costs |= {tile: cost(tile) for tile in tiles}
    ranked = sorted(costs, key=costs.__getitem__)
    return [tile for tile in ranked if costs[tile] <= _PRUNING_RATIO * costs[ranked[0]]]
