"""Picks a kernel's schedule from the structure of its stages. Each root is one launch."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.compiler import sym
from lissom.compiler.backends.gpu.context import (
    Choose,
    GpuLimits,
    RuleContext,
    next_power_of_two,
    typical_extent,
)
from lissom.compiler.backends.gpu.contraction import schedule_contraction
from lissom.compiler.backends.gpu.rowwise import TERMS_PER_ITEM, row_producers, schedule_rowwise
from lissom.compiler.backends.gpu.work_items import (
    LINE_ITEMS,
    outer_loops,
    reduction_axes,
    spread_elements,
    spread_reduction,
    tile_of,
)
from lissom.compiler.backends.patterns import fused_reduction, producer_of, schedule_roots
from lissom.compiler.loop.scalar import loads
from lissom.compiler.loop.schedule import ComputeAt, Parallelize, Primitive, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.strides import count_gathers

_SATURATING_ITEMS = 1 << 14
"""With as many results, a device has enough to do if an item takes a whole sum."""


def gpu_schedule(
    definition: Definition,
    gpu: GpuLimits,
    choose: Choose = lambda _name, default, _options: default,
) -> Schedule:
    """For a definition from `stage_for_gpu`."""
    context = RuleContext(definition, gpu, choose)
    return schedule_roots(definition, lambda stage: _root_steps(context, stage))


def _root_steps(context: RuleContext, stage: Stage) -> Iterator[Primitive]:
    producers = (producer_of(context.definition, load.buffer) for load in loads(stage.value))
    if product := next((x for x in producers if x and x.term), None):
        return schedule_contraction(context, stage, product)
    if rows := row_producers(context, stage):
        return schedule_rowwise(context, stage, rows)
    reduction = stage if stage.reducer else fused_reduction(context.definition, stage)
    return _schedule_elementwise(context, stage, reduction if stage.axes else None)


def _schedule_elementwise(
    context: RuleContext, root: Stage, reduction: Stage | None
) -> Iterator[Primitive]:
    """Pointwise work, and sums that end in it: windows, columns, and products with few rows."""
    group = context.pick(
        root, "items", context.gpu.group_items, context.gpu.group_items, least=LINE_ITEMS
    )
    ways, is_adjacent = _reduction_ways(context, reduction, group) if reduction else (1, False)
    tile = tile_of(root, group // ways)
    items: tuple[str, ...] = ()
    if reduction is root:
        yield from spread_reduction(root, tile, ways, is_adjacent=is_adjacent)
    else:
        items = yield from spread_elements(root, tile)
    tasks = outer_loops(root, tile)
    yield Parallelize(root.name, tasks)
    if reduction and reduction is not root:
        is_shared = ways > 1
        yield from spread_reduction(
            reduction, tile if is_shared else {}, ways, is_adjacent=is_adjacent
        )
        yield ComputeAt(reduction.name, root.name, (tasks if is_shared else tasks + items)[-1])


def _reduction_ways(context: RuleContext, stage: Stage, group: int) -> tuple[int, bool]:
    """How many items share a sum, and whether they are neighbours."""
    if len(reduction_axes(stage)) != 1 or stage.condition != 1:
        return 1, False
    [depth], long = reduction_axes(stage), [axis for axis in stage.axes if axis.extent != 1]
    is_adjacent = not long or count_gathers(stage, depth) < count_gathers(stage, long[-1])
    points = typical_extent(sym.product(axis.extent for axis in stage.axes))
    usual = next_power_of_two(typical_extent(depth.extent) // TERMS_PER_ITEM, group)
    if not long and sym.symbols(depth.extent):
        usual = group
    if not is_adjacent:
        beside = next_power_of_two(long[-1].extent, LINE_ITEMS)
        usual = min(
            usual, max(group // beside, 1), next_power_of_two(_SATURATING_ITEMS // points, group)
        )
    return context.pick(stage, "ways", usual, next_power_of_two(depth.extent, group)), is_adjacent
