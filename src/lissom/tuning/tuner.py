"""One tuning run, from a model to a report."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from lissom.compiler.backends.platform import Platform
from lissom.compiler.options import CompileOptions
from lissom.driver import Compilation
from lissom.errors import Error
from lissom.profiling.call_site_times import Heat
from lissom.runtime.device import CPU, Device, default_device, parse_device
from lissom.runtime.paths import PathLike
from lissom.runtime.signature import signature
from lissom.tuning.algorithms import choice_settings, choose_algorithms
from lissom.tuning.budget import Budget
from lissom.tuning.context import TuningContext, typical_seconds
from lissom.tuning.cost_model import CostModel
from lissom.tuning.devices import Devices, Remote, open_devices
from lissom.tuning.live import Display
from lissom.tuning.report import TuningReport
from lissom.tuning.rounds import Rounds
from lissom.tuning.runner import VariantRunner
from lissom.tuning.samples import Example, make_sample, other_sizes
from lissom.tuning.search import Search
from lissom.tuning.tasks import Task, extract_tasks, kernel_settings
from lissom.tuning.validation import Race, Result
from lissom.tuning.variants import Variant, VariantCompiler, VariantExecutable, VariantSite
from lissom.tuning_file.records import Records

_PROFILE_ROUNDS, _PROFILE_SECONDS = 3, 0.2


@dataclass(frozen=True)
class Options:
    examples: Sequence[Example]
    remote: Remote = None
    function: str = "main"
    threads: int | None = None
    seed: int = 0
    progress: bool = False
    device: Device | str | None = None
    start: Literal["default", "plain"] = "default"
    is_guided: bool = True
    """This and `start` are for the benchmarks of the search itself."""


def tune(
    compilation: Compilation, path: PathLike, budget: Budget, options: Options
) -> TuningReport:
    names = [function.name for function in compilation.module.functions if function.public]
    if options.function not in names:
        raise Error(f"the model has no function {options.function!r}; it has {', '.join(names)}")
    device = _device(compilation.options, options.device)
    with contextlib.ExitStack() as stack:
        model = CostModel() if options.is_guided else None
        records = stack.enter_context(contextlib.closing(Records(path, create=True)))
        display = stack.enter_context(contextlib.closing(Display(is_on=options.progress)))
        devices = stack.enter_context(open_devices(options.remote))
        station = stack.enter_context(
            contextlib.closing(VariantRunner(devices, options.threads, device))
        )
        return _Run(
            compilation, budget, options, model, records, display, devices, station
        ).finish()


def _device(options: CompileOptions, given: Device | str | None) -> Device:
    accelerator = options.platform.accelerator
    default = default_device(accelerator.targets[0].name) if accelerator else CPU
    if given is None:
        return default
    if not isinstance(given, Device | str):
        raise Error(f"expected a device such as lissom.opencl(0), not {given!r}")
    device = parse_device(given) if isinstance(given, str) else Device(given.kind, given.index)
    if options.target != "host" and device.kind != default.kind:
        raise Error(f"the target {options.target} does not run on {device}")
    return device


@dataclass
class _Run:
    compilation: Compilation
    budget: Budget
    options: Options
    model: CostModel | None
    records: Records
    display: Display
    devices: Devices
    station: VariantRunner
    notes: list[str] = dataclasses.field(default_factory=list)

    def finish(self) -> TuningReport:
        context, lineup = self._prepare()
        heats = context.heats(lineup, _PROFILE_ROUNDS, _PROFILE_SECONDS)
        untuned = typical_seconds(heats, lineup.sites[0])
        settings = choice_settings(context, lineup, heats) | kernel_settings(context, lineup, heats)
        if any(len(first.options) > 1 for first, *_ in context.compiler.choices.values()):
            self.display.say("trying other algorithms")
        if algorithms := choose_algorithms(context, lineup, heats):
            lineup = context.compiler.lineup([Variant(algorithms)])
            heats = context.heats(lineup, _PROFILE_ROUNDS, _PROFILE_SECONDS)
            settings |= kernel_settings(context, lineup, heats)
        tasks = extract_tasks(context, lineup, heats)
        latencies = self._search(context, lineup, heats, tasks)
        seconds = self.budget.elapsed

        self.display.say("the last race")
        result = Race(context, settings).run(algorithms, tasks)
        layers = _layers(result)
        # Algorithms were the first trials, and the race's clock is the one that is reported.
        latencies = [untuned] * (self.budget.trials_done + 1 - len(latencies)) + latencies
        return TuningReport(
            target=self._platform.main.targets[0].name,
            threads=self.station.threads or 1,
            before=result.before,
            after=result.after,
            trials=self.budget.trials_done,
            seconds=seconds,
            race_seconds=self.budget.elapsed - seconds,
            tasks=[_describe(task, result.plan.traces) for task in tasks],
            algorithms=dict(result.plan.algorithms),
            layers=layers,
            history=[result.before * (x / untuned if untuned else 1) for x in latencies],
            notes=[*self.notes, *result.notes],
        )

    @property
    def _platform(self) -> Platform:
        return self._aimed.platform

    @cached_property
    def _aimed(self) -> CompileOptions:
        options, device = self.compilation.options, self.station.device
        target = options.target
        if device == CPU:
            return dataclasses.replace(
                options, target=self._own_cpu() if target == "host" else target
            )
        own = self.station.connect().describe(device)["target"]
        return dataclasses.replace(
            options,
            target=own if target in ("host", device.kind) else target,
            target_host=self._own_cpu(),
        )

    def _own_cpu(self) -> str:
        if self.devices.is_local:
            return "host"
        session = self.station.connect()
        if not session.target:
            raise Error(f"there is no target for the processor at {session.address}")
        return str(session.target + session.info["offers"])

    def _prepare(self) -> tuple[TuningContext, VariantExecutable]:
        station = self.station
        if self.devices.is_shared:
            self.display.say(
                f"asking the pool for a device with the key {self.devices.config.key!r}"
            )
            with self.budget.paused():
                station.connect()
        processor = station.processor()
        target = self._platform.main.targets[0].name
        self.display.say(f"compiling and profiling the model for {target}, on {processor}")
        compiler = VariantCompiler(
            dataclasses.replace(self.compilation, options=self._aimed), self.options.function
        )
        lineup = compiler.lineup([Variant()])
        declared, samples = signature(lineup.executable, lineup.functions[0]), []
        for example in self.options.examples:
            make = partial(make_sample, example, declared, partial(station.run, lineup, 0))
            sample, notes = station.persist(make)
            samples.append(sample)
            self.notes += [note for note in notes if note not in self.notes]
        for note in self.notes:
            self.display.say(note)
        others = list(other_sizes(declared, samples))
        context = TuningContext(
            compiler, station, self.records, self.budget, processor, samples, others
        )
        return context, lineup

    def _search(
        self,
        context: TuningContext,
        lineup: VariantExecutable,
        heats: Sequence[Heat],
        tasks: Sequence[Task],
    ) -> list[float]:
        """The latency that the best trials promise, before the first and after each."""
        total = typical_seconds(heats, lineup.sites[0])
        latencies: list[float] = []

        def on_trial() -> None:
            latencies.append(total - sum(x.seconds * (1 - x.best_ratio) for x in tasks))

        def on_round() -> None:
            self.display.show(tasks, self.budget, latencies[-1])

        on_trial()
        if earlier := sum(task.statuses.total() for task in tasks):
            self.display.say(f"resuming after {earlier} trials")
        rounds = Rounds(context, lineup, tasks, self._make_search, on_trial, on_round)
        rounds.run(self.devices)
        if rounds.retried:
            self.notes.append(f"A device was lost, and {rounds.retried} trials were handed on.")
        if not self.budget.trials_done and self.budget.trials and self.budget.seconds:
            reason = "The budget was spent" if tasks else "The model has no kernel to tune"
            if self.budget.share_spent >= 1 or not tasks:
                self.notes.append(f"{reason}, so there were no trials.")
        return latencies

    def _make_search(self, task: Task) -> Search:
        definition, options = task.kernel.definition, self.options
        sizes = [dict(zip(definition.sizes, probe.sizes, strict=True)) for probe in task.probes]
        largest = max(sizes, key=lambda each: math.prod(each.values()))
        space = self._platform.main.search_space(
            definition, largest, self.station.threads or 1, from_default=options.start == "default"
        )
        # A resumed search should not begin by drawing what it has tried.
        return Search(space, self.model, seed=hash((options.seed, task.statuses.total())))


def _describe(task: Task, tuned: Mapping[str, str]) -> dict[str, object]:
    return {
        "name": task.kernel.name,
        "nodes": task.nodes,
        "seconds": task.seconds,
        "trials": dict(task.statuses),
        "best_ratio": task.best_ratio,
        "is_tuned": task.kernel.fingerprint in tuned,
    }


def _layers(result: Result) -> list[dict[str, object]]:
    groups: dict[tuple[str, ...], dict[str, list[VariantSite]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for side, place in (("before", 0), ("after", result.place)):
        for site in result.lineup.sites[place]:
            groups[site.node.origins][side].append(site)
    return [
        {"nodes": list(nodes)}
        | {x: typical_seconds(result.heats, sites[x]) for x in ("before", "after")}
        for nodes, sites in groups.items()
    ]
