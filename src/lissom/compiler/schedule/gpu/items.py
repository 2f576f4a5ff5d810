"""Shares a stage's points out among the items of a group, so that neighbours read neighbours."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping
from typing import TypeAlias

from lissom.compiler import sym
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.loop.schedule import Primitive, Reorder, Split, Spread, Subtotal
from lissom.compiler.loop.stage import Axis, Stage
from lissom.compiler.loop.strides import far_loads, strides
from lissom.compiler.schedule.gpu.plan import covering
from lissom.compiler.schedule.rows import CHUNK_TERMS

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
    if axes and far_loads(stage, axes[0]):
        across = [axis for axis in axes[1:] if 1 in strides(stage, axis)]
        if across and far_loads(stage, across[0]) < far_loads(stage, axes[0]):
            axes, limit = list(dict.fromkeys([axes[0], across[0], *axes])), LINE_ITEMS
    tile: dict[str, int] = {}
    for axis in axes:
        left = items // math.prod(tile.values())
        if (count := covering(axis.extent, left if tile else min(left, limit))) > 1:
            tile = {axis.name: count, **tile}
    return tile


def outer_loops(stage: Stage, tile: Tile) -> tuple[str, ...]:
    return tuple(f"{x.name}_tile" if x.name in tile else x.name for x in stage.axes)


def _split(stage: Stage, tile: Tile) -> Generator[Primitive, None, tuple[str, ...]]:
    for name, count in tile.items():
        yield Split(stage.name, name, f"{name}_tile", f"{name}_item", count)
    return tuple(f"{name}_item" for name in tile)


def spread_points(stage: Stage, tile: Tile) -> Generator[Primitive, None, tuple[str, ...]]:
    """An item takes a point, with all its terms. Gives the spread loops."""
    items = yield from _split(stage, tile)
    terms, chunk = yield from chunks(stage, [axis.name for axis in stage.reduced], 1)
    yield Reorder(stage.name, (*items, *terms))
    if items:
        yield Spread(stage.name, items)
    yield from chunk
    return items


def spread_terms(stage: Stage, tile: Tile, ways: int, *, along_terms: bool) -> Iterator[Primitive]:
    """Each point has `ways` items, which take every so-manyth term, and then meet in a tree."""
    if ways == 1:
        yield from spread_points(stage, tile)
        return
    [depth] = long_terms(stage)
    points = yield from _split(stage, tile)
    yield Split(stage.name, depth.name, "pass", "way", ways)
    terms, chunk = yield from chunks(stage, ["pass"], ways)
    items = (*points, "way") if along_terms else ("way", *points)
    yield Reorder(stage.name, (*terms, *items))
    yield Spread(stage.name, items)
    yield from chunk


def long_terms(stage: Stage) -> list[Axis]:
    return [axis for axis in stage.reduced if axis.extent != 1]


def chunks(
    stage: Stage, loops: list[str], shared_by: int, step: int = 1
) -> Generator[Primitive, None, tuple[list[str], list[Primitive]]]:
    """Restarts a long sum, as on a CPU. An iteration of the last loop adds `step` terms an item.

    Gives the reduced loops, and what is to be said about them once they are in order.
    """
    count = sym.bounds(sym.product(axis.extent for axis in stage.reduced))[1] / shared_by
    rounds = stage.reducer is Fn.ADD and stage.buffer.dtype.kind == "f"
    if not rounds or count <= CHUNK_TERMS * (4 if stage.term else 1):
        return loops, []
    yield Split(stage.name, loops[-1], "chunk", "term", CHUNK_TERMS // step)
    return [*loops[:-1], "chunk", "term"], [Subtotal(stage.name, "chunk")]
