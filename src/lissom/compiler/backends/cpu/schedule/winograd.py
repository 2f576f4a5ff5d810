"""The schedule for Winograd's convolution: many small products between two transforms.

The root is `[tiles, *within a tile, columns]`, and the other stages `[*points, tiles, channels]`. A
task takes a block of tiles through all of them, a group of columns at a time, within its cache.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.register_tiles import Tile, choose_tile, register_tile
from lissom.compiler.backends.cpu.schedule.vectors import split_vectors, vectorize
from lissom.compiler.backends.patterns import Contraction, all_producers, producer_of
from lissom.compiler.loop import scalar
from lissom.compiler.loop.schedule import (
    ComputeAt,
    Keep,
    Parallelize,
    Prefetch,
    Primitive,
    Reorder,
    Specialize,
    Split,
)
from lissom.compiler.loop.stage import Axis, Definition, Stage

_CHANNELS_AT_ONCE = 64
_GROUP_COLUMNS = 32
_DIRECT_VECTORS = 2
_FEW_TILES, _TALL_TILE = 32, 8
"""So few are bound by reading the weights, which tall and narrow register tiles do fastest."""
_SMALL_WEIGHT_BYTES = 5 << 19
"""Weights up to this size are cheap enough for every task to read from L3."""


def schedule_winograd(
    definition: Definition, root: Stage, product: Contraction, machine: Machine
) -> Iterator[Primitive]:
    """With large weights or few tiles, tasks also split the columns.

    Each thread then transforms a block's inputs for itself, which is faster than sharing them.
    """
    name, (tiles, *_, columns) = root.name, root.axes
    rows = producer_of(definition, product.left.buffer)
    assert rows is not None
    *points, _, depth = (int(sym.bounds(axis.extent)[1]) for axis in rows.axes)
    tile = choose_tile(tiles.extent, columns.extent, machine, product.stage)
    # With one symbol, an image's tiles are counted for a batch of one.
    is_batch = len(points) > 1 and len(sym.symbols(tiles.extent)) == 1
    count = sym.estimate(tiles.extent, 1) if is_batch else sym.bounds(tiles.extent)[1]
    is_few = 0 < count <= _FEW_TILES and sym.bounds(columns.extent)[0] >= 2 * _GROUP_COLUMNS
    if is_few and 2 * tile.lanes == _GROUP_COLUMNS:
        tile = Tile(math.ceil(count / math.ceil(count / _TALL_TILE)), 2, tile.lanes)
    group = max(_GROUP_COLUMNS // tile.columns, 1) * tile.columns
    point_bytes = sym.bounds(sym.product(points))[1] * rows.buffer.dtype.itemsize
    weight_bytes = point_bytes * depth * sym.bounds(columns.extent)[1]
    is_small = weight_bytes <= _SMALL_WEIGHT_BYTES and not is_few
    fitting = machine.l2_bytes // 2 // (point_bytes * (depth if is_small else group))
    block = tile.rows * int(min(max(fitting // tile.rows, 2), 4 if is_small else 8))

    yield Split(name, tiles.name, "bands", "row", tile.rows)
    yield Split(name, "bands", "block", "band", block // tile.rows, even=not is_few)
    yield Split(name, columns.name, "group", "column", group)
    yield from _transform(root, ["block", "group", "band", "row"], root.axes[1:-1], machine)
    yield Parallelize(name, ("block",) if is_small else ("block", "group"))
    producers = all_producers(definition, root)
    for stage in producers[: producers.index(product.stage)]:
        yield from (_direct if stage.needed else _inner_transform)(stage, machine)
        yield ComputeAt(stage.name, name, "row")
    for stage in producers:
        if stage.buffer.dtype == scalar.BOOL and stage.axes[0].extent == tiles.extent:
            yield ComputeAt(stage.name, name, "block" if is_small else "group")

    yield from register_tile(product.stage, tile)
    yield ComputeAt(product.stage.name, name, "group")
    if product.panels.buffer in definition.inputs:
        last = next(axis for axis in reversed(product.stage.axes[:-2]) if axis.extent != 1)
        panels = product.panels.buffer.name
        yield Prefetch(product.stage.name, panels, last.name, "tile", own=True, is_near=is_few)

    yield Split(rows.name, rows.axes[-1].name, "part", "column", _CHANNELS_AT_ONCE)
    yield from _transform(rows, [rows.axes[-2].name, "part"], rows.axes[:-2], machine)
    yield ComputeAt(rows.name, name, "block" if is_small else "group")
    if not is_small:
        yield Keep(rows.name)
    for stage in all_producers(definition, rows):
        if stage.axes[-2:] == rows.axes[-2:] and _chosen_by_guards(stage, stage.axes[:-2]):
            yield from _inner_transform(stage, machine)
            yield ComputeAt(stage.name, rows.name, "part")


def _direct(stage: Stage, machine: Machine) -> Iterator[Primitive]:
    """A small register tile, one line of outputs, for tiles that fall back to direct sums."""
    name, (*points, _, columns) = stage.name, stage.axes
    line = max(reversed(points), key=lambda axis: sym.bounds(axis.extent)[1]).name
    lanes = machine.lanes(stage.buffer.dtype)
    yield from split_vectors(name, columns.name, "panel", "column", _DIRECT_VECTORS * lanes, lanes)
    yield Reorder(name, (*(axis.name for axis in stage.reduced), line, "vector", "lane"))
    yield from vectorize(name, [line, "vector"])


def _inner_transform(stage: Stage, machine: Machine) -> Iterator[Primitive]:
    yield Split(stage.name, stage.axes[-1].name, "part", "column", _CHANNELS_AT_ONCE)
    yield from _transform(stage, [stage.axes[-2].name, "part"], stage.axes[:-2], machine)


def _transform(
    stage: Stage, outer: Sequence[str], points: Sequence[Axis], machine: Machine
) -> Iterator[Primitive]:
    """Vectorises `column`, and unrolls the transformed axis so that its points share loads."""
    name, unrolled = stage.name, _chosen_by_guards(stage, points)
    others = [axis.name for axis in points if axis.name not in unrolled]
    yield Split(name, "column", "vector", "lane", machine.lanes(stage.buffer.dtype))
    yield Reorder(name, (*outer, *others, "vector", *unrolled, "lane"))
    yield Specialize(name, "lane")
    yield from vectorize(name, unrolled)


def _chosen_by_guards(stage: Stage, axes: Sequence[Axis]) -> list[str]:
    guards = [node for node in scalar.walk(stage.value) if isinstance(node, scalar.Guard)]
    tested = [sym.symbols(node.condition) for node in guards]
    return [axis.name for axis in axes if {axis.symbol} in tested]
