"""The patterns of stages that schedule rules recognise, and the order in which rules run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from lissom.compiler import sym
from lissom.compiler.loop import scalar
from lissom.compiler.loop.scalar import Buffer, Call, Fn, Load
from lissom.compiler.loop.schedule import Primitive, Schedule
from lissom.compiler.loop.stage import PANEL, Definition, Stage, own_index
from lissom.compiler.loop.strides import count_gathers


@dataclass(frozen=True)
class Contraction:
    """A stage `[*batch, rows, columns]` that sums `left` (by row) times `panels` (by column)."""

    stage: Stage
    left: Load
    panels: Load


def as_contraction(stage: Stage) -> Contraction | None:
    value = stage.value
    if stage.term:
        column = stage.axes[-1].symbol
        reads = sorted(scalar.loads(value), key=lambda load: load.dtype.itemsize)
        by_row = [x for x in reads if column not in sym.symbols(*x.index)]
        by_column = [x for x in reads if x not in by_row]
        return Contraction(stage, by_row[0], by_column[0]) if by_row and by_column else None
    if stage.reducer is not Fn.ADD or not isinstance(value, Call) or value.fn is not Fn.MUL:
        return None
    left, panels = value.args
    if not isinstance(left, Load) or not isinstance(panels, Load) or len(stage.axes) < 2:
        return None
    rows, columns = stage.axes[-2:]
    if (
        sym.mod(columns.extent, PANEL) == 0
        and columns.symbol not in sym.symbols(*left.index)
        and rows.symbol not in sym.symbols(*panels.index)
        and stage.condition == 1
    ):
        return Contraction(stage, left, panels)
    return None


def producer_of(definition: Definition, buffer: Buffer) -> Stage | None:
    """The stage that fills `buffer`, or None for an input or a `compute_root` stage."""
    return next((x for x in definition.stages if x.buffer is buffer and not x.compute_root), None)


def vectorizable_reduction(definition: Definition, stage: Stage) -> Stage | None:
    """Like `fused_reduction`, but only one whose adjacent results can share a vector."""
    return next(filter(_has_contiguous_results, _fused_reductions(definition, stage)), None)


def fused_reduction(definition: Definition, stage: Stage) -> Stage | None:
    """The reduction whose epilogue `stage` is: its only consumer, element for element."""
    return next(_fused_reductions(definition, stage), None)


def _fused_reductions(definition: Definition, stage: Stage) -> Iterator[Stage]:
    own = own_index(stage.axes)
    for load in scalar.loads(stage.value):
        producer = producer_of(definition, load.buffer)
        if (
            producer
            and producer.reducer
            and not stage.reduced
            and load.index == own
            and definition.consumers(producer) == [stage]
        ):
            yield producer


def window_reduction(definition: Definition, stage: Stage) -> Stage | None:
    """The vectorisable reduction before `stage`, unless it is a contraction."""
    reduction = vectorizable_reduction(definition, stage)
    return None if reduction is None or as_contraction(reduction) else reduction


def _has_contiguous_results(reduction: Stage) -> bool:
    """Whether results are adjacent along the last axis, or the last that is longer than 1."""
    long = [axis for axis in reduction.axes if axis.extent != 1]
    if not long or long[-1] is reduction.axes[-1]:
        return bool(long)
    return reduction.condition == 1 and count_gathers(reduction, long[-1]) == 0


def paired_product(definition: Definition, stage: Stage) -> Contraction | None:
    """The product by Winograd's inner product whose epilogue `stage` is, if there is one."""
    paired = (x for x in _fused_reductions(definition, stage) if x.term and x.term.is_paired)
    return next(map(as_contraction, paired), None)


def winograd_product(definition: Definition, stage: Stage) -> Contraction | None:
    """The batched product for which `stage` is the output transform, if there is one."""
    for product in filter(None, map(as_contraction, all_producers(definition, stage))):
        axes, readers = product.stage.axes, definition.consumers(product.stage)
        reads = [
            x for y in readers for x in scalar.loads(y.value) if x.buffer is product.stage.buffer
        ]
        mixes = len({load.index[:-2] for load in reads}) > 1
        if mixes and len(axes) == len(stage.axes) and axes[-2].extent == stage.axes[0].extent:
            return product
    return None


def all_producers(definition: Definition, stage: Stage) -> list[Stage]:
    """The stages that `stage` depends on, up to any `compute_root` one, consumers first."""
    read = stage.sources
    found = []
    for other in reversed(definition.stages):
        if other.buffer in read and not other.compute_root:
            found.append(other)
            read.update(other.sources)
    return found


def exclusive_producers(definition: Definition, stage: Stage) -> list[Stage]:
    """The stages that only `stage` depends on, consumers first."""
    needed: set[Buffer] = set()
    needed_elsewhere: set[Buffer] = set()
    found = []
    for other in reversed(definition.stages):
        serves = other.buffer in needed and other.buffer not in needed_elsewhere
        if serves := serves and not other.compute_root:
            found.append(other)
        (needed if serves or other is stage else needed_elsewhere).update(other.sources)
    return found


def schedule_roots(
    definition: Definition, steps: Callable[[Stage], Iterable[Primitive]]
) -> Schedule:
    """Applies `steps` to each stage, last first, that no later stage has scheduled already."""
    schedule = Schedule.plain(definition)
    for stage in reversed(definition.stages):
        if all(step.stage != stage.name for step in schedule.trace):
            schedule = schedule.apply(steps(stage))
    return schedule
