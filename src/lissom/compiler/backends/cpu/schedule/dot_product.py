"""A product with few rows, vectorised over the reduction axis, as for attention's scores.

The keys are contiguous along that axis, and packing them would take longer than multiplying them.
"""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.vectors import vectorize
from lissom.compiler.loop.scalar import Fn, loads
from lissom.compiler.loop.schedule import (
    Parallelize,
    Primitive,
    ReadAhead,
    Reorder,
    Specialize,
    Split,
)
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.strides import count_gathers

_TILE_ROWS = 8
_TASK_COLUMNS = 64
_DEPTHS = range(16, 257)
"""Reductions that are long enough to fill a vector, and short enough to unroll."""


def is_dot_product(stage: Stage) -> bool:
    if stage.reducer is not Fn.ADD or len(stage.axes) < 2 or len(stage.reduced) != 1:
        return False
    [depth] = stage.reduced
    return stage.condition == 1 and depth.extent in _DEPTHS and count_gathers(stage, depth) == 0


def schedule_dot_product(
    definition: Definition, stage: Stage, machine: Machine
) -> Iterator[Primitive]:
    name, (*batch, rows, columns), [depth] = stage.name, stage.axes, stage.reduced
    yield Split(name, rows.name, "tile", "row", _TILE_ROWS)
    yield Split(name, columns.name, "task", "column", _TASK_COLUMNS)
    yield Split(name, depth.name, "vector", "lane", machine.lanes(stage.buffer.dtype))
    yield Reorder(name, ("task", "tile", "column", "vector", "row", "lane"))
    yield Specialize(name, "row", every=True)
    yield from vectorize(name, ["vector", "row"])
    yield Parallelize(name, (*(axis.name for axis in batch), "task"))
    streams = (x for x in loads(stage.value) if x.buffer in definition.inputs)
    if stream := next((x for x in streams if columns.symbol in sym.symbols(*x.index)), None):
        yield ReadAhead(name, stream.buffer.name, machine.prefetches_by_page)
