"""Small changes to any trace, which reach schedules that no rule or tiling gives."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable

from lissom.compiler.loop.schedule import (
    ComputeAt,
    LoopKind,
    Parallelize,
    Prefetch,
    Primitive,
    ReadAhead,
    Reorder,
    Schedule,
    Specialize,
    Split,
    Unroll,
    Warm,
)

_Trace = list[Primitive]
_OPTIONAL = (Prefetch, ReadAhead, Warm, Unroll, Specialize)


def mutated(schedule: Schedule, rng: random.Random) -> _Trace:
    """It may be the same trace, or one that does not apply."""
    if not schedule.trace:
        return []
    at = rng.randrange(len(schedule.trace))
    trace = list(schedule.trace)
    step = trace[at]
    if isinstance(step, ReadAhead) and rng.random() < 0.5:  # a named target hides its vendor
        trace[at] = dataclasses.replace(step, by_pages=not step.by_pages)
        return trace
    if isinstance(step, _OPTIONAL):
        del trace[at]
        return trace
    change = _CHANGES.get(type(step))
    return change(schedule, step, rng) if change else trace


def _replaced(schedule: Schedule, new: Callable[[Primitive], Primitive]) -> _Trace:
    return [new(step) for step in schedule.trace]


def _resplit(schedule: Schedule, split: Split, rng: random.Random) -> _Trace:
    """Stages that share a tile, as a product and its epilogue do, change together."""
    nest = schedule.nests[split.stage]
    last = nest.leaves(split.inner)[-1]
    unit = int(nest.limit(last)) if nest.kind(last) is LoopKind.VECTOR else 1
    old = max(split.factor // unit, 1)
    if last == split.inner and unit > 1:
        factor = rng.choice([max(unit // 2, 2), unit * 2])
    elif rng.random() < 0.15:
        flipped = dataclasses.replace(split, even=not split.even)
        return _replaced(schedule, lambda step: flipped if step is split else step)
    else:
        factor = unit * max(
            rng.choice([old - 1, old + 1, old // 2, old * 2, old * 3 // 2, old * 4]), 1
        )

    def new(step: Primitive) -> Primitive:
        is_twin = isinstance(step, Split) and (step.inner, step.factor) == (
            split.inner,
            split.factor,
        )
        return dataclasses.replace(step, factor=factor) if is_twin else step  # type: ignore[call-arg]

    return _replaced(schedule, new)


def _swap(schedule: Schedule, order: Reorder, rng: random.Random) -> _Trace:
    """What was said of the two loops goes with their places."""
    if len(order.loops) < 2:
        return list(schedule.trace)
    at = rng.randrange(len(order.loops) - 1)
    a, b = order.loops[at : at + 2]

    def other(loop: str) -> str:
        return {a: b, b: a}.get(loop, loop)

    def new(step: Primitive) -> Primitive:
        if isinstance(step, Reorder | Parallelize) and step.stage == order.stage:
            return dataclasses.replace(step, loops=tuple(map(other, step.loops)))
        if isinstance(step, ComputeAt) and step.host == order.stage:
            return dataclasses.replace(step, loop=other(step.loop))
        if isinstance(step, Warm) and step.stage == order.stage:
            return dataclasses.replace(step, loop=other(step.loop))
        return step

    return _replaced(schedule, new)


def _move(schedule: Schedule, site: ComputeAt, rng: random.Random) -> _Trace:
    loops = schedule.nests[site.host].loops
    at = min(max(loops.index(site.loop) + rng.choice([-1, 1]), 0), len(loops) - 1)
    moved = dataclasses.replace(site, loop=loops[at])
    return _replaced(schedule, lambda step: moved if step is site else step)


def _change_tasks(schedule: Schedule, tasks: Parallelize, rng: random.Random) -> _Trace:
    count = max(len(tasks.loops) + rng.choice([-1, 1]), 0)
    changed = Parallelize(tasks.stage, schedule.nests[tasks.stage].loops[:count])
    return _replaced(schedule, lambda step: changed if step is tasks else step)


_CHANGES: dict[type, Callable[..., _Trace]] = {
    Split: _resplit,
    Reorder: _swap,
    ComputeAt: _move,
    Parallelize: _change_tasks,
}
