"""The schedule for products by Winograd's inner product.

A task is a block of rows by one panel, and a thread scales the block's rows in its first such task.
Small weights stay in cache instead, and a task is one tile of rows by all of them.
"""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.contraction import is_tall, is_weight_stationary
from lissom.compiler.backends.cpu.schedule.rowwise import schedule_producer, vector_width
from lissom.compiler.backends.cpu.schedule.vectors import split_vectors, vectorize
from lissom.compiler.backends.patterns import Contraction, all_producers
from lissom.compiler.loop.scalar import Fn
from lissom.compiler.loop.schedule import (
    Align,
    ComputeAt,
    Keep,
    PaceStream,
    Parallelize,
    Primitive,
    Reorder,
    Specialize,
    Split,
    Warm,
)
from lissom.compiler.loop.stage import PANEL, Definition, Stage
from lissom.compiler.ops.paired import STEP, TILE_ROWS

_BLOCK_ROWS = 104
"""Enough to hide the weights' traffic. With few, threads divide the rows, and scale each once."""
_STRETCH = 96
"""The lines of a panel that stay in L1 while all tiles of a block pass over them."""


def schedule_paired(
    definition: Definition, root: Stage, product: Contraction, machine: Machine
) -> Iterator[Primitive]:
    name, (*batch, rows, columns) = root.name, root.axes
    lanes = min(machine.lanes(product.stage.buffer.dtype), PANEL)
    weights_stay = is_weight_stationary(product, machine)
    outer = (*(axis.name for axis in batch), "block")
    is_doubled = vector_width(root, machine) > lanes
    tiles = 1 if weights_stay else _BLOCK_ROWS // TILE_ROWS

    yield Split(name, rows.name, "tiles", "row", TILE_ROWS)
    yield Split(name, "tiles", "block", "tile", tiles, even=True)
    yield from split_vectors(name, columns.name, "panel", "column", 2 * lanes, lanes << is_doubled)
    yield Reorder(name, (*outer, "panel", "tile", "row", "vector", "lane"))
    yield Specialize(name, "column")
    yield from vectorize(name, ["vector"])
    yield Parallelize(name, outer if weights_stay else (*outer, "panel"))
    if weights_stay:
        yield Warm(name, "panel")

    kept = set(root.sources)
    for stage in all_producers(definition, root):
        if stage.term:
            kept |= stage.sources
            yield from _register_tile(stage, lanes, in_stretches=not weights_stay)
            yield ComputeAt(stage.name, name, "panel")
            if not weights_stay:
                yield PaceStream(stage.name, product.panels.buffer.name, "tile", definition.is_cold)
            continue
        if stage.reducer is not Fn.MAX:
            yield from schedule_producer(stage, machine)
        yield ComputeAt(stage.name, name, "block" if weights_stay else "panel")
        if not weights_stay:
            yield Keep(stage.name, whole=stage.buffer in kept)


def _register_tile(stage: Stage, lanes: int, *, in_stretches: bool) -> Iterator[Primitive]:
    name, (rows, columns), [depth] = stage.name, stage.axes[-2:], stage.reduced
    yield Align(name, columns.name, 2 * lanes)
    yield Split(name, rows.name, "tile", "row", TILE_ROWS)
    yield from split_vectors(name, columns.name, "panel", "column", 2 * lanes, lanes)
    loops: tuple[str, ...] = ("tile", depth.name)
    if in_stretches:
        steps = _STRETCH if stage.is_rare else _STRETCH // STEP
        yield Split(name, depth.name, "stretch", "step", steps)
        loops = ("stretch", "tile", "step")
    yield Reorder(name, ("panel", *loops, "row", "vector", "lane"))
    yield Specialize(name, "row", every=not is_tall(rows.extent, TILE_ROWS))
    yield from vectorize(name, ["row", "vector"])
