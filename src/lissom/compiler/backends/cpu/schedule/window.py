"""Reductions that keep their last axis: depthwise convolution, pooling, column sums."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.vectors import split_vectors, vectorize
from lissom.compiler.loop.schedule import (
    ComputeAt,
    Parallelize,
    Primitive,
    Reorder,
    Specialize,
    Split,
    Unroll,
)
from lissom.compiler.loop.stage import Stage
from lissom.compiler.sym import Dim

_MAX_UNROLLED_TAPS = 7
_ACCUMULATORS = 8


def schedule_window(
    root: Stage, reduction: Stage, machine: Machine, site: ComputeAt | None = None
) -> Iterator[Primitive]:
    """A register tile of adjacent positions, which share their loads, by vectors of channels.

    With one channel, vectors run along the last spatial axis. The outer loops are parallel, unless
    `site` computes the stage inside another.
    """
    lanes = machine.lanes(reduction.buffer.dtype)
    count = max(number for number, axis in enumerate(root.axes) if axis.extent != 1) + 1
    *outer, channels = root.axes[:count]
    units = [axis.name for axis in root.axes[count:]]
    positions = outer.pop() if outer and outer[-1].extent != 1 else None
    width = 1 if positions is None else _tile_width(positions.extent)
    vectors = 1 if positions is not None else _ACCUMULATORS
    name = root.name

    yield Reorder(name, (*units, *(axis.name for axis in root.axes[:count])))
    yield from split_vectors(name, channels.name, "group", "channel", vectors * lanes, lanes)
    tasks = [*units, *(axis.name for axis in outer)]
    if positions is None:
        tasks.append("group")
    else:
        yield Split(name, positions.name, "tile", "position", width)
        yield Reorder(name, ("tile", "group", "position", "vector", "lane"))
        yield Specialize(name, "position")
        yield Unroll(name, "position")
        if outer and sym.bounds(positions.extent)[1] <= 2 * width:
            # Each tile then knows at compile time which of its taps are in the padding.
            yield Unroll(name, "tile")
        else:
            tasks.append("tile")
    yield Specialize(name, "channel")
    yield from vectorize(name, ["vector"])
    yield site or Parallelize(name, tuple(tasks))

    name = reduction.name
    long = [axis for axis in reduction.reduced if axis.extent != 1]
    taps = [axis.name for axis in long or reduction.reduced]
    yield from split_vectors(name, channels.name, "group", "channel", vectors * lanes, lanes)
    tile = ["vector", "lane"]
    unrolled = ["vector"]
    short = [a.name for a in reduction.reduced if sym.bounds(a.extent)[1] <= _MAX_UNROLLED_TAPS]
    if len(taps) > 1 and taps[-1] in short:
        unrolled.append(taps.pop())
        tile.insert(0, unrolled[-1])
    if positions is not None:
        yield Split(name, positions.name, "tile", "position", width)
        unrolled.append("position")
        tile.insert(0, "position")
    yield Reorder(name, (*taps, *tile))
    yield from vectorize(name, unrolled)
    yield ComputeAt(name, root.name, "group")


def _tile_width(positions: Dim) -> int:
    """The widest tile that divides a known number of positions about evenly."""
    if not isinstance(positions, int):
        return _ACCUMULATORS - 2
    tiles = max(1, -(-positions // _ACCUMULATORS))
    return max(1, -(-positions // tiles))
