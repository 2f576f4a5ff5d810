"""Small changes to any trace, which reach schedules that no rule or tiling gives."""

from __future__ import annotations

import dataclasses
import random

from lissom.compiler.loop.schedule import (
    ComputeAt,
    PaceStream,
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
from lissom.compiler.loop.statements import LoopKind

_Trace = list[Primitive]


def mutated(schedule: Schedule, rng: random.Random) -> _Trace:
    """The trace with one random change. The result may be unchanged, or illegal."""
    if not schedule.trace:
        return []
    at = rng.randrange(len(schedule.trace))
    trace = list(schedule.trace)
    match step := trace[at]:
        case ReadAhead() if rng.random() < 0.5:  # a named target does not tell the CPU's vendor
            trace[at] = dataclasses.replace(step, by_pages=not step.by_pages)
        case PaceStream() | Prefetch() | ReadAhead() | Warm() | Unroll() | Specialize():
            del trace[at]
        case ComputeAt():
            loops = schedule.nests[step.host].loops
            moved = min(max(loops.index(step.loop) + rng.choice([-1, 1]), 0), len(loops) - 1)
            trace[at] = dataclasses.replace(step, loop=loops[moved])
        case Parallelize():
            count = max(len(step.loops) + rng.choice([-1, 1]), 0)
            trace[at] = Parallelize(step.stage, schedule.nests[step.stage].loops[:count])
        case Split():
            return _resplit(schedule, step, rng)
        case Reorder():
            return _swap(schedule, step, rng)
    return trace


def _resplit(schedule: Schedule, split: Split, rng: random.Random) -> _Trace:
    """Changes a split, in all stages that share it, as a product and its epilogue do."""
    nest = schedule.nests[split.stage]
    last = nest.leaves(split.inner)[-1]
    unit = int(nest.limit(last)) if nest.kind(last) is LoopKind.VECTOR else 1
    old = max(split.factor // unit, 1)
    if last == split.inner and unit > 1:
        factor = rng.choice([max(unit // 2, 2), unit * 2])
    elif rng.random() < 0.15:
        flipped = dataclasses.replace(split, even=not split.even)
        return [flipped if step is split else step for step in schedule.trace]
    else:
        factor = unit * max(
            rng.choice([old - 1, old + 1, old // 2, old * 2, old * 3 // 2, old * 4]), 1
        )

    def new(step: Primitive) -> Primitive:
        if isinstance(step, Split) and (step.inner, step.factor) == (split.inner, split.factor):
            return dataclasses.replace(step, factor=factor)
        return step

    return [new(step) for step in schedule.trace]


def _swap(schedule: Schedule, order: Reorder, rng: random.Random) -> _Trace:
    """Swaps two adjacent loops. The primitives that name them keep their depth in the nest."""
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

    return [new(step) for step in schedule.trace]
