"""Kernels that work a row at a time, as softmax and the norms do. A group takes a few rows."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.gpu.items import long_terms, outer_loops, spread_points, spread_terms
from lissom.compiler.backends.gpu.plan import Plan, covering, typical
from lissom.compiler.loop.scalar import loads
from lissom.compiler.loop.schedule import ComputeAt, Parallelize, Primitive
from lissom.compiler.loop.stage import Stage, own_index

TERMS_AN_ITEM = 8
_UNKNOWN_WAYS = 32
_TREE_BYTES = 8
"""Of local memory, for each item and reduction."""


def row_producers(plan: Plan, host: Stage) -> list[Stage]:
    """Those that a group can compute for its own rows, and keep in local memory. Consumers first.

    A row that may be too long for that goes through the device's memory, in a step of its own.
    """
    if len(host.axes) < 2 or not _is_by_row(plan, host):
        return []
    definition, inside = plan.definition, [host]
    room = plan.gpu.local_bytes // 2
    for stage in reversed(definition.stages[: definition.stages.index(host)]):
        readers = definition.consumers(stage)
        is_served = bool(readers) and all(x in inside and _pairs_off(stage, x) for x in readers)
        if is_served and _is_by_row(plan, stage):
            needed = (
                _row_bytes(stage) + bool(stage.reducer) * _TREE_BYTES * plan.gpu.group_items // 2
            )
            if needed <= room:
                inside.append(stage)
                room -= needed
    return inside[1:] if any(stage.reducer for stage in inside[1:]) else []


def _is_by_row(plan: Plan, stage: Stage) -> bool:
    if stage.reducer:
        return stage.axes[-1].extent == 1 and stage.condition == 1 and len(long_terms(stage)) == 1
    read = {load.buffer for load in loads(stage.value)}
    return not any(other.term and other.buffer in read for other in plan.definition.stages)


def _pairs_off(stage: Stage, reader: Stage) -> bool:
    reads = (x for x in loads(reader.value) if x.buffer is stage.buffer)
    return (
        len(stage.axes) == len(reader.axes)
        and stage.axes[:-1] == reader.axes[:-1]
        and all(x.index[:-1] == own_index(reader.axes[:-1]) for x in reads)
    )


def _row_bytes(stage: Stage) -> int:
    return int(min(sym.bounds(stage.axes[-1].extent)[1], 1 << 40)) * stage.buffer.dtype.itemsize


def schedule_rows(plan: Plan, host: Stage, producers: list[Stage]) -> Iterator[Primitive]:
    *outer, _ = host.axes
    lengths = [axis.extent for stage in producers for axis in long_terms(stage)]
    usual = max(
        _UNKNOWN_WAYS if sym.symbols(n) else covering(typical(n) // TERMS_AN_ITEM, 1 << 16)
        for n in lengths
    )
    ways = plan.pick(host, "ways", usual, plan.gpu.group_items)
    tile = {}
    if rows := next((axis for axis in reversed(outer) if axis.extent != 1), None):
        trees = sum(bool(x.reducer) for x in (host, *producers)) * _TREE_BYTES * ways
        fitting = max(plan.gpu.local_bytes // (sum(map(_row_bytes, producers)) + trees), 1)
        most = min(plan.gpu.group_items // ways, 1 << (fitting.bit_length() - 1))
        tile[rows.name] = plan.pick(host, "rows", most, covering(rows.extent, most))

    def spread(stage: Stage) -> Iterator[Primitive]:
        if stage.reducer:
            yield from spread_terms(stage, tile, ways, along_terms=True)
        else:
            last = stage.axes[-1]
            yield from spread_points(stage, {**tile, last.name: covering(last.extent, ways)})

    tasks = outer_loops(host, tile)[:-1]
    yield from spread(host)
    yield Parallelize(host.name, tasks)
    for producer in producers:
        yield from spread(producer)
        yield ComputeAt(producer.name, host.name, tasks[-1])
