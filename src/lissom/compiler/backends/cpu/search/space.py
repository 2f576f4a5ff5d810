"""The schedules that the search may try for a kernel."""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Iterable, Mapping

from lissom.compiler.backends.cpu.machine import Machine
from lissom.compiler.backends.cpu.schedule.rules import default_schedule, root_steps
from lissom.compiler.backends.cpu.search.features import FeatureExtractor
from lissom.compiler.backends.cpu.search.mutations import mutated
from lissom.compiler.backends.cpu.search.tiling import Tiling, can_tile
from lissom.compiler.backends.patterns import schedule_roots
from lissom.compiler.backends.search import Candidate, Chooser, Description, SearchSpace
from lissom.compiler.loop.schedule import Primitive, Schedule, ScheduleError
from lissom.compiler.loop.stage import Definition, Stage
from lissom.compiler.loop.summation import has_bounded_rounding
from lissom.compiler.sym import Symbol

_CACHE_SCALES = (0.125, 0.25, 0.5, 1, 1, 1, 2, 4, 16)
_REGISTER_SCALES = (0.625, 0.8125, 1, 1, 1)


class CpuSpace(SearchSpace):
    """Each root stage is tiled, or follows its default rule for a somewhat different machine.

    Without `rules`, the start is the plain loop nest, and only tilings are drawn.
    """

    def __init__(
        self,
        definition: Definition,
        sizes: Mapping[Symbol, int],
        machine: Machine,
        threads: int,
        *,
        rules: bool,
    ) -> None:
        self._definition, self._sizes, self._machine = definition, sizes, machine
        self._rules = rules
        self._extractor = FeatureExtractor(definition, sizes, machine, threads)
        default = default_schedule(definition, machine)
        self.start = Candidate(default if rules else Schedule.plain(definition))
        self._tileable = {stage for stage in definition.stages if can_tile(definition, stage)}

    def mutate(self, parent: Candidate, rng: random.Random) -> Candidate | None:
        if parent.genes and rng.random() < 0.85:
            changed = rng.choices(sorted(parent.genes), k=rng.choice([1, 1, 2, 3]))
            return self.build(Chooser(rng, parent.genes, changed))
        with contextlib.suppress(ScheduleError):
            changed_trace = mutated(parent.schedule, rng)
            return _accepted(Candidate(Schedule.plain(self._definition).apply(changed_trace)))
        return None

    def describe(self, schedule: Schedule) -> Description:
        return self._extractor.describe(schedule)

    def build(self, chooser: Chooser) -> Candidate | None:
        def steps(stage: Stage) -> Iterable[Primitive]:
            definition, machine, name = self._definition, self._machine, stage.name
            ways = ["rule"] * self._rules + ["tiling"] * 3 * (stage in self._tileable)
            way = chooser.choose(f"{name}.way", ways or ["plain"])
            if way == "tiling":
                return Tiling(definition, stage, self._sizes, machine, chooser).steps()
            if way == "plain":
                return ()
            registers = machine.vector_registers * chooser.choose(
                f"{name}.registers", _REGISTER_SCALES
            )
            cache = machine.l2_bytes * chooser.choose(f"{name}.cache", _CACHE_SCALES)
            other = dataclasses.replace(
                machine, vector_registers=int(registers), l2_bytes=int(cache)
            )
            return root_steps(definition, stage, other)

        with contextlib.suppress(ScheduleError):
            return _accepted(Candidate(schedule_roots(self._definition, steps), chooser.genes))
        return None


def _accepted(candidate: Candidate) -> Candidate | None:
    """Rejects a schedule whose sums round badly at sizes that the tuner does not check."""
    return candidate if has_bounded_rounding(candidate.schedule) else None
