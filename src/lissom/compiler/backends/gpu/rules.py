"""Picks a kernel's schedule from the structure of its stages. Each root is one launch."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.gpu.contraction import schedule_contraction
from lissom.compiler.backends.gpu.items import (
    LINE_ITEMS,
    long_terms,
    outer_loops,
    spread_points,
    spread_terms,
    tile_of,
)
from lissom.compiler.backends.gpu.plan import Choose, Gpu, Plan, covering, typical
from lissom.compiler.backends.gpu.rows import TERMS_AN_ITEM, row_producers, schedule_rows
from lissom.compiler.backends.patterns import finished_reduction, schedule_roots, stage_of
from lissom.compiler.loop.scalar import loads
from lissom.compiler.loop.schedule import ComputeAt, Parallelize, Primitive, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.strides import far_loads

_BUSY_ITEMS = 1 << 14
"""With as many results, a device has enough to do if an item takes a whole sum."""


def gpu_schedule(
    definition: Definition, gpu: Gpu, choose: Choose = lambda _name, default, _options: default
) -> Schedule:
    """For a definition from `stage_for_gpu`."""
    plan = Plan(definition, gpu, choose)
    return schedule_roots(definition, lambda stage: _root_steps(plan, stage))


def _root_steps(plan: Plan, stage: Stage) -> Iterator[Primitive]:
    producers = (stage_of(plan.definition, load.buffer) for load in loads(stage.value))
    if product := next((x for x in producers if x and x.term), None):
        return schedule_contraction(plan, stage, product)
    if rows := row_producers(plan, stage):
        return schedule_rows(plan, stage, rows)
    reduction = stage if stage.reducer else finished_reduction(plan.definition, stage)
    return _schedule_points(plan, stage, reduction if stage.axes else None)


def _schedule_points(plan: Plan, host: Stage, reduction: Stage | None) -> Iterator[Primitive]:
    """Pointwise work, and sums that end in it: windows, columns, and products with few rows."""
    group = plan.pick(host, "items", plan.gpu.group_items, plan.gpu.group_items, least=LINE_ITEMS)
    ways, along_terms = _ways(plan, reduction, group) if reduction else (1, False)
    tile = tile_of(host, group // ways)
    items: tuple[str, ...] = ()
    if reduction is host:
        yield from spread_terms(host, tile, ways, along_terms=along_terms)
    else:
        items = yield from spread_points(host, tile)
    tasks = outer_loops(host, tile)
    yield Parallelize(host.name, tasks)
    if reduction and reduction is not host:
        is_shared = ways > 1
        yield from spread_terms(reduction, tile if is_shared else {}, ways, along_terms=along_terms)
        yield ComputeAt(reduction.name, host.name, (tasks if is_shared else tasks + items)[-1])


def _ways(plan: Plan, stage: Stage, group: int) -> tuple[int, bool]:
    """How many items share a sum, and whether they are neighbours."""
    if len(long_terms(stage)) != 1 or stage.condition != 1:
        return 1, False
    [depth], long = long_terms(stage), [axis for axis in stage.axes if axis.extent != 1]
    along_terms = not long or far_loads(stage, depth) < far_loads(stage, long[-1])
    points = typical(sym.product(axis.extent for axis in stage.axes))
    usual = covering(typical(depth.extent) // TERMS_AN_ITEM, group)
    if not long and sym.symbols(depth.extent):
        usual = group
    if not along_terms:
        beside = covering(long[-1].extent, LINE_ITEMS)
        usual = min(usual, max(group // beside, 1), covering(_BUSY_ITEMS // points, group))
    return plan.pick(stage, "ways", usual, covering(depth.extent, group)), along_terms
