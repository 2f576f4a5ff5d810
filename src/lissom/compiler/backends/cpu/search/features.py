"""The cost model's features of a schedule, and an estimate of its time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.search.loop_analysis import (
    BufferAccess,
    Loop,
    LoopAnalyzer,
    NestEstimate,
    StageInfo,
)
from lissom.compiler.backends.patterns import as_contraction
from lissom.compiler.backends.search import Description
from lissom.compiler.loop.schedule import Nest, Schedule
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.statements import IN_REGISTERS, LINE_BYTES, LoopKind
from lissom.compiler.loop.strides import SHORT_STRIDE
from lissom.compiler.sym import Symbol

_STAGES = 3
"""This many of the heaviest stages get their own features. Others only count in the totals."""
_L1_BYTES = 32 << 10
_LATENCY = 4
_UNITS = 2
"""The number of vector arithmetic units, and of load units."""
_LOOP_CYCLES, _TASK_CYCLES = 12, 40
_CYCLES_PER_MISS = (1.0, 4.0)
"""The cost of a cache line from L2, and from beyond it."""


class FeatureExtractor:
    def __init__(
        self, definition: Definition, sizes: Mapping[Symbol, int], machine: Machine, threads: int
    ) -> None:
        self._analyzer = LoopAnalyzer(definition, sizes)
        self._machine, self._threads = machine, threads
        info = self._analyzer.info
        self._by_weight = sorted(info, key=lambda x: -info[x].points * info[x].instructions)
        self._fused = {stage for stage in info if as_contraction(stage)}

    def describe(self, schedule: Schedule) -> Description:
        estimates, info = self._analyzer.analyze(schedule), self._analyzer.info
        stages = {
            stage: self._stage(schedule.nests[stage.name], info[stage], estimate)
            for stage, estimate in estimates.items()
        }
        tasks = {stage: _tasks(schedule, stage, estimates) for stage in stages}
        cycles = sum(
            (stages[x]["cycles"] * info[x].points + _TASK_CYCLES * n) / self._speed_up(n)
            for x, n in tasks.items()
        )
        heaviest, *_ = chosen = self._by_weight[:_STAGES]
        points = info[heaviest].points
        described = [value for stage in chosen for value in stages[stage].values()]
        described += [0.0] * (len(described) // len(chosen) * (_STAGES - len(chosen)))
        roots = sum(nest.site is None for nest in schedule.nests.values())
        totals = [points, cycles / points, tasks[heaviest], self._speed_up(tasks[heaviest]), roots]
        return Description((*totals, *described), cycles)

    def _speed_up(self, tasks: float) -> float:
        return tasks / math.ceil(tasks / self._threads - 1e-6)

    def _stage(self, nest: Nest, info: StageInfo, estimate: NestEstimate) -> dict[str, float]:
        """A stage's features. Amounts of work are per point of the stage."""
        stage, loops = nest.stage, [loop for loop in estimate.loops if loop.trips > 1]
        count = next(
            (n for n, x in enumerate(loops[::-1]) if x.kind not in IN_REGISTERS), len(loops)
        )
        rolled, body = loops[: len(loops) - count], loops[len(loops) - count :]
        vector = next((loop for loop in body if loop.kind is LoopKind.VECTOR), None)
        copies = [loop for loop in body if loop is not vector]
        lanes = nest.limit(vector.name) if vector else 1
        width = max(lanes / self._machine.lanes(stage.buffer.dtype), 1)

        def instances(access: BufferAccess) -> float:
            """Instructions for the access in the unrolled body, whose copies share loads."""
            stride = access.strides.get(vector.axis, 0) if vector else 0
            each = 1 if stride == 0 else width * stride if stride <= SHORT_STRIDE else 2 * lanes
            return each * _trips([x for x in copies if x.axis in access.strides])

        unrolled = _trips(copies) * width
        loads, stores = sum(map(instances, info.reads)), instances(info.write)
        arithmetic = 1 if stage in self._fused else info.instructions - len(info.reads) + 1
        cycles = max(unrolled * arithmetic / _UNITS, loads / _UNITS, 1)
        accumulators, spilled, tile_trips = 0.0, 0.0, 1.0
        if stage.reduced:
            kept = [x for x in copies if not x.reduces or x.kind is LoopKind.INTERLEAVED]
            accumulators = width * math.prod(math.ceil(x.trips) for x in kept)
            operands = sorted(map(instances, info.reads))[:-1]
            spilled = max(accumulators + sum(operands) + 1 - self._machine.vector_registers, 0)
            chain = _trips([x for x in copies if x not in kept])
            cycles = max(cycles, _LATENCY * chain) + spilled * chain
            depth = next((n for n, x in enumerate(rolled[::-1]) if not x.reduces), len(rolled))
            tile_trips = _trips(rolled[len(rolled) - depth :])
            resumes = any(x.reduces for x in rolled[: len(rolled) - depth])
            cycles += ((1 + resumes) * stores + _LOOP_CYCLES) / tile_trips
        else:
            cycles = max(cycles, stores)
        inner_trips = rolled[-1].trips if rolled else 1
        cycles += _LOOP_CYCLES / inner_trips / 2

        points, done = info.points, estimate.levels[-1].runs
        streams = [*info.reads, info.write]
        is_private = nest.site is not None
        misses = [
            _misses(estimate, info.reads if is_private else streams, capacity) / points
            for capacity in (_L1_BYTES, self._machine.l2_bytes)
        ]
        computing = cycles * done / _trips(body) / points
        waiting = sum(n * cost for n, cost in zip(misses, _CYCLES_PER_MISS, strict=True))
        return {
            "cycles": math.hypot(computing, waiting),
            "repeated": done / points,
            "lanes": lanes,
            "lanes_used": vector.trips / lanes if vector else 0,
            "accumulators": accumulators,
            "spilled": spilled,
            "unrolled": unrolled,
            "loads": loads / unrolled,
            "scattered": stores / unrolled,
            "inner_trips": inner_trips,
            "tile_trips": tile_trips,
            "entries": estimate.entry.runs / points,
            "l1_misses": misses[0],
            "l2_misses": misses[1],
            "run_of_reads": min(
                (_contiguous_run(estimate, read) for read in info.reads), default=0
            ),
            "run_of_writes": _contiguous_run(estimate, info.write),
            "depth": len(rolled),
            "prefetches": nest.prefetch is not None,
            "warms": nest.warmed_at is not None,
            "branches": len(nest.specialized),
        }


def _trips(loops: Sequence[Loop]) -> float:
    return math.prod(loop.trips for loop in loops)


def _tasks(schedule: Schedule, stage: Stage, estimates: Mapping[Stage, NestEstimate]) -> float:
    root = schedule.root_of(schedule.nests[stage.name])
    return _trips([x for x in estimates[root.stage].loops if x.kind is LoopKind.PARALLEL])


def _misses(estimate: NestEstimate, accesses: Sequence[BufferAccess], capacity: int) -> float:
    """Cache misses, if lines are reused across the iterations of a loop whose body fits."""
    levels = estimate.levels

    def lines(number: int) -> float:
        # Several reads of one buffer mostly overlap.
        by_buffer = {access.buffer: access.lines(levels[number].spans) for access in accesses}
        return sum(by_buffer.values())

    fitting = next((n for n in range(len(levels)) if lines(n) * LINE_BYTES <= capacity), 0)
    reused = max(fitting - 1, 0)
    return lines(reused) * levels[reused].runs


def _contiguous_run(estimate: NestEstimate, access: BufferAccess) -> float:
    """How many adjacent elements are accessed within a few hundred cache lines of traffic."""
    axis = next((name for name, stride in access.strides.items() if stride == 1), None)
    near = (level for level in estimate.levels if access.lines(level.spans) <= 256)
    return next(near, estimate.levels[-1]).spans[axis] if axis else 1
