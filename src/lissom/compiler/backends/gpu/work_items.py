"""Shares a stage's points out among the items of a group, so that neighbours read neighbours."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.backends.gpu.context import next_power_of_two
from lissom.compiler.loop.schedule import Primitive, Reorder, Split, Spread
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.loop.strides import count_gathers, strides

Tile: TypeAlias = Mapping[str, int]
"""For some axes, how many items lie along each. Neighbouring items differ in the last."""

LINE_ITEMS = 16
"""As many f32 fill a line of memory."""
_UNKNOWN_ROW = 64
"""Along an axis of unknown length, more items would often be idle."""


def tile_of(stage: Stage, items: int) -> Tile:
    """The last axes, as far as the items go. A transpose also gets the axis of its loads."""
    axes = [axis for axis in reversed(stage.axes) if axis.extent != 1]
    limit = _UNKNOWN_ROW if len(axes) > 1 and sym.symbols(axes[0].extent) else items
    if axes and count_gathers(stage, axes[0]):
        across = [axis for axis in axes[1:] if 1 in strides(stage, axis)]
        if across and count_gathers(stage, across[0]) < count_gathers(stage, axes[0]):
            axes, limit = list(dict.fromkeys([axes[0], across[0], *axes])), LINE_ITEMS
    tile: dict[str, int] = {}
    for axis in axes:
        left = items // math.prod(tile.values())
        if (count := next_power_of_two(axis.extent, left if tile else min(left, limit))) > 1:
            tile = {axis.name: count, **tile}
    return tile


def outer_loops(stage: Stage, tile: Tile) -> tuple[str, ...]:
    return tuple(f"{x.name}_tile" if x.name in tile else x.name for x in stage.axes)


def _split(stage: Stage, tile: Tile) -> Generator[Primitive, None, tuple[str, ...]]:
    for name, count in tile.items():
        yield Split(stage.name, name, f"{name}_tile", f"{name}_item", count)
    return tuple(f"{name}_item" for name in tile)


def spread_elements(stage: Stage, tile: Tile) -> Generator[Primitive, None, tuple[str, ...]]:
    """An item takes a point, with all its terms. Gives the spread loops."""
    items = yield from _split(stage, tile)
    yield Reorder(stage.name, (*items, *(axis.name for axis in stage.reduced)))
    if items:
        yield Spread(stage.name, items)
    return items


def spread_reduction(
    stage: Stage, tile: Tile, ways: int, *, is_adjacent: bool
) -> Iterator[Primitive]:
    """Each point has `ways` items, which take every so-manyth term, and then meet in a tree."""
    if ways == 1:
        yield from spread_elements(stage, tile)
        return
    [depth] = reduction_axes(stage)
    points = yield from _split(stage, tile)
    yield Split(stage.name, depth.name, "pass", "way", ways)
    items = (*points, "way") if is_adjacent else ("way", *points)
    yield Reorder(stage.name, ("pass", *items))
    yield Spread(stage.name, items)


def reduction_axes(stage: Stage) -> list[Axis]:
    return [axis for axis in stage.reduced if axis.extent != 1]
